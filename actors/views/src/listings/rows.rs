//! The rows that each kind of stream has in the listings, worked out from its state.

use bytes::Bytes;
use prost::Message;
use runstead_domain::{
    Kind, board::BoardState, connection::ConnectionState, inbox, schedule::ScheduleState,
    session::SessionState, workflow::WorkflowState,
};
use runstead_engine::{At, StateReader};
use runstead_proto::{Result, StreamKind, StreamName, time::micros, v1::*};

use super::{
    Listings,
    keys::{self, SessionEntry, WorkEntry},
};

/// Keys with their new values, or with `None` to be removed. They are applied in order.
pub type Writes = Vec<(Vec<u8>, Option<Bytes>)>;

type Rows = Vec<(Vec<u8>, Bytes)>;

/// What brings one stream's rows up to date.
#[derive(Default)]
pub struct Changes {
    pub writes: Writes,
    pub session_count_change: i64,
}

/// The kinds that are listed.
pub struct States {
    pub sessions: StateReader<SessionState>,
    pub boards: StateReader<BoardState>,
    pub workflows: StateReader<WorkflowState>,
    pub schedules: StateReader<ScheduleState>,
    pub connections: StateReader<ConnectionState>,
}

impl States {
    pub(super) async fn changes_for(
        &self,
        listings: &Listings,
        stream: &StreamName,
        is_purged: bool,
    ) -> Result<Changes> {
        match self.read_changes(listings, stream, is_purged).await {
            // One damaged stream must not take the listing of all others with it.
            Err(error) if error.reason() == Reason::Corrupt => {
                tracing::error!(%stream, %error, "a listing is stale");
                Ok(Changes::default())
            }
            changes => changes,
        }
    }

    async fn read_changes(
        &self,
        listings: &Listings,
        stream: &StreamName,
        is_purged: bool,
    ) -> Result<Changes> {
        let id = stream.id();
        let writes = match stream.kind() {
            StreamKind::Session => {
                let (at, old) =
                    futures::try_join!(state(&self.sessions, stream, is_purged), listings.session_entry(id))?;
                return Ok(session_changes(stream, old.unwrap_or_default(), at));
            }
            StreamKind::Board => {
                let at = state(&self.boards, stream, is_purged).await?;
                vec![(keys::by_id(keys::BOARDS, id), at.map(|at| encoded(&at.state.summary(stream, at.seq))))]
            }
            StreamKind::Workflow => {
                let at = state(&self.workflows, stream, is_purged).await?;
                let old = listings.get(&keys::by_id(keys::WORKFLOWS, id)).await?;
                workflow_writes(stream, old.unwrap_or_default(), at)
            }
            StreamKind::Schedule => {
                let at = state(&self.schedules, stream, is_purged).await?;
                schedule_writes(stream, listings.get(&keys::by_id(keys::SCHEDULES, id)).await?, at)
            }
            StreamKind::Connection => {
                let at = state(&self.connections, stream, is_purged).await?;
                let old = listings.get(&keys::by_id(keys::OPERATIONS, id)).await?;
                operation_writes(stream, old.unwrap_or_default(), at)
            }
            StreamKind::Server | StreamKind::Settings => Writes::new(),
        };
        Ok(Changes { writes, session_count_change: 0 })
    }
}

/// `None` if the stream is purged or has no record.
async fn state<K: Kind>(
    states: &StateReader<K>,
    stream: &StreamName,
    is_purged: bool,
) -> Result<Option<At<K>>> {
    // Its actor may not have heard of the purge yet.
    if is_purged {
        return Ok(None);
    }
    match states.latest(stream).await {
        Ok(at) if at.seq == 0 => Ok(None),
        Ok(at) => Ok(Some(at)),
        Err(error) if error.reason() == Reason::Purged => Ok(None),
        Err(error) => Err(error),
    }
}

fn encoded(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}

fn keys_of(rows: &Rows) -> Vec<Vec<u8>> {
    rows.iter().map(|(key, _)| key.clone()).collect()
}

fn removals(old_keys: &[Vec<u8>], new_keys: &[Vec<u8>]) -> Writes {
    old_keys.iter().filter(|key| !new_keys.contains(key)).map(|key| (key.clone(), None)).collect()
}

