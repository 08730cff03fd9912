//! Pushing pages of listings, so that no surface has to poll them.
//!
//! A page is read again whenever the listings have moved, and is sent if it differs. So it is exactly what
//! its own call would give, with the same filters and the same bounds on what the caller may see.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use runstead_domain::Caller;
use runstead_proto::{
    Result,
    v1::{watch_listings_response::Page, *},
};
use runstead_views::{Inbox, Listings};
use tokio::time::{sleep, timeout};

use super::StreamService;
use crate::{boards::Boards, dispatch::WorkerService, servers::ToolService};

/// The least time between two reads for one watcher, which bounds what it costs a busy gateway.
const PAUSE_BETWEEN_READS: Duration = Duration::from_millis(200);
/// Workers come and go with no record in the log, and on other nodes too.
const WORKERS_READ_EVERY: Duration = Duration::from_secs(1);

/// Whatever answers the calls that list things.
#[derive(Clone)]
pub struct PageReader {
    pub listings: Listings,
    pub inbox: Inbox,
    pub boards: Boards,
    pub workers: WorkerService,
    pub tools: ToolService,
}

impl StreamService {
    pub async fn watch_listings(
        &self,
        caller: &Arc<Caller>,
        mut request: WatchListingsRequest,
    ) -> Result<BoxStream<'static, Result<WatchListingsResponse>>> {
        let streams = request.streams.take();
        if request == WatchListingsRequest::default() {
            return Err(Error::invalid("say which listing to watch, such as inbox or sessions"));
        }
        let mut pages = self.pages.clone().follow(caller.clone(), request).await?;
        if let Some(streams) = streams {
            let pieces = self.subscribe(caller, streams).await?.map_ok(Page::Streams);
            pages = stream::select(pages, pieces).boxed();
        }
        Ok(pages.map_ok(|page| WatchListingsResponse { page: Some(page) }).boxed())
    }
}

impl PageReader {
    /// The first pages are read before this returns, so that a bad request fails before anything is sent.
    async fn follow(
        self,
        caller: Arc<Caller>,
        asked: WatchListingsRequest,
    ) -> Result<BoxStream<'static, Result<Page>>> {
        // It is taken before the pages are read, so that no change falls in between.
        let mut position = self.listings.position();
        let mut pages = self.read(&caller, &asked).await?;
        let longest_wait = if asked.workers.is_some() { WORKERS_READ_EVERY } else { Duration::MAX };
        Ok(Box::pin(async_stream::try_stream! {
            let mut sent = Vec::new();
            loop {
                for page in pages.iter().filter(|page| !sent.contains(*page)) {
                    yield page.clone();
                }
                sent = pages;
                sleep(PAUSE_BETWEEN_READS).await;
                // The pages are read again in either case.
                timeout(longest_wait, self.listings.beyond(position)).await.ok();
                position = self.listings.position();
                pages = self.read(&caller, &asked).await?;
            }
        }))
    }

    async fn read(&self, caller: &Caller, asked: &WatchListingsRequest) -> Result<Vec<Page>> {
        let mut pages = Vec::new();
        if let Some(request) = asked.inbox.clone() {
            pages.push(Page::Inbox(self.inbox.list(caller, request).await?));
        }
        if let Some(request) = asked.sessions.clone() {
            pages.push(Page::Sessions(self.listings.list_sessions(caller, request).await?));
        }
        if let Some(request) = asked.boards.clone() {
            pages.push(Page::Boards(self.listings.list_boards(caller, request).await?));
        }
        if let Some(request) = asked.workflows.clone() {
            pages.push(Page::Workflows(self.listings.list_workflows(caller, request).await?));
        }
        if let Some(request) = asked.schedules.clone() {
            pages.push(Page::Schedules(self.listings.list_schedules(caller, request).await?));
        }
        if let Some(request) = asked.tasks.clone() {
            let board = self.boards.read(caller, &request.board).await?;
            pages.push(Page::Tasks(board.list_tasks(caller, request).await?));
        }
        if let Some(request) = asked.workers.clone() {
            pages.push(Page::Workers(self.workers.list_workers(caller, request).await?));
        }
        if let Some(request) = asked.servers.clone() {
            pages.push(Page::Servers(self.tools.list_servers(caller, request).await?));
        }
        if let Some(request) = asked.catalog.clone() {
            pages.push(Page::Catalog(self.tools.list_catalog(caller, request).await?));
        }
        Ok(pages)
    }
}
