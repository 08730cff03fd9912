//! The tools that work on the agent's own host, and the table of them.
//!
//! A tool is a type that holds its arguments. The doc comments of that type and its fields become the
//! descriptions that the model reads.

mod allow_list;
pub mod bridge;
mod delegate;
mod files;
pub mod memory;
mod needs;
mod processes;
mod ranking;
mod search;
pub mod skills;
mod terminal;
mod text_file;
mod web;
mod workspace;

use std::sync::LazyLock;

use futures::{FutureExt, future::LocalBoxFuture};
pub use processes::{Processes, shell};
use runstead_client::{
    Result,
    v1::{Approval, Error, Reason},
};
use runstead_tools::kit::{Object, Shape, parse};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use text_file::TextFile;
pub use workspace::Workspace;

use crate::{agent::Agent, calls::Call};

/// A tool's arguments, and what it does with them. If the type is an enum, the tool takes an `action`
/// argument that names the variant.
trait Tool: DeserializeOwned + JsonSchema + 'static {
    const NAME: &'static str;

    /// Whether the call can be made again after a crash, because it only reads or resumes where it was.
    fn is_repeatable(&self) -> bool {
        false
    }

    /// What a person must allow first.
    fn approval(&self, _: &Agent) -> Result<Option<Approval>> {
        Ok(None)
    }

    async fn run(self, agent: &Agent, call: &mut Call) -> Result<Value>;
}

/// A [`Tool`] with its arguments parsed, in a form that can be boxed.
pub trait Prepared {
    fn is_repeatable(&self) -> bool;
    fn approval(&self, agent: &Agent) -> Result<Option<Approval>>;
    fn run<'a>(self: Box<Self>, agent: &'a Agent, call: &'a mut Call) -> LocalBoxFuture<'a, Result<Value>>;
}

impl<T: Tool> Prepared for T {
    fn is_repeatable(&self) -> bool {
        Tool::is_repeatable(self)
    }

    fn approval(&self, agent: &Agent) -> Result<Option<Approval>> {
        Tool::approval(self, agent)
    }

    fn run<'a>(self: Box<Self>, agent: &'a Agent, call: &'a mut Call) -> LocalBoxFuture<'a, Result<Value>> {
        Tool::run(*self, agent, call).boxed_local()
    }
}

/// One row of the table of tools.
pub struct Entry {
    pub name: &'static str,
    pub shape: Shape,
    /// Whether it is one of the three through which the tools of MCP servers are reached. Those are in no
    /// toolset, and are offered whenever such tools are.
    pub is_bridge: bool,
    parse: fn(Value) -> Result<Box<dyn Prepared>>,
}

impl Entry {
    fn of<T: Tool>() -> Self {
        Self {
            name: T::NAME,
            shape: Shape::of::<T>(),
            is_bridge: T::NAME.starts_with("tool_"),
            parse: |given| Ok(Box::new(parse::<T>(given)?)),
        }
    }

    pub fn prepare(&self, arguments: Object) -> Result<Box<dyn Prepared>> {
        (self.parse)(self.shape.arrange(arguments)?.1)
    }
}

pub static ALL: LazyLock<[Entry; 15]> = LazyLock::new(|| {
    [
        Entry::of::<files::Read>(),
        Entry::of::<files::Write>(),
        Entry::of::<files::Patch>(),
        Entry::of::<search::Search>(),
        Entry::of::<terminal::Terminal>(),
        Entry::of::<terminal::Manage>(),
        Entry::of::<web::Extract>(),
        Entry::of::<memory::Action>(),
        Entry::of::<skills::List>(),
        Entry::of::<skills::View>(),
        Entry::of::<skills::Manage>(),
        Entry::of::<delegate::Delegate>(),
        Entry::of::<bridge::Search>(),
        Entry::of::<bridge::Describe>(),
        Entry::of::<bridge::Calls>(),
    ]
});

fn wrong_state(message: impl Into<String>) -> Error {
    Error::new(Reason::WrongState, message)
}

fn file_error(path: &std::path::Path) -> impl Fn(std::io::Error) -> Error {
    move |cause| {
        let reason =
            if cause.kind() == std::io::ErrorKind::NotFound { Reason::NotFound } else { Reason::WrongState };
        Error::new(reason, format!("{}: {cause}", path.display()))
    }
}

/// Runs slow work on another thread, so that the turn's lease is still renewed and an interrupt is noticed.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|cause| Err(wrong_state(format!("it broke off: {cause}"))))
}
