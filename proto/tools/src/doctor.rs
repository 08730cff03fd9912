//! Finding work that will not move by itself. The gateway's own explanations say why.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt};
use runstead_client::{Client, Paged, Result, v1::*};
use runstead_proto::{
    time::{Timestamp, micros},
    word,
};

/// Of each kind of thing, and of each board's tasks.
const LOOKED_AT: usize = 5000;
const EXPLAINED: usize = 200;
const LONG_WAIT_MINUTES: i64 = 60;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Stuck,
    Warning,
}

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
    found: Vec<Diagnosis>,
}

/// The worst come first. It sees what the client's token sees.
pub async fn diagnose(client: &Client) -> Result<Vec<Diagnosis>> {
    let mut doctor = Doctor { client, found: Vec::new() };
    let GetStatusResponse { write_problem: problem, confinement, .. } =
        client.call(GetStatusRequest {}).await?;
    if !problem.is_empty() {
        doctor.note(
            Severity::Stuck,
            "gateway",
            "store",
            problem,
            "see \"A full disk\" in docs/operations.md".to_owned(),
        );
    }
    for board in doctor
        .all("boards", ListBoardsRequest { include_system: true, ..Default::default() })
        .await?
        .into_iter()
        .filter_map(|summary| summary.board)
    {
        doctor.queue(&board.id).await?;
    }
    doctor.sandbox("gateway", confinement);
    for worker in doctor.all("workers", ListWorkersRequest::default()).await? {
        doctor.sandbox(&worker.name, worker.confinement);
    }
    doctor.workflows().await?;
    doctor.inbox().await?;
    doctor.schedules().await?;
    doctor.servers().await?;
    doctor.found.sort_by_key(|found| found.status);
    Ok(doctor.found)
}

fn needs_someone(obstacle: &Obstacle) -> bool {
    matches!(obstacle.kind(), ObstacleKind::NoWorker | ObstacleKind::Unassigned | ObstacleKind::BoardArchived)
}

fn minutes_since(time: Option<Timestamp>) -> i64 {
    (jiff::Timestamp::now().as_microsecond() - micros(time)) / 60_000_000
}

/// It may have gone since it was listed.
fn if_there<T>(outcome: Result<T>) -> Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.is_failure() { Err(error) } else { Ok(None) })
}

