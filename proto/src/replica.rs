//! `Replica`, a client's copy of a stream's state, built from the snapshot and the records that a
//! subscription delivers.

use std::collections::BTreeMap;

use crate::{
    Result,
    v1::{
        Error, Reason, Record, Row, SnapshotPage, SubscribeResponse, row_change::Operation,
        subscribe_response::Kind,
    },
};

/// A client's copy of a stream's rows. It knows the three row operations and no domain rule.
///
/// Its rows reflect only whole commits and whole snapshots. A partial one is held back until it is complete.
#[derive(Clone, Debug, Default)]
pub struct Replica {
    rows: BTreeMap<String, Row>,
    seq: u64,
    partial_snapshot: BTreeMap<String, Row>,
    partial_commit: Vec<Record>,
}

impl Replica {
    pub fn rows(&self) -> &BTreeMap<String, Row> {
        &self.rows
    }

    /// The sequence number of the last record that the rows reflect.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// Takes the next response of this replica's stream.
    pub fn apply(&mut self, response: SubscribeResponse) -> Result<()> {
        match response.kind {
            Some(Kind::Snapshot(page)) => self.apply_page(page),
            Some(Kind::Frames(frames)) => frames.decoded().try_for_each(|record| self.apply_record(record?)),
            Some(Kind::CaughtUp(_)) | None => Ok(()),
        }
    }

    /// Takes one page of a snapshot. The rows change when the last page arrives.
    pub fn apply_page(&mut self, page: SnapshotPage) -> Result<()> {
        if page.first {
            self.partial_snapshot.clear();
        }
        self.partial_snapshot.extend(page.rows.into_iter().map(|row| (row.key.clone(), row)));
        for piece in page.texts {
            append(&mut self.partial_snapshot, &piece.key, piece.offset, &piece.text)?;
        }
        if page.last {
            self.rows = std::mem::take(&mut self.partial_snapshot);
            self.seq = page.seq;
            self.partial_commit.clear();
        }
        Ok(())
    }

    /// Takes one record. The rows change when its commit is complete. It fails on a gap or a repeat.
    pub fn apply_record(&mut self, record: Record) -> Result<()> {
        let expected_seq = self.seq + self.partial_commit.len() as u64 + 1;
        if record.seq != expected_seq {
            return Err(Error::new(
                Reason::Corrupt,
                format!("got record {} in place of {expected_seq}", record.seq),
            ));
        }
        let ends_commit = record.ends_commit;
        self.partial_commit.push(record);
        if ends_commit {
            for record in std::mem::take(&mut self.partial_commit) {
                self.change_rows(record)?;
            }
        }
        Ok(())
    }

    fn change_rows(&mut self, record: Record) -> Result<()> {
        // An append carries no text of its own, and adds that of the record's event.
        let text = record.event.as_ref().map_or("", |event| &event.text);
        for change in record.changes {
            match change.operation {
                Some(Operation::Upsert(row)) => {
                    self.rows.insert(row.key.clone(), row);
                }
                Some(Operation::Remove(key)) => {
                    self.rows.remove(&key);
                }
                Some(Operation::Append(to)) => append(&mut self.rows, &to.key, to.offset, text)?,
                None => {
                    let message =
                        format!("record {} has an unknown row operation; upgrade this client", record.seq);
                    return Err(Error::new(Reason::Corrupt, message));
                }
            }
        }
        self.seq = record.seq;
        Ok(())
    }
}

fn append(rows: &mut BTreeMap<String, Row>, key: &str, offset: u64, text: &str) -> Result<()> {
    match rows.get_mut(key) {
        Some(row) if row.text.len() as u64 == offset => {
            row.text.push_str(text);
            Ok(())
        }
        _ => {
            Err(Error::new(Reason::Corrupt, format!("row {key:?} has no text that ends at offset {offset}")))
        }
    }
}
