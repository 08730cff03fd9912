//! Helpers on a connection operation (`Connection`), which asks a person to connect MCP servers or
//! apps, and on its targets, which are those servers and apps.

use crate::v1::*;

/// The name under which a profile installs its service of managed connectors.
pub const CONNECTORS_SERVER: &str = "connectors";

/// Whether the text is an http or https URL with a host, and so can safely be opened in a browser.
pub fn is_web_link(text: &str) -> bool {
    let Some((scheme, rest)) = text.split_once("://") else { return false };
    let is_web_scheme = scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https");
    let has_host = !rest.is_empty() && !rest.starts_with('/');
    is_web_scheme && has_host && rest.bytes().all(|byte| byte.is_ascii_graphic())
}

impl Connection {
    pub fn is_settled(&self) -> bool {
        self.status() == ConnectionStatus::Settled
    }

    pub fn target(&self, name: &str) -> Option<&Target> {
        self.targets.iter().find(|target| target.name == name)
    }
}

impl Target {
    pub fn is_resolved(&self) -> bool {
        matches!(self.state(), TargetState::Connected | TargetState::Skipped)
    }

    /// Whether an attempt to connect the target is under way.
    pub fn is_live(&self) -> bool {
        self.attempt > 0 && matches!(self.state(), TargetState::Pending | TargetState::Initiated)
    }

    /// Whether approving the target would start an attempt to connect it.
    pub fn takes_approval(&self) -> bool {
        self.can_retry() || (self.state() == TargetState::Pending && self.attempt == 0)
    }

    pub fn can_retry(&self) -> bool {
        matches!(self.state(), TargetState::Failed | TargetState::Expired)
    }
}

impl SetupValue {
    pub fn secret_id(&self) -> Option<&str> {
        match self.kind.as_ref()? {
            setup_value::Kind::SecretId(id) => Some(id),
            setup_value::Kind::Text(_) => None,
        }
    }
}

impl Record {
    pub fn connection_event(&self) -> Option<&ConnectionEvent> {
        match self.event.as_ref()?.kind.as_ref()? {
            event::Kind::Connection(event) => Some(event),
            _ => None,
        }
    }
}
