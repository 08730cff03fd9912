//! A request's body, which claims the size of each message before any of that is kept.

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

use super::{Account, Claim, Direction, LEAST_CLAIM_BYTES, overloaded};
use crate::{adapters::BODY_BYTES, status::status};

/// A gRPC message begins with a flag, and its length in four bytes.
const PREFIX_BYTES: usize = 5;
const DISCARD_WITHIN: Duration = Duration::from_secs(1);

/// What a request holds. It lasts until the response has ended, since the command does.
#[derive(Default)]
pub struct Claims(Mutex<Held>);

#[derive(Default)]
struct Held {
    claims: Vec<Claim>,
    refused: Option<Incoming>,
}

impl Claims {
    /// The rest of the body, if the budget had no room for it.
    pub fn take_refused(&self) -> Option<Incoming> {
        self.0.lock().refused.take()
    }
}

enum Framing {
    /// The part of a message's prefix that has come, and how much of the present message is yet to.
    Grpc { prefix: Vec<u8>, left_bytes: usize },
    /// Its size is known only if it has a `Content-Length`.
    Plain { read_bytes: usize, claimed_bytes: usize },
}

pub struct Metered {
    /// `None` once it is refused.
    body: Option<Incoming>,
    framing: Framing,
    /// An upload is kept whole, where the messages of any other call replace one another.
    is_upload: bool,
    account: Account,
    claims: Arc<Claims>,
}

impl Metered {
    pub fn new(body: Incoming, head: &Parts, is_grpc: bool, account: Account) -> (Self, Arc<Claims>) {
        let framing = if is_grpc {
            Framing::Grpc { prefix: Vec::new(), left_bytes: 0 }
        } else {
            Framing::Plain { read_bytes: 0, claimed_bytes: 0 }
        };
        let is_upload = head.uri.path().ends_with("BlobService/PutBlob");
        let claims = Arc::<Claims>::default();
        (Self { body: Some(body), framing, is_upload, account, claims: claims.clone() }, claims)
    }

    /// `None` if there is no room.
    fn claim(&self, size_bytes: usize, replaces: bool) -> Option<()> {
        let mut held = self.claims.0.lock();
        if replaces {
            held.claims.clear();
        }
        if size_bytes >= LEAST_CLAIM_BYTES {
            held.claims.push(self.account.claim(Direction::Request, size_bytes, false)?);
        }
        Some(())
    }

    /// Claims what a plain body is known to come to. One that is over its limit is refused there.
    fn claim_plain(&mut self, new_bytes: usize) -> Option<()> {
        let Framing::Plain { read_bytes, claimed_bytes } = &mut self.framing else { return Some(()) };
        *read_bytes += new_bytes;
        let announced_bytes = usize::try_from(self.body.as_ref()?.size_hint().lower()).unwrap_or(usize::MAX);
        let limit_bytes = if self.is_upload { MESSAGE_BYTES * 3 / 2 } else { BODY_BYTES };
        let more_bytes =
            read_bytes.saturating_add(announced_bytes).min(limit_bytes).saturating_sub(*claimed_bytes);
        if more_bytes < LEAST_CLAIM_BYTES {
            return Some(());
        }
        *claimed_bytes += more_bytes;
        self.claim(more_bytes, false)
    }

    fn claim_messages(&mut self, mut data: &[u8]) -> Option<()> {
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
                // gRPC itself refuses a larger one at once.
                let size_bytes = if *left_bytes > REQUEST_BYTES { 0 } else { *left_bytes };
                self.claim(size_bytes, !self.is_upload)?;
            }
        }
        Some(())
    }

    fn note_progress(&self, has_ended: bool) {
        let is_between_messages =
            matches!(self.framing, Framing::Grpc { left_bytes: 0, .. }) && !self.is_upload;
        // Only the latest claim is watched, since closing the connection frees them all.
        let held = self.claims.0.lock();
        let mut claims = held.claims.iter().rev();
        claims.next().inspect(|latest| latest.note_progress(!has_ended && !is_between_messages));
        claims.next().inspect(|earlier| earlier.note_progress(false));
    }

    fn refuse(&mut self) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        *self.claims.0.lock() = Held { claims: Vec::new(), refused: self.body.take() };
        Poll::Ready(Some(Err(status(overloaded()).into())))
    }
}

impl Body for Metered {
    type Data = Bytes;
    type Error = BoxError;

    /// The first read comes only after the caller's token has been checked.
    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.body.is_some() && self.claim_plain(0).is_none() {
            return self.refuse();
        }
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(context));
        if let Some(Ok(frame)) = &frame
            && let Some(data) = frame.data_ref()
            && self.claim_plain(data.len()).and_then(|()| self.claim_messages(data)).is_none()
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

/// An HTTP/1 client that is still sending would see a broken connection, and not the refusal.
pub async fn discard(mut body: Incoming) {
    let read_all = async {
        while let Some(Ok(_)) = std::future::poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await
        {
        }
    };
    tokio::time::timeout(DISCARD_WITHIN, read_all).await.ok();
}
