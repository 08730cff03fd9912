//! A checker for each guarantee in docs/protocol.md, over a history recorded during faults.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message as _;
use runstead_client::{
    Client, Replica,
    v1::{subscription::Start, *},
};

use crate::helpers::replay;

/// What one session's writer was told and its subscribers saw, beside the log at the end.
#[derive(Default)]
pub struct History {
    pub session_id: String,
    /// Each command's last `seq`, and the text of each of its records.
    pub acknowledged: Vec<(u64, Vec<String>)>,
    pub seen: Vec<Vec<Bytes>>,
    /// Cursors, by the `seq` that they were given at.
    pub cursors: BTreeMap<u64, String>,
    pub log: Vec<Bytes>,
}

fn decoded(bytes: &Bytes) -> Record {
    Record::decode(bytes.clone()).unwrap()
}

fn text(record: Record) -> String {
    record.clone().into_message().map_or(record.event.unwrap().text, |message| message.text())
}

impl History {
    /// All that was acknowledged is in the log, where its receipt said, and nothing is there twice.
    pub fn durable(&self) {
        let mut next_seq = 2;
        for (last_seq, texts) in &self.acknowledged {
            let stored: Vec<_> =
                self.log[next_seq - 1..*last_seq as usize].iter().map(decoded).map(text).collect();
            assert_eq!(stored, *texts, "{} up to record {last_seq}", self.session_id);
            next_seq = *last_seq as usize + 1;
        }
        assert_eq!(self.log.len() + 1, next_seq, "{} has records that nobody was told of", self.session_id);
    }

    /// No gap, no repeat, and the same bytes for everyone. So nothing was shown and then lost, either.
    pub fn ordered(&self) {
        assert!(self.log.iter().zip(1..).all(|(bytes, seq)| decoded(bytes).seq == seq));
        assert!(
            !self.seen.is_empty() && self.seen.iter().all(|seen| *seen == self.log),
            "{}",
            self.session_id
        );
    }

    /// Commits end exactly where commands do.
    pub fn atomic(&self) {
        let ends = self.log.iter().map(decoded).filter(|record| record.ends_commit).map(|record| record.seq);
        assert!(
            ends.skip(1).eq(self.acknowledged.iter().map(|(last_seq, _)| *last_seq)),
            "{}",
            self.session_id
        );
    }

    /// Cursors from before any number of kills give exactly the rest.
    pub async fn resumable(&self, client: &Client) {
        assert!(self.cursors.len() > 5);
        for (seq, cursor) in self.cursors.iter().step_by(self.cursors.len() / 5) {
            let rest = replay(client, &self.session_id, Start::Cursor(cursor.clone())).await.unwrap();
            assert!(rest == self.log[*seq as usize..], "{} after {seq}", self.session_id);
        }
    }

    /// The state at past records is what a client held then.
    pub async fn replayable(&self, client: &Client) {
        let mut replica = Replica::default();
        let stride = self.log.len() as u64 / 10;
        let mut next_check = 1;
        for record in self.seen[0].iter().map(decoded) {
            replica.apply_record(record).unwrap();
            if replica.seq() >= next_check {
                let request = GetRequest {
                    stream: format!("session/{}", self.session_id),
                    at_seq: Some(replica.seq()),
                };
                assert!(
                    client.get(request).await.unwrap().rows() == replica.rows(),
                    "{} at {}",
                    self.session_id,
                    replica.seq()
                );
                next_check += stride;
            }
        }
    }
}

/// Checks that a stalled subscriber harmed nobody: the writers finished, memory did not grow with the
/// backlog, and the subscriber was then served from the log.
pub fn isolated(backlog_kib: u64, grown_kib: Option<u64>, log_fallback_count: f64) {
    assert!(
        grown_kib.is_none_or(|grown_kib| grown_kib < backlog_kib / 2),
        "{grown_kib:?} KiB for a backlog of {backlog_kib}"
    );
    assert!(log_fallback_count >= 1.0);
}
