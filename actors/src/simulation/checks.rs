//! The invariants, checked against the log alone.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use prost::Message as _;
use runstead_domain::{
    Kind, board::BoardState, connection::ConnectionState, schedule::ScheduleState, server::ServerState,
    session::SessionState, settings::Settings, workflow::WorkflowState,
};
use runstead_engine::fold::Fold;
use runstead_proto::{
    StreamKind, StreamName,
    json::{Defaults, to_json},
    time::Micros,
    v1::*,
};
use runstead_store::Log;

use super::{Gateway, World};

/// A log in memory answers at once.
pub fn stored(log: &dyn Log) -> BTreeMap<String, Vec<Bytes>> {
    let names = log.streams("", usize::MAX).now_or_never().unwrap().unwrap();
    let read = |name: String| (log.read(&name, 0, usize::MAX).now_or_never().unwrap().unwrap(), name);
    names.into_iter().map(read).map(|(records, name)| (name, records)).collect()
}

pub fn records(log: &dyn Log) -> BTreeMap<String, Vec<Record>> {
    let decode =
        |bytes: Vec<Bytes>| bytes.into_iter().map(|record| Record::decode(record).unwrap()).collect();
    stored(log).into_iter().map(|(name, bytes)| (name, decode(bytes))).collect()
}

/// The numbers of the event's kind and of its type, which come first in their messages.
pub fn event_type(record: &Record) -> (u32, u32) {
    let bytes = Event { text: String::new(), ..record.event.clone().unwrap() }.encode_to_vec();
    let mut rest = &bytes[..];
    let [kind, _, happened] =
        [(); 3].map(|()| prost::encoding::decode_varint(&mut rest).unwrap() as u32 >> 3);
    (kind, happened)
}

/// What a stream's last state says of itself, whatever its kind.
pub struct Facts {
    /// When it needs its actor.
    needed_at: Option<Micros>,
    pub blob_scope: String,
}

pub async fn facts(log: &dyn Log, stream: &StreamName) -> Facts {
    match stream.kind() {
        StreamKind::Session => facts_of::<SessionState>(log, stream).await,
        StreamKind::Board => facts_of::<BoardState>(log, stream).await,
        StreamKind::Workflow => facts_of::<WorkflowState>(log, stream).await,
        StreamKind::Schedule => facts_of::<ScheduleState>(log, stream).await,
        StreamKind::Connection => facts_of::<ConnectionState>(log, stream).await,
        StreamKind::Server => facts_of::<ServerState>(log, stream).await,
        StreamKind::Settings => facts_of::<Settings>(log, stream).await,
    }
}

async fn facts_of<K: Kind>(log: &dyn Log, stream: &StreamName) -> Facts {
    let head = log.head(stream.as_str()).await.unwrap();
    let state = Fold::<K>::at(log, stream, head).await.unwrap().state;
    let is_busy = !state.effects().is_empty() || !state.lease_ids().is_empty();
    let needed_at = if is_busy { Some(0) } else { state.timer().map(|(time, _)| time) };
    Facts { needed_at, blob_scope: state.blob_scope() }
}

/// Whatever has a lease, a timer or an effect is in the due index, so that a new start wakes it.
pub async fn everything_unfinished_is_due(log: &dyn Log) {
    let due = BTreeMap::from_iter(
        log.due(None, usize::MAX).await.unwrap().into_iter().map(|(time, name)| (name, time)),
    );
    for name in log.streams("", usize::MAX).await.unwrap() {
        let needed_at = facts(log, &name.parse().unwrap()).await.needed_at;
        assert_eq!(due.get(&name).copied(), needed_at, "when {name} is due");
    }
}

/// Describes something that is neither finished nor waiting for a person.
pub async fn unfinished(gateway: &Gateway) -> Option<String> {
    let log = &gateway.world.log;
    if let Some((time, name)) = log.due(None, 1).await.unwrap().pop() {
        return Some(format!("{name}, which is due at {time}"));
    }
    let kinds = gateway.kinds();
    for name in log.streams("", usize::MAX).await.unwrap() {
        let stream: StreamName = name.parse().unwrap();
        let unfinished = match stream.kind() {
            StreamKind::Board => unfinished_task(&kinds.boards.latest(&stream).await.unwrap().state),
            StreamKind::Workflow => {
                unfinished_workflow(&kinds.workflows.latest(&stream).await.unwrap().state)
            }
            StreamKind::Session => {
                let rows = kinds.sessions.latest(&stream).await.unwrap().state.rows();
                let is_live = |row: &&Row| {
                    matches!(row.value, Some(row::Value::AgentCall(_) | row::Value::Connection(_)))
                };
                rows.iter().find(is_live).map(json)
            }
            StreamKind::Connection => {
                let state = kinds.connections.latest(&stream).await.unwrap().state;
                if state.connection().is_settled() { None } else { Some(json(state.connection())) }
            }
            StreamKind::Server => {
                kinds.servers.latest(&stream).await.unwrap().state.server().attempt.as_ref().map(json)
            }
            StreamKind::Schedule | StreamKind::Settings => None,
        };
        if let Some(what) = unfinished {
            return Some(format!("{name}: {what}"));
        }
    }
    None
}

