//! One budget for the bytes of all requests and responses that are in the gateway's memory.
//!
//! A `request` claims its bytes before they are read, and a `response` until they are sent. Past the
//! budget a call gets `OVERLOADED`, and connections that hold a claim without moving are closed.

mod request;
mod response;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Body,
    http::{Request, header::CONTENT_TYPE},
    response::Response,
};
use hyper::body::Incoming;
use parking_lot::Mutex;
use runstead_proto::{
    limits::{KIB, MIB},
    v1::{Error, Reason},
};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::{adapters, status::status};

const BUDGET_BYTES: usize = 256 * MIB;
/// Readers that stall must not keep anyone from writing.
const RESPONSE_BYTES: usize = BUDGET_BYTES / 2;
/// Anything smaller is free, so that pulses, answers and ordinary commands always get through.
const LEAST_CLAIM_BYTES: usize = 16 * KIB;
/// A message is held as it came, and again as it is decoded.
const COPIES: usize = 2;
const STALLED_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Request,
    Response,
}

struct Holder {
    size_bytes: usize,
    /// Since when it has waited for its peer. `None` while it waits for the gateway, or for nothing.
    waiting_since: Option<Instant>,
    connection: CancellationToken,
}

#[derive(Default)]
struct Ledger {
    holders: BTreeMap<u64, Holder>,
    claim_count: u64,
    request_bytes: usize,
    response_bytes: usize,
}

impl Ledger {
    fn total(&mut self, direction: Direction) -> &mut usize {
        match direction {
            Direction::Request => &mut self.request_bytes,
            Direction::Response => &mut self.response_bytes,
        }
    }

    fn has_room(&self, direction: Direction, more_bytes: usize) -> bool {
        let fits_share =
            direction == Direction::Request || self.response_bytes + more_bytes <= RESPONSE_BYTES;
        fits_share && self.request_bytes + self.response_bytes + more_bytes <= BUDGET_BYTES
    }

    fn close_stalled_connections(&self) {
        for holder in self.holders.values() {
            if holder.waiting_since.is_some_and(|since| since.elapsed() >= STALLED_AFTER) {
                holder.connection.cancel();
            }
        }
    }
}

#[derive(Clone, Default)]
pub struct Budget(Arc<Mutex<Ledger>>);

/// The budget, as one connection draws on it.
#[derive(Clone)]
pub struct Account {
    budget: Budget,
    /// The connection is to close once this is cancelled.
    pub evicted: CancellationToken,
}

/// Dropping it gives its bytes back.
struct Claim {
    budget: Budget,
    id: u64,
    direction: Direction,
}

impl Budget {
    pub fn account(&self) -> Account {
        Account { budget: self.clone(), evicted: CancellationToken::new() }
    }
}

fn overloaded() -> Error {
    let message = format!(
        "the gateway holds its limit of {} MiB of requests and responses; try again shortly",
        BUDGET_BYTES / MIB
    );
    Error::new(Reason::Overloaded, message)
}

impl Account {
    /// With `may_overdraw`, it is never refused.
    fn claim(&self, direction: Direction, message_bytes: usize, may_overdraw: bool) -> Option<Claim> {
        let size_bytes = message_bytes * COPIES;
        let mut ledger = self.budget.0.lock();
        if !ledger.has_room(direction, size_bytes) {
            ledger.close_stalled_connections();
            if !may_overdraw {
                return None;
            }
        }
        ledger.claim_count += 1;
        *ledger.total(direction) += size_bytes;
        let id = ledger.claim_count;
        let holder =
            Holder { size_bytes, waiting_since: Some(Instant::now()), connection: self.evicted.clone() };
        ledger.holders.insert(id, holder);
        Some(Claim { budget: self.budget.clone(), id, direction })
    }

    pub async fn serve(self, router: Router, request: Request<Incoming>) -> Response {
        let is_grpc = request
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
        let (head, body) = request.into_parts();
        let (body, claims) = request::Metered::new(body, &head, is_grpc, self.clone());
        let Ok(response) = router.oneshot(Request::from_parts(head, Body::new(body))).await;
        if let Some(unread) = claims.take_refused() {
            if is_grpc {
                return status(overloaded()).into_http();
            }
            request::discard(unread).await;
            return adapters::refuse(overloaded());
        }
        response::metered(response, is_grpc, self, claims)
    }
}

impl Claim {
    fn note_progress(&self, is_waiting_for_peer: bool) {
        if let Some(holder) = self.budget.0.lock().holders.get_mut(&self.id) {
            holder.waiting_since = is_waiting_for_peer.then(Instant::now);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut ledger = self.budget.0.lock();
        if let Some(holder) = ledger.holders.remove(&self.id) {
            *ledger.total(self.direction) -= holder.size_bytes;
        }
    }
}
