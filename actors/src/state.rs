//! Reading a stream's state, now or in the past, as a caller may see it.

use std::sync::Arc;

use runstead_domain::{Caller, Kind};
use runstead_proto::{
    Result, StreamName,
    v1::{Error, Reason, TaskRef},
};
use tokio::sync::oneshot;

use crate::{Hosted, Runtime, actor::Mail, cursor, error::stored, fold::Fold};

/// Durable state at one `seq`.
#[derive(Clone, Default, Debug)]
pub struct At<K> {
    pub state: Arc<K>,
    pub seq: u64,
}

impl Runtime {
    /// Asks the actor if it is loaded. Reading never loads one.
    pub(crate) async fn latest<K: Hosted>(&self, stream: &StreamName) -> Result<At<K>> {
        if !self.owns(stream.as_str()) {
            return self.mirrored(stream).await;
        }
        let (sender, receiver) = oneshot::channel();
        K::registry(self).send_if_loaded(stream, Mail::Look(sender));
        match receiver.await {
            Ok(at) => Ok(at),
            Err(_) => self.folded(stream, self.log.head(stream.as_str()).await.map_err(stored)?).await,
        }
    }

    /// The first durable state from now on that `is_awaited` picks.
    pub(crate) async fn until<K: Hosted>(
        &self,
        stream: &StreamName,
        is_awaited: impl Fn(&K) -> bool,
    ) -> Result<At<K>> {
        let mut live = self.hub.join(stream);
        loop {
            let at = self.latest::<K>(stream).await?;
            if is_awaited(&at.state) {
                return Ok(at);
            }
            live.next().await;
        }
    }

    async fn folded<K: Hosted>(&self, stream: &StreamName, seq: u64) -> Result<At<K>> {
        Ok(At { state: Arc::new(Fold::at(&*self.log, stream, seq).await?.state), seq })
    }

    /// The state at `at_seq`, or the latest.
    pub async fn state<K: Hosted>(
        &self,
        stream: &StreamName,
        caller: &Caller,
        at_seq: Option<u64>,
    ) -> Result<At<K>> {
        let latest = match self.latest::<K>(stream).await {
            Ok(latest) => latest,
            Err(error) => {
                return Err(Unreadable::new(self, stream, error).await.told_to::<K>(stream, caller, None));
            }
        };
        latest.state.admit(stream, caller, None)?;
        match at_seq {
            Some(0) => Err(Error::invalid("there is no state at seq 0; records count from 1").with_value(0)),
            Some(seq) if seq > latest.seq => Err(cursor::past_head(stream, seq, latest.seq)),
            Some(seq) if seq < latest.seq => self.folded(stream, seq).await,
            _ => Ok(latest),
        }
    }
}

/// Why a stream has no state to ask who may see it.
pub struct Unreadable {
    pub error: Error,
    /// A session's, from the catalog.
    origin: Option<(String, Option<TaskRef>)>,
}

impl Unreadable {
    pub async fn new(runtime: &Runtime, stream: &StreamName, error: Error) -> Self {
        Self { error, origin: runtime.catalog.origin_of(stream).await }
    }

    /// Whether it is about this stream, rather than the store as a whole.
    pub fn is_lasting(&self) -> bool {
        matches!(self.error.reason(), Reason::Purged | Reason::Corrupt)
    }

    /// To a caller from another profile, the stream never existed.
    pub fn told_to<K: Kind>(
        &self,
        stream: &StreamName,
        caller: &Caller,
        command: Option<&K::Command>,
    ) -> Error {
        let may_know = match &self.origin {
            _ if !self.is_lasting() => true,
            Some((profile, task)) => caller.sees_origin(profile, task.as_ref()),
            None if stream.is_board() => caller.sees_board(stream.id()),
            None => !caller.is_limited(),
        };
        K::default()
            .admit(stream, caller, command)
            .err()
            .filter(|_| !may_know)
            .unwrap_or_else(|| self.error.clone())
    }
}
