//! The library of graphs. Its entries are shared settings, and their texts are blobs.

use std::sync::Arc;

use futures::StreamExt;
use runstead_domain::{
    Caller, Kind,
    graph::{Report, Source, library},
    settings::Command,
};
use runstead_proto::{Command as _, Result, StreamName, blob::Blob, v1::*};

use super::off_thread;
use crate::{
    Identity, Request, Runtime, blobs, cursor,
    projection::{MOST_PAGE, page},
};

impl Runtime {
    async fn find_in_library(&self, name: String) -> Result<Option<String>> {
        let settings = self.settings();
        let Some(blob) = settings.graph(&name).and_then(|entry| entry.source.as_ref()) else {
            return Ok(library::starter(&name).map(str::to_owned));
        };
        let bytes = blobs::get(&*self.log, &settings.blob_scope(), &blob.sha256).await?;
        Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub(super) async fn library_text(&self, name: &str) -> Result<String> {
        self.find_in_library(name.to_owned()).await?.ok_or_else(|| library::not_found(name))
    }

    pub(super) async fn with_includes(
        &self,
        source: Result<Source, Finding>,
    ) -> Result<Result<Source, Finding>> {
        match source {
            Ok(source) => source.include(|name| self.find_in_library(name)).await,
            defect => Ok(defect),
        }
    }

    pub async fn save_graph(
        &self,
        caller: Arc<Caller>,
        mut request: SaveGraphRequest,
    ) -> Result<SaveGraphResponse> {
        let (identity, expected_seq) = (Identity::unary(&caller, &mut request)?, request.expected_seq());
        let SaveGraphRequest { name, graph_json, tags, .. } = request;
        let source = self
            .with_includes(Source::parse(&graph_json))
            .await?
            .map_err(|defect| Report::of(defect).refusal())?;
        let entry = off_thread(move || library::entry(&source, &name, tags)).await??;
        let (name, save) = (entry.name.clone(), Command::SaveGraph(entry, Blob::new(graph_json)));
        let reply = self.change_settings(caller, Request::new(save, identity, expected_seq)).await?;
        let receipt = Some(self.receipt(&StreamName::settings(), &reply));
        Ok(SaveGraphResponse { receipt, graph: self.settings().graph(&name).cloned() })
    }

    pub async fn list_graphs(&self, _: &Caller, request: ListGraphsRequest) -> Result<ListGraphsResponse> {
        const LISTING: &str = "the library";
        let (settings, after) = (self.settings(), cursor::resolve_page(LISTING, &request.page_token)?);
        let keyed =
            settings.graphs().into_iter().map(|(name, entry)| (name.as_bytes().to_vec(), entry.clone()));
        let later: Vec<_> =
            keyed.filter(|(key, _)| after.as_ref().is_none_or(|after| key > after)).map(Ok).collect();
        let has_tags = |entry: &LibraryGraph| request.tags.iter().all(|tag| entry.tags.contains(tag));
        let (graphs, next_page_token) =
            page(LISTING, futures::stream::iter(later).boxed(), MOST_PAGE as usize, has_tags).await?;
        Ok(ListGraphsResponse { graphs, next_page_token })
    }

    pub async fn get_graph(&self, caller: &Caller, request: GetGraphRequest) -> Result<GetGraphResponse> {
        let graph_json = match request.source {
            Some(get_graph_request::Source::Name(name)) => self.library_text(&name).await?,
            Some(get_graph_request::Source::WorkflowId(id)) => {
                self.source_of(&self.read_workflow(caller, &id).await?.state).await?.graph_json()
            }
            None => return Err(Error::invalid("say which graph is meant: set name or workflow_id")),
        };
        Ok(GetGraphResponse { graph_json })
    }
}
