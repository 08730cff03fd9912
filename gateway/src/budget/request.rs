//! Counts a request's body against the gateway's memory budget, so that many large requests at once cannot
//! exhaust its memory.
//!
//! [`Metered`] wraps the body. As soon as it learns the size of a message, it reserves that many bytes of the
//! budget. Such a reservation is a [`Claim`]. If the budget has no room, reading stops and the call is
//! refused as `OVERLOADED`.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{BoxError, http::request::Parts};
use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use parking_lot::Mutex;
use runstead_proto::limits::{MESSAGE_BYTES, REQUEST_BYTES};

use super::{Account, Claim, Direction, LEAST_CLAIM_BYTES, NoRoom, Overdraft, overloaded};
use crate::{
    adapters::BODY_BYTES,
    routes::{Requirement, requirement},
    status::status,
};

/// A gRPC message begins with a flag, and its length in four bytes.
const PREFIX_BYTES: usize = 5;
/// The longest that the rest of a refused body is read for.
const DISCARD_WITHIN: Duration = Duration::from_secs(1);
/// The most that is claimed for a blob that is uploaded as JSON. Base64 makes the largest blob a third
/// larger, and the rest allows for the JSON around it.
const JSON_UPLOAD_BYTES: usize = MESSAGE_BYTES * 3 / 2;

/// The claims of one request. The response shares them, so that they last until the response has ended: the
/// gateway keeps a decoded request in memory for as long as it works on it.
#[derive(Default)]
pub struct Claims(Mutex<Held>);

#[derive(Default)]
struct Held {
    claims: Vec<Claim>,
    /// The unread rest of the body, once the request has been refused.
    refused: Option<Incoming>,
}

impl Claims {
    /// Returns the unread rest of the body, if the request was refused for lack of room.
    pub fn take_refused(&self) -> Option<Incoming> {
        self.0.lock().refused.take()
    }
}

/// How the sizes in a body are found out, and how far it has been read.
enum Framing {
    /// Each message announces its size in a prefix. `prefix` holds the bytes of the next prefix that have
    /// arrived, and `left_bytes` counts the bytes of the current message that have not.
    Grpc { prefix: Vec<u8>, left_bytes: usize },
    /// Any other body, such as JSON. With a `Content-Length` it is claimed whole at the start, and without
    /// one as it arrives.
    Plain { read_bytes: usize, claimed_bytes: usize },
}

/// A request's body that claims memory as it is read, and fails when the budget has no room.
pub struct Metered {
    /// This is `None` once the request has been refused.
    body: Option<Incoming>,
    framing: Framing,
    /// Whether the call is `PutBlob`.
    is_upload: bool,
    /// See [`keeps_earlier_messages`].
    keeps_earlier_messages: bool,
    account: Account,
    claims: Arc<Claims>,
}

fn is_upload(path: &str) -> bool {
    path.ends_with("BlobService/PutBlob")
}

/// Whether a gRPC message stays in memory while later ones are read, and so must keep its claim.
///
/// An upload collects all its chunks. A method that takes a single request holds that request until the body
/// ends, even if the client sends more messages. Any other method takes its messages one at a time.
fn keeps_earlier_messages(path: &str) -> bool {
    match requirement(path) {
        Some(Requirement::Token(method)) if method.is_client_streaming => is_upload(path),
        _ => true,
    }
}

impl Metered {
    pub fn new(body: Incoming, head: &Parts, is_grpc: bool, account: Account) -> (Self, Arc<Claims>) {
        let framing = if is_grpc {
            Framing::Grpc { prefix: Vec::new(), left_bytes: 0 }
        } else {
            Framing::Plain { read_bytes: 0, claimed_bytes: 0 }
        };
        let path = head.uri.path();
        let claims = Arc::<Claims>::default();
        let metered = Self {
            body: Some(body),
            framing,
            is_upload: is_upload(path),
            keeps_earlier_messages: keeps_earlier_messages(path),
            account,
            claims: claims.clone(),
        };
        (metered, claims)
    }

    /// Claims this many more bytes for the request, unless they are too few to count.
    fn claim(&self, size_bytes: usize) -> Result<(), NoRoom> {
        if size_bytes >= LEAST_CLAIM_BYTES {
            let claim = self.account.claim(Direction::Request, size_bytes, Overdraft::Refused)?;
            self.claims.0.lock().claims.push(claim);
        }
        Ok(())
    }

    /// Counts `new_bytes` of a plain body as read, and raises the claim to all that was read or is announced.
    /// The claim stops at the most that the JSON routes accept, since they refuse a larger body themselves.
    fn claim_plain(&mut self, new_bytes: usize) -> Result<(), NoRoom> {
        let Framing::Plain { read_bytes, claimed_bytes } = &mut self.framing else { return Ok(()) };
        *read_bytes += new_bytes;
        let Some(body) = &self.body else { return Ok(()) };
        let announced_bytes = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        let limit_bytes = if self.is_upload { JSON_UPLOAD_BYTES } else { BODY_BYTES };
        let more_bytes =
            read_bytes.saturating_add(announced_bytes).min(limit_bytes).saturating_sub(*claimed_bytes);
        if more_bytes < LEAST_CLAIM_BYTES {
            return Ok(());
        }
        *claimed_bytes += more_bytes;
        self.claim(more_bytes)
    }

