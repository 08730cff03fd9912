//! `runstead task log` and `runstead task wait`: following a run's output, and waiting for a task to end.

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use runstead_client::{
    Client,
    v1::{session_event::Kind as EventKind, subscribe_response::Kind, subscription::Start, *},
};
use serde_json::json;

use super::{TaskContext, TaskId, TaskLocation, show::TaskWithRuns};
use crate::{
    commands::FOREVER,
    output::{self, harmless, object, word},
    reply::Required,
};

/// How often to look for a run's session, which does not exist until the run's first output.
const SESSION_CHECK_EVERY: std::time::Duration = std::time::Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Log {
    #[command(flatten)]
    task: TaskId,
    /// Which run [default: the latest]
    #[arg(long, value_name = "NUMBER")]
    run: Option<u32>,
    /// Keep printing until the run ends. If the task has not run yet, wait for it
    #[arg(long, short)]
    follow: bool,
}

/// How far a stream is read.
enum Extent {
    /// Only the records that are stored already.
    Stored,
    /// New records too, for ever.
    Live,
}

/// A stream's records after `after_seq`.
fn records(
    client: &Client,
    stream: String,
    after_seq: u64,
    extent: Extent,
) -> BoxStream<'static, Result<Record, Error>> {
    let no_follow = matches!(extent, Extent::Stored);
    let subscriptions = vec![Subscription { stream, start: Some(Start::AfterSeq(after_seq)) }];
    let responses = client.retrying_for(FOREVER).subscribe(SubscribeRequest { subscriptions, no_follow });
    let decoded = |response: SubscribeResponse| match response.kind {
        Some(Kind::Frames(frames)) => futures::stream::iter(frames.decoded().collect::<Vec<_>>()),
        _ => futures::stream::iter(Vec::new()),
    };
    responses.map_ok(decoded).try_flatten().boxed()
}

async fn read_board(context: &TaskContext, location: &TaskLocation) -> Result<BoardSummary> {
    context.client.call(GetBoardRequest { board: location.board.clone() }).await?.summary.required("summary")
}

/// Waits until `is_wanted` holds for the task, and returns it. Meanwhile it says what the task waits for.
async fn wait_until(
    context: &TaskContext,
    location: &TaskLocation,
    is_wanted: impl Fn(&Task) -> bool,
) -> Result<TaskWithRuns> {
    let BoardSummary { board, seq, .. } = read_board(context, location).await?;
    let board = board.required("board")?.id;
    let current = TaskWithRuns::read(context, location).await?;
    if is_wanted(&current.task) {
        return Ok(current);
    }
    let explained = context
        .client
        .call(ExplainTaskRequest { board: board.clone(), task_id: location.task_id.clone() })
        .await?;
    for obstacle in explained.obstacles.iter().filter(|obstacle| obstacle.kind() != ObstacleKind::Running) {
        context.output.remark(&format!("Waiting: {}", obstacle.cause))?;
    }
    let mut records = records(&context.client, format!("board/{board}"), seq, Extent::Live);
    while let Some(record) = records.try_next().await? {
        let Some(BoardEvent { kind, task: Some(task), .. }) = record.board_event() else { continue };
        let is_newer =
            task.id == location.task_id && record.seq > current.task.records.unwrap_or_default().last;
        if is_newer && (is_wanted(task) || matches!(kind, Some(board_event::Kind::Deleted(_)))) {
            break;
        }
    }
    TaskWithRuns::read(context, location).await
}

