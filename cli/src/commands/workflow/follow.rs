//! `runstead workflow wait`: follows a workflow until it ends or needs a person. A terminal gets a picture of
//! its nodes that is redrawn in place, and anything else gets a line for each change.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use futures::TryStreamExt;
use runstead_client::{Client, Replica, v1::*};
use tokio::time::Instant;

use super::{WorkflowId, reads, view};
use crate::{
    commands::FOREVER,
    output::{self, DIM, Exit, Output, brief, erase_lines, print_diagnostic, styled},
    when,
};

const REDRAW_EVERY: Duration = Duration::from_millis(100);
/// How often the gateway is asked for what the subscription does not say: why a node's attempt has no worker,
/// and whether the gateway can be reached.
const POLL_EVERY: Duration = Duration::from_secs(2);
const EXIT_STATUS: &str = "It exits with 0 if the run is done, 1 if it ended otherwise, 3 if it holds for a person and 4 on --timeout.";

#[derive(clap::Args)]
pub struct WaitFlags {
    /// Keep following while the run holds for a person
    #[arg(long)]
    through_gates: bool,
    /// Give up after this long, such as 10m. The run goes on
    #[arg(long, value_name = "DURATION", value_parser = when::parse_duration_ms)]
    timeout: Option<u32>,
}

impl WaitFlags {
    pub fn is_set(&self) -> bool {
        self.through_gates || self.timeout.is_some()
    }
}

#[derive(clap::Args)]
#[command(after_help = EXIT_STATUS)]
pub struct Wait {
    #[command(flatten)]
    workflow: WorkflowId,
    #[command(flatten)]
    wait_flags: WaitFlags,
}

impl Wait {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, id) = self.workflow.open().await?;
        follow(&client, &id, self.wait_flags, output).await
    }
}

fn subscription(id: &str) -> SubscribeRequest {
    SubscribeRequest {
        subscriptions: vec![Subscription { stream: format!("workflow/{id}"), start: None }],
        no_follow: false,
    }
}

/// The workflow's rows as they are now.
pub async fn snapshot(client: &Client, id: &str) -> Result<Replica> {
    let mut replica = Replica::default();
    let mut responses = client.subscribe(SubscribeRequest { no_follow: true, ..subscription(id) });
    while let Some(response) = responses.try_next().await? {
        replica.apply(response)?;
    }
    Ok(replica)
}

/// The rows in the shape of a `GetWorkflow` reply, which lacks only the obstacles and the result's node.
pub fn view_of(replica: &Replica) -> GetWorkflowResponse {
    let mut state = GetWorkflowResponse { seq: replica.seq(), ..Default::default() };
    for value in replica.rows().values().filter_map(|row| row.value.clone()) {
        match value {
            row::Value::Workflow(workflow) => state.workflow = Some(*workflow),
            row::Value::WorkflowTotals(totals) => state.totals = Some(totals),
            row::Value::Node(node) => state.nodes.push(*node),
            row::Value::Attempt(attempt) => state.attempts.push(attempt),
            _ => {}
        }
    }
    state.nodes.sort_by_key(|node| node.position);
    state
}

fn status_of(replica: &Replica) -> WorkflowStatus {
    match replica.rows().get("workflow").and_then(|row| row.value.as_ref()) {
        Some(row::Value::Workflow(workflow)) => workflow.status(),
        _ => WorkflowStatus::Unspecified,
    }
}

/// How the workflow's progress is shown.
enum Screen {
    /// With `--json`, only the final state is printed.
    Silent,
    Picture {
        /// How many lines the last picture took.
        height: usize,
    },
    Lines {
        /// The status and the count of retries that were last printed for each node.
        printed: HashMap<String, (NodeStatus, u32)>,
        printed_notes: Vec<String>,
    },
}

/// What tells whether a node is worth another line: its status, and its count of retries.
fn node_progress(node: &Node, state: &GetWorkflowResponse) -> (NodeStatus, u32) {
    let is_own = |attempt: &&Attempt| {
        attempt.node_id == node.id && attempt.kind() == AttemptKind::Agent && node.fan_out.is_none()
    };
    let tries = state.attempts.iter().find(is_own).and_then(|attempt| attempt.tries.as_ref());
    let retries = tries
        .map(|tries| tries.transient_count + tries.bounded_count + tries.lost_count + tries.rate_limit_count);
    (node.status(), retries.unwrap_or(0))
}

impl Screen {
    fn draw(&mut self, state: &GetWorkflowResponse, is_unreachable: bool) -> Result<()> {
        let mut notes = view::obstacles(state);
        if is_unreachable {
            notes.insert(0, "the gateway cannot be reached; waiting for it".to_owned());
        }
        match self {
            Self::Silent => {}
            Self::Picture { height } => {
                // With --timeout, drawing begins before the first snapshot has come.
                let Some(workflow) = &state.workflow else { return Ok(()) };
                for node in state.nodes.iter().filter(|node| node.gate.is_some()) {
                    notes.push(format!(
                        "Answer elsewhere: runstead workflow release {} {} ANSWER",
                        workflow.id, node.id
                    ));
                }
                let lines = picture(workflow, state, &notes);
                output::write(&(erase_lines(*height) + &lines.join("\n") + "\n"))?;
                *height = lines.len();
            }
            Self::Lines { printed, printed_notes } => {
                let mut text = String::new();
                for node in &state.nodes {
                    let now = node_progress(node, state);
                    let before = printed.insert(node.id.clone(), now).unwrap_or((NodeStatus::Pending, 0));
                    if now != before {
                        text += &view::node_line(node, state, usize::MAX);
                        text.push('\n');
                    }
                }
                output::write(&text)?;
                for note in notes.iter().filter(|note| !printed_notes.contains(note)) {
                    print_diagnostic("warning", note);
                }
                *printed_notes = notes;
            }
        }
        Ok(())
    }
}

