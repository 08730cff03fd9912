//! Workflow graphs in the dialect `wf/1`, from the text that people write to a [`Plan`] that can run.
//!
//! A [`Source`] is checked against the `grammar`, then flattened by `expand` (includes, parameters,
//! defaults), and last checked as a whole and sorted by `link`. Each step goes on past a defect, so that all
//! are found at once.

mod binding;
mod checker;
mod expand;
mod findings;
mod fingerprints;
mod grammar;
pub(crate) mod json;
pub mod library;
mod link;
mod mermaid;
mod node_rules;
mod order;
mod parameters;
mod patch;
mod plan;
mod refs;
pub(crate) mod schema;
mod source;
pub(crate) mod template;
mod warnings;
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

/// The most nodes that a graph can have, with those that it includes.
const MAX_NODES: usize = 1000;
const DEFECTS_IN_AN_ERROR: usize = 5;

/// Why a graph is being compiled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To validate or save it. A placeholder that has no value stays in the text.
    Check,
    /// To run it. Every parameter must have a value.
    Launch,
}

/// The result of compiling a graph.
#[derive(Default)]
pub struct Report {
    pub defects: Vec<Finding>,
    pub warnings: Vec<Finding>,
    pub parameters: Vec<Parameter>,
    /// This is `None` if there are defects.
    pub compiled: Option<Compiled>,
}

/// A graph that can run.
#[derive(Clone, Debug)]
pub struct Compiled {
    pub plan: Plan,
    /// The plan as a workflow stores it. [`Plan::parse`] reads it.
    pub(crate) plan_json: String,
    /// The source as a workflow stores it, for later amendments. [`Source::stored`] reads it.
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
    /// Checks the graph and, if it has no defects, turns it into a plan.
    pub fn compile(&self, purpose: Purpose) -> Report {
        let mut findings = Findings::default();
        let expanded = expand::expand(self, purpose, &mut findings);
        let plan_json = link::link(expanded.graph, &expanded.excluded, purpose, &mut findings);
        let compiled = match plan_json.map(|plan_json| self.compiled(plan_json)).transpose() {
            Ok(compiled) => compiled,
            Err(message) => return Report::of(Finding { message, ..Finding::default() }),
        };
        let Findings { defects, warnings, .. } = findings;
        Report { defects, warnings, parameters: expanded.parameters, compiled }
    }

    fn compiled(&self, plan_json: String) -> Result<Compiled, String> {
        let plan = Plan::parse(&plan_json)?;
        let source_json =
            serde_json::to_string(self).map_err(|cause| format!("the graph cannot be stored: {cause}"))?;
        Ok(Compiled { plan, plan_json, source_json })
    }
}

impl Report {
    pub fn of(defect: Finding) -> Self {
        Self { defects: vec![defect], ..Self::default() }
    }

    /// The graph with its warnings, or a refusal that names its first defects.
    pub fn accept(self) -> Result<(Compiled, Vec<Finding>)> {
        match self.compiled {
            Some(compiled) => Ok((compiled, self.warnings)),
            None => Err(self.refusal()),
        }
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
        let mut response = Self { defects, warnings, parameters, ..Self::default() };
        if let Some(Compiled { plan, .. }) = compiled {
            response.node_count = plan.nodes.len() as u32;
            response.name = plan.name;
        }
        response
    }
}

pub(crate) fn plural(count: usize) -> &'static str {
    if count == 1 { "" } else { "s" }
}

#[cfg(test)]
mod tests;
