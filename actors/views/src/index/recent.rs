//! Records that this node has just committed, kept for the indexer. The log is the truth; this only
//! saves asking a shared database for each of them again.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use parking_lot::Mutex;
use runstead_proto::{StreamName, limits::MIB};
use runstead_store::Position;

/// While the indexer is further behind than this, new records are left to the log.
const MAX_BYTES: usize = 32 * MIB;
const RECORD_OVERHEAD_BYTES: usize = 128;

#[derive(Default)]
pub struct RecentRecords(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    /// Each in order of `seq`, with gaps where there was no room or another node wrote.
    streams: HashMap<StreamName, VecDeque<Item>>,
    size_bytes: usize,
}

struct Item {
    position: Position,
    seq: u64,
    record: Bytes,
}

fn size_bytes(record: &Bytes) -> usize {
    record.len() + RECORD_OVERHEAD_BYTES
}

impl RecentRecords {
    pub fn offer(&self, stream: &StreamName, position: Position, first_seq: u64, records: &[Bytes]) {
        let added_bytes: usize = records.iter().map(size_bytes).sum();
        let mut kept = self.0.lock();
        if added_bytes == 0 || kept.size_bytes + added_bytes > MAX_BYTES {
            return;
        }
        kept.size_bytes += added_bytes;
        let items = kept.streams.entry(stream.clone()).or_default();
        for (seq, record) in (first_seq..).zip(records) {
            items.push_back(Item { position, seq, record: record.clone() });
        }
    }

    /// The records after `after_seq`, up to `last_seq` or a gap. It forgets them, and all before them.
    pub fn take(&self, stream: &StreamName, after_seq: u64, last_seq: u64) -> Vec<Bytes> {
        let kept = &mut *self.0.lock();
        let mut taken = Vec::new();
        let Some(items) = kept.streams.get_mut(stream) else { return taken };
        while let Some(item) =
            items.pop_front_if(|item| item.seq <= last_seq.min(after_seq + taken.len() as u64 + 1))
        {
            kept.size_bytes -= size_bytes(&item.record);
            if item.seq > after_seq {
                taken.push(item.record);
            }
        }
        taken
    }

    pub fn forget_through(&self, position: Position) {
        let kept = &mut *self.0.lock();
        kept.streams.retain(|_, items| {
            while let Some(item) = items.pop_front_if(|item| item.position <= position) {
                kept.size_bytes -= size_bytes(&item.record);
            }
            !items.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn session() -> StreamName {
        StreamName::session("s").unwrap()
    }

    #[test]
    fn it_gives_only_what_comes_next_and_stops_at_a_gap() {
        let recent = RecentRecords::default();
        let stream = session();
        recent.offer(&stream, 1, 1, &["1", "2", "3", "4"].map(Bytes::from));
        recent.offer(&stream, 3, 6, &["6"].map(Bytes::from));
        assert_eq!(recent.take(&stream, 1, 3), ["2", "3"]);
        assert_eq!(recent.take(&stream, 3, u64::MAX), ["4"]);
        assert!(recent.take(&stream, 4, u64::MAX).is_empty());
        assert_eq!(recent.take(&stream, 5, u64::MAX), ["6"]);
        assert_eq!(recent.0.lock().size_bytes, 0);
    }

    #[test]
    fn it_takes_nothing_beyond_its_limit_until_the_indexer_has_moved_on() {
        let recent = RecentRecords::default();
        let stream = session();
        let half = [Bytes::from(vec![0; MAX_BYTES / 2])];
        recent.offer(&stream, 1, 1, &half);
        recent.offer(&stream, 2, 2, &half);
        assert_eq!(recent.0.lock().streams[&stream].len(), 1);
        recent.forget_through(2);
        assert!(recent.0.lock().streams.is_empty());
        recent.offer(&stream, 3, 3, &half);
        assert_eq!(recent.take(&stream, 2, 3).len(), 1);
    }
}
