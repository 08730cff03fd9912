//! The library of graphs. Its entries are shared settings, and their texts are blobs.

use std::sync::Arc;

use runstead_domain::{
    Caller,
    graph::{Report, Source, library},
    settings::{Command, Settings},
    workflow::WorkflowState,
};
use runstead_engine::{Resolved, StateReader, machine::off_thread, page};
use runstead_proto::{Result, StreamName, blob::Blob, v1::*};

use super::Graphs;
use crate::settings::SettingsService;

pub struct LibraryService {
    pub(crate) graphs: Graphs,
    pub(crate) settings: SettingsService,
    pub(crate) workflows: StateReader<WorkflowState>,
}

impl LibraryService {
    pub async fn save_graph(
        &self,
        caller: &Arc<Caller>,
        request: SaveGraphRequest,
    ) -> Result<SaveGraphResponse> {
        self.settings.send_resolving(caller, request, |request| self.resolve_save(request)).await
    }

    async fn resolve_save(&self, request: SaveGraphRequest) -> Result<Resolved<Settings>> {
        let SaveGraphRequest { name, graph_json, tags, .. } = request;
        let parsed = self.graphs.with_includes(Source::parse(&graph_json)).await?;
        let source = parsed.map_err(|defect| Report::of(defect).refusal())?;
        let entry = off_thread(move || library::entry(&source, &name, tags)).await??;
        Ok(Resolved::new(Command::SaveGraph(entry, Blob::new(graph_json))))
    }

    pub async fn list_graphs(&self, _: &Caller, request: ListGraphsRequest) -> Result<ListGraphsResponse> {
        let has_tags = |entry: &&LibraryGraph| request.tags.iter().all(|tag| entry.tags.contains(tag));
        let all = self.settings.current().graphs().into_values().filter(has_tags).cloned().collect();
        let (graphs, next_page_token) =
            page::by_name("the library", &request.page_token, all, |entry| &entry.name).await?;
        Ok(ListGraphsResponse { graphs, next_page_token })
    }

    pub async fn get_graph(&self, caller: &Caller, request: GetGraphRequest) -> Result<GetGraphResponse> {
        let graph_json = match request.source {
            Some(get_graph_request::Source::Name(name)) => self.graphs.library_text(&name).await?,
            Some(get_graph_request::Source::WorkflowId(id)) => {
                let workflow = self.workflows.visible(&StreamName::workflow(&id)?, caller).await?;
                self.graphs.source_of(&workflow.state).await?.graph_json()
            }
            None => return Err(Error::invalid("say which graph is meant: set name or workflow_id")),
        };
        Ok(GetGraphResponse { graph_json })
    }
}
