//! Finding out who is calling, and ending their streams when their token is revoked or their run ends.

use std::{collections::HashMap, sync::Arc};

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

/// A valid token's bearer.
#[derive(Clone)]
pub struct Access {
    pub caller: Arc<Caller>,
    /// Cancelled when the token is revoked or the gateway stops.
    ended: CancellationToken,
    stopping: CancellationToken,
    runtime: Runtime,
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
            let (items, end) = (std::pin::pin!(items), std::pin::pin!(self.end()));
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
        let run_ended = async {
            match self.caller.run() {
                Some(run) => self.runtime.run_ended(run).await,
                None => std::future::pending().await,
            }
        };
        let revoked = async {
            tokio::select! {
                why = run_ended => why,
                why = self.runtime.store_away() => why,
            }
        };
        match self.ended.run_until_cancelled(revoked).await {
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

pub fn secret(headers: &HeaderMap) -> Result<&str> {
    let header = headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok()?.split_once(' '));
    header
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, secret)| secret.trim())
        .ok_or_else(|| {
            let message = "this call needs the header `authorization: Bearer TOKEN`; the owner's token is in \
                       the file owner.token in the gateway's data folder";
            Error::new(Reason::TokenMissing, message)
        })
}

pub struct Doorkeeper {
    runtime: Runtime,
    stopping: CancellationToken,
    known: RwLock<Known>,
}

#[derive(Default)]
struct Known {
    settings: Arc<Settings>,
    by_secret_sha256: HashMap<String, Access>,
}

impl Doorkeeper {
    pub fn new(runtime: Runtime, stopping: CancellationToken) -> Self {
        Self { runtime, stopping, known: RwLock::default() }
    }

    pub fn admit(&self, headers: &HeaderMap) -> Result<Access> {
        let secret = secret(headers)?;
        self.refresh();
        // Looking up the hash, not the secret, leaves nothing for a timing attack to learn.
        let known = self.known.read().by_secret_sha256.get(&secret_sha256(secret)).cloned();
        let access =
            known.or_else(|| Some(self.access(self.runtime.run_caller(secret)?))).ok_or_else(|| {
                Error::new(
                    Reason::TokenInvalid,
                    "the token is unknown or revoked; get one with `runstead token create`",
                )
            })?;
        match headers.get(ACTING_HEADER) {
            None => Ok(access),
            Some(holder) if holder == "agent" => {
                Ok(Access { caller: Arc::new(access.caller.as_agent()), ..access })
            }
            Some(_) => Err(Error::invalid(format!("the header {ACTING_HEADER} can only be `agent`"))),
        }
    }

    fn access(&self, caller: Caller) -> Access {
        let (ended, stopping) = (self.stopping.child_token(), self.stopping.clone());
        Access { caller: Arc::new(caller), ended, stopping, runtime: self.runtime.clone() }
    }

    pub async fn follow_revocations(&self) {
        let mut settings = self.runtime.watch_settings();
        while settings.changed().await.is_ok() {
            self.refresh();
        }
    }

    fn refresh(&self) {
        if Arc::ptr_eq(&self.known.read().settings, &self.runtime.settings()) {
            return;
        }
        let mut known = self.known.write();
        let (settings, mut earlier) = (self.runtime.settings(), std::mem::take(&mut known.by_secret_sha256));
        for token in settings.tokens().values() {
            let (caller, hash) = (Caller::of(token), &token.secret_sha256);
            let is_unchanged = earlier.get(hash).is_some_and(|access| *access.caller == caller);
            let access =
                is_unchanged.then(|| earlier.remove(hash)).flatten().unwrap_or_else(|| self.access(caller));
            known.by_secret_sha256.insert(hash.clone(), access);
        }
        known.settings = settings;
        earlier.into_values().for_each(|revoked| revoked.ended.cancel());
    }
}
