//! The catalog's rows for boards, connection cards, workflow runs and schedules, and the listings
//! of the last two.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future::ready};
use prost::Message;
use runstead_domain::{
    Caller, board::BoardState, connection::ConnectionState, schedule::ScheduleState, workflow::WorkflowState,
};
use runstead_proto::{Result, StreamName, time::micros, v1::*};

use super::{
    Catalog, DEFAULT_PAGE, MOST_PAGE,
    catalog::{BOARDS, INBOX, decode, ordered},
    inbox::{card_item, gate_item, run_item, slot_item},
    page, page_size,
};
use crate::{At, Hosted, Runtime, cursor};

/// By run id: its [`Entry`].
const RUNS: &[u8] = b"w";
/// By creation, latest first: the run's id.
const RUNS_BY_AGE: &[u8] = b"n";
/// By the id of an open connection operation: an [`Entry`] with no summary.
const CARDS: &[u8] = b"o";
/// By schedule id: its `Schedule`.
const SCHEDULES: &[u8] = b"h";

type Writes = Vec<(Vec<u8>, Option<Bytes>)>;

#[derive(Message)]
struct Entry {
    #[prost(message, optional, tag = "1")]
    summary: Option<WorkflowSummary>,
    /// The stream's other rows.
    #[prost(bytes = "vec", repeated, tag = "2")]
    keys: Vec<Vec<u8>>,
}

fn key(prefix: &[u8], id: &str) -> Vec<u8> {
    [prefix, id.as_bytes()].concat()
}

fn encoded(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}

/// `None` once it is purged.
async fn state<K: Hosted>(runtime: &Runtime, stream: &StreamName, is_purged: bool) -> Result<Option<At<K>>> {
    match runtime.latest(stream).await {
        _ if is_purged => Ok(None),
        Err(error) if error.reason() == Reason::Purged => Ok(None),
        at => at.map(|at| (at.seq > 0).then_some(at)),
    }
}

/// What brings a stream's rows up to date.
pub(super) async fn rows(runtime: &Runtime, stream: &StreamName, is_purged: bool) -> Result<Writes> {
    let writes = async {
        if stream.is_board() {
            let at = state::<BoardState>(runtime, stream, is_purged).await?;
            Ok(vec![(key(BOARDS, stream.id()), at.map(|at| encoded(&at.state.summary(stream, at.seq))))])
        } else if stream.is_schedule() {
            schedule_rows(&runtime.catalog, stream, state(runtime, stream, is_purged).await?).await
        } else if stream.is_connection() {
            card_rows(&runtime.catalog, stream, state(runtime, stream, is_purged).await?).await
        } else if stream.is_workflow() {
            run_rows(&runtime.catalog, stream, state(runtime, stream, is_purged).await?).await
        } else {
            Ok(Writes::new())
        }
    };
    // One damaged stream must not take the listing of all others with it.
    writes
        .await
        .or_else(|error| if error.reason() == Reason::Corrupt { Ok(Writes::new()) } else { Err(error) })
}

async fn schedule_rows(
    catalog: &Catalog,
    stream: &StreamName,
    at: Option<At<ScheduleState>>,
) -> Result<Writes> {
    let place = |schedule: &Schedule| {
        let since = ordered(micros(Some(schedule.held_slot?)));
        Some([INBOX, &since.to_be_bytes(), schedule.id.as_bytes()].concat())
    };
    let old: Option<Schedule> = catalog.get(&key(SCHEDULES, stream.id())).await?;
    let new = at.as_ref().map(|at| at.state.schedule()).filter(|own| own.status() != ScheduleStatus::Removed);
    let mut writes = Writes::from_iter(old.as_ref().and_then(place).map(|place| (place, None)));
    if let Some((place, schedule)) = new.and_then(place).zip(new) {
        writes.push((place, Some(encoded(&slot_item(stream, schedule)))));
    }
    writes.push((key(SCHEDULES, stream.id()), new.map(encoded)));
    Ok(writes)
}

async fn card_rows(
    catalog: &Catalog,
    stream: &StreamName,
    at: Option<At<ConnectionState>>,
) -> Result<Writes> {
    let old: Entry = catalog.get(&key(CARDS, stream.id())).await?.unwrap_or_default();
    let mut writes: Writes =
        old.keys.into_iter().chain([key(CARDS, stream.id())]).map(|key| (key, None)).collect();
    if let Some((item, at)) = at.and_then(|at| Some((card_item(stream, at.state.connection())?, at))) {
        let place =
            [INBOX, &ordered(micros(at.state.connection().created_at)).to_be_bytes(), item.id.as_bytes()]
                .concat();
        writes.push((
            key(CARDS, stream.id()),
            Some(encoded(&Entry { summary: None, keys: vec![place.clone()] })),
        ));
        writes.push((place, Some(encoded(&item))));
    }
    Ok(writes)
}

