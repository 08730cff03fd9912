//! The feed of sessions: every summary, and then each one again when it changes.

use std::{collections::BTreeSet, sync::Arc};

use async_stream::try_stream;
use futures::{TryStreamExt, stream::BoxStream};
use prost::Message;
use runstead_domain::Caller;
use runstead_engine::{cursor, error::stored};
use runstead_proto::{Result, StreamName, limits::PAGE_BYTES, v1::*};
use runstead_store::Position;

use super::Listings;

const CHANGES_PER_READ: usize = 1024;

impl Listings {
    pub fn watch_sessions(
        self,
        caller: Arc<Caller>,
        request: WatchSessionsRequest,
    ) -> BoxStream<'static, Result<WatchSessionsResponse>> {
        Box::pin(try_stream! {
            let profiles = self.settings.profile_filter(&caller, &request.profile)?;
            self.catch_up().await?;
            let mut next = NextResponse::default();
            let mut position = self.position();
            if request.cursor.is_empty() {
                let mut all = self.sessions_by_id("", None);
                while let Some((_, summary)) = all.try_next().await? {
                    if summary.session.as_ref().is_some_and(|session| profiles.passes_session(session)) {
                        next.add(summary);
                    }
                    if next.is_full() {
                        yield next.take(String::new());
                    }
                }
            } else {
                position = cursor::resolve_position(&*self.log, &request.cursor).await?;
            }
            yield next.take(cursor::position(self.log.id(), position));

            loop {
                let (streams, reached) = self.changed_sessions(position).await?;
                position = reached;
                let mut has_news = false;
                for stream in streams {
                    let Some(entry) = self.session_entry(stream.id()).await? else { continue };
                    if !profiles.passes(&entry.profile, entry.task.as_ref()) {
                        continue;
                    }
                    has_news = true;
                    match entry.summary {
                        Some(summary) => next.add(summary),
                        None => next.response.purged_ids.push(stream.id().to_owned()),
                    }
                    if next.is_full() {
                        yield next.take(String::new());
                    }
                }
                if has_news {
                    yield next.take(cursor::position(self.log.id(), position));
                }
            }
        })
    }

    /// Waits for the listings to pass `after`. Returns the sessions that changed, and up to which position.
    async fn changed_sessions(&self, after: Position) -> Result<(BTreeSet<StreamName>, Position)> {
        let listed = self.progress.beyond(after).await;
        let mut changes = self.log.changes(after, CHANGES_PER_READ).await.map_err(stored)?;
        changes.retain(|change| change.position <= listed);
        let reached = changes.last().map_or(listed, |change| change.position);
        let streams = changes.iter().filter_map(|change| change.stream.parse().ok());
        Ok((streams.filter(StreamName::is_session).collect(), reached))
    }
}

#[derive(Default)]
struct NextResponse {
    response: WatchSessionsResponse,
    size_bytes: usize,
}

impl NextResponse {
    fn add(&mut self, summary: SessionSummary) {
        self.size_bytes += summary.encoded_len();
        self.response.sessions.push(summary);
    }

    fn is_full(&self) -> bool {
        self.size_bytes >= PAGE_BYTES
    }

    /// A response in the middle of a round has no cursor, since the rest would be lost on resuming.
    fn take(&mut self, cursor: String) -> WatchSessionsResponse {
        WatchSessionsResponse { cursor, ..std::mem::take(self).response }
    }
}
