//! Clients for what agents connect to: MCP servers, their OAuth logins, and services of managed connectors.
//!
//! Nothing here is stored. A [`Link`] is one live connection, and its [`Scrubber`] masks secrets in all the
//! text that comes out of it.

mod child;
mod link;
pub mod managed;
mod mcp;
pub mod oauth;
mod scrub;
mod streamable;
mod web;

pub use link::{Link, Setup};
pub use scrub::Scrubber;
pub use web::{client_builder, root_cause};

/// Why a request to a server or a service failed. In each variant, "it" is that server or service.
#[derive(Clone, PartialEq, Debug)]
pub enum ConnectorError {
    /// It wants a login or another token, and did not act on the request. The text is its
    /// `WWW-Authenticate` challenge, which may be empty.
    Unauthorized(String),
    /// It no longer knows the session, and did not act on the request.
    SessionLost,
    /// It answered, but with an error or with something unusable. It is still alive, so this does not count
    /// towards the failures after which the gateway stops trying it for a while.
    Refused(String),
    /// It could not be started or reached, has gone, or did not follow the transport's protocol.
    Broken(String),
    TimedOut(std::time::Duration),
}

impl std::fmt::Display for ConnectorError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Unauthorized(_) => formatter.write_str("it did not accept the credentials"),
            Self::SessionLost => formatter.write_str("it keeps forgetting its session"),
            Self::Refused(text) | Self::Broken(text) => formatter.write_str(text),
            Self::TimedOut(limit) => write!(formatter, "it did not answer within {} s", limit.as_secs_f32()),
        }
    }
}
