//! Mirrors: cached states of streams that other nodes own. Each read brings a mirror up to the log's head, so
//! it is never stale, and costs only the records since the previous read.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use runstead_domain::Kind;
use runstead_proto::{Result, StreamName, v1::Reason};

use super::{Actors, At};
use crate::{error::stored, fold::Fold};

/// The most mirrors that are kept for each kind. Other streams are folded from their last snapshot.
const MIRRORS: usize = 10_000;
/// A mirror that is further behind than this is rebuilt from a snapshot, which is quicker.
const RECORDS_BEHIND: u64 = 50_000;

type Mirror<K> = Arc<tokio::sync::Mutex<At<K>>>;

/// The mirrors of one kind, each with the time when it was last read.
#[derive(Default)]
pub struct Mirrors<K>(Mutex<HashMap<StreamName, (Mirror<K>, Instant)>>);

impl<K: Default> Mirrors<K> {
    fn of(&self, stream: &StreamName) -> Mirror<K> {
        let mut all = self.0.lock();
        let mirror = match all.remove(stream) {
            Some((mirror, _)) => mirror,
            None => Mirror::default(),
        };
        if all.len() < MIRRORS {
            all.insert(stream.clone(), (mirror.clone(), Instant::now()));
        }
        mirror
    }

    pub fn forget_idle(&self, idle_after: Duration) {
        self.0.lock().retain(|_, (_, used_at)| used_at.elapsed() < idle_after);
    }
}

impl<K: Kind> Actors<K> {
    pub(super) async fn mirrored(&self, stream: &StreamName) -> Result<At<K>> {
        let head = self.engine().log.head(stream.as_str()).await.map_err(stored);
        if head.as_ref().is_err_and(|error| error.reason() == Reason::Purged) {
            self.0.mirrors.0.lock().remove(stream);
            self.show_observer(stream, At::default());
        }
        self.mirrored_through(stream, head?).await
    }

    /// Returns the state at `seq` or later. `seq` must be the last record of a commit.
    pub(super) async fn mirrored_through(&self, stream: &StreamName, seq: u64) -> Result<At<K>> {
        if seq == 0 {
            return Ok(At::default());
        }
        let log = &*self.engine().log;
        let mirror = self.0.mirrors.of(stream);
        let mut at = mirror.lock().await;
        if at.seq < seq {
            let fold = if at.seq > 0 && seq - at.seq <= RECORDS_BEHIND {
                let known = Fold { state: K::clone(&at.state), seq: at.seq, ..Fold::default() };
                known.through(log, stream, seq).await?
            } else {
                Fold::at(log, stream, seq).await?
            };
            *at = At { state: Arc::new(fold.state), seq };
            self.show_observer(stream, at.clone());
        }
        Ok(at.clone())
    }

    pub(super) fn show_observer(&self, stream: &StreamName, at: At<K>) {
        if let Some(hooks) = self.hooks() {
            hooks.observe(stream, at);
        }
    }
}
