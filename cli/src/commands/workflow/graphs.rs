//! Reading and compiling the graph that a command line names (a file, or a name from the library), and the
//! commands that need only that: `runstead workflow validate` and `runstead workflow graph`.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, bail};
use runstead_client::{Client, v1::*};
use runstead_domain::graph::{Compiled, Plan, Purpose, Report, Source, library};
use runstead_proto::limits::GRAPH_BYTES;
use serde_json::json;

use super::{GRAPH_HELP, follow};
use crate::{
    home::Home,
    ids,
    input::{text_file, text_or_stdin},
    output::{Exit, Output, brief, counted, object, print_diagnostic},
};

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("write it as NAME=VALUE")
}

pub fn unique_keys(pairs: Vec<(String, String)>) -> Result<BTreeMap<String, String>> {
    let mut map = BTreeMap::new();
    for (key, value) in pairs {
        if map.insert(key.clone(), value).is_some() {
            bail!("{key} is given twice");
        }
    }
    Ok(map)
}

#[derive(clap::Args, Default, PartialEq)]
pub struct Bindings {
    /// The value of {run.KEY} (repeatable)
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = pair)]
    values: Vec<(String, String)>,
    /// Added to the context of the first agents, or - for standard input
    #[arg(long, value_name = "TEXT")]
    context: Option<String>,
    /// Let a gate that has only a `when` pass if that is true, instead of holding for a person
    #[arg(long)]
    pass_when_gates: bool,
}

/// Reads a graph's file. The gateway would refuse one that is too large, but only once it was all sent.
pub fn graph_file(path: &Path) -> Result<String> {
    let text = text_file(path)?;
    if text.len() > GRAPH_BYTES {
        bail!(
            "{} is {} bytes, over the limit of {GRAPH_BYTES} (1 MiB) for a graph",
            path.display(),
            text.len()
        );
    }
    Ok(text)
}

fn is_path(text: &str) -> bool {
    text == "-"
        || text.ends_with(".json")
        || library::plain_name(text).contains('/')
        || Path::new(text).is_file()
}

pub fn named_graph(text: &str) -> Result<workflow_spec::Graph> {
    if is_path(text) {
        Ok(workflow_spec::Graph::GraphJson(graph_file(text.as_ref())?))
    } else {
        Ok(workflow_spec::Graph::LibraryName(text.to_owned()))
    }
}

impl Bindings {
    pub fn spec(self, graph: &str) -> Result<WorkflowSpec> {
        self.apply_to(WorkflowSpec { graph: Some(named_graph(graph)?), ..WorkflowSpec::default() })
    }

    /// Returns `spec` with the flags that were given applied to it. The rest stays as it is.
    pub fn apply_to(self, mut spec: WorkflowSpec) -> Result<WorkflowSpec> {
        spec.bindings.extend(unique_keys(self.values)?);
        spec.context = self.context.map(text_or_stdin).transpose()?.unwrap_or(spec.context);
        spec.pass_when_gates |= self.pass_when_gates;
        Ok(spec)
    }
}

/// A named graph from the gateway's library, or with no gateway from the built-in starter graphs.
pub async fn library_text(name: String) -> Result<Option<String>> {
    let Some(client) = Home::find()?.try_connect().await? else {
        return Ok(library::starter(&name).map(str::to_owned));
    };
    match client.call(GetGraphRequest { source: Some(get_graph_request::Source::Name(name)) }).await {
        Err(error) if error.reason() == Reason::NotFound => Ok(None),
        found => Ok(Some(found?.graph_json)),
    }
}

/// The workflow that a word means, if no file or graph of the library has that name.
pub async fn find_workflow(word: &str, output: Output) -> Result<Option<(Client, String)>> {
    if is_path(word) {
        return Ok(None);
    }
    let Some(client) = Home::find()?.try_connect().await? else { return Ok(None) };
    let id = ids::workflow(&client, word).await?;
    if library_text(word.to_owned()).await?.is_none() {
        return if id.starts_with("wf_") { Ok(Some((client, id))) } else { Ok(None) };
    }
    if id != word {
        output.remark(&format!("This is the library's graph. For that of its latest run, give {id}."))?;
    }
    Ok(None)
}

/// Reads the graph, binds its parameters, adds the graphs that it includes, and compiles it in this process.
async fn compile(spec: &WorkflowSpec, purpose: Purpose) -> Result<Report> {
    let source = match spec.graph.as_ref().context("no graph is named")? {
        workflow_spec::Graph::GraphJson(text) => Source::parse(text),
        workflow_spec::Graph::LibraryName(name) => {
            let Some(text) = library_text(name.clone()).await? else {
                bail!("there is no such file, and {}", library::not_found(name));
            };
            Source::parse(&text)
        }
    };
    let whole = match source {
        Ok(source) => source.bound(spec).include(library_text).await?,
        defect => defect,
    };
    Ok(whole.map_or_else(Report::of, |source| source.compile(purpose)))
}

