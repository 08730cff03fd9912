//! Calls whose responses stream. Subscriptions and feeds resume where they were cut off.

use std::collections::HashSet;

use async_stream::try_stream;
use futures::{
    TryStreamExt,
    stream::{self, BoxStream},
};
use runstead_proto::{
    Replica, Result,
    v1::{subscribe_response::Kind, subscription::Start, *},
};

use crate::{Client, client::ended_early};

type Responses<T> = BoxStream<'static, Result<T>>;

impl Client {
    /// Follows streams across reconnections, with no gap and no repeat. A snapshot that is cut off
    /// starts again from its first page, so on a page marked `first` the caller must discard any earlier
    /// pages. [`Replica`] does that itself.
    pub fn subscribe(&self, request: SubscribeRequest) -> Responses<SubscribeResponse> {
        let is_endless = !request.no_follow;
        let mut caught_up_streams = HashSet::new();
        let advance = move |request: &mut SubscribeRequest, response: &SubscribeResponse| {
            let subscription =
                request.subscriptions.iter_mut().find(|subscription| subscription.stream == response.stream);
            if let Some(subscription) = subscription
                && !response.cursor.is_empty()
            {
                subscription.start = Some(Start::Cursor(response.cursor.clone()));
            }
            match response.kind {
                // Each reconnection catches up again, and the caller is told only the first time.
                Some(Kind::CaughtUp(_)) => caught_up_streams.insert(response.stream.clone()),
                _ => true,
            }
        };
        self.resuming("/runstead.v1.StreamService/Subscribe", request, is_endless, advance)
    }

    /// Follows one stream from a snapshot.
    pub fn follow(&self, stream: impl ToString) -> Responses<SubscribeResponse> {
        let subscriptions = vec![Subscription { stream: stream.to_string(), start: None }];
        self.subscribe(SubscribeRequest { subscriptions, no_follow: false })
    }

    /// A stream's records from its first through `last_seq`, decoded.
    pub fn records(&self, stream: impl ToString, last_seq: u64) -> Responses<Record> {
        let subscriptions =
            vec![Subscription { stream: stream.to_string(), start: Some(Start::AfterSeq(0)) }];
        let mut responses = self.subscribe(SubscribeRequest { subscriptions, no_follow: true });
        Box::pin(try_stream! {
            'responses: while let Some(response) = responses.try_next().await? {
                let Some(Kind::Frames(frames)) = response.kind else { continue };
                for record in frames.decoded() {
                    let record = record?;
                    if record.seq > last_seq {
                        break 'responses;
                    }
                    yield record;
                }
            }
        })
    }

    /// Every session, then each one again whenever it changes, across reconnections.
    pub fn watch_sessions(&self, request: WatchSessionsRequest) -> Responses<WatchSessionsResponse> {
        let is_endless = true;
        self.resuming(
            "/runstead.v1.SessionService/WatchSessions",
            request,
            is_endless,
            |request, response: &WatchSessionsResponse| {
                if !response.cursor.is_empty() {
                    request.cursor.clone_from(&response.cursor);
                }
                true
            },
        )
    }

    /// A page of each listing that is asked for, then each one again whenever it changes. A page replaces the
    /// last one of its listing, so nothing is resumed: after a reconnection every page comes again.
    pub fn watch_listings(&self, request: WatchListingsRequest) -> Responses<WatchListingsResponse> {
        let is_endless = true;
        self.resuming("/runstead.v1.StreamService/WatchListings", request, is_endless, |_, _| true)
    }

    /// Fetches one snapshot of a stream's rows, as they are now or at `at_seq`. The replica is not kept up to
    /// date; use [`Self::follow`] for that.
    pub async fn get(&self, request: GetRequest) -> Result<Replica> {
        self.retrying(|| async {
            let mut pages =
                self.open("/runstead.v1.StreamService/Get", stream::iter([request.clone()])).await?;
            let mut replica = Replica::default();
            while let Some(GetResponse { snapshot, .. }) = pages.try_next().await? {
                replica.apply_page(snapshot.ok_or_else(|| Error::missing_from_reply("snapshot"))?)?;
            }
            Ok(replica)
        })
        .await
    }

    /// Has the gateway check its store, and returns its reports as they come.
    pub async fn verify(&self) -> Result<Responses<VerifyResponse>> {
        self.retrying(|| self.open("/runstead.v1.AdminService/Verify", stream::iter([VerifyRequest {}])))
            .await
    }

    /// The bytes of a backup file. It is whole only if the stream ends without an error.
    pub async fn backup(&self) -> Result<Responses<BackupResponse>> {
        self.retrying(|| self.open("/runstead.v1.AdminService/Backup", stream::iter([BackupRequest {}])))
            .await
    }

    /// Makes a streaming call, and makes it again whenever it is cut off. If `is_endless`, an orderly end
    /// counts as being cut off too.
    ///
    /// `advance` points the request past a response, and returns whether to pass that response on.
    fn resuming<Q, R>(
        &self,
        path: &'static str,
        mut request: Q,
        is_endless: bool,
        mut advance: impl FnMut(&mut Q, &R) -> bool + Send + 'static,
    ) -> Responses<R>
    where
        Q: prost::Message + Clone + 'static,
        R: prost::Message + Default + 'static,
    {
        let client = self.clone();
        Box::pin(try_stream! {
            let mut backoff = client.backoff();
            'calls: loop {
                let error = match client.open(path, stream::iter([request.clone()])).await {
                    Err(error) => error,
                    Ok(mut responses) => loop {
                        match responses.try_next().await {
                            Ok(Some(response)) => {
                                backoff.reset();
                                if advance(&mut request, &response) {
                                    yield response;
                                }
                            }
                            Ok(None) if is_endless => break ended_early(),
                            Ok(None) => break 'calls,
                            Err(error) => break error,
                        }
                    },
                };
                backoff.wait_to_retry(error).await?;
            }
        })
    }
}
