//! Pushing pages of listings, so that no surface has to poll them.
//!
//! A page is read again whenever the listings have moved, and is sent if it differs. So it is exactly what
//! its own call would give, with the same filters and the same bounds on what the caller may see.

use std::{sync::Arc, time::Duration};

use futures::stream::BoxStream;
use runstead_domain::Caller;
use runstead_proto::{
    Result,
    v1::{watch_listings_response::Page, *},
};
use runstead_views::{Inbox, Listings};

use super::StreamService;

/// It bounds what a watcher costs a busy gateway.
const PAUSE_BETWEEN_READS: Duration = Duration::from_millis(200);

struct Watch {
    listings: Listings,
    inbox: Inbox,
    caller: Arc<Caller>,
    asked: WatchListingsRequest,
}

impl StreamService {
    pub async fn watch_listings(
        &self,
        caller: &Arc<Caller>,
        request: WatchListingsRequest,
    ) -> Result<BoxStream<'static, Result<WatchListingsResponse>>> {
        if request == WatchListingsRequest::default() {
            return Err(Error::invalid(
                "say what to watch: set inbox, sessions, boards, workflows or schedules",
            ));
        }
        let watch = Watch {
            listings: self.listings.clone(),
            inbox: self.inbox.clone(),
            caller: caller.clone(),
            asked: request,
        };
        // It is taken before the pages are read, so that no change falls in between.
        let mut position = watch.listings.position();
        let mut pages = watch.read().await?;
        Ok(Box::pin(async_stream::try_stream! {
            let mut sent = Vec::new();
            loop {
                for page in pages.iter().filter(|page| !sent.contains(*page)) {
                    yield WatchListingsResponse { page: Some(page.clone()) };
                }
                sent = pages;
                tokio::time::sleep(PAUSE_BETWEEN_READS).await;
                watch.listings.beyond(position).await;
                position = watch.listings.position();
                pages = watch.read().await?;
            }
        }))
    }
}

impl Watch {
    async fn read(&self) -> Result<Vec<Page>> {
        let Self { listings, inbox, caller, asked } = self;
        let mut pages = Vec::new();
        if let Some(request) = &asked.inbox {
            pages.push(Page::Inbox(inbox.list(caller, request.clone()).await?));
        }
        if let Some(request) = &asked.sessions {
            pages.push(Page::Sessions(listings.list_sessions(caller, request.clone()).await?));
        }
        if let Some(request) = &asked.boards {
            pages.push(Page::Boards(listings.list_boards(caller, request.clone()).await?));
        }
        if let Some(request) = &asked.workflows {
            pages.push(Page::Workflows(listings.list_workflows(caller, request.clone()).await?));
        }
        if let Some(request) = &asked.schedules {
            pages.push(Page::Schedules(listings.list_schedules(caller, request.clone()).await?));
        }
        Ok(pages)
    }
}