    /// Finds the prefixes in the next piece of a gRPC body, and claims the size that each announces.
    fn claim_messages(&mut self, mut data: &[u8]) -> Result<(), NoRoom> {
        while let Framing::Grpc { prefix, left_bytes } = &mut self.framing
            && !data.is_empty()
        {
            let skipped_bytes = data.len().min(*left_bytes);
            *left_bytes -= skipped_bytes;
            data = &data[skipped_bytes..];
            let (start, rest) = data.split_at(data.len().min(PREFIX_BYTES - prefix.len()));
            prefix.extend_from_slice(start);
            data = rest;
            if let [_, a, b, c, d] = prefix[..] {
                prefix.clear();
                *left_bytes = u32::from_be_bytes([a, b, c, d]) as usize;
                // tonic refuses a message over the limit as soon as it sees the prefix, so that one needs no
                // claim.
                let size_bytes = if *left_bytes > REQUEST_BYTES { 0 } else { *left_bytes };
                // The previous message has arrived whole. Even if it ended in this same piece, tonic decodes
                // it and hands it to the service before it reads any more.
                if !self.keeps_earlier_messages {
                    self.claims.0.lock().claims.clear();
                }
                self.claim(size_bytes)?;
            }
        }
        Ok(())
    }

    /// Records whether the request now waits for its client, so that a client that stalls in the middle of it
    /// can be disconnected. A stream of requests may be silent between two messages for any time.
    fn note_progress(&self, has_ended: bool) {
        let is_between_messages =
            matches!(self.framing, Framing::Grpc { left_bytes: 0, .. }) && !self.keeps_earlier_messages;
        // Only the latest claim is watched, since closing the connection frees them all.
        let held = self.claims.0.lock();
        let mut claims = held.claims.iter().rev();
        if let Some(latest) = claims.next() {
            if has_ended || is_between_messages {
                latest.stop_waiting_for_peer();
            } else {
                latest.start_waiting_for_peer();
            }
        }
        if let Some(earlier) = claims.next() {
            earlier.stop_waiting_for_peer();
        }
    }

    /// Frees the request's claims, sets the unread body aside, and fails the read.
    fn refuse(&mut self) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        *self.claims.0.lock() = Held { claims: Vec::new(), refused: self.body.take() };
        Poll::Ready(Some(Err(status(overloaded()).into())))
    }
}

impl Body for Metered {
    type Data = Bytes;
    type Error = BoxError;

    /// The body is first read after the caller's token has been checked, so a caller without a valid token
    /// cannot claim memory on a route that needs one.
    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        // With no new bytes, this claims the `Content-Length` before any of the body is read.
        if self.body.is_some() && self.claim_plain(0).is_err() {
            return self.refuse();
        }
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(context));
        if let Some(Ok(frame)) = &frame
            && let Some(data) = frame.data_ref()
            && self.claim_plain(data.len()).and_then(|()| self.claim_messages(data)).is_err()
        {
            return self.refuse();
        }
        self.note_progress(frame.is_none() || self.is_end_stream());
        Poll::Ready(frame.map(|frame| frame.map_err(BoxError::from)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Incoming::size_hint).unwrap_or_default()
    }
}

/// Reads and drops the rest of a refused body. If the gateway closed the connection while an HTTP/1 client
/// was still sending, that client would see a broken connection in place of the refusal.
pub async fn discard(mut body: Incoming) {
    let read_all = async {
        while let Some(Ok(_)) = std::future::poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await
        {
        }
    };
    tokio::time::timeout(DISCARD_WITHIN, read_all).await.ok();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::Budget;

    /// The number of claims that a call holds after a large message and an empty one.
    fn claims_after_two_messages(path: &str) -> usize {
        let mut metered = Metered {
            body: None,
            framing: Framing::Grpc { prefix: Vec::new(), left_bytes: 0 },
            is_upload: is_upload(path),
            keeps_earlier_messages: keeps_earlier_messages(path),
            account: Budget::default().account(),
            claims: Arc::default(),
        };
        let mut data = vec![0_u8];
        data.extend((LEAST_CLAIM_BYTES as u32).to_be_bytes());
        data.resize(PREFIX_BYTES + LEAST_CLAIM_BYTES + PREFIX_BYTES, 0);
        assert!(metered.claim_messages(&data).is_ok());
        let held = metered.claims.0.lock();
        held.claims.len()
    }

    #[test]
    fn a_message_keeps_its_claim_for_as_long_as_its_method_holds_it() {
        assert_eq!(claims_after_two_messages("/runstead.v1.SessionService/AppendMessage"), 1);
        assert_eq!(claims_after_two_messages("/runstead.v1.BlobService/PutBlob"), 1);
        assert_eq!(claims_after_two_messages("/runstead.v1.SessionService/Pipeline"), 0);
    }
}
