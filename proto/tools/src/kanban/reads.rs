//! The `kanban_show` and `kanban_list` tools, which read one task and list a board's tasks.

use runstead_client::{Result, v1::*};
use runstead_proto::word;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    context::ToolContext,
    results::{merged, required, to_array, to_value},
    tool::{Tool, declare},
};

const MAX_COMMENTS: u32 = 30;
const MAX_RUNS: u32 = 10;
const MAX_EVENTS: u32 = 50;
const MAX_CHILDREN: usize = 1000;
const DEFAULT_LIMIT: u32 = 50;
const MAX_LIMIT: u32 = 200;

/// Reads a task: its text, links, latest comments, runs and events, what keeps it from starting, and in
/// `worker_context` all that its worker needs to know.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Show {
    /// Default: your own task.
    task_id: Option<String>,
    board: Option<String>,
}

/// One record of a task's history, in brief.
fn event(record: &Record) -> Value {
    let record = to_value(record);
    let board_event = &record["event"]["board"];
    // In JSON, the first key of a board's event is the name of its kind.
    let kind = board_event.as_object().and_then(|event| event.keys().next());
    json!({
        "seq": record["seq"],
        "time": record["time"],
        "by": record["author"]["name"],
        "kind": kind,
        "status": board_event["task"]["status"],
    })
}

impl Tool for Show {
    declare!("kanban_show", Read);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let TaskRef { board, id, .. } = context.task(self.board, self.task_id)?;
        let client = &context.client;
        // Makes a request about this task, with the given fields besides.
        macro_rules! read {
            ($request:ident { $($field:tt)* }) => {
                client.call($request { board: board.clone(), task_id: id.clone(), $($field)* })
            };
        }
        let (details, comments, runs, records, explained) = tokio::try_join!(
            read!(GetTaskRequest { with_prompt: true }),
            read!(ListCommentsRequest { page_size: MAX_COMMENTS, page_token: String::new() }),
            read!(ListRunsRequest { page_size: MAX_RUNS, page_token: String::new() }),
            read!(ListTaskRecordsRequest { page_size: MAX_EVENTS, page_token: String::new() }),
            read!(ExplainTaskRequest {}),
        )?;
        let task = Task { records: None, ..required(details.task, "task")? };
        let open_run =
            details.lease.and_then(|lease| lease.run).filter(|run| run.outcome() == RunOutcome::Unspecified);
        Ok(json!({
            "task": merged(to_value(&task), json!({"body": details.body, "result": details.result})),
            "parents": task.parent_ids,
            "children": details.child_ids[..details.child_ids.len().min(MAX_CHILDREN)],
            "obstacles": to_array(&explained.obstacles),
            "comments": to_array(comments.comments.iter().rev()),
            "runs": to_array(runs.runs.iter().rev().chain(&open_run)),
            "events": records.records.iter().rev().map(event).collect::<Value>(),
            "worker_context": details.prompt,
        }))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    Triage,
    Todo,
    Scheduled,
    Ready,
    Running,
    Blocked,
    Review,
    Done,
    Archived,
}

/// Lists a board's tasks: the unfinished ones by column, and then the finished ones, latest first.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    assignee: Option<String>,
    status: Option<Status>,
    tenant: Option<String>,
    #[serde(default)]
    include_archived: bool,
    /// Default 50, at most 200.
    limit: Option<u32>,
    /// The `next_page_token` of the page before.
    page_token: Option<String>,
    board: Option<String>,
}

impl Tool for List {
    declare!("kanban_list", Read, Orchestrator);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let status = self.status.map(|status| match status {
            Status::Triage => TaskStatus::Triage,
            Status::Todo => TaskStatus::Todo,
            Status::Scheduled => TaskStatus::Scheduled,
            Status::Ready => TaskStatus::Ready,
            Status::Running => TaskStatus::Running,
            Status::Blocked => TaskStatus::Blocked,
            Status::Review => TaskStatus::Review,
            Status::Done => TaskStatus::Done,
            Status::Archived => TaskStatus::Archived,
        });
        let request = ListTasksRequest {
            board: context.board(self.board),
            statuses: status.into_iter().map(i32::from).collect(),
            include_archived: self.include_archived,
            assignee: self.assignee.filter(|name| !name.is_empty()),
            tenant: self.tenant.filter(|name| !name.is_empty()),
            id_prefix: String::new(),
            page_size: self.limit.unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_LIMIT),
            page_token: self.page_token.unwrap_or_default(),
        };
        let ListTasksResponse { tasks, next_page_token } = context.client.call(request).await?;
        Ok(json!({
            "tasks": tasks.iter().map(listed_task).collect::<Value>(),
            "count": tasks.len(),
            "truncated": !next_page_token.is_empty(),
            "next_page_token": next_page_token,
        }))
    }
}

fn listed_task(task: &Task) -> Value {
    json!({
        "id": task.id,
        "title": task.title,
        "status": word(task.status()),
        "assignee": task.assignee,
        "priority": task.priority,
        "tenant": task.tenant,
        "parents": task.parent_ids,
    })
}
