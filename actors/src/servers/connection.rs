//! One server's connection: its open link, when that expires, and its recent failures.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use runstead_connectors::{ConnectorError, Link};
use runstead_domain::server;
use runstead_proto::{Result, v1::*};
use tokio::time::Instant;

/// After this many failures in a row, a server is left alone for [`REST`].
const FAILURES: u32 = 3;
const REST: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct ServerConnection {
    /// It is locked while connecting, so that callers share one start.
    pub link: tokio::sync::Mutex<Option<Arc<OpenLink>>>,
    /// It is locked while the token is refreshed, since a refresh token is good only once.
    pub refreshing: tokio::sync::Mutex<()>,
    failures: Mutex<Option<Failures>>,
}

struct Failures {
    count_in_a_row: u32,
    last: Error,
    last_at: Instant,
}

pub struct OpenLink {
    pub link: Link,
    /// The revision of the server's setup that it was opened with.
    pub revision: u64,
    opened_at: Instant,
    used_at: Mutex<Instant>,
    idle_timeout_ms: u32,
    max_lifetime_ms: u32,
}

impl OpenLink {
    pub fn new(link: Link, revision: u64, config: &ServerConfig) -> Self {
        Self {
            link,
            revision,
            opened_at: Instant::now(),
            used_at: Mutex::new(Instant::now()),
            idle_timeout_ms: config.idle_timeout_ms,
            max_lifetime_ms: config.max_lifetime_ms,
        }
    }

    pub fn is_usable_for(&self, server: &Server) -> bool {
        self.revision == server.revision && !self.link.is_closed()
    }

    pub fn note_use(&self) {
        *self.used_at.lock() = Instant::now();
    }

    /// `None` if it has no limit. A limit of 0 is none.
    fn expires_at(&self) -> Option<Instant> {
        let limits = [(*self.used_at.lock(), self.idle_timeout_ms), (self.opened_at, self.max_lifetime_ms)];
        let set_limits = limits.into_iter().filter(|(_, limit_ms)| *limit_ms > 0);
        set_limits.map(|(start, limit_ms)| start + Duration::from_millis(limit_ms.into())).min()
    }
}

impl ServerConnection {
    /// Drops the link once it has been idle or open for too long. Calls that are under way keep it until they
    /// end.
    pub async fn drop_when_expired(self: Arc<Self>, open: Weak<OpenLink>) {
        while let Some(time) = open.upgrade().and_then(|open| open.expires_at()) {
            if time <= Instant::now() {
                self.link.lock().await.take_if(|kept| Arc::as_ptr(kept) == open.as_ptr());
                return;
            }
            tokio::time::sleep_until(time).await;
        }
    }

    /// Counts consecutive failures. Only `Broken` counts, since a server that is slow or refuses is still
    /// alive.
    pub fn note_outcome(&self, name: &str, error: Option<&ConnectorError>) {
        let mut failures = self.failures.lock();
        let Some(error @ ConnectorError::Broken(_)) = error else {
            *failures = None;
            return;
        };
        let count_in_a_row = failures.as_ref().map_or(1, |failures| failures.count_in_a_row + 1);
        *failures =
            Some(Failures { count_in_a_row, last: refusal(name, error.clone()), last_at: Instant::now() });
    }

    pub fn forget_failures(&self) {
        *self.failures.lock() = None;
    }

    /// A circuit breaker: it fails with the last error while the server is not to be started again.
    pub fn require_no_recent_failure(&self, asked_at: Instant) -> Result<()> {
        let failures = self.failures.lock();
        let Some(Failures { count_in_a_row, last, last_at }) = &*failures else { return Ok(()) };
        // Those who waited for a start that failed share its failure.
        if *last_at > asked_at {
            return Err(last.clone());
        }
        let rest_left = REST.saturating_sub(last_at.elapsed());
        if *count_in_a_row >= FAILURES && !rest_left.is_zero() {
            let seconds = rest_left.as_secs() + 1;
            let message = format!(
                "after {count_in_a_row} failures in a row it rests for {seconds} s, unless it is enabled again. {last}"
            );
            return Err(Error::new(last.reason(), message));
        }
        Ok(())
    }
}

/// What a caller is told of a server's error.
pub fn refusal(name: &str, error: ConnectorError) -> Error {
    let reason = match error {
        ConnectorError::TimedOut(_) => Reason::ServerTimedOut,
        _ => Reason::ServerFailed,
    };
    Error::new(reason, format!("{name}: {error}")).with_value(name)
}

/// As [`refusal`], but a server that wants a token which it could get by a login says so.
pub fn explain(server: &Server, error: ConnectorError) -> Error {
    if matches!(error, ConnectorError::Unauthorized(_)) && !server.config.as_ref().is_some_and(has_own_key) {
        return server::login_required(&server.name);
    }
    refusal(&server.name, error)
}

/// Whether the server is sent a key from its configuration, in place of a login's token.
pub fn has_own_key(config: &ServerConfig) -> bool {
    config.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"))
}
