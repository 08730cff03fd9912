//! The `cockpit_` tools that only read: the gateway's status and log, its profiles and workers, and the
//! details of one run or workflow.

use futures::{StreamExt, TryStreamExt};
use runstead_client::{Result, v1::*};
use runstead_proto::{limits::KIB, secrets, suffix, word};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Health, page, report};
use crate::{
    context::ToolContext,
    results::{merged, required, to_array, to_value},
    tool::{Tool, declare},
    workflow,
};

const MAX_BOARDS: u32 = 25;
const MAX_COUNTED_INBOX_ITEMS: usize = 1000;
const OUTPUT_BYTES: usize = 8 * KIB;

/// The gateway's state and load, its first 25 boards' counts, how much waits for people, and what your token may do.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Status {}

impl Tool for Status {
    declare!("cockpit_status", Read, Cockpit);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let client = &context.client;
        let inbox = client.list(ListInboxRequest::default()).take(MAX_COUNTED_INBOX_ITEMS);
        let (mut status, listed, inbox_count) = tokio::try_join!(
            client.call(GetStatusRequest {}),
            client.call(ListBoardsRequest { page_size: MAX_BOARDS, ..Default::default() }),
            inbox.try_fold(0, async |count, _| Ok(count + 1)),
        )?;
        if let Some(token) = &mut status.token {
            token.secret_sha256.clear();
        }
        let mut boards = json!({});
        for summary in listed.boards {
            let board = required(summary.board, "board")?;
            boards[board.id] = json!(summary.counts);
        }
        let health = if status.write_problem.is_empty() { Health::Pass } else { Health::Degraded };
        Ok(report(health, merged(to_value(&status), json!({"boards": boards, "inbox_count": inbox_count}))))
    }
}

/// The profiles, which are the identities that tasks can be assigned to, each with its count of workers.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Profiles {
    /// Default 25.
    limit: Option<usize>,
    offset: Option<usize>,
}

async fn workers(context: &ToolContext) -> Result<Vec<Worker>> {
    context.client.list(ListWorkersRequest::default()).try_collect().await
}

impl Tool for Profiles {
    declare!("cockpit_profiles", Read, Cockpit);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let workers = workers(context).await?;
        let profiles: Vec<_> = context.client.list(ListProfilesRequest::default()).try_collect().await?;
        let mut items = Vec::new();
        for profile in profiles {
            let offers = workers.iter().filter_map(|worker| worker.offer.as_ref());
            let worker_count = offers.filter(|offer| offer.profiles.contains(&profile.name)).count();
            items.push(merged(to_value(&profile), json!({"worker_count": worker_count})));
        }
        Ok(report(Health::Pass, page(items, self.limit, self.offset)?))
    }
}

/// The connected workers, with the work that each accepts and how busy it is.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Workers {
    /// Default 25.
    limit: Option<usize>,
    offset: Option<usize>,
}

impl Tool for Workers {
    declare!("cockpit_workers", Read, Cockpit);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let items = workers(context).await?.iter().map(to_value).collect();
        Ok(report(Health::Pass, page(items, self.limit, self.offset)?))
    }
}

/// Looks into a task's latest run, with its worker, outcome and the end of its output; or into a workflow run.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InspectRun {
    task_id: Option<String>,
    /// A workflow run, in place of `task_id`. Its nodes are paged.
    run_id: Option<String>,
    /// For a workflow node's task, put _ before the board's name.
    board: Option<String>,
    /// Default 25.
    limit: Option<usize>,
    offset: Option<usize>,
}

/// The end of what a run has printed, with secrets masked. `None` if its session cannot be read, as when
/// the run has printed nothing and so has none.
async fn output_tail(context: &ToolContext, session_id: &str) -> Option<String> {
    let request = GetRequest { stream: format!("session/{session_id}"), at_seq: None };
    let session = context.client.get(request).await.ok()?;
    let text = match session.rows().get("reply/text") {
        Some(unfinished_reply) => unfinished_reply.text.clone(),
        None => {
            let request =
                ListMessagesRequest { session_id: session_id.to_owned(), last: 1, ..Default::default() };
            let last = context.client.messages(request).try_next().await.ok()?;
            last.filter(|message| message.role == "assistant")?.text()
        }
    };
    // More is masked than is kept, because a secret that the cut had split would not be recognised.
    let masked = secrets::mask(suffix(&text, 4 * OUTPUT_BYTES));
    Some(suffix(&masked, OUTPUT_BYTES).to_owned())
}

async fn inspect_task(context: &ToolContext, board: String, task_id: String) -> Result<Value> {
    let client = &context.client;
    let (details, explained, ended) = tokio::try_join!(
        client.call(GetTaskRequest { board: board.clone(), task_id: task_id.clone(), with_prompt: false }),
        client.call(ExplainTaskRequest { board: board.clone(), task_id: task_id.clone() }),
        client.call(ListRunsRequest { board, task_id, page_size: 1, page_token: String::new() }),
    )?;
    let task = required(details.task, "task")?;
    // A task that is not running has no lease.
    let lease = details.lease.unwrap_or_default();
    let open_run = lease.run.filter(|run| run.outcome() == RunOutcome::Unspecified);
    let latest_run = open_run.or(ended.runs.into_iter().next());
    let output = match &latest_run {
        Some(run) => output_tail(context, &run.session_id).await,
        None => None,
    };
    let data = json!({
        "task_id": task.id,
        "title": task.title,
        "status": word(task.status()),
        "run_count": task.run_count,
        "note": lease.note,
        "obstacles": to_array(&explained.obstacles),
        "run": latest_run.as_ref().map(to_value),
        "output_tail": output,
    });
    let health = if task.last_error.is_empty() { Health::Pass } else { Health::Degraded };
    Ok(report(health, data))
}

impl Tool for InspectRun {
    declare!("cockpit_inspect_run", Read, Cockpit);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        match (self.task_id, self.run_id) {
            (Some(_), None) if self.limit.is_some() || self.offset.is_some() => {
                Err(Error::invalid("`limit` and `offset` go with `run_id`"))
            }
            (None, Some(_)) if self.board.is_some() => Err(Error::invalid("`board` goes with `task_id`")),
            (Some(task_id), None) => inspect_task(context, context.board(self.board), task_id).await,
            (None, Some(workflow_id)) => {
                let mut status = workflow::status(&context.client, workflow_id).await?;
                if let Value::Array(nodes) = status["nodes"].take() {
                    status["nodes"] = page(nodes, self.limit, self.offset)?;
                }
                let health = if status["status"] == "failed" { Health::Fail } else { Health::Pass };
                Ok(report(health, status))
            }
            _ => Err(Error::invalid("give `task_id` or `run_id`, and not both")),
        }
    }
}

/// The gateway's last 500 log lines, latest first.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LogTail {
    /// Only lines that have this text, such as WARN.
    contains: Option<String>,
    /// Default 25.
    limit: Option<usize>,
    offset: Option<usize>,
}

impl Tool for LogTail {
    declare!("cockpit_log_tail", Read, Gateway);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let mut lines = context.client.call(GetLogTailRequest {}).await?.lines;
        if let Some(wanted) = &self.contains {
            lines.retain(|line| line.contains(wanted));
        }
        let items = lines.into_iter().rev().map(Value::from).collect();
        Ok(report(Health::Pass, page(items, self.limit, self.offset)?))
    }
}
