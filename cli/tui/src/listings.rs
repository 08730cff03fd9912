//! The listings that the screens show, which the gateway pushes whenever they change.

use std::time::Duration;

use futures::{FutureExt, StreamExt, stream::BoxStream};
use runstead_client::{Client, Result, v1::*};

const MAX_INBOX_ITEMS: u32 = 500;

/// Starts watching after `delay`. Other subscriptions reconnect silently, but this one ends at its first
/// error, so that the status line can say that the gateway is unreachable.
pub fn watch(client: &Client, delay: Duration) -> BoxStream<'static, Result<WatchListingsResponse>> {
    let request = WatchListingsRequest {
        inbox: Some(ListInboxRequest { page_size: MAX_INBOX_ITEMS, ..Default::default() }),
        // Each run of a task has a session for its output, and these would crowd out the rest.
        sessions: Some(ListSessionsRequest { except_source: "task".to_owned(), ..Default::default() }),
        boards: Some(ListBoardsRequest::default()),
        workflows: Some(ListWorkflowsRequest::default()),
        ..Default::default()
    };
    let client = client.retrying_for(Duration::ZERO);
    let pages = async move {
        tokio::time::sleep(delay).await;
        client.watch_listings(request)
    };
    pages.flatten_stream().boxed()
}
