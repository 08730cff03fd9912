//! `runstead workflow amend` and `diff`: changing the graph of a launched workflow, or only showing which
//! nodes such a change would run again.

use std::path::PathBuf;

use anyhow::Result;
use runstead_client::v1::*;

use super::{
    WorkflowId,
    graphs::{graph_file, pair, print_warnings, refusal, unique_keys},
};
use crate::{
    output::{Output, labelled_lines, object, word},
    reply::Required,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Amend {
    #[command(flatten)]
    workflow: WorkflowId,
    /// The whole new graph, or - for standard input. `runstead workflow export RUN_ID` prints the present one
    #[arg(group = "change", conflicts_with = "patch")]
    file: Option<PathBuf>,
    /// {"nodes": {ID: {FIELD: VALUE}}}, or a file that has it. Each field is replaced whole, and null
    /// deletes it. Other keys, such as "budget", replace the graph's
    #[arg(long, value_name = "JSON", group = "change")]
    patch: Option<String>,
    /// Another value for {run.KEY} (repeatable)
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = pair, group = "change")]
    values: Vec<(String, String)>,
}

fn describe(diff: &GraphDiff) -> String {
    let GraphDiff { added, removed, changed, will_rerun, will_reset_running, unchanged } = diff;
    let lists = [
        ("added", added),
        ("removed", removed),
        ("changed", changed),
        ("run again", will_rerun),
        ("cut short", will_reset_running),
        ("kept", unchanged),
    ];
    labelled_lines(&lists.map(|(label, ids)| (label, ids.join(", "))))
}

/// Whether an amendment is only previewed, as by `diff`, or is applied too.
pub enum Mode {
    Preview,
    Apply,
}

impl Amend {
    pub async fn run(self, mode: Mode, output: Output) -> Result<()> {
        let graph = match (self.file, self.patch) {
            (Some(file), _) => Some(amendment::Graph::GraphJson(graph_file(&file)?)),
            (_, Some(patch)) if patch.trim_start().starts_with('{') => {
                Some(amendment::Graph::PatchJson(patch))
            }
            (_, Some(file)) => Some(amendment::Graph::PatchJson(graph_file(file.as_ref())?)),
            (None, None) => None,
        };
        let amendment = Some(Amendment { graph, bindings: unique_keys(self.values)? });
        let (client, workflow_id) = self.workflow.open().await?;
        let tried = client
            .call(DiffWorkflowRequest { workflow_id: workflow_id.clone(), amendment: amendment.clone() })
            .await?;
        let diff = tried.diff.ok_or_else(|| refusal(&tried.defects, output))?;
        print_warnings(&tried.warnings);
        if matches!(mode, Mode::Preview) {
            return Ok(output.show(object(&diff), || describe(&diff))?);
        }
        let amended = client.call(AmendWorkflowRequest { workflow_id, options: None, amendment }).await?;
        let workflow = amended.workflow.required("workflow")?;
        let diff = amended.diff.required("diff")?;
        let mut json = object(&workflow);
        json.insert("diff".to_owned(), object(&diff).into());
        let heading = format!("{}  {}  revision {}", workflow.id, word(workflow.status()), workflow.revision);
        Ok(output.show(json, || format!("{heading}\n{}", describe(&diff)))?)
    }
}
