//! `runstead workflow library`, `save`, `unsave` and `export`: the gateway's library of named graphs.

use std::path::PathBuf;

use anyhow::Result;
use futures::TryStreamExt;
use runstead_client::v1::*;
use runstead_domain::graph::{Purpose, library};
use serde_json::{Value, json};

use super::graphs::{compiled, find_workflow, graph_file, library_text};
use crate::{
    home::connect,
    output::{Output, brief, counted, object},
    reply::Required,
};

#[derive(clap::Args)]
pub struct List {
    /// Only graphs with this tag (repeatable)
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
}

impl List {
    pub async fn run(self, output: Output) -> Result<()> {
        let request = ListGraphsRequest { tags: self.tags, page_token: String::new() };
        let graphs: Vec<_> = connect().await?.list(request).try_collect().await?;
        let cells = |graph: &LibraryGraph| {
            let name = |own: &Parameter| {
                if own.default_value.is_some() { format!("[{}]", own.name) } else { own.name.clone() }
            };
            let parameters: Vec<_> = graph.parameters.iter().map(name).collect();
            let source = if graph.starter { "starter" } else { "saved" }.to_owned();
            [
                graph.name.clone(),
                source,
                brief(&graph.description, 110),
                parameters.join(" "),
                graph.tags.join(" "),
            ]
        };
        Ok(output.list(
            &graphs,
            object,
            ["NAME", "FROM", "DESCRIPTION", "TAKES", "TAGS"],
            cells,
            "No graph has those tags.",
        )?)
    }
}

#[derive(clap::Args)]
pub struct Save {
    /// A JSON file, or - for standard input
    file: PathBuf,
    /// It replaces any graph with this name [default: the graph's]
    #[arg(long)]
    name: Option<String>,
    /// A word, or FACET:WORD with use_case, repo, domain, risk or note (repeatable) [default: the file's]
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
}

impl Save {
    pub async fn run(self, output: Output) -> Result<()> {
        let graph_json = graph_file(&self.file)?;
        let client = connect().await?;
        let spec = WorkflowSpec {
            graph: Some(workflow_spec::Graph::GraphJson(graph_json.clone())),
            ..Default::default()
        };
        compiled(&spec, Purpose::Check, output).await?;
        let request = SaveGraphRequest {
            options: None,
            name: self.name.unwrap_or_default(),
            graph_json,
            tags: self.tags,
        };
        let graph = client.call(request).await?.graph.required("graph")?;
        Ok(output.show(object(&graph), || {
            format!("Saved {}, with {}.", graph.name, counted(graph.node_count.into(), "node"))
        })?)
    }
}

pub async fn unsave(name: String, output: Output) -> Result<()> {
    connect().await?.call(RemoveGraphRequest { options: None, name: name.clone() }).await?;
    Ok(output
        .show(json!({"name": name, "status": "removed"}), || format!("Removed {}.", brief(&name, 100)))?)
}

#[derive(clap::Args)]
pub struct Export {
    /// A name from the library, or the id of a run
    graph: String,
}

impl Export {
    pub async fn run(self, output: Output) -> Result<()> {
        let text = match find_workflow(&self.graph, output).await? {
            Some((client, id)) => {
                client
                    .call(GetGraphRequest { source: Some(get_graph_request::Source::WorkflowId(id)) })
                    .await?
                    .graph_json
            }
            None => library_text(self.graph.clone()).await?.ok_or_else(|| library::not_found(&self.graph))?,
        };
        let graph: Value = serde_json::from_str(text.trim_start_matches('\u{FEFF}'))?;
        Ok(output.show(graph.clone(), || super::view::pretty(&graph))?)
    }
}
