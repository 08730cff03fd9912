//! Counts a response's body against the gateway's memory budget. Each large piece has a [`Claim`], which
//! reserves its bytes until it has been sent. A stream whose next piece finds no room ends with `OVERLOADED`.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::{
    body::Body,
    http::{HeaderMap, header::CONTENT_TYPE},
    response::Response,
};
use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};

use super::{Account, Claim, Direction, LEAST_CLAIM_BYTES, NoRoom, Overdraft, overloaded, request::Claims};
use crate::{adapters, status::status};

/// A piece of a response with its claim. hyper drops it once the bytes are on the socket.
struct Unsent {
    data: Bytes,
    _claim: Claim,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

/// The form of a response, which decides how it can report a refusal.
enum Kind {
    Grpc,
    /// Server-sent events.
    Events,
    /// Any other body. It cannot report an error once it has begun, so it is never refused.
    Plain,
}

struct Metered {
    /// This is `None` once the call has been refused.
    body: Option<Body>,
    kind: Kind,
    is_first: bool,
    account: Account,
    /// The request's claims, which are kept until the response ends.
    request: Arc<Claims>,
}

/// Wraps the response's body, so that it claims memory for what it sends.
pub fn metered(response: Response, is_grpc: bool, account: Account, request: Arc<Claims>) -> Response {
    let kind = if is_grpc {
        Kind::Grpc
    } else if response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "text/event-stream") {
        Kind::Events
    } else {
        Kind::Plain
    };
    response.map(|body| Body::new(Metered { body: Some(body), kind, is_first: true, account, request }))
}

impl Metered {
    /// The last frame of a response that is refused for lack of memory.
    fn refusal(&self) -> Frame<Bytes> {
        if let Kind::Events = self.kind {
            return Frame::data(adapters::error_event(&overloaded()).into());
        }
        let mut trailers = HeaderMap::new();
        // The message and the details are our own, and fit in a header.
        status(overloaded()).add_header(&mut trailers).ok();
        Frame::trailers(trailers)
    }
}

impl HttpBody for Metered {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(context));
        // A stream of requests can be refused after its response has begun.
        if self.request.take_refused().is_some() {
            self.body = None;
            return Poll::Ready(Some(Ok(self.refusal())));
        }
        let is_first = std::mem::take(&mut self.is_first);
        let data = match frame {
            Some(Ok(frame)) if frame.data_ref().is_some_and(|data| data.len() >= LEAST_CLAIM_BYTES) => {
                frame.into_data().unwrap_or_default()
            }
            other => return Poll::Ready(other),
        };
        // The first gRPC message may be the only reply to a call that cannot be repeated, so it is sent even
        // when the budget is spent.
        let overdraft = match self.kind {
            Kind::Grpc if is_first => Overdraft::Allowed,
            Kind::Grpc | Kind::Events => Overdraft::Refused,
            Kind::Plain => Overdraft::Allowed,
        };
        let frame = match self.account.claim(Direction::Response, data.len(), overdraft) {
            Ok(claim) => Frame::data(Bytes::from_owner(Unsent { data, _claim: claim })),
            Err(NoRoom) => {
                self.body = None;
                self.refusal()
            }
        };
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}
