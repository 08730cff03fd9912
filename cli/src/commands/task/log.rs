//! Following a task: its run's output, and its end.

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use runstead_client::{
    Client,
    v1::{session_event::Kind as Happened, subscribe_response::Kind, subscription::Start, *},
};
use serde_json::json;

use super::{Desk, Found, Named, show::Dossier};
use crate::{
    commands::FOREVER,
    output::{self, harmless, object, word},
};

/// Between a run's claim and its first output, its session does not exist yet.
const SESSION_CHECK_EVERY: std::time::Duration = std::time::Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Log {
    #[command(flatten)]
    task: Named,
    /// Which run [default: the latest]
    #[arg(long, value_name = "NUMBER")]
    run: Option<u32>,
    /// Keep printing until the run ends. If the task has not run yet, wait for it
    #[arg(long, short)]
    follow: bool,
}

fn records(
    client: &Client,
    stream: String,
    after_seq: u64,
    no_follow: bool,
) -> BoxStream<'static, Result<Record, Error>> {
    let subscriptions = vec![Subscription { stream, start: Some(Start::AfterSeq(after_seq)) }];
    let responses = client.retrying_for(FOREVER).subscribe(SubscribeRequest { subscriptions, no_follow });
    let decoded = |response: SubscribeResponse| match response.kind {
        Some(Kind::Frames(frames)) => futures::stream::iter(frames.decoded().collect::<Vec<_>>()),
        _ => futures::stream::iter(Vec::new()),
    };
    responses.map_ok(decoded).try_flatten().boxed()
}

async fn read_board(desk: &Desk, found: &Found) -> Result<BoardSummary> {
    Ok(desk.client.call(GetBoardRequest { board: found.board.clone() }).await?.summary.unwrap_or_default())
}

/// Reads the task once it is as wanted.
async fn until(desk: &Desk, found: &Found, is_wanted: impl Fn(&Task) -> bool) -> Result<Dossier> {
    let BoardSummary { board, seq, .. } = read_board(desk, found).await?;
    let board = board.unwrap_or_default().id;
    let dossier = Dossier::read(desk, found).await?;
    if is_wanted(&dossier.task) {
        return Ok(dossier);
    }
    let explained =
        desk.client.call(ExplainTaskRequest { board: board.clone(), task_id: found.task_id.clone() }).await?;
    for obstacle in explained.obstacles.iter().filter(|obstacle| obstacle.kind() != ObstacleKind::Running) {
        desk.output.remark(&format!("Waiting: {}", obstacle.cause))?;
    }
    let mut records = records(&desk.client, format!("board/{board}"), seq, false);
    while let Some(record) = records.try_next().await? {
        let Some(BoardEvent { kind, task: Some(task), .. }) = record.board_event() else { continue };
        let is_news = task.id == found.task_id && record.seq > dossier.task.records.unwrap_or_default().last;
        if is_news && (is_wanted(task) || matches!(kind, Some(board_event::Kind::Deleted(_)))) {
            break;
        }
    }
    Dossier::read(desk, found).await
}

impl Log {
    pub(super) async fn run(self, desk: &Desk) -> Result<()> {
        let found = desk.find(&self.task.id).await?;
        let has_run = |task: &Task| {
            !self.follow || task.run_count >= self.run.unwrap_or(1) || task.status().is_finished()
        };
        let (runs, id) = (until(desk, &found, has_run).await?.runs, &found.task_id);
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
        let session = GetSessionRequest { session_id: run.session_id.clone(), at_seq: None };
        while desk.client.call(session.clone()).await.is_err_and(|error| error.reason() == Reason::NotFound) {
            let now = Dossier::read(desk, &found)
                .await?
                .runs
                .into_iter()
                .find(|later| later.number == run.number)
                .unwrap_or_default();
            if now.outcome() != RunOutcome::Unspecified && desk.client.call(session.clone()).await.is_err() {
                bail!(
                    "run {} of {id} left no output; it ended as {}. {}",
                    run.number,
                    word(now.outcome()),
                    now.error
                );
            }
            tokio::time::sleep(SESSION_CHECK_EVERY).await;
        }
        let mut records = records(&desk.client, format!("session/{}", run.session_id), 0, !self.follow);
        while let Some(record) = records.try_next().await? {
            let Some(Event { kind: Some(event::Kind::Session(event)), text }) = record.event else {
                continue;
            };
            match event.kind {
                Some(Happened::ReplyExtended(_)) if desk.output.json => {
                    desk.output.show(json!({ "id": id, "run": run.number, "text": text }), String::new)?;
                }
                Some(Happened::ReplyExtended(_)) => output::write(&harmless(&text))?,
                Some(Happened::Ended(_)) => break,
                // Its worker fell silent, but may yet come back.
                Some(Happened::TurnClosed(_)) if self.follow => {
                    let lease = Dossier::read(desk, &found).await?.details.lease.and_then(|lease| lease.run);
                    if lease.is_none_or(|leased| leased.number != run.number) {
                        records = self::records(
                            &desk.client,
                            format!("session/{}", run.session_id),
                            record.seq,
                            true,
                        );
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}

pub(super) async fn wait(desk: &Desk, prefix: &str) -> Result<()> {
    let found = desk.find(prefix).await?;
    let manual_review = read_board(desk, &found).await?.board.is_some_and(|board| board.manual_review);
    let has_come_to_rest = |task: &Task| match task.status() {
        TaskStatus::Triage => task.hold.is_some(),
        TaskStatus::Review => manual_review || task.needs_persons_review(),
        status => status == TaskStatus::Blocked || status.is_finished(),
    };
    let Dossier { details, task, runs } = until(desk, &found, has_come_to_rest).await?;
    let said =
        if details.result.is_empty() { runs.last().map_or("", |run| &run.summary) } else { &details.result };
    if desk.output.json || (task.status() == TaskStatus::Done && !said.is_empty()) {
        let mut json = object(&task);
        json.insert("result".to_owned(), details.result.as_str().into());
        desk.output.show(json, || harmless(said).into_owned())?;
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
