//! The invariants, checked against the log alone.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use prost::Message as _;
use runstead_domain::{
    Kind, board::BoardState, connection::ConnectionState, server::ServerState, session::SessionState,
    workflow::WorkflowState,
};
use runstead_proto::{
    StreamName,
    json::{Defaults, to_json},
    time::Micros,
    v1::*,
};
use runstead_store::Log;

use super::{Life, World};
use crate::{effects::with_kind, fold::Fold};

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

/// When a stream needs its actor.
fn needed_at(state: &impl Kind) -> Option<Micros> {
    let is_busy = !state.effects().is_empty() || !state.lease_ids().is_empty();
    if is_busy { Some(0) } else { state.timer().map(|(time, _)| time) }
}

/// Whatever has a lease, a timer or an effect is in the due index, so that a new start wakes it.
pub async fn everything_unfinished_is_due(log: &dyn Log) {
    let due = BTreeMap::from_iter(
        log.due(None, usize::MAX).await.unwrap().into_iter().map(|(time, name)| (name, time)),
    );
    for name in log.streams("", usize::MAX).await.unwrap() {
        let (stream, head): (StreamName, _) = (name.parse().unwrap(), log.head(&name).await.unwrap());
        let needed_at =
            with_kind!(stream, K => needed_at(&Fold::<K>::at(log, &stream, head).await.unwrap().state));
        assert_eq!(due.get(&name).copied(), needed_at, "when {name} is due");
    }
}

/// Something that is neither finished nor waiting for a person.
pub async fn unfinished(Life { world, runtime, .. }: &Life) -> Option<String> {
    if let Some((time, name)) = world.log.due(None, 1).await.unwrap().pop() {
        return Some(format!("{name}, which is due at {time}"));
    }
    for name in world.log.streams("", usize::MAX).await.unwrap() {
        let stream: StreamName = name.parse().unwrap();
        let stranded = match stream.kind() {
            "board" => {
                let board = runtime.latest::<BoardState>(&stream).await.unwrap().state;
                let waits = |task: &Task| {
                    let has_open_parent = task.parent_ids.iter().any(|id| board.task(id).is_some());
                    task.hold.is_some()
                        || task.needs_persons_review()
                        || task.status() == TaskStatus::Triage
                        || task.assignee.is_empty()
                        || has_open_parent
                };
                board.tasks_from("").find(|task| task.is_owned() || !waits(task)).map(|task| json(&**task))
            }
            "workflow" => {
                let run = runtime.latest::<WorkflowState>(&stream).await.unwrap().state;
                let waits = run.workflow().status() == WorkflowStatus::Held && run.gates().next().is_some();
                (!waits && !run.is_at_rest())
                    .then(|| run.nodes().map(json).chain(run.attempts().map(json)).collect())
            }
            "session" => {
                let rows = runtime.latest::<SessionState>(&stream).await.unwrap().state.rows();
                let is_live = |row: &&Row| {
                    matches!(row.value, Some(row::Value::AgentCall(_) | row::Value::Connection(_)))
                };
                rows.iter().find(is_live).map(json)
            }
            "connection" => {
                let card = runtime.latest::<ConnectionState>(&stream).await.unwrap().state;
                (!card.connection().is_settled()).then(|| json(card.connection()))
            }
            "server" => runtime
                .latest::<ServerState>(&stream)
                .await
                .unwrap()
                .state
                .server()
                .attempt
                .as_ref()
                .map(json),
            _ => None,
        };
        if let Some(what) = stranded {
            return Some(format!("{name}: {what}"));
        }
    }
    None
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
    for ask in &*world.asks.borrow() {
        let answers = ask.answers.borrow();
        for receipt in answers.iter().flatten() {
            assert!(
                stored.get(&receipt.stream).map_or(0, Vec::len) as u64 >= receipt.seq,
                "{receipt:?} was lost"
            );
        }
        if let Some((name, text)) = &ask.mark {
            let count =
                stored[name].iter().filter(|bytes| String::from_utf8_lossy(bytes).contains(text)).count();
            assert!(
                count <= 1 && count >= answers.iter().flatten().take(1).count(),
                "{name} has {text} {count} times"
            );
        }
    }
    let records = records(&*world.log);
    records.iter().for_each(|(name, records)| one_lease_and_one_creation_per_task(name, records));
    each_attempt_starts_and_ends_once(&records);
}

fn one_lease_and_one_creation_per_task(name: &str, records: &[Record]) {
    let (stream, mut board, mut created) =
        (name.parse().unwrap(), Fold::<BoardState>::default(), BTreeSet::new());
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
