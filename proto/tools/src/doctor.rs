//! Finding work that is stuck, or that has waited long for a person, for `runstead doctor` and the
//! `cockpit_doctor` tool. Each diagnosis has a cause and a remedy, most of them from the gateway.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt};
use runstead_client::{Client, Paged, Result, v1::*};
use runstead_proto::{
    time::{Timestamp, micros},
    word,
};

/// The most items that are read from one listing. Each board's tasks are a listing of their own.
const MAX_LISTED: usize = 5000;
/// The most items of one listing that the gateway is asked to explain, at one call each.
const MAX_EXPLAINED: usize = 200;
const LONG_WAIT_MINUTES: i64 = 60;

/// How serious a finding is, the worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Stuck,
    Warning,
}

/// One finding: what is stuck, why, and what a person can do about it.
#[derive(serde::Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    pub id: String,
    pub status: Severity,
    /// Such as `task` or `workflow`.
    pub kind: &'static str,
    pub cause: String,
    pub remedy: String,
}

struct Doctor<'a> {
    client: &'a Client,
    diagnoses: Vec<Diagnosis>,
}

/// Checks all that the client's token can see, and returns the worst findings first.
pub async fn diagnose(client: &Client) -> Result<Vec<Diagnosis>> {
    let mut doctor = Doctor { client, diagnoses: Vec::new() };
    let status = client.call(GetStatusRequest {}).await?;
    if !status.write_problem.is_empty() {
        let remedy = "see \"A full disk\" in docs/operations.md".to_owned();
        doctor.report(Severity::Stuck, "gateway", "store", status.write_problem, remedy);
    }
    let boards =
        doctor.list("boards", ListBoardsRequest { include_system: true, ..Default::default() }).await?;
    for board in boards.into_iter().filter_map(|summary| summary.board) {
        doctor.check_waiting_tasks(&board.id).await?;
    }
    doctor.check_sandbox("gateway", status.confinement);
    for worker in doctor.list("workers", ListWorkersRequest::default()).await? {
        doctor.check_sandbox(&worker.name, worker.confinement);
    }
    doctor.check_workflows().await?;
    doctor.check_inbox().await?;
    doctor.check_schedules().await?;
    doctor.check_servers().await?;
    doctor.diagnoses.sort_by_key(|diagnosis| diagnosis.status);
    Ok(doctor.diagnoses)
}

/// Whether the obstacle stays until a person acts.
fn needs_person(obstacle: &Obstacle) -> bool {
    matches!(obstacle.kind(), ObstacleKind::NoWorker | ObstacleKind::Unassigned | ObstacleKind::BoardArchived)
}

fn minutes_since(time: Timestamp) -> i64 {
    (jiff::Timestamp::now().as_microsecond() - micros(Some(time))) / 60_000_000
}

/// Turns a refusal into `None`, since an item may have gone after it was listed.
fn unless_refused<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.is_failure() => Err(error),
        Err(_) => Ok(None),
    }
}

/// Since when an inbox item has waited for a person.
fn waiting_since(kind: inbox_item::Kind) -> Option<Timestamp> {
    match kind {
        inbox_item::Kind::Schedule(schedule) => schedule.held_slot,
        inbox_item::Kind::Task(task) => {
            let held_since = task.hold.and_then(|hold| hold.since);
            held_since.or(task.review.and_then(|review| review.requested_at))
        }
        inbox_item::Kind::Gate(gate) => gate.since,
        inbox_item::Kind::Prompt(prompt) => prompt.asked_at,
        inbox_item::Kind::Workflow(_) | inbox_item::Kind::Connection(_) => None,
    }
}

