//! `runstead workflow`: the list of its subcommands, launching a workflow, and the commands that control one.
//! A workflow is one execution of a graph. Help and output call it a run.

mod amend;
mod follow;
pub mod gates;
pub mod graphs;
pub mod inbox;
mod library;
mod reads;
mod simulate;
mod view;

use anyhow::Result;
use clap::Subcommand;
use graphs::{Bindings, print_warnings, report_defects};
use runstead_client::{Client, v1::*};

use super::origin::OriginFlags;
use crate::{
    home::connect,
    ids,
    input::text_or_stdin,
    output::{Output, brief, object, word},
    reply::Required,
};

const GRAPH_HELP: &str = "A JSON file, - for standard input, or a name from `runstead workflow library`";

#[derive(Subcommand)]
pub enum Command {
    /// List every defect of a graph. It needs no gateway
    Validate(graphs::Validate),
    /// Walk through a graph with made-up answers, and print the path and the prompts. It needs no gateway
    Simulate(simulate::Simulate),
    /// Draw a graph or a run as a Mermaid flowchart
    Graph(graphs::Draw),
    /// Launch a run, and print its id
    Run(Launch),
    /// Show a run, its nodes and what they wait for
    Status(WorkflowId),
    /// Follow a run until it ends or holds for a person
    Wait(follow::Wait),
    /// List runs, newest first
    List(reads::List),
    /// Print a node's output
    Output(reads::NodeOutput),
    /// List the items of a fan-out
    Items(WorkflowNode),
    /// Answer a gate, or cut its wait short
    Release(gates::Release),
    /// Say something to an agent node, whether it is running or still to come
    Steer {
        #[command(flatten)]
        node: WorkflowNode,
        /// Or - for standard input
        #[arg(required = true)]
        text: Vec<String>,
    },
    /// Print what has been said to a node. For its agent, each line comes once
    Inbox(reads::Inbox),
    /// Say what an amendment would run again
    #[command(override_usage = "runstead workflow diff <RUN> [FILE] [--patch <JSON>] [--set <KEY=VALUE>]...")]
    Diff(amend::Amend),
    /// Change a run's graph. Only what changed, and what comes after it, runs again
    #[command(
        override_usage = "runstead workflow amend <RUN> [FILE] [--patch <JSON>] [--set <KEY=VALUE>]..."
    )]
    Amend(amend::Amend),
    /// End a run's attempts, timers and gates. What has finished is kept
    Stop(WorkflowId),
    /// Take up a stopped run, or try the failures of a failed or partial run again
    Resume(WorkflowId),
    /// Take a failed or partial run out of the inbox
    Dismiss(WorkflowId),
    /// Fail one node. The others go on
    Kill(WorkflowNode),
    /// Run one node again, and then what used its output. A run that has ended or was stopped goes on
    Retry(WorkflowNode),
    /// List the graphs that can be run by name
    Library(library::List),
    /// Put a graph into the library
    Save(library::Save),
    /// Print a graph of the library, or that of a run
    Export(library::Export),
    /// Take a graph out of the library
    Unsave { name: String },
}

#[derive(clap::Args)]
pub struct WorkflowId {
    /// The run's id, a unique prefix of it, or a graph's name for its latest run
    #[arg(value_name = "RUN")]
    workflow: String,
}

impl WorkflowId {
    /// Connects to the gateway, and finds the workflow's whole id.
    async fn open(&self) -> Result<(Client, String)> {
        let client = connect().await?;
        let id = ids::workflow(&client, &self.workflow).await?;
        Ok((client, id))
    }
}

#[derive(clap::Args)]
pub struct WorkflowNode {
    #[command(flatten)]
    workflow: WorkflowId,
    node: String,
}

#[derive(clap::Args)]
pub struct Launch {
    #[arg(help = GRAPH_HELP)]
    graph: String,
    #[command(flatten)]
    bindings: Bindings,
    /// While a run with this key is unfinished, print its id and launch nothing
    #[arg(long, value_name = "KEY")]
    lane_key: Option<String>,
    /// Follow the run, as `runstead workflow wait` does
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    wait_flags: follow::WaitFlags,
    #[command(flatten)]
    origin: OriginFlags,
}

impl Launch {
    async fn run(self, output: Output) -> Result<()> {
        let spec = self.bindings.spec(&self.graph)?;
        let client = connect().await?;
        let origin = self.origin.origin(&client).await?;
        let lane_key = self.lane_key.unwrap_or_default();
        let launched = client
            .call(RunWorkflowRequest { options: None, spec: Some(spec.clone()), origin, lane_key })
            .await;
        let RunWorkflowResponse { workflow, deduped, warnings, .. } =
            report_defects(launched, &client, Some(&spec), output).await?;
        let workflow = workflow.required("workflow")?;
        print_warnings(&warnings);
        if deduped {
            output.remark("A run with this lane key is unfinished, so nothing was launched.")?;
        }
        if self.wait || self.wait_flags.is_set() {
            return follow::follow(&client, &workflow.id, self.wait_flags, output).await;
        }
        let mut json = object(&workflow);
        json.insert("deduped".to_owned(), deduped.into());
        Ok(output.show(json, || workflow.id.clone())?)
    }
}

pub fn show_changed(workflow: Option<Workflow>, output: Output) -> Result<()> {
    let workflow = workflow.required("workflow")?;
    let line = || format!("{}  {}  {}", workflow.id, word(workflow.status()), brief(&workflow.name, 100));
    Ok(output.show(object(&workflow), line)?)
}

impl Command {
    pub async fn run(self, output: Output) -> Result<()> {
        // Sends a request about the named workflow, and prints the workflow from the reply.
        macro_rules! send {
            ($named:expr, $request:ident { $($fields:tt)* }) => {{
                let (client, workflow_id) = $named.open().await?;
                let request = $request { workflow_id, options: None, $($fields)* };
                show_changed(client.call(request).await?.workflow, output)
            }};
        }
        match self {
            Self::Validate(command) => command.run(output).await,
            Self::Simulate(command) => command.run(output).await,
            Self::Graph(command) => command.run(output).await,
            Self::Run(command) => command.run(output).await,
            Self::Status(workflow) => reads::status(&workflow, output).await,
            Self::Wait(command) => command.run(output).await,
            Self::List(command) => command.run(output).await,
            Self::Output(command) => command.run(output).await,
            Self::Items(node) => reads::items(node, output).await,
            Self::Release(command) => command.run(output).await,
            Self::Steer { node: WorkflowNode { workflow, node }, text } => {
                send!(workflow, SteerNodeRequest { node_id: node, text: text_or_stdin(text.join(" "))? })
            }
            Self::Inbox(command) => command.run(output).await,
            Self::Diff(command) => command.run(amend::Mode::Preview, output).await,
            Self::Amend(command) => command.run(amend::Mode::Apply, output).await,
            Self::Stop(workflow) => send!(workflow, StopWorkflowRequest {}),
            Self::Resume(workflow) => send!(workflow, ResumeWorkflowRequest {}),
            Self::Dismiss(workflow) => send!(workflow, DismissWorkflowRequest {}),
            Self::Kill(WorkflowNode { workflow, node }) => send!(workflow, KillNodeRequest { node_id: node }),
            Self::Retry(WorkflowNode { workflow, node }) => {
                send!(workflow, RetryNodeRequest { node_id: node })
            }
            Self::Library(command) => command.run(output).await,
            Self::Save(command) => command.run(output).await,
            Self::Export(command) => command.run(output).await,
            Self::Unsave { name } => library::unsave(name, output).await,
        }
    }
}
