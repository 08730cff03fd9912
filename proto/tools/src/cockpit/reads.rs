use futures::{StreamExt, TryStreamExt};
use runstead_client::{Result, v1::*};
use runstead_proto::{limits::KIB, word};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{found, page};
use crate::{
    results::{all_shown, merged, shown},
    tool::{Tool, declare},
    toolbox::Desk,
    workflow,
};

const BOARDS: u32 = 25;
const INBOX_ITEMS: usize = 1000;
const OUTPUT_BYTES: usize = 8 * KIB;

/// The gateway's state and load, its first 25 boards' counts, how much waits for people, and what your token may do.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Status {}

impl Tool for Status {
    declare!("cockpit_status", Read, Cockpit);

    async fn run(self, desk: &Desk) -> Result<Value> {
        let (mut status, boards, inbox) = tokio::try_join!(
            desk.client.call(GetStatusRequest {}),
            desk.client.call(ListBoardsRequest { page_size: BOARDS, ..Default::default() }),
            desk.client
                .list(ListInboxRequest::default())
                .take(INBOX_ITEMS)
                .try_fold(0, async |count, _| Ok(count + 1)),
        )?;
        status.token.iter_mut().for_each(|token| token.secret_sha256.clear());
        let boards: Value = boards
            .boards
            .into_iter()
            .map(|own| (own.board.unwrap_or_default().id, json!(own.counts)))
            .collect();
        found(
            if status.write_problem.is_empty() { "pass" } else { "degraded" },
            merged(shown(&status), json!({"boards": boards, "inbox_count": inbox})),
        )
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

async fn workers(desk: &Desk) -> Result<Vec<Worker>> {
    desk.client.list(ListWorkersRequest::default()).try_collect().await
}

impl Tool for Profiles {
    declare!("cockpit_profiles", Read, Cockpit);

    async fn run(self, desk: &Desk) -> Result<Value> {
        let workers = workers(desk).await?;
        let row = |profile: Profile| {
            let count = workers
                .iter()
                .flat_map(|worker| &worker.offer)
                .filter(|offer| offer.profiles.contains(&profile.name))
                .count();
            merged(shown(&profile), json!({"worker_count": count}))
        };
        found(
            "pass",
            page(
                desk.client.list(ListProfilesRequest::default()).map_ok(row).try_collect().await?,
                self.limit,
                self.offset,
            )?,
        )
    }
}

/// The connected workers, with what each takes and how busy it is.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Workers {
    /// Default 25.
    limit: Option<usize>,
    offset: Option<usize>,
}

impl Tool for Workers {
    declare!("cockpit_workers", Read, Cockpit);

    async fn run(self, desk: &Desk) -> Result<Value> {
        found("pass", page(workers(desk).await?.iter().map(shown).collect(), self.limit, self.offset)?)
    }
}

/// Looks into a task's latest run, with its worker, outcome and the end of its output; or into a workflow run.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InspectRun {
    task_id: Option<String>,
    /// A workflow run, in place of `task_id`. Its nodes are paged.
    run_id: Option<String>,
    /// For the task of a workflow's node, the run's board with _ before it.
    board: Option<String>,
    /// Default 25.
    limit: Option<usize>,
    offset: Option<usize>,
}

/// A run that has printed nothing has no session.
async fn output_tail(desk: &Desk, session_id: &str) -> Option<String> {
    let replica =
        desk.client.get(GetRequest { stream: format!("session/{session_id}"), at_seq: None }).await.ok()?;
    let text = match replica.rows().get("reply/text") {
        Some(draft) => draft.text.clone(),
        None => {
            let mut last = desk.client.messages(ListMessagesRequest {
                session_id: session_id.to_owned(),
                last: 1,
                ..Default::default()
            });
            last.try_next().await.ok()?.filter(|message| message.role == "assistant")?.text()
        }
    };
    // A margin is masked with it, so that no secret is cut in two first.
    let end = |text: &str, bytes: usize| {
        text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..].to_owned()
    };
    Some(end(&runstead_proto::secrets::mask(&end(&text, 4 * OUTPUT_BYTES)), OUTPUT_BYTES))
}

impl Tool for InspectRun {
    declare!("cockpit_inspect_run", Read, Cockpit);

    async fn run(self, desk: &Desk) -> Result<Value> {
        let task_id = match (self.task_id, self.run_id) {
            (Some(_), None) if self.limit.is_some() || self.offset.is_some() => {
                return Err(Error::invalid("`limit` and `offset` go with `run_id`"));
            }
            (None, Some(_)) if self.board.is_some() => {
                return Err(Error::invalid("`board` goes with `task_id`"));
            }
            (Some(task_id), None) => task_id,
            (None, Some(run_id)) => {
                let mut status = workflow::status(desk, run_id).await?;
                status["nodes"] =
                    page(status["nodes"].as_array().cloned().unwrap_or_default(), self.limit, self.offset)?;
                return found(if status["status"] == "failed" { "fail" } else { "pass" }, status);
            }
            _ => return Err(Error::invalid("give `task_id` or `run_id`, and not both")),
        };
        let board = desk.board(self.board);
        let (whole, why, ended) = tokio::try_join!(
            desk.client.call(GetTaskRequest {
                board: board.clone(),
                task_id: task_id.clone(),
                with_prompt: false
            }),
            desk.client.call(ExplainTaskRequest { board: board.clone(), task_id: task_id.clone() }),
            desk.client.call(ListRunsRequest { board, task_id, page_size: 1, page_token: String::new() }),
        )?;
        let (task, lease) = (whole.task.unwrap_or_default(), whole.lease.unwrap_or_default());
        let run = lease
            .run
            .filter(|run| run.outcome() == RunOutcome::Unspecified)
            .or(ended.runs.into_iter().next());
        let output = match &run {
            Some(run) => output_tail(desk, &run.session_id).await,
            None => None,
        };
        let facts = json!({"task_id": task.id, "title": task.title, "status": word(task.status()), "run_count": task.run_count, "note": lease.note});
        let verdict = if task.last_error.is_empty() { "pass" } else { "degraded" };
        found(
            verdict,
            merged(
                facts,
                json!({"obstacles": all_shown(&why.obstacles), "run": run.as_ref().map(shown), "output_tail": output}),
            ),
        )
    }
}

/// The gateway's own log, latest line first, from its last 500.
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

    async fn run(self, desk: &Desk) -> Result<Value> {
        let lines = desk.client.call(GetLogTailRequest {}).await?.lines.into_iter().rev();
        let wanted = self.contains.unwrap_or_default();
        found(
            "pass",
            page(
                lines.filter(|line| line.contains(&wanted)).map(Value::from).collect(),
                self.limit,
                self.offset,
            )?,
        )
    }
}