fn unfinished_task(board: &BoardState) -> Option<String> {
    let waits_for_person = |task: &Task| {
        let has_open_parent = task.parent_ids.iter().any(|id| board.task(id).is_some());
        task.hold.is_some()
            || task.needs_persons_review()
            || task.status() == TaskStatus::Triage
            || task.assignee.is_empty()
            || has_open_parent
    };
    board.tasks_from("").find(|task| task.is_owned() || !waits_for_person(task)).map(|task| json(&**task))
}

fn unfinished_workflow(state: &WorkflowState) -> Option<String> {
    let waits_at_gate = state.workflow().status() == WorkflowStatus::Held && state.gates().next().is_some();
    if waits_at_gate || state.is_at_rest() {
        return None;
    }
    Some(state.nodes().map(json).chain(state.attempts().map(json)).collect())
}

fn json(message: &impl prost::Name) -> String {
    serde_json::Value::from(to_json(message, Defaults::Omit)).to_string()
}

pub async fn history(world: &World) {
    let problems = crate::verify(world.log.clone()).map(|report| report.unwrap().problems).concat().await;
    assert_eq!(problems, []);
    let stored = stored(&*world.log);
    for (name, shown) in &*world.shown.borrow() {
        assert!(stored[name].starts_with(shown), "a subscriber to {name} was shown what the log lacks");
    }
    for request in &*world.requests.borrow() {
        let answers = request.answers.borrow();
        for receipt in answers.iter().flatten() {
            assert!(
                stored.get(&receipt.stream).map_or(0, Vec::len) as u64 >= receipt.seq,
                "{receipt:?} was lost"
            );
        }
        if let Some((name, text)) = &request.mark {
            let count =
                stored[name].iter().filter(|bytes| String::from_utf8_lossy(bytes).contains(text)).count();
            assert!(
                count <= 1 && count >= answers.iter().flatten().take(1).count(),
                "{name} has {text} {count} times"
            );
        }
    }
    let records = records(&*world.log);
    for (name, records) in &records {
        one_lease_and_one_creation_per_task(name, records);
    }
    each_attempt_starts_and_ends_once(&records);
}

fn one_lease_and_one_creation_per_task(name: &str, records: &[Record]) {
    let stream = name.parse().unwrap();
    let mut board = Fold::<BoardState>::default();
    let mut created = BTreeSet::new();
    for record in records {
        let Some(BoardEvent { kind: Some(happened), task, .. }) = record.board_event() else { return };
        match (happened, task) {
            (board_event::Kind::Claimed(lease), _) => {
                assert!(
                    board.state.leases().all(|live| live.task_id != lease.task_id),
                    "{} has two leases",
                    lease.task_id
                )
            }
            // A schedule's task has its firing as its key.
            (board_event::Kind::Created(_), Some(task)) => {
                let identity = if task.key.is_empty() { &task.id } else { &task.key };
                assert!(created.insert(identity), "{identity} was created twice");
            }
            _ => {}
        }
        board.step(&stream, record.encode_to_vec().into()).unwrap();
    }
}

fn each_attempt_starts_and_ends_once(records: &BTreeMap<String, Vec<Record>>) {
    let mut seen = BTreeSet::new();
    for event in records.values().flatten().filter_map(Record::workflow_event) {
        let step = match event.kind.as_ref().unwrap() {
            workflow_event::Kind::AttemptDispatched(dispatched) => {
                ("dispatched", &dispatched.task.as_ref().unwrap().id)
            }
            workflow_event::Kind::AttemptStarted(attempt) => ("started", &attempt.task_id),
            workflow_event::Kind::AttemptEnded(ended) => ("ended", &ended.task_id),
            _ => continue,
        };
        assert!(step.1.is_empty() || seen.insert(step), "an attempt was {} twice: {}", step.0, step.1);
    }
}
