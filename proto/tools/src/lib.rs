//! The tools that agents get, such as `kanban_create` and `workflow`. Each is written once, on top of the
//! client, and serves both the built-in agent and MCP.
//!
//! A tool is the type of its arguments. That type gives the tool's JSON Schema and checks a call, and its
//! doc comments are the descriptions that a model reads. A [`Toolbox`] offers the tools that its
//! [`Scope`] and token allow, directly or as an MCP server.

mod arguments;
mod cockpit;
mod connections;
mod context;
mod doctor;
mod fetch;
mod kanban;
mod manual;
mod mcp;
mod results;
mod schedules;
mod search;
mod session;
mod tool;
mod toolbox;
mod workflow;

pub use context::{Host, Scope};
pub use doctor::{Diagnosis, Severity, diagnose};
pub use toolbox::{Description, Toolbox};

/// The parts that the built-in agent uses for its own tools, so that their schemas, results and errors
/// have the same form as these.
#[doc(hidden)]
pub mod kit {
    pub use crate::{
        arguments::{Shape, parse},
        fetch::fetch,
        results::{each_text, merged, no_such_tool, refusal, within},
        tool::Object,
    };
}
