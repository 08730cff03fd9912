use std::collections::HashSet;

use futures::stream;
use runstead_client::stubs::stream_service_server::StreamService;
use runstead_proto::{Result, limits::STREAMS_PER_SUBSCRIPTION, v1::*};
use tonic::{Request, Response, async_trait};

use super::{Answer, Answers, Services, answer, open};
use crate::status::status;

#[async_trait]
impl StreamService for Services {
    type SubscribeStream = Answers<SubscribeResponse>;
    type GetStream = Answers<GetResponse>;

    async fn subscribe(&self, request: Request<SubscribeRequest>) -> Answer<Self::SubscribeStream> {
        let (access, SubscribeRequest { subscriptions, no_follow }) = open(request)?;
        check(&subscriptions).map_err(status)?;
        let mut streams = Vec::new();
        for subscription in subscriptions {
            streams.push(
                self.runtime.subscribe(&access.caller, subscription, !no_follow).await.map_err(status)?,
            );
        }
        Ok(Response::new(access.guard(stream::select_all(streams))))
    }

    async fn get(&self, request: Request<GetRequest>) -> Answer<Self::GetStream> {
        let (access, request) = open(request)?;
        let pages = self.runtime.get(&access.caller, request).await.map_err(status)?;
        Ok(Response::new(access.guard(stream::iter(pages.into_iter().map(Ok)))))
    }

    async fn list_events(&self, request: Request<ListEventsRequest>) -> Answer<ListEventsResponse> {
        let (access, request) = open(request)?;
        answer(self.runtime.list_events(&access.caller, request).await)
    }

    async fn trace(&self, request: Request<TraceRequest>) -> Answer<TraceResponse> {
        let (access, request) = open(request)?;
        answer(self.runtime.trace(&access.caller, request).await)
    }
}

fn check(subscriptions: &[Subscription]) -> Result<()> {
    let count = subscriptions.len();
    if !(1..=STREAMS_PER_SUBSCRIPTION).contains(&count) {
        return Err(Error::invalid(format!(
            "subscribe to 1 to {STREAMS_PER_SUBSCRIPTION} streams, not {count}"
        ))
        .with_value(count));
    }
    let mut seen = HashSet::new();
    match subscriptions.iter().find(|subscription| !seen.insert(&subscription.stream)) {
        Some(Subscription { stream, .. }) => {
            Err(Error::invalid(format!("{stream:?} is named twice")).with_value(stream))
        }
        None => Ok(()),
    }
}
