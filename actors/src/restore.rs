//! Holding the work that a restored log would do again.
//!
//! This runs before any gateway does, with no timers or effects, so that nothing can start first.

use runstead_domain::{
    Caller, Kind,
    board::{self, BoardState},
    schedule::{self, ScheduleState},
    settings::Settings,
    workflow::{self, WorkflowState},
};
use runstead_proto::{Result, StreamName, v1::*};
use runstead_store::Log;

use crate::{
    Request,
    error::{corrupt, stored},
    fold::Fold,
    host::{Answers, Handled, Host, Occasion, look_up},
    now,
};

const STREAMS_PER_READ: usize = 256;

/// Something that was held, as it now is.
#[allow(clippy::large_enum_variant)]
pub enum Held {
    Task {
        board: String,
        task: Task,
    },
    Run(Workflow),
    Slot(Schedule),
    /// Its stream is damaged, so nothing of it can run either.
    Unreadable(Problem),
}

/// It can be repeated. No gateway may be using the log.
pub async fn hold_restored_work(log: &dyn Log) -> Result<Vec<Held>> {
    let stream = StreamName::settings();
    let head = log.head(stream.as_str()).await.map_err(stored)?;
    let settings = Fold::<Settings>::at(log, &stream, head).await?.state;
    let mut held = Vec::new();
    for kind in ["board/", "schedule/", "workflow/"] {
        let mut after = kind.to_owned();
        loop {
            let mut names = log.streams(&after, STREAMS_PER_READ).await.map_err(stored)?;
            names.retain(|name| name.starts_with(kind));
            let Some(last) = names.last() else { break };
            after.clone_from(last);
            for name in names {
                let restored = Restored { log, settings: &settings, stream: name.parse()? };
                match restored.hold(&mut held).await {
                    Err(error) if error.reason() == Reason::Corrupt => {
                        held.push(Held::Unreadable(Problem { stream: name, seq: 0, message: error.message }));
                    }
                    outcome => outcome?,
                }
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
        if self.stream.is_schedule() {
            let reply: UpdateScheduleResponse =
                self.run::<ScheduleState, _>(schedule::Command::HoldAfterRestore).await?;
            held.extend(reply.schedule.map(Held::Slot));
            return Ok(());
        }
        if self.stream.is_workflow() {
            let reply: StopWorkflowResponse =
                self.run::<WorkflowState, _>(workflow::Command::HoldAfterRestore).await?;
            held.extend(reply.workflow.map(Held::Run));
            return Ok(());
        }
        loop {
            let reply: ListTasksResponse =
                self.run::<BoardState, _>(board::Command::HoldAfterRestore).await?;
            if reply.tasks.is_empty() {
                return Ok(());
            }
            // A node's run speaks for it.
            let tasks = reply.tasks.into_iter().filter(|task| task.node.is_none());
            held.extend(tasks.map(|task| Held::Task { board: self.stream.id().to_owned(), task }));
        }
    }

    async fn run<K: Kind, R: prost::Message + Default>(&self, command: K::Command) -> Result<R> {
        let mut host = Host::<K>::load(self.log, self.stream.clone(), now).await?;
        let caller = Caller::system();
        let occasion =
            Occasion { now: now(), entropy: 0, caller: &caller, producer: None, settings: self.settings };
        let mut request = Request::plain(command);
        let mut answers = Answers::new();
        let reply = loop {
            match host.handle(request, &answers, occasion) {
                Handled::Done(outcome) => break outcome?,
                Handled::LookUp(again, lookups) => {
                    answers.extend(look_up(self.log, &self.stream, lookups, occasion.now).await?);
                    request = again;
                }
            }
        };
        if let Some(commit) = host.seal(occasion.now) {
            self.log.commit(commit).await.map_err(stored)?;
        }
        self.log.release(self.stream.as_str(), host.fence());
        R::decode(reply.body).map_err(|cause| corrupt("a reply", cause))
    }
}
