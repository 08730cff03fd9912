//! Following a run: a picture that is drawn over on a terminal, and a line per change elsewhere.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use futures::TryStreamExt;
use runstead_client::{Client, Replica, v1::*};
use tokio::time::Instant;

use super::{Named, reads, view};
use crate::{
    commands::FOREVER,
    output::{self, DIM, Exit, Output, brief, complain, erasing, styled},
    when,
};

const REDRAW_EVERY: Duration = Duration::from_millis(100);
/// The frames do not say why an attempt has no worker, or that the gateway has gone.
const ASK_WHY_EVERY: Duration = Duration::from_secs(2);
const EXIT_STATUS: &str = "It exits with 0 if the run is done, 1 if it ended otherwise, 3 if it holds for a person and 4 on --timeout.";

#[derive(clap::Args)]
pub struct Patience {
    /// Keep following while the run holds for a person
    #[arg(long)]
    through_gates: bool,
    /// Give up after this long, such as 10m. The run goes on
    #[arg(long, value_name = "DURATION", value_parser = when::parse_duration_ms)]
    timeout: Option<u32>,
}

impl Patience {
    pub fn is_set(&self) -> bool {
        self.through_gates || self.timeout.is_some()
    }
}

#[derive(clap::Args)]
#[command(after_help = EXIT_STATUS)]
pub struct Wait {
    #[command(flatten)]
    run: Named,
    #[command(flatten)]
    patience: Patience,
}

impl Wait {
    pub async fn run(self, output: Output) -> Result<()> {
        let (client, id) = self.run.open().await?;
        follow(&client, &id, self.patience, output).await
    }
}

fn subscription(id: &str, no_follow: bool) -> SubscribeRequest {
    SubscribeRequest {
        subscriptions: vec![Subscription { stream: format!("workflow/{id}"), start: None }],
        no_follow,
    }
}

pub async fn snapshot(client: &Client, id: &str) -> Result<Replica> {
    let (mut replica, mut responses) = (Replica::default(), client.subscribe(subscription(id, true)));
    while let Some(response) = responses.try_next().await? {
        replica.apply(response)?;
    }
    Ok(replica)
}

pub fn view_of(replica: &Replica) -> GetWorkflowResponse {
    let mut run = GetWorkflowResponse { seq: replica.seq(), ..Default::default() };
    for value in replica.rows().values().filter_map(|row| row.value.clone()) {
        match value {
            row::Value::Workflow(workflow) => run.workflow = Some(*workflow),
            row::Value::WorkflowTotals(totals) => run.totals = Some(totals),
            row::Value::Node(node) => run.nodes.push(*node),
            row::Value::Attempt(attempt) => run.attempts.push(attempt),
            _ => {}
        }
    }
    run.nodes.sort_by_key(|node| node.position);
    run
}

fn status_of(replica: &Replica) -> WorkflowStatus {
    match replica.rows().get("workflow").and_then(|row| row.value.as_ref()) {
        Some(row::Value::Workflow(workflow)) => workflow.status(),
        _ => WorkflowStatus::Unspecified,
    }
}

enum Screen {
    Silent,
    /// How many lines the last picture took.
    Picture(usize),
    /// What has been said of each node, and the notes.
    Lines(HashMap<String, (NodeStatus, u32)>, Vec<String>),
}

/// What tells whether a node is worth another line: its status, and its count of retries.
fn news(node: &Node, run: &GetWorkflowResponse) -> (NodeStatus, u32) {
    let is_own = |attempt: &&Attempt| {
        attempt.node_id == node.id && attempt.kind() == AttemptKind::Agent && node.fan_out.is_none()
    };
    let tries = run.attempts.iter().find(is_own).and_then(|attempt| attempt.tries.as_ref());
    let retries = tries
        .map(|tries| tries.transient_count + tries.bounded_count + tries.lost_count + tries.rate_limit_count);
    (node.status(), retries.unwrap_or(0))
}

