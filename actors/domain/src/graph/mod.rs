//! Workflow graphs in the dialect `wf/1`, from the text that people write to a [`Plan`] that can run.
//!
//! A [`Source`] is checked against the `grammar`, then `expand`ed (includes, parameters, defaults),
//! and last its `links` are checked. Each step goes on past a defect, so that all are found at once.

mod binding;
mod contract;
mod expand;
mod findings;
mod grammar;
mod hints;
pub mod library;
mod links;
mod mermaid;
mod plan;
mod refs;
pub(crate) mod schema;
mod shape;
mod source;
pub(crate) mod template;
pub(crate) mod when;

use findings::Findings;
pub use findings::nearest;
pub use plan::Plan;
pub(crate) use plan::{FanOutDef, NodeDef, OnFail, Wait};
pub(crate) use refs::descend;
use runstead_proto::{
    Result,
    v1::{Error, Finding, Parameter, Reason, ValidateWorkflowResponse},
};
pub use source::Source;

type Object = serde_json::Map<String, serde_json::Value>;

/// After includes are expanded.
const NODES: usize = 1000;
const DEFECTS_IN_AN_ERROR: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A parameter that has no value stays in the text.
    Check,
    Launch,
}

/// All that is known of a graph.
#[derive(Default)]
pub struct Report {
    pub defects: Vec<Finding>,
    pub warnings: Vec<Finding>,
    pub parameters: Vec<Parameter>,
    /// There is one unless there are defects.
    pub compiled: Option<Compiled>,
}

/// A graph that can run.
#[derive(Clone, Debug)]
pub struct Compiled {
    pub plan: Plan,
    /// What [`Plan::parse`] takes.
    pub(crate) plan_json: String,
    /// What [`Source::stored`] takes.
    pub(crate) source_json: String,
}

impl borsh::BorshSerialize for Compiled {
    fn serialize<W: std::io::Write>(&self, writer: &mut W) -> std::io::Result<()> {
        borsh::to_writer(writer, &(&self.plan_json, &self.source_json))
    }
}

impl borsh::BorshDeserialize for Compiled {
    fn deserialize_reader<R: std::io::Read>(reader: &mut R) -> std::io::Result<Self> {
        let (plan_json, source_json) = <(String, String)>::deserialize_reader(reader)?;
        Ok(Self { plan: Plan::parse(&plan_json).map_err(std::io::Error::other)?, plan_json, source_json })
    }
}

impl Source {
    pub fn compile(&self, purpose: Purpose) -> Report {
        let mut findings = Findings::default();
        let expanded = expand::expand(self, purpose, &mut findings);
        let plan_json = links::link(expanded.graph, &expanded.excluded, purpose, &mut findings);
        let compiled = match plan_json.filter(|_| findings.defects.is_empty()) {
            Some(plan_json) => match Plan::parse(&plan_json) {
                Ok(plan) => Some(Compiled { plan, plan_json, source_json: self.to_stored() }),
                Err(cause) => return Report::of(Finding { message: cause, ..Finding::default() }),
            },
            None => None,
        };
        let Findings { defects, warnings, .. } = findings;
        Report { defects, warnings, parameters: expanded.parameters, compiled }
    }
}

impl Report {
    pub fn of(defect: Finding) -> Self {
        Self { defects: vec![defect], ..Self::default() }
    }

    /// The graph with its warnings, or a refusal that names its first defects.
    pub fn accept(mut self) -> Result<(Compiled, Vec<Finding>)> {
        Ok((self.compiled.take().ok_or_else(|| self.refusal())?, self.warnings))
    }

    pub fn refusal(&self) -> Error {
        let count = self.defects.len();
        let first: Vec<_> = self.defects.iter().take(DEFECTS_IN_AN_ERROR).map(Finding::to_string).collect();
        let message = format!("the graph has {count} defect{}: {}", plural(count), first.join(" | "));
        Error::new(Reason::InvalidGraph, message).with_value(count)
    }
}

impl From<Report> for ValidateWorkflowResponse {
    fn from(Report { defects, warnings, parameters, compiled }: Report) -> Self {
        let (name, node_count) = compiled
            .map(|compiled| (compiled.plan.name, compiled.plan.nodes.len() as u32))
            .unwrap_or_default();
        Self { defects, warnings, name, node_count, parameters }
    }
}

pub(crate) fn plural(count: usize) -> &'static str {
    if count == 1 { "" } else { "s" }
}

#[cfg(test)]
mod tests;
