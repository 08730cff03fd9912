//! Authenticates callers by their tokens. It also ends their open calls when the token is revoked, or when
//! the task run that the token was issued for ends.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use axum::http::{HeaderMap, header::AUTHORIZATION};
use futures::{Stream, StreamExt, stream::BoxStream};
use parking_lot::RwLock;
use runstead_actors::Runtime;
use runstead_client::ACTING_HEADER;
use runstead_domain::{Caller, settings::Settings};
use runstead_proto::{
    Result,
    token::secret_sha256,
    v1::{Error, Reason},
};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::status::status;

/// An authenticated caller, with the signals that end their access.
#[derive(Clone)]
pub struct Access {
    pub caller: Arc<Caller>,
    /// Cancelled when the token is revoked or the gateway stops.
    ended: CancellationToken,
    stopping: CancellationToken,
    runtime: Arc<Runtime>,
}

impl Access {
    /// Runs something that may wait for long, unless access ends first.
    pub async fn during<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            outcome = work => outcome,
            why = self.end() => Err(why),
        }
    }

    /// Passes a stream on until its first error, or until access ends.
    pub fn guard<T: Send + 'static>(
        self,
        items: impl Stream<Item = Result<T>> + Send + 'static,
    ) -> BoxStream<'static, Result<T, Status>> {
        Box::pin(async_stream::try_stream! {
            let items = std::pin::pin!(items);
            let end = std::pin::pin!(self.end());
            let mut items = items.take_until(end);
            while let Some(item) = items.next().await {
                yield item.map_err(status)?;
            }
            if let Some(why) = items.take_result() {
                Err(status(why))?;
            }
        })
    }

    /// Waits for access to end, and says why it did.
    async fn end(&self) -> Error {
        let refused = self.runtime.authorizer.until_refused(&self.caller);
        match self.ended.run_until_cancelled(refused).await {
            Some(why) => why,
            None if self.stopping.is_cancelled() => {
                Error::new(Reason::Unavailable, "the gateway is stopping; reconnect and resume")
            }
            None => {
                Error::new(Reason::TokenInvalid, format!("token {:?} was revoked", self.caller.author.name))
            }
        }
    }
}

/// Returns the bearer token in the `authorization` header.
pub fn secret(headers: &HeaderMap) -> Result<&str> {
    if let Some(header) = headers.get(AUTHORIZATION)
        && let Some((scheme, secret)) = header.to_str().ok().and_then(|text| text.split_once(' '))
        && scheme.eq_ignore_ascii_case("bearer")
    {
        return Ok(secret.trim());
    }
    let message = "this call needs the header `authorization: Bearer TOKEN`; the owner's token is in \
                   the file owner.token in the gateway's data folder";
    Err(Error::new(Reason::TokenMissing, message))
}

/// Finds the caller that a request's token belongs to.
pub struct Authenticator {
    runtime: Arc<Runtime>,
    stopping: CancellationToken,
    known: RwLock<Known>,
}

/// An index of the stored tokens, and the version of the settings that it was built from.
#[derive(Default)]
struct Known {
    settings: Arc<Settings>,
    by_secret_sha256: HashMap<String, Access>,
}

impl Authenticator {
    pub fn new(runtime: Arc<Runtime>, stopping: CancellationToken) -> Self {
        Self { runtime, stopping, known: RwLock::default() }
    }

    /// Accepts a stored token, or the token of a task's run.
    pub fn authenticate(&self, headers: &HeaderMap) -> Result<Access> {
        let secret = secret(headers)?;
        self.refresh();
        // Looking up the hash, not the secret, leaves nothing for a timing attack to learn.
        let known = self.known.read().by_secret_sha256.get(&secret_sha256(secret)).cloned();
        let of_run = || Some(self.access(self.runtime.authorizer.run_caller(secret)?));
        let Some(access) = known.or_else(of_run) else {
            let message = "the token is unknown or revoked; get one with `runstead token create`";
            return Err(Error::new(Reason::TokenInvalid, message));
        };
        match headers.get(ACTING_HEADER) {
            None => Ok(access),
            Some(holder) if holder == "agent" => {
                Ok(Access { caller: Arc::new(access.caller.as_agent()), ..access })
            }
            Some(_) => Err(Error::invalid(format!("the header {ACTING_HEADER} can only be `agent`"))),
        }
    }

    fn access(&self, caller: Caller) -> Access {
        Access {
            caller: Arc::new(caller),
            ended: self.stopping.child_token(),
            stopping: self.stopping.clone(),
            runtime: self.runtime.clone(),
        }
    }

    /// Refreshes the index whenever the settings change, so that a revoked token's open calls end at once.
    pub async fn follow_revocations(&self) {
        let mut settings = self.runtime.settings.watch();
        while settings.changed().await.is_ok() {
            self.refresh();
        }
    }

    /// Rebuilds the index if the settings have changed, and ends the access of tokens that are gone or
    /// changed.
    fn refresh(&self) {
        if Arc::ptr_eq(&self.known.read().settings, &self.runtime.settings.current()) {
            return;
        }
        let mut known = self.known.write();
        known.settings = self.runtime.settings.current();
        let mut earlier = std::mem::take(&mut known.by_secret_sha256);
        for token in known.settings.clone().tokens().values() {
            let caller = Caller::of(token);
            // A token that has not changed keeps its `Access`, and so its open streams.
            let access = match earlier.entry(token.secret_sha256.clone()) {
                Entry::Occupied(entry) if *entry.get().caller == caller => entry.remove(),
                _ => self.access(caller),
            };
            known.by_secret_sha256.insert(token.secret_sha256.clone(), access);
        }
        for revoked in earlier.into_values() {
            revoked.ended.cancel();
        }
    }
}
