//! Live frames on their way to subscribers. The log is the truth; this only saves reading it.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use runstead_proto::{StreamName, limits::KIB};
use tokio::sync::broadcast::{self, error::TryRecvError};

/// All subscribers of a stream share one ring, so a stalled one pins at most this many notices...
const RING_NOTICES: usize = 32;
/// ...of at most this size. A larger commit is read from the log.
const NOTICE_BYTES: usize = 256 * KIB;

#[derive(Clone)]
pub enum Notice {
    Records {
        first_seq: u64,
        records: Arc<[Bytes]>,
    },
    ReadTheLog,
    /// The subscriber was too slow, and missed notices.
    Lagged,
}

type Rings = Arc<Mutex<HashMap<StreamName, broadcast::Sender<Notice>>>>;

#[derive(Default)]
pub struct Hub(Rings);

impl Hub {
    pub fn publish(&self, stream: &StreamName, first_seq: u64, records: Vec<Bytes>) {
        self.send(stream, || match records.iter().map(Bytes::len).sum() {
            0..=NOTICE_BYTES => Notice::Records { first_seq, records: records.into() },
            _ => Notice::ReadTheLog,
        });
    }

    /// Sends subscribers to the log, where something may have changed.
    pub fn nudge(&self, stream: &StreamName) {
        self.send(stream, || Notice::ReadTheLog);
    }

    pub fn nudge_all(&self) {
        self.0.lock().values().for_each(|ring| drop(ring.send(Notice::ReadTheLog)));
    }

    fn send(&self, stream: &StreamName, notice: impl FnOnce() -> Notice) {
        let ring = self.0.lock().get(stream).cloned();
        if let Some(ring) = ring {
            drop(ring.send(notice()));
        }
    }

    /// Join before reading the log, so that nothing falls between the two.
    pub fn join(&self, stream: &StreamName) -> Live {
        let mut rings = self.0.lock();
        let ring = rings.entry(stream.clone()).or_insert_with(|| broadcast::Sender::new(RING_NOTICES));
        Live { receiver: Some(ring.subscribe()), rings: self.0.clone(), stream: stream.clone() }
    }

    #[cfg(test)]
    pub fn ring_count(&self) -> usize {
        self.0.lock().len()
    }
}

/// One subscriber's place in a ring. The ring goes with its last subscriber.
pub struct Live {
    /// Taken on drop, under the lock, so that two last subscribers cannot each see the other.
    receiver: Option<broadcast::Receiver<Notice>>,
    rings: Rings,
    stream: StreamName,
}

impl Live {
    pub async fn next(&mut self) -> Notice {
        match &mut self.receiver {
            Some(receiver) => receiver.recv().await.unwrap_or(Notice::Lagged),
            None => Notice::Lagged,
        }
    }

    pub fn try_next(&mut self) -> Option<Notice> {
        match self.receiver.as_mut()?.try_recv() {
            Ok(notice) => Some(notice),
            Err(TryRecvError::Lagged(_)) => Some(Notice::Lagged),
            Err(_) => None,
        }
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        let mut rings = self.rings.lock();
        self.receiver = None;
        if rings.get(&self.stream).is_some_and(|ring| ring.receiver_count() == 0) {
            rings.remove(&self.stream);
        }
    }
}
