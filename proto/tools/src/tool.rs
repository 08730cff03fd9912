//! The `Tool` trait, and the list of all tools.

use std::{sync::LazyLock, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use runstead_client::{Result, v1::Permission};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{
    arguments::{self, Shape},
    cockpit, connections,
    context::ToolContext,
    kanban, schedules, search, session, workflow,
};

/// Many MCP clients give up on a call after a minute.
const DEFAULT_WAIT_SECONDS: u32 = 50;
const MAX_WAIT_SECONDS: u32 = 1800;

/// Who is offered a tool, given that their token has the permission for it.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Anyone,
    /// Only an agent that directs work, and not one that is itself the run of a task.
    Orchestrator,
    /// As `Orchestrator`. Its results are redacted, and wrapped in the envelope of the `cockpit_` tools.
    Cockpit,
    /// As `Cockpit`, but hidden from a token that is limited to some profiles or boards, since it covers
    /// them all.
    Gateway,
    /// Only where the tools run on the agent's own host. It makes network requests, which must not come
    /// from the gateway.
    OwnHost,
}

/// A tool's arguments, and what it does with them. If the type is an enum, the tool takes an `action`
/// argument, and each variant is one action.
pub trait Tool: DeserializeOwned + JsonSchema + Send + 'static {
    const NAME: &'static str;
    const AUDIENCE: Audience = Audience::Anyone;

    /// The permission that an action needs. For a tool with no actions, `action` is empty.
    fn permission(action: &str) -> Permission;

    fn run(self, context: &ToolContext) -> impl Future<Output = Result<Value>> + Send;
}

/// A [`Tool`] with its type erased, so that all tools fit in one list.
pub struct Registration {
    pub name: &'static str,
    pub audience: Audience,
    pub shape: Shape,
    pub permission: fn(&str) -> Permission,
    pub run: for<'a> fn(&'a ToolContext, Value) -> BoxFuture<'a, Result<Value>>,
}

fn register<T: Tool>() -> Registration {
    Registration {
        name: T::NAME,
        audience: T::AUDIENCE,
        shape: Shape::of::<T>(),
        permission: T::permission,
        run: |context, given| async move { arguments::parse::<T>(given)?.run(context).await }.boxed(),
    }
}

/// Every tool, in the order in which they are listed to a model.
pub static ALL: LazyLock<Vec<Registration>> = LazyLock::new(|| {
    vec![
        register::<kanban::Show>(),
        register::<kanban::List>(),
        register::<kanban::Complete>(),
        register::<kanban::Block>(),
        register::<kanban::RequestReview>(),
        register::<kanban::RequestChanges>(),
        register::<kanban::Heartbeat>(),
        register::<kanban::AddComment>(),
        register::<kanban::Create>(),
        register::<kanban::Link>(),
        register::<kanban::Unblock>(),
        register::<kanban::Attach>(),
        register::<kanban::AttachUrl>(),
        register::<kanban::Attachments>(),
        register::<workflow::Action>(),
        register::<connections::Action>(),
        register::<session::Ask>(),
        register::<session::Todos>(),
        register::<search::Search>(),
        register::<schedules::Action>(),
        register::<cockpit::Status>(),
        register::<cockpit::Config>(),
        register::<cockpit::Profiles>(),
        register::<cockpit::Workers>(),
        register::<cockpit::InspectRun>(),
        register::<cockpit::LogTail>(),
        register::<cockpit::Smoke>(),
        register::<cockpit::Doctor>(),
        register::<cockpit::ChangeSetting>(),
    ]
});

pub type Object = Map<String, Value>;

/// Awaits `work` for as long as a call's `wait_seconds` allows. `None` if the time ran out, after which
/// the model can ask to wait again.
pub async fn wait_up_to<T>(seconds: Option<u32>, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    let seconds = seconds.unwrap_or(DEFAULT_WAIT_SECONDS).min(MAX_WAIT_SECONDS);
    tokio::time::timeout(Duration::from_secs(seconds.into()), work).await.ok().transpose()
}

/// Within `impl Tool`, declares the tool's name, the one permission that it needs, and its audience.
macro_rules! declare {
    ($name:literal, $permission:ident $(, $audience:ident)?) => {
        const NAME: &'static str = $name;
        $(const AUDIENCE: $crate::tool::Audience = $crate::tool::Audience::$audience;)?

        fn permission(_: &str) -> Permission {
            Permission::$permission
        }
    };
}
pub(crate) use declare;
