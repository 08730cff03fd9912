//! Reading a stream's durable state, now or in the past.

use std::sync::Arc;

use runstead_domain::{Caller, Kind};
use runstead_proto::{
    Result, StreamName,
    v1::{Error, Reason},
};
use tokio::sync::oneshot;

use super::{Actors, Audience, actor::Mail};
use crate::{cursor, error::stored, fold::Fold};

/// Durable state at one `seq`.
#[derive(Clone, Default, Debug)]
pub struct At<K> {
    pub state: Arc<K>,
    pub seq: u64,
}

impl<K: Kind> Actors<K> {
    /// The current state, with no check of access. It asks the actor if that is loaded, and never loads one.
    pub async fn latest(&self, stream: &StreamName) -> Result<At<K>> {
        if !self.engine().cluster.owns(stream.as_str()) {
            return self.mirrored(stream).await;
        }
        let (sender, receiver) = oneshot::channel();
        self.0.registry.send_if_loaded(stream, Mail::Read(sender));
        if let Ok(at) = receiver.await {
            return Ok(at);
        }
        let head = self.engine().log.head(stream.as_str()).await.map_err(stored)?;
        self.folded(stream, head).await
    }

    /// The first state from now on that `is_awaited` picks.
    pub async fn until(&self, stream: &StreamName, is_awaited: impl Fn(&K) -> bool) -> Result<At<K>> {
        let mut commits = self.listen(stream);
        loop {
            let at = self.latest(stream).await?;
            if is_awaited(&at.state) {
                return Ok(at);
            }
            commits.next().await;
        }
    }

    /// The state now, if the caller may read the stream.
    pub async fn visible(&self, stream: &StreamName, caller: &Caller) -> Result<At<K>> {
        let latest = self.latest_for(stream, caller).await?;
        latest.state.admit(stream, caller, None)?;
        Ok(latest)
    }

    /// The state at `at_seq` or now, if the caller may read the stream.
    pub async fn visible_at(
        &self,
        stream: &StreamName,
        caller: &Caller,
        at_seq: Option<u64>,
    ) -> Result<At<K>> {
        let latest = self.visible(stream, caller).await?;
        match at_seq {
            Some(0) => Err(Error::invalid("there is no state at seq 0; records count from 1").with_value(0)),
            Some(seq) if seq > latest.seq => Err(cursor::past_head(stream, seq, latest.seq)),
            Some(seq) if seq < latest.seq => self.folded(stream, seq).await,
            _ => Ok(latest),
        }
    }

    /// The current state of a stream that is too expensive to fold for each read, so this loads its actor. It
    /// does not check access: the calling code must check which parts `caller` may see.
    pub async fn loaded(&self, stream: &StreamName, caller: &Caller) -> Result<At<K>> {
        if self.engine().cluster.owns(stream.as_str()) {
            self.send(stream, Mail::Wake);
        }
        self.latest_for(stream, caller).await
    }

    /// As [`Self::latest`], but an error does not reveal a stream that is hidden from this caller.
    async fn latest_for(&self, stream: &StreamName, caller: &Caller) -> Result<At<K>> {
        match self.latest(stream).await {
            Ok(latest) => Ok(latest),
            Err(error) => Err(self.unreadable(stream, error).await.told_to::<K>(stream, caller, None)),
        }
    }

    async fn folded(&self, stream: &StreamName, seq: u64) -> Result<At<K>> {
        let fold = Fold::at(&*self.engine().log, stream, seq).await?;
        Ok(At { state: Arc::new(fold.state), seq })
    }

    pub(super) async fn unreadable(&self, stream: &StreamName, error: Error) -> Unreadable {
        let audience = match self.hooks() {
            Some(hooks) => hooks.audience(stream).await,
            None => Box::new(|_: &Caller| false),
        };
        Unreadable { error, audience }
    }

    pub fn reader(&self) -> StateReader<K> {
        StateReader(self.clone())
    }
}

/// A handle that reads states as [`Actors`] does, and can send no command.
#[derive(Clone)]
pub struct StateReader<K: Kind>(Actors<K>);

impl<K: Kind> StateReader<K> {
    pub async fn latest(&self, stream: &StreamName) -> Result<At<K>> {
        self.0.latest(stream).await
    }

    pub async fn visible(&self, stream: &StreamName, caller: &Caller) -> Result<At<K>> {
        self.0.visible(stream, caller).await
    }

    pub async fn visible_at(
        &self,
        stream: &StreamName,
        caller: &Caller,
        at_seq: Option<u64>,
    ) -> Result<At<K>> {
        self.0.visible_at(stream, caller, at_seq).await
    }

    pub async fn loaded(&self, stream: &StreamName, caller: &Caller) -> Result<At<K>> {
        self.0.loaded(stream, caller).await
    }
}

/// Why a stream's state cannot be had, and who may be told so.
pub struct Unreadable {
    pub error: Error,
    audience: Audience,
}

impl Unreadable {
    /// Whether the error is about this stream, and so permanent, as opposed to a failure of the whole store.
    pub fn is_lasting(&self) -> bool {
        matches!(self.error.reason(), Reason::Purged | Reason::Corrupt)
    }

    /// A caller outside the stream's audience gets what it would if the stream had never existed.
    pub fn told_to<K: Kind>(
        &self,
        stream: &StreamName,
        caller: &Caller,
        command: Option<&K::Command>,
    ) -> Error {
        if self.is_lasting()
            && !(self.audience)(caller)
            && let Err(refusal) = K::default().admit(stream, caller, command)
        {
            return refusal;
        }
        self.error.clone()
    }
}