/// Waits until the run's session exists, and fails if the run ends without one.
async fn wait_for_output(context: &TaskContext, location: &TaskLocation, run: &Run) -> Result<()> {
    let request = GetSessionRequest { session_id: run.session_id.clone(), at_seq: None };
    while context.client.call(request.clone()).await.is_err_and(|error| error.reason() == Reason::NotFound) {
        let runs = TaskWithRuns::read(context, location).await?.runs;
        let ended =
            runs.iter().find(|now| now.number == run.number && now.outcome() != RunOutcome::Unspecified);
        // The session may have appeared just before the run ended.
        if let Some(ended) = ended
            && context
                .client
                .call(request.clone())
                .await
                .is_err_and(|error| error.reason() == Reason::NotFound)
        {
            bail!(
                "run {} of {} left no output; it ended as {}. {}",
                run.number,
                location.task_id,
                word(ended.outcome()),
                ended.error
            );
        }
        tokio::time::sleep(SESSION_CHECK_EVERY).await;
    }
    Ok(())
}

impl Log {
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        let location = context.find(&self.task.id).await?;
        let has_run = |task: &Task| {
            !self.follow || task.run_count >= self.run.unwrap_or(1) || task.status().is_finished()
        };
        let runs = wait_until(context, &location, has_run).await?.runs;
        let id = &location.task_id;
        let run = runs
            .iter()
            .rev()
            .find(|run| self.run.map_or(!run.session_id.is_empty(), |number| run.number == number));
        let run = run.with_context(|| {
            format!("{id} has had no run on a worker, or none of that number; `runstead task show {id}` lists its runs")
        })?;
        ensure!(
            !run.session_id.is_empty(),
            "run {} of {id} was not on a worker, so there is no output",
            run.number
        );
        wait_for_output(context, &location, run).await?;
        let extent = if self.follow { Extent::Live } else { Extent::Stored };
        let mut records = records(&context.client, format!("session/{}", run.session_id), 0, extent);
        while let Some(record) = records.try_next().await? {
            let Some(Event { kind: Some(event::Kind::Session(event)), text }) = record.event else {
                continue;
            };
            match event.kind {
                Some(EventKind::ReplyExtended(_)) if context.output.json => {
                    context.output.show(json!({ "id": id, "run": run.number, "text": text }), String::new)?;
                }
                Some(EventKind::ReplyExtended(_)) => output::write(&harmless(&text))?,
                Some(EventKind::Ended(_)) => break,
                // The session's turn has closed, as happens when its worker falls silent. While the run still
                // has the task's lease, the worker may come back and write more. Otherwise only the stored
                // records are left to print.
                Some(EventKind::TurnClosed(_)) if self.follow => {
                    let lease = TaskWithRuns::read(context, &location)
                        .await?
                        .details
                        .lease
                        .and_then(|lease| lease.run);
                    if lease.is_none_or(|leased| leased.number != run.number) {
                        records = self::records(
                            &context.client,
                            format!("session/{}", run.session_id),
                            record.seq,
                            Extent::Stored,
                        );
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// Waits until the task is finished or needs a person, and prints its result. It fails unless the task is
/// done.
pub(super) async fn wait(context: &TaskContext, prefix: &str) -> Result<()> {
    let location = context.find(prefix).await?;
    let manual_review = read_board(context, &location).await?.board.is_some_and(|board| board.manual_review);
    let has_come_to_rest = |task: &Task| match task.status() {
        TaskStatus::Triage => task.hold.is_some(),
        TaskStatus::Review => manual_review || task.needs_persons_review(),
        status => status == TaskStatus::Blocked || status.is_finished(),
    };
    let TaskWithRuns { details, task, runs } = wait_until(context, &location, has_come_to_rest).await?;
    let text =
        if details.result.is_empty() { runs.last().map_or("", |run| &run.summary) } else { &details.result };
    if context.output.json || (task.status() == TaskStatus::Done && !text.is_empty()) {
        let mut json = object(&task);
        json.insert("result".to_owned(), details.result.as_str().into());
        context.output.show(json, || harmless(text).into_owned())?;
    }
    let reason = task.hold.as_ref().map(|hold| format!(": {}", hold.reason)).unwrap_or_default();
    ensure!(
        task.status() == TaskStatus::Done,
        "{} is not done; its status is {}{reason}",
        task.id,
        word(task.status())
    );
    Ok(())
}