pub async fn parameters(spec: &WorkflowSpec) -> Result<Vec<Parameter>> {
    Ok(compile(spec, Purpose::Check).await?.parameters)
}

/// Compiles the graph and prints its warnings. If it has defects, this prints them and fails.
pub async fn compiled(spec: &WorkflowSpec, purpose: Purpose, output: Output) -> Result<Compiled> {
    let Report { defects, warnings, compiled, .. } = compile(spec, purpose).await?;
    let compiled = compiled.ok_or_else(|| refusal(&defects, output))?;
    print_warnings(&warnings);
    Ok(compiled)
}

pub fn print_warnings(warnings: &[Finding]) {
    for warning in warnings {
        print_diagnostic("warning", &warning.to_string());
    }
}

/// Prints every defect, and returns the error with which the command ends.
pub fn refusal(defects: &[Finding], output: Output) -> anyhow::Error {
    if output.json {
        let defects: Vec<_> = defects.iter().map(object).collect();
        // The command fails in any case, and the defects go to standard error too.
        output.show(json!({"status": "invalid", "defects": defects}), String::new).ok();
    }
    for defect in defects {
        print_diagnostic("error", &defect.to_string());
    }
    Exit(1).into()
}

/// Passes a call's outcome on, but if its graph was refused, prints every defect. The gateway's error has
/// room for only the first few, so the whole list is asked for.
pub async fn report_defects<T>(
    outcome: runstead_client::Result<T>,
    client: &Client,
    spec: Option<&WorkflowSpec>,
    output: Output,
) -> Result<T> {
    match outcome {
        Err(error) if error.reason() == Reason::InvalidGraph => {
            let defects =
                client.call(ValidateWorkflowRequest { spec: spec.cloned(), for_launch: true }).await?.defects;
            Err(if defects.is_empty() { error.into() } else { refusal(&defects, output) })
        }
        outcome => Ok(outcome?),
    }
}

pub fn describe(parameter: &Parameter) -> String {
    let choices = if parameter.choices.is_empty() { "…".to_owned() } else { parameter.choices.join("|") };
    let default =
        parameter.default_value.as_ref().map(|value| format!("[default: {value}]")).unwrap_or_default();
    brief(&format!("--set {}={choices}  {} {default}", parameter.name, parameter.description), 200)
}

#[derive(clap::Args)]
pub struct Validate {
    #[arg(help = GRAPH_HELP)]
    graph: String,
    #[command(flatten)]
    bindings: Bindings,
}

impl Validate {
    pub async fn run(self, output: Output) -> Result<()> {
        let report =
            ValidateWorkflowResponse::from(compile(&self.bindings.spec(&self.graph)?, Purpose::Check).await?);
        print_warnings(&report.warnings);
        if !report.defects.is_empty() {
            return Err(refusal(&report.defects, output));
        }
        let mut json = object(&report);
        json.shift_insert(0, "status".to_owned(), "valid".into());
        Ok(output.show(json, || {
            let parameters: String =
                report.parameters.iter().map(|parameter| format!("\n  {}", describe(parameter))).collect();
            format!(
                "{} is valid, with {}.{parameters}",
                brief(&report.name, 100),
                counted(report.node_count.into(), "node")
            )
        })?)
    }
}

#[derive(clap::Args)]
pub struct Draw {
    /// A JSON file, a name from the library, or the id of a run, whose nodes are coloured by status
    graph: String,
    #[command(flatten)]
    bindings: Bindings,
}

impl Draw {
    pub async fn run(self, output: Output) -> Result<()> {
        let mermaid = if let Some((client, id)) = find_workflow(&self.graph, output).await? {
            let replica = follow::snapshot(&client, &id).await?;
            let graph = replica.rows().get("graph").ok_or_else(|| Error::missing_from_reply("graph"))?;
            let plan =
                Plan::parse(&graph.text).map_err(|cause| anyhow::anyhow!("{cause}; upgrade this program"))?;
            plan.mermaid(&follow::view_of(&replica).nodes)
        } else {
            compiled(&self.bindings.spec(&self.graph)?, Purpose::Check, output).await?.plan.mermaid(&[])
        };
        Ok(output.show(json!({"mermaid": mermaid}), || mermaid.clone())?)
    }
}
