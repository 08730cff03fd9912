//! Reading a paged listing as one stream of items.

use futures::stream::BoxStream;
use runstead_proto::{Result, v1::*};

use crate::{Call, Client};

/// A request for [`Client::list`].
pub trait Paged: Call {
    type Item: Send;

    /// Takes a page's items, and points the request at the next page. The flag says whether there is a next
    /// page.
    #[doc(hidden)]
    fn turn(&mut self, response: Self::Response) -> (Vec<Self::Item>, bool);
}

macro_rules! paged {
    ($($request:ident . $items:ident: $item:ident,)*) => {$(
        impl Paged for $request {
            type Item = $item;

            fn turn(&mut self, response: Self::Response) -> (Vec<$item>, bool) {
                self.page_token = response.next_page_token;
                (response.$items, !self.page_token.is_empty())
            }
        }
    )*};
}

paged! {
    ListMessagesRequest.messages: Message,
    ListSessionsRequest.sessions: SessionSummary,
    ListInboxRequest.items: InboxItem,
    ListProfilesRequest.profiles: Profile,
    ListTokensRequest.tokens: Token,
    ListBoardsRequest.boards: BoardSummary,
    ListTasksRequest.tasks: Task,
    ListRunsRequest.runs: Run,
    ListCommentsRequest.comments: Comment,
    ListTaskRecordsRequest.records: Record,
    ListWorkersRequest.workers: Worker,
    ListWorkflowsRequest.workflows: WorkflowSummary,
    ListItemsRequest.items: Item,
    ListGraphsRequest.graphs: LibraryGraph,
    ListSchedulesRequest.schedules: Schedule,
    ListCatalogRequest.entries: CatalogEntry,
    ListServersRequest.servers: Server,
    ListToolsRequest.tools: Tool,
}

impl Client {
    /// Every item of a listing, fetched a page at a time. For messages, see also [`Self::messages`].
    pub fn list<P: Paged>(&self, mut request: P) -> BoxStream<'static, Result<P::Item>> {
        let client = self.clone();
        Box::pin(async_stream::try_stream! {
            loop {
                let response = client.call(request.clone()).await?;
                let (items, has_more) = request.turn(response);
                for item in items {
                    yield item;
                }
                if !has_more {
                    break;
                }
            }
        })
    }
}