/// The picture's lines. It fits the terminal, since a line that has wrapped or scrolled away cannot be
/// drawn over.
fn picture(workflow: &Workflow, state: &GetWorkflowResponse, notes: &[String]) -> Vec<String> {
    let (columns, rows) = terminal_size::terminal_size()
        .map_or((79, 24), |(width, height)| (usize::from(width.0).max(20) - 1, height.0.into()));
    let notes: Vec<_> = notes.iter().take(2).map(|line| styled(DIM, brief(line, columns))).collect();
    // If not all nodes fit, active and failed ones come first, then pending ones, then the rest.
    let mut shown: Vec<_> = state.nodes.iter().collect();
    shown.sort_by_key(|node| {
        (
            node.status().is_settled() && node.status() != NodeStatus::Failed,
            node.status() == NodeStatus::Pending,
        )
    });
    shown.truncate(usize::saturating_sub(rows, notes.len() + 3));
    shown.sort_by_key(|node| node.position);
    let settled_count = state.nodes.iter().filter(|node| node.status().is_settled()).count();
    let mut lines = vec![view::heading(workflow, state, columns)];
    lines.extend(shown.iter().map(|node| view::node_line(node, state, columns)));
    if shown.len() < state.nodes.len() {
        lines.push(styled(DIM, format_args!("  {settled_count} of {} settled", state.nodes.len())));
    }
    lines.extend(notes);
    lines
}

/// What the subscription does not say, as of the last time that the gateway was asked.
struct Polled {
    at: Instant,
    obstacles: Vec<NodeObstacle>,
    is_unreachable: bool,
}

impl Polled {
    fn nothing() -> Self {
        Self { at: Instant::now(), obstacles: Vec::new(), is_unreachable: false }
    }

    async fn ask(client: &Client, id: &str) -> Self {
        let client = client.retrying_for(Duration::ZERO);
        let call = client.call(GetWorkflowRequest { workflow_id: id.to_owned() });
        match tokio::time::timeout(POLL_EVERY, call).await {
            Ok(Ok(reply)) => Self { obstacles: reply.obstacles, ..Self::nothing() },
            Ok(Err(error)) => Self { is_unreachable: error.is_transient(), ..Self::nothing() },
            Err(_elapsed) => Self::nothing(),
        }
    }
}

/// Shows the workflow's progress until it ends, holds or times out. The exit status is as `EXIT_STATUS` says.
pub async fn follow(client: &Client, id: &str, wait_flags: WaitFlags, output: Output) -> Result<()> {
    let draws_over = output::is_terminal()
        && anstream::AutoStream::choice(&std::io::stdout()) != anstream::ColorChoice::Never;
    let mut screen = if output.json {
        Screen::Silent
    } else if draws_over {
        Screen::Picture { height: 0 }
    } else {
        Screen::Lines { printed: HashMap::new(), printed_notes: Vec::new() }
    };
    let mut replica = Replica::default();
    let mut responses = client.retrying_for(FOREVER).subscribe(subscription(id));
    let started = Instant::now();
    let mut ticks = tokio::time::interval(REDRAW_EVERY);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut polled = Polled::nothing();
    let code = loop {
        tokio::select! {
            response = responses.try_next() => {
                if let Some(response) = response? {
                    replica.apply(response)?;
                }
            }
            _ = ticks.tick(), if replica.seq() > 0 || wait_flags.timeout.is_some() => {
                if !output.json && polled.at.elapsed() >= POLL_EVERY {
                    polled = Polled::ask(client, id).await;
                }
                let state = GetWorkflowResponse { obstacles: polled.obstacles.clone(), ..view_of(&replica) };
                screen.draw(&state, polled.is_unreachable)?;
            }
        }
        match status_of(&replica) {
            WorkflowStatus::Done => break 0,
            status if status.is_finished() => break 1,
            WorkflowStatus::Held if !wait_flags.through_gates => break 3,
            _ if wait_flags.timeout.is_some_and(|ms| started.elapsed().as_millis() >= ms.into()) => break 4,
            _ => {}
        }
    };
    match screen {
        Screen::Picture { height } => output::write(&erase_lines(height))?,
        _ => {
            let is_unreachable = false;
            screen.draw(&view_of(&replica), is_unreachable)?;
        }
    }
    let reply = client.call(GetWorkflowRequest { workflow_id: id.to_owned() }).await?;
    // The exit status was decided on the replica, and the reply may be newer. So the replica is what is
    // shown, unless --timeout came before its first snapshot.
    let state = if replica.seq() == 0 {
        reply
    } else {
        GetWorkflowResponse {
            obstacles: reply.obstacles,
            result_node_id: reply.result_node_id,
            ..view_of(&replica)
        }
    };
    reads::show(client, &state, draws_over, output).await?;
    if code == 0 { Ok(()) } else { Err(Exit(code).into()) }
}