impl Doctor<'_> {
    fn report(&mut self, status: Severity, kind: &'static str, id: &str, cause: String, remedy: String) {
        self.diagnoses.push(Diagnosis { id: id.to_owned(), status, kind, cause, remedy });
    }

    /// Keeps the first `limit` items, and warns if there were more.
    fn truncate<T>(&mut self, what: &str, mut items: Vec<T>, limit: usize) -> Vec<T> {
        if items.len() > limit {
            let cause = format!("only the first {limit} were looked at");
            let remedy = "look again once those are dealt with".to_owned();
            self.report(Severity::Warning, "check", what, cause, remedy);
        }
        items.truncate(limit);
        items
    }

    async fn list<P: Paged>(&mut self, what: &str, request: P) -> Result<Vec<P::Item>> {
        let items = self.client.list(request).take(MAX_LISTED + 1).try_collect().await?;
        Ok(self.truncate(what, items, MAX_LISTED))
    }

    /// Warns of what the sandbox of the gateway or of a worker cannot enforce.
    fn check_sandbox(&mut self, process_name: &str, confinement: Option<Confinement>) {
        let Some(confinement) = confinement else { return };
        if confinement.shortfalls.is_empty() {
            return;
        }
        let remedy = match confinement.mechanism() {
            SandboxMechanism::None => "start it without --no-sandbox",
            _ => "allow user namespaces on that host; see docs/sandbox.md",
        };
        let cause = format!("{}: {}", word(confinement.mechanism()), confinement.shortfalls.join("; "));
        self.report(Severity::Warning, "sandbox", process_name, cause, remedy.to_owned());
    }

    /// Reports the queued tasks that cannot start until a person acts. Tasks that need the same kind of
    /// worker have the same obstacles, so the gateway is asked about only one of each group.
    async fn check_waiting_tasks(&mut self, board: &str) -> Result<()> {
        let what = format!("tasks of {board}");
        let request = ListTasksRequest {
            board: board.to_owned(),
            statuses: vec![TaskStatus::Ready.into(), TaskStatus::Review.into()],
            page_size: 1000,
            ..Default::default()
        };
        let mut groups = BTreeMap::<_, Vec<String>>::new();
        for task in self.list(&what, request).await? {
            // The task of a workflow's node is reported with its workflow.
            if task.node.is_some() {
                continue;
            }
            let setup = task.setup.unwrap_or_default();
            let program = setup.command.into_iter().next();
            groups
                .entry((task.assignee, task.status, setup.workspace_path, program))
                .or_default()
                .push(task.id);
        }
        for ids in self.truncate(&what, groups.into_values().collect(), MAX_EXPLAINED) {
            let request = ExplainTaskRequest { board: board.to_owned(), task_id: ids[0].clone() };
            let Some(explained) = unless_refused(self.client.call(request).await)? else { continue };
            let others =
                if ids.len() > 1 { format!(", as for {} more", ids.len() - 1) } else { String::new() };
            for obstacle in explained.obstacles.into_iter().filter(needs_person) {
                let cause = format!("{}{others} (board {board})", obstacle.cause);
                self.report(Severity::Stuck, "task", &ids[0], cause, obstacle.remedy);
            }
        }
        Ok(())
    }

    /// Reports the first node of each running workflow that cannot start.
    async fn check_workflows(&mut self) -> Result<()> {
        let what = "workflow runs";
        let request =
            ListWorkflowsRequest { statuses: vec![WorkflowStatus::Running.into()], ..Default::default() };
        let running = self.list(what, request).await?;
        let running = self.truncate(what, running, MAX_EXPLAINED);
        for workflow in running.into_iter().filter_map(|summary| summary.workflow) {
            let request = GetWorkflowRequest { workflow_id: workflow.id.clone() };
            let Some(details) = unless_refused(self.client.call(request).await)? else { continue };
            for waiting in details.obstacles {
                if let Some(obstacle) = waiting.obstacle.filter(needs_person) {
                    let cause = format!("its node {} cannot start: {}", waiting.node_id, obstacle.cause);
                    self.report(Severity::Stuck, "workflow", &workflow.id, cause, obstacle.remedy);
                    break;
                }
            }
        }
        Ok(())
    }

    async fn check_inbox(&mut self) -> Result<()> {
        for item in self.list("the inbox", ListInboxRequest::default()).await? {
            self.check_inbox_item(item);
        }
        Ok(())
    }

    fn check_inbox_item(&mut self, InboxItem { id, title, kind, .. }: InboxItem) {
        let Some(kind) = kind else { return };
        let how_to_answer = format!("see `runstead inbox`, then `runstead answer {id} ANSWER`");
        match kind {
            inbox_item::Kind::Task(Task { id: task_id, hold: Some(hold), .. })
                if hold.kind() == BlockKind::GaveUp =>
            {
                let cause = format!("{title:?} was given up on: {}", hold.reason);
                self.report(Severity::Stuck, "task", &task_id, cause, how_to_answer);
            }
            inbox_item::Kind::Workflow(workflow) => {
                let is_failed = workflow.status() == WorkflowStatus::Failed;
                let severity = if is_failed { Severity::Stuck } else { Severity::Warning };
                let cause = format!("{title:?} ended as {}: {}", word(workflow.status()), workflow.error);
                let remedy = format!("`runstead workflow resume {id}`, or `runstead workflow dismiss {id}`");
                self.report(severity, "workflow", &id, cause, remedy);
            }
            other => {
                let Some(minutes) = waiting_since(other).map(minutes_since) else { return };
                if minutes >= LONG_WAIT_MINUTES {
                    let cause = format!("{title:?} has waited {} h for a person", minutes / 60);
                    self.report(Severity::Warning, "inbox", &id, cause, how_to_answer);
                }
            }
        }
    }

    async fn check_schedules(&mut self) -> Result<()> {
        for schedule in self.list("schedules", ListSchedulesRequest::default()).await? {
            let Some(firing) = &schedule.last_firing else { continue };
            let has_failed = !firing.error.is_empty() && !firing.overlapped;
            if has_failed && schedule.status() == ScheduleStatus::Active {
                let cause = format!("{:?} last started nothing: {}", schedule.name, firing.error);
                let remedy = format!("mend that, and try it with `runstead schedule run {}`", schedule.id);
                self.report(Severity::Stuck, "schedule", &schedule.id, cause, remedy);
            }
        }
        Ok(())
    }

    async fn check_servers(&mut self) -> Result<()> {
        for Profile { name: profile, .. } in self.list("profiles", ListProfilesRequest::default()).await? {
            let request = ListServersRequest { profile: profile.clone(), page_token: String::new() };
            for server in self.list("servers", request).await? {
                let (cause, action) = match server.status() {
                    ServerStatus::LoginRequired => {
                        ("it needs a login".to_owned(), ConnectionAction::Authorize)
                    }
                    ServerStatus::Enabled if !server.discovery_error.is_empty() => {
                        (server.discovery_error, ConnectionAction::Enable)
                    }
                    _ => continue,
                };
                let remedy =
                    format!("`runstead connect {} {} --profile {profile}`", word(action), server.name);
                self.report(Severity::Warning, "server", &server.name, cause, remedy);
            }
        }
        Ok(())
    }
}
