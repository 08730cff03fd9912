//! A response's body, each piece of which is claimed until it has been sent.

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

use super::{Account, Claim, Direction, LEAST_CLAIM_BYTES, overloaded, request::Claims};
use crate::{adapters, status::status};

/// hyper drops it once the bytes are on the socket.
struct Unsent {
    data: Bytes,
    _claim: Claim,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

enum Kind {
    Grpc,
    Events,
    /// It has no way to say that it is refused once it has begun.
    Plain,
}

struct Metered {
    /// `None` once it is refused.
    body: Option<Body>,
    kind: Kind,
    is_first: bool,
    account: Account,
    request: Arc<Claims>,
}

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
        // A first message may be the only answer to a call that cannot be repeated.
        let may_overdraw = match self.kind {
            Kind::Grpc => is_first,
            Kind::Events => false,
            Kind::Plain => true,
        };
        let frame = match self.account.claim(Direction::Response, data.len(), may_overdraw) {
            Some(claim) => Frame::data(Bytes::from_owner(Unsent { data, _claim: claim })),
            None => {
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
