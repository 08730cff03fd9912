//! Finding the text of a graph, in the library or a workflow, and compiling it off the actors' threads.

use std::sync::Arc;

use runstead_domain::{
    Kind,
    graph::{Purpose, Report, Source, library},
    workflow::WorkflowState,
};
use runstead_engine::{
    blobs,
    error::{corrupt, stored_field},
    machine::off_thread,
};
use runstead_proto::{Result, v1::*};
use runstead_store::Log;
use runstead_views::CurrentSettings;

/// A graph as it was parsed, or the defect that kept it from that.
type Parsed = Result<Source, Finding>;

#[derive(Clone)]
pub struct Graphs {
    pub log: Arc<dyn Log>,
    pub settings: CurrentSettings,
}

impl Graphs {
    /// A saved graph hides a starter of the same name.
    async fn find_in_library(&self, name: String) -> Result<Option<String>> {
        let settings = self.settings.get();
        let Some(blob) = settings.graph(&name).and_then(|entry| entry.source.as_ref()) else {
            return Ok(library::starter(&name).map(str::to_owned));
        };
        let bytes = blobs::get(&*self.log, &settings.blob_scope(), &blob.sha256).await?;
        let text = String::from_utf8(bytes.into())
            .map_err(|cause| corrupt(format_args!("the graph {name}"), cause))?;
        Ok(Some(text))
    }

    pub async fn library_text(&self, name: &str) -> Result<String> {
        self.find_in_library(name.to_owned()).await?.ok_or_else(|| library::not_found(name))
    }

    /// The graph that a workflow was launched with, or last amended to.
    pub async fn source_of(&self, state: &WorkflowState) -> Result<Source> {
        let what = format!("the graph of {}", state.workflow().id);
        let blob = stored_field(&what, state.workflow().source.as_ref())?;
        let bytes = blobs::get(&*self.log, &state.blob_scope(), &blob.sha256).await?;
        Source::stored(&bytes).map_err(|cause| corrupt(what, cause))
    }

    pub async fn with_includes(&self, parsed: Parsed) -> Result<Parsed> {
        match parsed {
            Ok(source) => source.include(|name| self.find_in_library(name)).await,
            defect => Ok(defect),
        }
    }

    pub async fn compile(&self, parsed: Parsed, purpose: Purpose) -> Result<Report> {
        match self.with_includes(parsed).await? {
            Ok(source) => off_thread(move || source.compile(purpose)).await,
            Err(defect) => Ok(Report::of(defect)),
        }
    }

    pub async fn compile_spec(&self, spec: Option<&WorkflowSpec>, purpose: Purpose) -> Result<Report> {
        let no_graph = || Error::invalid("say which graph is meant: set graph_json or library_name");
        let spec = spec.ok_or_else(no_graph)?;
        let parsed = match spec.graph.as_ref().ok_or_else(no_graph)? {
            workflow_spec::Graph::GraphJson(text) => Source::parse(text),
            workflow_spec::Graph::LibraryName(name) => Source::parse(&self.library_text(name).await?),
        };
        self.compile(parsed.map(|source| source.bound(spec)), purpose).await
    }
}
