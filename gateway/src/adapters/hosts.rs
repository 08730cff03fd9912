//! Checks the `Host` and `Origin` headers, so that a page of another web site cannot call the gateway through
//! a visitor's browser. That includes DNS rebinding, in which the site points its own name at this machine.

use std::net::IpAddr;

use axum::http::{HeaderMap, Uri, header, uri::Authority};
use runstead_proto::{Result, v1::Error};

/// The host names and addresses under which the gateway may be called.
pub struct Hosts {
    /// Whether the gateway listens only on a loopback address.
    is_loopback: bool,
    names: Vec<String>,
}

fn foreign(what: &str, value: &str) -> Error {
    let message = format!(
        "{value:?} is a foreign {what}; if it is this gateway's own name, add it to `host_names` in config.toml"
    );
    Error::denied(message).with_value(value)
}

impl Hosts {
    pub fn new(listening_on: IpAddr, names: &[String]) -> Self {
        Self { is_loopback: listening_on.is_loopback(), names: names.to_vec() }
    }

    fn is_named(&self, host: &str) -> bool {
        self.names.iter().any(|name| name.eq_ignore_ascii_case(host.trim_end_matches('.')))
    }

    /// DNS rebinding needs a name, so any IP address is accepted, unless the gateway listens only on
    /// loopback.
    fn is_own(&self, host: &str) -> bool {
        let is_reachable = |address: IpAddr| address.is_loopback() || !self.is_loopback;
        self.is_named(host)
            || host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse().is_ok_and(is_reachable)
    }

    /// Refuses a request whose `Host` or `Origin` is not the gateway's own.
    pub fn check(&self, uri: &Uri, headers: &HeaderMap) -> Result<()> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
        let host = text(header::HOST).or(uri.authority().map(Authority::as_str)).unwrap_or("localhost");
        if host.contains('@')
            || !host.parse::<Authority>().is_ok_and(|authority| self.is_own(authority.host()))
        {
            return Err(foreign("Host", host));
        }
        // A reverse proxy may have rewritten `Host`, so an origin with a configured name is accepted too.
        let is_ours = |origin: Uri| {
            origin
                .scheme()
                .and(origin.authority())
                .is_some_and(|own| own == host || self.is_named(own.host()))
        };
        match text(header::ORIGIN) {
            Some(origin) if !origin.parse().is_ok_and(is_ours) => Err(foreign("Origin", origin)),
            _ => Ok(()),
        }
    }
}
