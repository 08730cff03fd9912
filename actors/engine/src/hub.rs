//! Live frames on their way to subscribers. The log is the truth; this only saves reading it.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use runstead_proto::{StreamName, limits::KIB};
use tokio::sync::broadcast::{self, error::TryRecvError};

/// All subscribers of a stream share one ring buffer, so a stalled one pins at most this many notices.
const RING_NOTICES: usize = 32;
/// A larger commit is not put in the ring, and is read from the log.
const NOTICE_BYTES: usize = 256 * KIB;

/// What a listener is told about its stream.
#[derive(Clone)]
pub enum Notice {
    Records {
        first_seq: u64,
        records: Arc<[Bytes]>,
    },
    /// The stream may have new records, which are not in this notice.
    ReadTheLog,
    /// The subscriber was too slow, and missed notices.
    Lagged,
}

type Rings = Arc<Mutex<HashMap<StreamName, broadcast::Sender<Notice>>>>;

/// Broadcasts each stream's commits to its listeners. Cheap to clone.
#[derive(Clone, Default)]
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
        for ring in self.0.lock().values() {
            ring.send(Notice::ReadTheLog).ok();
        }
    }

    fn send(&self, stream: &StreamName, notice: impl FnOnce() -> Notice) {
        let ring = self.0.lock().get(stream).cloned();
        if let Some(ring) = ring {
            // Its last listener may just have left.
            ring.send(notice()).ok();
        }
    }

    /// Join before reading the log, so that nothing falls between the two.
    pub fn join(&self, stream: &StreamName) -> Listener {
        let mut rings = self.0.lock();
        let ring = rings.entry(stream.clone()).or_insert_with(|| broadcast::Sender::new(RING_NOTICES));
        Listener { receiver: Some(ring.subscribe()), rings: self.0.clone(), stream: stream.clone() }
    }

    /// How many streams have a listener.
    pub fn ring_count(&self) -> usize {
        self.0.lock().len()
    }
}

/// One subscriber's place in a ring. The ring goes with its last subscriber.
pub struct Listener {
    /// It is dropped under the lock. Otherwise two listeners that leave together could each count the other,
    /// and the ring would never be removed.
    receiver: Option<broadcast::Receiver<Notice>>,
    rings: Rings,
    stream: StreamName,
}

impl Listener {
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

impl Drop for Listener {
    fn drop(&mut self) {
        let mut rings = self.rings.lock();
        self.receiver = None;
        if rings.get(&self.stream).is_some_and(|ring| ring.receiver_count() == 0) {
            rings.remove(&self.stream);
        }
    }
}