fn session_changes(stream: &StreamName, old: SessionEntry, at: Option<At<SessionState>>) -> Changes {
    let key = keys::by_id(keys::SESSIONS, stream.id());
    let old_count = i64::from(old.summary.is_some());
    let Some(at) = at.filter(|at| at.state.exists()) else {
        let mut writes = removals(&old.keys, &[]);
        // Removing first also clears the parts of a long summary that the short entry would leave.
        writes.push((key.clone(), None));
        writes.push((key, Some(encoded(&SessionEntry { summary: None, keys: Vec::new(), ..old }))));
        return Changes { writes, session_count_change: -old_count };
    };
    let rows = other_rows_of_session(stream, &at.state);
    let entry = SessionEntry {
        summary: Some(at.state.summary(at.seq)),
        task: at.state.session().task.clone(),
        profile: at.state.session().profile.clone(),
        keys: keys_of(&rows),
    };
    let mut writes = removals(&old.keys, &entry.keys);
    writes.extend(rows.into_iter().map(|(key, value)| (key, Some(value))));
    writes.push((key, Some(encoded(&entry))));
    Changes { writes, session_count_change: 1 - old_count }
}

fn other_rows_of_session(stream: &StreamName, state: &SessionState) -> Rows {
    let session = state.session();
    let id = stream.id();
    let id_value = Bytes::copy_from_slice(id.as_bytes());
    let by_activity = keys::latest_first(keys::SESSIONS_BY_ACTIVITY, micros(state.last_active()), id);
    let mut rows = vec![(by_activity, id_value.clone())];
    if !session.parent_id.is_empty() {
        rows.push((keys::by_id(&keys::children(&session.parent_id), id), id_value));
    }
    for prompt in state.open_prompts() {
        let key = keys::inbox(micros(prompt.asked_at), &format!("{}{id}", prompt.id));
        rows.push((key, encoded(&inbox::prompt_item(stream, session, prompt))));
    }
    rows
}

fn workflow_writes(stream: &StreamName, old: WorkEntry, at: Option<At<WorkflowState>>) -> Writes {
    let key = keys::by_id(keys::WORKFLOWS, stream.id());
    let Some(At { state, .. }) = at else {
        let mut writes = removals(&old.keys, &[]);
        writes.push((key, None));
        return writes;
    };
    let rows = other_rows_of_workflow(stream, &state);
    let entry = WorkEntry { summary: Some(state.summary()), keys: keys_of(&rows) };
    let mut writes = removals(&old.keys, &entry.keys);
    // None of these rows changes while its key stays the same.
    for (key, value) in rows {
        if !old.keys.contains(&key) {
            writes.push((key, Some(value)));
        }
    }
    writes.push((key, Some(encoded(&entry))));
    writes
}

fn other_rows_of_workflow(stream: &StreamName, state: &WorkflowState) -> Rows {
    let workflow = state.workflow();
    let id = stream.id();
    let by_age = keys::latest_first(keys::WORKFLOWS_BY_AGE, micros(workflow.created_at), id);
    let mut rows = vec![(by_age, Bytes::copy_from_slice(id.as_bytes()))];
    if workflow.in_inbox {
        let item = inbox::workflow_item(stream, workflow);
        rows.push((keys::inbox(micros(workflow.finished_at), id), encoded(&item)));
    }
    for gate in state.gates() {
        let item = inbox::gate_item(stream, workflow, gate);
        rows.push((keys::inbox(micros(gate.since), &item.id), encoded(&item)));
    }
    rows
}

fn schedule_writes(stream: &StreamName, old: Option<Schedule>, at: Option<At<ScheduleState>>) -> Writes {
    let inbox_key = |schedule: &Schedule| Some(keys::inbox(micros(Some(schedule.held_slot?)), &schedule.id));
    let mut writes = Writes::new();
    if let Some(key) = old.as_ref().and_then(inbox_key) {
        writes.push((key, None));
    }
    let schedule = at.as_ref().map(|at| at.state.schedule());
    let listed = schedule.filter(|schedule| schedule.status() != ScheduleStatus::Removed);
    if let Some(schedule) = listed
        && let Some(key) = inbox_key(schedule)
    {
        writes.push((key, Some(encoded(&inbox::slot_item(stream, schedule)))));
    }
    writes.push((keys::by_id(keys::SCHEDULES, stream.id()), listed.map(encoded)));
    writes
}

fn operation_writes(stream: &StreamName, old: WorkEntry, at: Option<At<ConnectionState>>) -> Writes {
    let key = keys::by_id(keys::OPERATIONS, stream.id());
    let mut writes = removals(&old.keys, &[]);
    writes.push((key.clone(), None));
    if let Some(at) = at
        && let Some(item) = inbox::operation_item(stream, at.state.connection())
    {
        let inbox_key = keys::inbox(micros(at.state.connection().created_at), &item.id);
        writes.push((key, Some(encoded(&WorkEntry { summary: None, keys: vec![inbox_key.clone()] }))));
        writes.push((inbox_key, Some(encoded(&item))));
    }
    writes
}
