use runstead_client::{Result, v1::*};
use runstead_proto::word;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    results::{all_shown, merged, shown},
    tool::{Tool, declare},
    toolbox::Desk,
};

const COMMENTS: u32 = 30;
const RUNS: u32 = 10;
const EVENTS: u32 = 50;
const CHILDREN: usize = 1000;
const USUAL_LIMIT: u32 = 50;
const MOST_LIMIT: u32 = 200;

/// Reads a task: its text, links, latest comments, runs and events, what keeps it from starting, and in
/// `worker_context` all that its worker needs to know.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Show {
    /// Default: your own task.
    task_id: Option<String>,
    board: Option<String>,
}

fn event(record: &Record) -> Value {
    let record = shown(record);
    let kind = record["event"]["board"].as_object().and_then(|event| event.keys().next());
    json!({"seq": record["seq"], "time": record["time"], "by": record["author"]["name"], "kind": kind, "status": record["event"]["board"]["task"]["status"]})
}

impl Tool for Show {
    declare!("kanban_show", Read);

    async fn run(self, desk: &Desk) -> Result<Value> {
        let (TaskRef { board, id, .. }, client) = (desk.task(self.board, self.task_id)?, &desk.client);
        macro_rules! read {
            ($request:ident { $($field:tt)* }) => {
                client.call($request { board: board.clone(), task_id: id.clone(), $($field)* })
            };
        }
        let (whole, comments, runs, records, why) = tokio::try_join!(
            read!(GetTaskRequest { with_prompt: true }),
            read!(ListCommentsRequest { page_size: COMMENTS, page_token: String::new() }),
            read!(ListRunsRequest { page_size: RUNS, page_token: String::new() }),
            read!(ListTaskRecordsRequest { page_size: EVENTS, page_token: String::new() }),
            read!(ExplainTaskRequest {}),
        )?;
        let task = Task { records: None, ..whole.task.unwrap_or_default() };
        let open_run =
            whole.lease.and_then(|lease| lease.run).filter(|run| run.outcome() == RunOutcome::Unspecified);
        Ok(json!({
            "task": merged(shown(&task), json!({"body": whole.body, "result": whole.result})),
            "parents": task.parent_ids,
            "children": whole.child_ids[..whole.child_ids.len().min(CHILDREN)],
            "obstacles": all_shown(&why.obstacles),
            "comments": all_shown(comments.comments.iter().rev()),
            "runs": all_shown(runs.runs.iter().rev().chain(&open_run)),
            "events": records.records.iter().rev().map(event).collect::<Value>(),
            "worker_context": whole.prompt,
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

    async fn run(self, desk: &Desk) -> Result<Value> {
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
            board: desk.board(self.board),
            statuses: status.into_iter().map(i32::from).collect(),
            include_archived: self.include_archived,
            assignee: self.assignee.filter(|name| !name.is_empty()),
            tenant: self.tenant.filter(|name| !name.is_empty()),
            id_prefix: String::new(),
            page_size: self.limit.unwrap_or(USUAL_LIMIT).clamp(1, MOST_LIMIT),
            page_token: self.page_token.unwrap_or_default(),
        };
        let ListTasksResponse { tasks, next_page_token } = desk.client.call(request).await?;
        let row = |task: &Task| json!({"id": task.id, "title": task.title, "status": word(task.status()), "assignee": task.assignee, "priority": task.priority, "tenant": task.tenant, "parents": task.parent_ids});
        Ok(
            json!({"tasks": tasks.iter().map(row).collect::<Value>(), "count": tasks.len(), "truncated": !next_page_token.is_empty(), "next_page_token": next_page_token}),
        )
    }
}