async fn run_rows(catalog: &Catalog, stream: &StreamName, at: Option<At<WorkflowState>>) -> Result<Writes> {
    let (id, mut rows) = (stream.id().as_bytes(), Vec::new());
    let old: Entry = catalog.get(&key(RUNS, stream.id())).await?.unwrap_or_default();
    if let Some(At { state, .. }) = &at {
        let latest_first = !ordered(micros(state.workflow().created_at));
        rows.push(([RUNS_BY_AGE, &latest_first.to_be_bytes(), id].concat(), Bytes::copy_from_slice(id)));
        if state.workflow().in_inbox {
            let since = ordered(micros(state.workflow().finished_at));
            rows.push((
                [INBOX, &since.to_be_bytes(), id].concat(),
                encoded(&run_item(stream, state.workflow())),
            ));
        }
        for gate in state.gates() {
            let item = gate_item(stream, state.workflow(), gate);
            rows.push((
                [INBOX, &ordered(micros(gate.since)).to_be_bytes(), item.id.as_bytes()].concat(),
                encoded(&item),
            ));
        }
    }
    let keys: Vec<_> = rows.iter().map(|(key, _)| key.clone()).collect();
    let mut writes: Writes =
        old.keys.iter().filter(|key| !keys.contains(key)).map(|key| (key.clone(), None)).collect();
    writes.extend(
        rows.into_iter().filter(|(key, _)| !old.keys.contains(key)).map(|(key, row)| (key, Some(row))),
    );
    writes.push((
        key(RUNS, stream.id()),
        at.map(|at| encoded(&Entry { summary: Some(at.state.summary()), keys })),
    ));
    Ok(writes)
}

impl Catalog {
    pub(super) async fn run(&self, id: &str) -> Result<Option<WorkflowSummary>> {
        Ok(self.get::<Entry>(&key(RUNS, id)).await?.and_then(|entry| entry.summary))
    }
}

fn is_seen(caller: &Caller, origin: Option<&Origin>) -> bool {
    origin.is_some_and(|origin| caller.sees_work_of(origin))
}

impl Runtime {
    pub async fn list_workflows(
        &self,
        caller: &Caller,
        request: ListWorkflowsRequest,
    ) -> Result<ListWorkflowsResponse> {
        let listing = if request.id_prefix.is_empty() { "workflow runs" } else { "workflow runs by id" };
        let (catalog, after) = (&self.catalog, cursor::resolve_page(listing, &request.page_token)?);
        catalog.catch_up(&request.min_position).await?;
        let look_up = move |(key, id): (_, Bytes)| async move {
            Ok(catalog.run(&String::from_utf8_lossy(&id)).await?.map(|summary| (key, summary)))
        };
        let unpack =
            |(key, row)| ready(decode::<Entry>(row).map(|entry| entry.summary.map(|summary| (key, summary))));
        let all = match request.id_prefix.as_str() {
            "" => catalog.rows(RUNS_BY_AGE.to_vec(), after).try_filter_map(look_up).boxed(),
            prefix => catalog.rows(key(RUNS, prefix), after).try_filter_map(unpack).boxed(),
        };
        let is_wanted = |workflow: &Workflow| {
            is_seen(caller, workflow.origin.as_ref())
                && (request.statuses.is_empty() || request.statuses.contains(&workflow.status))
                && (request.name.is_empty() || request.name == workflow.name)
        };
        let size = page_size(request.page_size, DEFAULT_PAGE, MOST_PAGE);
        let (workflows, next_page_token) =
            page(listing, all, size, |summary| summary.workflow.as_ref().is_some_and(is_wanted)).await?;
        Ok(ListWorkflowsResponse { workflows, next_page_token })
    }

    pub async fn list_schedules(
        &self,
        caller: &Caller,
        request: ListSchedulesRequest,
    ) -> Result<ListSchedulesResponse> {
        const LISTING: &str = "schedules";
        let after = cursor::resolve_page(LISTING, &request.page_token)?;
        self.catalog.catch_up(&request.min_position).await?;
        let all = self.catalog.rows(key(SCHEDULES, &request.id_prefix), after);
        let all =
            all.and_then(|(key, row)| ready(decode::<Schedule>(row).map(|schedule| (key, schedule)))).boxed();
        let size = page_size(request.page_size, DEFAULT_PAGE, MOST_PAGE);
        let (schedules, next_page_token) =
            page(LISTING, all, size, |schedule| is_seen(caller, schedule.origin.as_ref())).await?;
        Ok(ListSchedulesResponse { schedules, next_page_token })
    }
}
