//! What a tool declares, and the list of all of them.

use std::sync::LazyLock;

use futures::{FutureExt, future::BoxFuture};
use runstead_client::{Result, v1::Permission};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{
    arguments::{self, Shape},
    cockpit, connections, kanban, schedules, search, session,
    toolbox::Desk,
    workflow,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Anyone,
    /// It is hidden within a run.
    Orchestrator,
    /// The same, and its results come in the cockpit's envelope.
    Cockpit,
    /// The same, and it covers every profile and board, so it is hidden from limited tokens.
    Gateway,
    /// It reaches out from where it runs, which must not be the gateway.
    OwnHost,
}

/// An enum is a tool with an `action`, whose variants are the actions.
pub trait Tool: DeserializeOwned + JsonSchema + Send + 'static {
    const NAME: &'static str;
    const AUDIENCE: Audience = Audience::Anyone;

    /// What this action takes, or the tool if it has none.
    fn needs(action: &str) -> Permission;

    fn run(self, desk: &Desk) -> impl Future<Output = Result<Value>> + Send;
}

pub struct Entry {
    pub name: &'static str,
    pub audience: Audience,
    pub shape: Shape,
    pub needs: fn(&str) -> Permission,
    pub run: for<'a> fn(&'a Desk, Value) -> BoxFuture<'a, Result<Value>>,
}

fn entry<T: Tool>() -> Entry {
    Entry {
        name: T::NAME,
        audience: T::AUDIENCE,
        shape: Shape::of::<T>(),
        needs: T::needs,
        run: |desk, given| async move { arguments::parse::<T>(given)?.run(desk).await }.boxed(),
    }
}

pub static ALL: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    vec![
        entry::<kanban::Show>(),
        entry::<kanban::List>(),
        entry::<kanban::Complete>(),
        entry::<kanban::Block>(),
        entry::<kanban::RequestReview>(),
        entry::<kanban::RequestChanges>(),
        entry::<kanban::Heartbeat>(),
        entry::<kanban::Remark>(),
        entry::<kanban::Create>(),
        entry::<kanban::Link>(),
        entry::<kanban::Unblock>(),
        entry::<kanban::Attach>(),
        entry::<kanban::AttachUrl>(),
        entry::<kanban::Attachments>(),
        entry::<workflow::Action>(),
        entry::<connections::Action>(),
        entry::<session::Ask>(),
        entry::<session::Todos>(),
        entry::<search::Search>(),
        entry::<schedules::Action>(),
        entry::<cockpit::Status>(),
        entry::<cockpit::Config>(),
        entry::<cockpit::Profiles>(),
        entry::<cockpit::Workers>(),
        entry::<cockpit::InspectRun>(),
        entry::<cockpit::LogTail>(),
        entry::<cockpit::Smoke>(),
        entry::<cockpit::Doctor>(),
        entry::<cockpit::ChangeSetting>(),
    ]
});

pub type Object = Map<String, Value>;

/// The first items of a [`Tool`] whose actions all take one permission.
macro_rules! declare {
    ($name:literal, $permission:ident $(, $audience:ident)?) => {
        const NAME: &'static str = $name;
        $(const AUDIENCE: $crate::tool::Audience = $crate::tool::Audience::$audience;)?

        fn needs(_: &str) -> Permission {
            Permission::$permission
        }
    };
}
pub(crate) use declare;
