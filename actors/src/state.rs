//! Reading a stream's state, now or in the past, as a caller may see it.

use std::sync::Arc;

use runstead_domain::{Caller, Kind};
use runstead_proto::{
    Result, StreamName,
    v1::{Error, Reason},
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
        let (sender, receiver) = oneshot::channel();
        K::registry(self).send_if_loaded(stream, Mail::Look(sender));
        match receiver.await {
            Ok(at) => Ok(at),
            Err(_) => self.folded(stream, self.log.head(stream.as_str()).await.map_err(stored)?).await,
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
        let latest =
            self.latest::<K>(stream).await.map_err(|error| concealed::<K>(&error, stream, caller, None))?;
        latest.state.admit(stream, caller, None)?;
        match at_seq {
            Some(0) => Err(Error::invalid("there is no state at seq 0; records count from 1").with_value(0)),
            Some(seq) if seq > latest.seq => Err(cursor::past_head(stream, seq, latest.seq)),
            Some(seq) if seq < latest.seq => self.folded(stream, seq).await,
            _ => Ok(latest),
        }
    }
}

/// A tombstone does not say whose stream it was, so to a limited token it never existed.
pub fn concealed<K: Kind>(
    error: &Error,
    stream: &StreamName,
    caller: &Caller,
    command: Option<&K::Command>,
) -> Error {
    let is_secret = error.reason() == Reason::Purged && caller.is_limited();
    K::default().admit(stream, caller, command).err().filter(|_| is_secret).unwrap_or_else(|| error.clone())
}
