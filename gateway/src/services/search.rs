use runstead_client::stubs::search_service_server::SearchService;
use runstead_proto::v1::*;
use tonic::{Request, async_trait};

use super::{Answer, Services, answer, open};

#[async_trait]
impl SearchService for Services {
    async fn discover(&self, request: Request<DiscoverRequest>) -> Answer<DiscoverResponse> {
        let (access, request) = open(request)?;
        answer(access.during(self.runtime.discover(&access.caller, request)).await)
    }

    async fn scroll(&self, request: Request<ScrollRequest>) -> Answer<ScrollResponse> {
        let (access, request) = open(request)?;
        answer(self.runtime.scroll(&access.caller, request).await)
    }

    async fn read(&self, request: Request<ReadRequest>) -> Answer<ReadResponse> {
        let (access, request) = open(request)?;
        answer(self.runtime.read_session(&access.caller, request).await)
    }

    async fn browse(&self, request: Request<BrowseRequest>) -> Answer<BrowseResponse> {
        let (access, request) = open(request)?;
        answer(self.runtime.browse(&access.caller, request).await)
    }
}