impl Screen {
    /// `trouble` says why the gateway could not be asked.
    fn draw(&mut self, run: &GetWorkflowResponse, trouble: Option<&str>) -> std::io::Result<()> {
        let id = run.workflow.as_ref().map_or("", |workflow| &workflow.id);
        let asks = run.nodes.iter().filter(|node| node.gate.is_some());
        let asks =
            asks.map(|node| format!("Answer elsewhere: runstead workflow release {id} {} ANSWER", node.id));
        let mut notes: Vec<_> = trouble
            .map(|cause| format!("{cause}; waiting for it"))
            .into_iter()
            .chain(view::obstacles(run))
            .collect();
        match self {
            Self::Silent => Ok(()),
            Self::Picture(height) => {
                notes.extend(asks);
                let lines = picture(run, &notes);
                output::write(&(erasing(std::mem::replace(height, lines.len())) + &lines.join("\n") + "\n"))
            }
            Self::Lines(said, noted) => {
                let is_news = |node: &&Node| {
                    let now = news(node, run);
                    said.insert(node.id.clone(), now).unwrap_or((NodeStatus::Pending, 0)) != now
                };
                output::write(
                    &run.nodes
                        .iter()
                        .filter(is_news)
                        .map(|node| view::node_line(node, run, usize::MAX) + "\n")
                        .collect::<String>(),
                )?;
                notes.iter().filter(|note| !noted.contains(note)).for_each(|note| complain("warning", note));
                *noted = notes;
                Ok(())
            }
        }
    }
}

/// It fits the terminal, since a line that has wrapped or scrolled away cannot be drawn over.
fn picture(run: &GetWorkflowResponse, notes: &[String]) -> Vec<String> {
    let (columns, rows) = terminal_size::terminal_size()
        .map_or((79, 24), |(width, height)| (usize::from(width.0).max(20) - 1, height.0.into()));
    let notes: Vec<_> = notes.iter().take(2).map(|line| styled(DIM, brief(line, columns))).collect();
    let mut shown: Vec<_> = run.nodes.iter().collect();
    shown.sort_by_key(|node| {
        (
            node.status().is_settled() && node.status() != NodeStatus::Failed,
            node.status() == NodeStatus::Pending,
        )
    });
    shown.truncate(usize::saturating_sub(rows, notes.len() + 3));
    shown.sort_by_key(|node| node.position);
    let settled_count = run.nodes.iter().filter(|node| node.status().is_settled()).count();
    let more = (shown.len() < run.nodes.len())
        .then(|| styled(DIM, format_args!("  {settled_count} of {} settled", run.nodes.len())));
    let nodes = shown.iter().map(|node| view::node_line(node, run, columns));
    std::iter::once(view::heading(run, columns)).chain(nodes).chain(more).chain(notes).collect()
}

pub async fn follow(client: &Client, id: &str, patience: Patience, output: Output) -> Result<()> {
    let draws_over = output::is_terminal()
        && anstream::AutoStream::choice(&std::io::stdout()) != anstream::ColorChoice::Never;
    let mut screen = match (output.json, draws_over) {
        (true, _) => Screen::Silent,
        (_, true) => Screen::Picture(0),
        _ => Screen::Lines(HashMap::new(), Vec::new()),
    };
    let (mut replica, mut responses) =
        (Replica::default(), client.retrying_for(FOREVER).subscribe(subscription(id, false)));
    let (started, mut ticks, mut asked_at, mut obstacles) =
        (Instant::now(), tokio::time::interval(REDRAW_EVERY), Instant::now(), Vec::new());
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut trouble = None;
    let read = || GetWorkflowRequest { workflow_id: id.to_owned() };
    let code = loop {
        tokio::select! {
            response = responses.try_next() => response?.map_or(Ok(()), |response| replica.apply(response))?,
            _ = ticks.tick(), if replica.seq() > 0 || patience.timeout.is_some() => {
                let run = view_of(&replica);
                if !output.json && asked_at.elapsed() >= ASK_WHY_EVERY {
                    let asked = tokio::time::timeout(ASK_WHY_EVERY, client.retrying_for(Duration::ZERO).call(read())).await;
                    trouble = matches!(&asked, Ok(Err(error)) if error.is_transient()).then_some("the gateway cannot be reached");
                    (obstacles, asked_at) = (asked.ok().and_then(Result::ok).unwrap_or_default().obstacles, Instant::now());
                }
                screen.draw(&GetWorkflowResponse { obstacles: obstacles.clone(), ..run }, trouble)?;
            }
        }
        match status_of(&replica) {
            WorkflowStatus::Done => break 0,
            status if status.is_finished() => break 1,
            WorkflowStatus::Held if !patience.through_gates => break 3,
            _ if patience.timeout.is_some_and(|ms| started.elapsed().as_millis() >= ms.into()) => break 4,
            _ => {}
        }
    };
    match screen {
        Screen::Picture(height) => output::write(&erasing(height))?,
        _ => screen.draw(&view_of(&replica), None)?,
    }
    // The rows decided the exit status, so they are what is shown.
    let GetWorkflowResponse { obstacles, result_node_id, .. } = client.call(read()).await?;
    reads::show(
        client,
        &GetWorkflowResponse { obstacles, result_node_id, ..view_of(&replica) },
        draws_over,
        output,
    )
    .await?;
    if code == 0 { Ok(()) } else { Err(Exit(code).into()) }
}
