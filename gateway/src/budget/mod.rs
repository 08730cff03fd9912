//! One budget for the bytes of all requests and responses that are in the gateway's memory.
//!
//! A [`Claim`] is a reservation of some of those bytes. A request makes its claims before its bytes are read,
//! and a response keeps its claims until its bytes are sent. When the budget has no room, a call is refused
//! as `OVERLOADED`, and connections that hold a claim but have stopped sending or reading are closed.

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
/// Responses get only half of the budget, so that clients which stop reading cannot block all requests.
const RESPONSE_BYTES: usize = BUDGET_BYTES / 2;
/// A smaller message needs no claim, so that heartbeats and ordinary commands always get through.
const LEAST_CLAIM_BYTES: usize = 16 * KIB;
/// A message is in memory twice: encoded, and decoded.
const COPIES: usize = 2;
/// A connection that has kept a claim waiting for this long is closed when the budget runs out.
const STALLED_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Request,
    Response,
}

/// Whether a claim may take the total past the budget.
#[derive(Clone, Copy, PartialEq)]
enum Overdraft {
    Allowed,
    Refused,
}

/// The budget has no room for a claim.
struct NoRoom;

/// The ledger's entry for one claim.
struct Holder {
    size_bytes: usize,
    /// Since when the claim has waited for the client to send or read. `None` if the client is not the delay.
    waiting_since: Option<Instant>,
    /// Cancelling this closes the claim's connection.
    connection: CancellationToken,
}

/// Every open claim by its id, and their totals.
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

/// The memory budget of one gateway. Clones share it.
#[derive(Clone, Default)]
pub struct Budget(Arc<Mutex<Ledger>>);

/// The budget, as one connection draws on it.
#[derive(Clone)]
pub struct Account {
    budget: Budget,
    /// The connection is to close once this is cancelled.
    pub evicted: CancellationToken,
}

/// A reservation of bytes in the budget. Dropping it frees them.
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
    /// Reserves memory for a message. If there is no room, it also closes stalled connections, so that a
    /// retry finds some.
    fn claim(
        &self,
        direction: Direction,
        message_bytes: usize,
        overdraft: Overdraft,
    ) -> Result<Claim, NoRoom> {
        let size_bytes = message_bytes * COPIES;
        let mut ledger = self.budget.0.lock();
        if !ledger.has_room(direction, size_bytes) {
            ledger.close_stalled_connections();
            if overdraft == Overdraft::Refused {
                return Err(NoRoom);
            }
        }
        ledger.claim_count += 1;
        *ledger.total(direction) += size_bytes;
        let id = ledger.claim_count;
        let holder =
            Holder { size_bytes, waiting_since: Some(Instant::now()), connection: self.evicted.clone() };
        ledger.holders.insert(id, holder);
        Ok(Claim { budget: self.budget.clone(), id, direction })
    }

    /// Passes a request to the router, and counts its body and that of its response against the budget.
    pub async fn serve(self, router: Router, request: Request<Incoming>) -> Response {
        let is_grpc = request
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
        let (head, body) = request.into_parts();
        let (body, claims) = request::Metered::new(body, &head, is_grpc, self.clone());
        let Ok(response) = router.oneshot(Request::from_parts(head, Body::new(body))).await;
        // The route saw only a body that failed, so its response is replaced with the real cause.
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
    /// Restarts the time after which the claim's connection counts as stalled.
    fn start_waiting_for_peer(&self) {
        self.set_waiting_since(Some(Instant::now()));
    }

    fn stop_waiting_for_peer(&self) {
        self.set_waiting_since(None);
    }

    fn set_waiting_since(&self, since: Option<Instant>) {
        if let Some(holder) = self.budget.0.lock().holders.get_mut(&self.id) {
            holder.waiting_since = since;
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
