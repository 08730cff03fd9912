//! The tools that agents get, defined once over the client.
//!
//! A tool is the type of its arguments: that gives its schema and description, and checks a call.
//! A [`Toolbox`] offers those that its [`Scope`] and token allow, directly or as an MCP server.

mod arguments;
mod cockpit;
mod connections;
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

pub use doctor::{Diagnosis, Severity, diagnose};
pub use mcp::MCP_MESSAGE_BYTES;
pub use toolbox::{Description, Host, Scope, Toolbox};

/// What the built-in agent's own tools are made of, so that they look and refuse alike.
#[doc(hidden)]
pub mod kit {
    pub use crate::{
        arguments::{Shape, parse},
        fetch::fetch,
        results::{each_text, merged, no_such_tool, refusal, within},
        tool::Object,
    };
}
