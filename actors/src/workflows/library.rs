//! The library of graphs. Its entries are shared settings, and their texts are blobs.

use std::sync::Arc;

use runstead_domain::{
    Caller, Kind,
    graph::{Report, Source, library},
    settings::Command,
};
use runstead_proto::{Command as _, Result, StreamName, blob::Blob, v1::*};

use super::off_thread;
use crate::{Identity, Request, Runtime, blobs, projection::page_of};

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
        let has_tags = |entry: &&LibraryGraph| request.tags.iter().all(|tag| entry.tags.contains(tag));
        let all = self.settings().graphs().into_values().filter(has_tags).cloned().collect();
        let (graphs, next_page_token) =
            page_of("the library", &request.page_token, all, |entry| &entry.name).await?;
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
