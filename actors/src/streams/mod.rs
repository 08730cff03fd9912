//! The calls that work on a stream of any kind, and the one that follows listings.

mod history;
mod listings;

use std::{collections::HashSet, sync::Arc};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
pub use listings::PageReader;
use runstead_domain::Caller;
use runstead_proto::{Result, StreamName, limits::STREAMS_PER_SUBSCRIPTION, v1::*};
use runstead_store::Log;

use crate::kinds::Kinds;

pub struct StreamService {
    pub(crate) log: Arc<dyn Log>,
    pub(crate) kinds: Kinds,
    pub(crate) pages: PageReader,
}

impl StreamService {
    /// Every subscription is checked first, so that a bad one fails before anything is sent.
    pub async fn subscribe(
        &self,
        caller: &Caller,
        request: SubscribeRequest,
    ) -> Result<BoxStream<'static, Result<SubscribeResponse>>> {
        check(&request.subscriptions)?;
        let mut all = Vec::new();
        for Subscription { stream, start } in request.subscriptions {
            let stream: StreamName = stream.parse()?;
            all.push(
                self.kinds.of(stream.kind()).subscribe(stream, caller, start, !request.no_follow).await?,
            );
        }
        Ok(stream::select_all(all).boxed())
    }

    pub async fn get(
        &self,
        caller: &Caller,
        request: GetRequest,
    ) -> Result<BoxStream<'static, Result<GetResponse>>> {
        let stream: StreamName = request.stream.parse()?;
        let pages = self.kinds.of(stream.kind()).snapshot(&stream, caller, request.at_seq).await?;
        Ok(stream::iter(pages).map(Ok).boxed())
    }
}

fn check(subscriptions: &[Subscription]) -> Result<()> {
    let count = subscriptions.len();
    if !(1..=STREAMS_PER_SUBSCRIPTION).contains(&count) {
        let message = format!("subscribe to 1 to {STREAMS_PER_SUBSCRIPTION} streams, not {count}");
        return Err(Error::invalid(message).with_value(count));
    }
    let mut seen = HashSet::new();
    for Subscription { stream, .. } in subscriptions {
        if !seen.insert(stream) {
            return Err(Error::invalid(format!("{stream:?} is named twice")).with_value(stream));
        }
    }
    Ok(())
}
