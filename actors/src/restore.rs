//! Putting work on hold after a restore from a backup. It may have been done since the backup was taken, and
//! would otherwise be done again.
//!
//! This runs before any gateway does, with no timers or effects, so that nothing can start first.

use runstead_domain::{
    Caller, Kind,
    board::{self, BoardState},
    schedule::{self, ScheduleState},
    settings::Settings,
    workflow::{self, WorkflowState},
};
use runstead_engine::{
    Request,
    error::stored,
    fold::Fold,
    host::{Answers, Handled, Host, Inputs, look_up},
    now, records,
};
use runstead_proto::{Result, StreamKind, StreamName, v1::*};
use runstead_store::Log;

/// Something that was held, as it now is.
#[allow(clippy::large_enum_variant)]
pub enum Held {
    Task {
        board: String,
        task: Task,
    },
    Workflow(Workflow),
    Slot(Schedule),
    /// Its stream is damaged, so nothing of it can run either.
    Unreadable(Problem),
}

/// Holds such tasks, workflows and schedules, and lists them. It is idempotent. No gateway may be using the
/// log.
pub async fn hold_restored_work(log: &dyn Log) -> Result<Vec<Held>> {
    let stream = StreamName::settings();
    let head = log.head(stream.as_str()).await.map_err(stored)?;
    let settings = Fold::<Settings>::at(log, &stream, head).await?.state;
    let mut held = Vec::new();
    for kind in [StreamKind::Board, StreamKind::Schedule, StreamKind::Workflow] {
        for stream in records::streams_under(log, &format!("{kind}/")).await? {
            let restored = Restored { log, settings: &settings, stream };
            match restored.hold(&mut held).await {
                Err(error) if error.reason() == Reason::Corrupt => {
                    let stream = restored.stream.to_string();
                    held.push(Held::Unreadable(Problem { stream, seq: 0, message: error.message }));
                }
                outcome => outcome?,
            }
        }
    }
    Ok(held)
}

struct Restored<'a> {
    log: &'a dyn Log,
    settings: &'a Settings,
    stream: StreamName,
}

impl Restored<'_> {
    async fn hold(&self, held: &mut Vec<Held>) -> Result<()> {
        match self.stream.kind() {
            StreamKind::Board => self.hold_tasks(held).await?,
            StreamKind::Schedule => {
                let reply: UpdateScheduleResponse =
                    self.run::<ScheduleState, _>(schedule::Command::HoldAfterRestore).await?;
                held.extend(reply.schedule.map(Held::Slot));
            }
            StreamKind::Workflow => {
                let reply: StopWorkflowResponse =
                    self.run::<WorkflowState, _>(workflow::Command::HoldAfterRestore).await?;
                held.extend(reply.workflow.map(Held::Workflow));
            }
            StreamKind::Session | StreamKind::Connection | StreamKind::Server | StreamKind::Settings => {}
        }
        Ok(())
    }

    /// A board holds a limited number of tasks with each command.
    async fn hold_tasks(&self, held: &mut Vec<Held>) -> Result<()> {
        loop {
            let reply: ListTasksResponse =
                self.run::<BoardState, _>(board::Command::HoldAfterRestore).await?;
            if reply.tasks.is_empty() {
                return Ok(());
            }
            // A node's task is listed as its workflow.
            let tasks = reply.tasks.into_iter().filter(|task| task.node.is_none());
            held.extend(tasks.map(|task| Held::Task { board: self.stream.id().to_owned(), task }));
        }
    }

    async fn run<K: Kind<Settings = Settings>, R: prost::Message + Default>(
        &self,
        command: K::Command,
    ) -> Result<R> {
        let mut host = Host::<K>::load(self.log, self.stream.clone(), now).await?;
        let caller = Caller::system();
        let inputs =
            Inputs { now: now(), entropy: 0, caller: &caller, producer: None, settings: self.settings };
        let mut request = Request::plain(command);
        let mut answers = Answers::new();
        let reply = loop {
            match host.handle(request, &answers, &inputs) {
                Handled::Done(outcome) => break outcome?,
                Handled::LookUp(again, lookups) => {
                    answers.extend(look_up(self.log, &self.stream, lookups, inputs.now).await?);
                    request = again;
                }
            }
        };
        if let Some(commit) = host.seal(inputs.now) {
            self.log.commit(commit).await.map_err(stored)?;
        }
        self.log.release(self.stream.as_str(), host.fence());
        reply.decode()
    }
}