impl Doctor<'_> {
    fn note(&mut self, status: Severity, kind: &'static str, id: &str, cause: String, remedy: String) {
        self.found.push(Diagnosis { id: id.to_owned(), status, kind, cause, remedy });
    }

    fn first<T>(&mut self, what: &str, mut all: Vec<T>, most: usize) -> Vec<T> {
        if all.len() > most {
            self.note(
                Severity::Warning,
                "check",
                what,
                format!("only the first {most} were looked at"),
                "look again once those are dealt with".to_owned(),
            );
        }
        all.truncate(most);
        all
    }

    async fn all<P: Paged>(&mut self, what: &str, request: P) -> Result<Vec<P::Item>> {
        let all = self.client.list(request).take(LOOKED_AT + 1).try_collect().await?;
        Ok(self.first(what, all, LOOKED_AT))
    }

    fn sandbox(&mut self, holder: &str, confinement: Option<Confinement>) {
        let Some(confinement) = confinement.filter(|own| !own.shortfalls.is_empty()) else { return };
        let remedy = match confinement.mechanism() {
            SandboxMechanism::None => "start it without --no-sandbox",
            _ => "allow user namespaces on that host; see docs/sandbox.md",
        };
        let cause = format!("{}: {}", word(confinement.mechanism()), confinement.shortfalls.join("; "));
        self.note(Severity::Warning, "sandbox", holder, cause, remedy.to_owned());
    }

    /// Tasks that ask the same of a worker have the same obstacles, so one speaks for all.
    async fn queue(&mut self, board: &str) -> Result<()> {
        let (what, mut groups) = (format!("tasks of {board}"), BTreeMap::<_, Vec<String>>::new());
        let statuses = vec![TaskStatus::Ready.into(), TaskStatus::Review.into()];
        for task in self
            .all(
                &what,
                ListTasksRequest { board: board.to_owned(), statuses, page_size: 1000, ..Default::default() },
            )
            .await?
            .into_iter()
            // A node's run speaks for it.
            .filter(|task| task.node.is_none())
        {
            let setup = task.setup.unwrap_or_default();
            groups
                .entry((task.assignee, task.status, setup.workspace_path, setup.command.into_iter().next()))
                .or_default()
                .push(task.id);
        }
        for ids in self.first(&what, groups.into_values().collect(), EXPLAINED) {
            let explained = if_there(
                self.client
                    .call(ExplainTaskRequest { board: board.to_owned(), task_id: ids[0].clone() })
                    .await,
            )?;
            for Obstacle { cause, remedy, .. } in
                explained.unwrap_or_default().obstacles.into_iter().filter(needs_someone)
            {
                let others =
                    if ids.len() > 1 { format!(", as for {} more", ids.len() - 1) } else { String::new() };
                self.note(
                    Severity::Stuck,
                    "task",
                    &ids[0],
                    format!("{cause}{others} (board {board})"),
                    remedy,
                );
            }
        }
        Ok(())
    }

    async fn workflows(&mut self) -> Result<()> {
        let running = self
            .all(
                "workflow runs",
                ListWorkflowsRequest { statuses: vec![WorkflowStatus::Running.into()], ..Default::default() },
            )
            .await?;
        for Workflow { id, .. } in
            self.first("workflow runs", running, EXPLAINED).into_iter().filter_map(|summary| summary.workflow)
        {
            let run = if_there(self.client.call(GetWorkflowRequest { workflow_id: id.clone() }).await)?
                .unwrap_or_default();
            let mut obstacles = run
                .obstacles
                .into_iter()
                .filter_map(|own| Some((own.node_id, own.obstacle.filter(needs_someone)?)));
            if let Some((node, Obstacle { cause, remedy, .. })) = obstacles.next() {
                self.note(
                    Severity::Stuck,
                    "workflow",
                    &id,
                    format!("its node {node} cannot start: {cause}"),
                    remedy,
                );
            }
        }
        Ok(())
    }

    async fn inbox(&mut self) -> Result<()> {
        for InboxItem { id, title, kind, .. } in self.all("the inbox", ListInboxRequest::default()).await? {
            let remedy = format!("see `runstead inbox`, then `runstead answer {id} ANSWER`");
            let since = match kind {
                Some(inbox_item::Kind::Task(Task { id: task_id, hold: Some(hold), .. }))
                    if hold.kind() == BlockKind::GaveUp =>
                {
                    self.note(
                        Severity::Stuck,
                        "task",
                        &task_id,
                        format!("{title:?} was given up on: {}", hold.reason),
                        remedy,
                    );
                    continue;
                }
                Some(inbox_item::Kind::Workflow(run)) => {
                    let is_failed = run.status() == WorkflowStatus::Failed;
                    let severity = if is_failed { Severity::Stuck } else { Severity::Warning };
                    let cause = format!("{title:?} ended as {}: {}", word(run.status()), run.error);
                    let remedy =
                        format!("`runstead workflow resume {id}`, or `runstead workflow dismiss {id}`");
                    self.note(severity, "workflow", &id, cause, remedy);
                    continue;
                }
                Some(inbox_item::Kind::Schedule(schedule)) => schedule.held_slot,
                Some(inbox_item::Kind::Task(task)) => task
                    .hold
                    .and_then(|hold| hold.since)
                    .or(task.review.and_then(|review| review.requested_at)),
                Some(inbox_item::Kind::Gate(gate)) => gate.since,
                Some(inbox_item::Kind::Prompt(prompt)) => prompt.asked_at,
                _ => None,
            };
            if since.is_some() && minutes_since(since) >= LONG_WAIT_MINUTES {
                self.note(
                    Severity::Warning,
                    "inbox",
                    &id,
                    format!("{title:?} has waited {} h for a person", minutes_since(since) / 60),
                    remedy,
                );
            }
        }
        Ok(())
    }

    async fn schedules(&mut self) -> Result<()> {
        for schedule in self
            .all("schedules", ListSchedulesRequest::default())
            .await?
            .iter()
            .filter(|own| own.status() == ScheduleStatus::Active)
        {
            if let Some(Firing { error, .. }) =
                schedule.last_firing.as_ref().filter(|firing| !firing.error.is_empty() && !firing.overlapped)
            {
                let remedy = format!("mend that, and try it with `runstead schedule run {}`", schedule.id);
                self.note(
                    Severity::Stuck,
                    "schedule",
                    &schedule.id,
                    format!("{:?} last started nothing: {error}", schedule.name),
                    remedy,
                );
            }
        }
        Ok(())
    }

    async fn servers(&mut self) -> Result<()> {
        for Profile { name: profile, .. } in self.all("profiles", ListProfilesRequest::default()).await? {
            for server in self
                .all("servers", ListServersRequest { profile: profile.clone(), page_token: String::new() })
                .await?
            {
                let (cause, action) = match server.status() {
                    ServerStatus::LoginRequired => {
                        ("it needs a login".to_owned(), ConnectionAction::Authorize)
                    }
                    ServerStatus::Enabled if !server.discovery_error.is_empty() => {
                        (server.discovery_error, ConnectionAction::Enable)
                    }
                    _ => continue,
                };
                self.note(
                    Severity::Warning,
                    "server",
                    &server.name,
                    cause,
                    format!("`runstead connect {} {} --profile {profile}`", word(action), server.name),
                );
            }
        }
        Ok(())
    }
}
