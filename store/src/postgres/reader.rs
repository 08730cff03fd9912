//! The queries behind the reads of the log. They go to the primary, which shows only what is committed, and
//! so durable.

use std::{ops::Bound, pin::pin};

use bytes::Bytes;
use futures::TryStreamExt;

use super::{
    Shared,
    database::NO_PARAMETERS,
    items::{Table, verify_checksum},
};
use crate::{Change, Damage, Position, Result, Scan, StoreError, lists};

pub const POSITIONS_PER_READ: usize = 1024;

/// A number as a `bigint`, cut to just below the largest, so that a query can still add 1 to it.
pub fn clamped(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX).min(i64::MAX - 1)
}

impl Shared {
    pub async fn head(&self, stream: &str) -> Result<u64> {
        let sql = "SELECT CASE WHEN EXISTS (SELECT FROM runstead.tombstones WHERE stream = $1) THEN -1 \
                   ELSE (SELECT last_seq FROM runstead.runs WHERE stream = $1 ORDER BY first_seq DESC LIMIT 1) END";
        let head: Option<i64> = self.database.optional_value(sql, &[&stream]).await?;
        match head {
            None => Ok(0),
            Some(..0) => Err(StoreError::Purged(stream.to_owned())),
            Some(last_seq) => Ok(last_seq as u64),
        }
    }

    /// Reads the records after `after_seq`. If it meets damage after some good records, it returns the good
    /// ones. The next read then starts at the damage, and fails.
    pub async fn read(&self, stream: &str, after_seq: u64, limit_bytes: usize) -> Result<Vec<Bytes>> {
        let sql = "SELECT first_seq, value FROM runstead.read($1, $2, $3)";
        let blocks = self.database.query(sql, &[&stream, &clamped(after_seq), &clamped(limit_bytes)]).await?;
        let mut records = Vec::new();
        let mut size_bytes = 0;
        for row in blocks {
            // The SQL function marks a purged stream with a row of nulls.
            let first_seq: Option<i64> = row.try_get(0)?;
            let first_seq = first_seq.ok_or_else(|| StoreError::Purged(stream.to_owned()))? as u64;
            let next_seq = after_seq + records.len() as u64 + 1;
            let block = match verify_checksum(stream, &first_seq.to_be_bytes(), row.try_get(1)?) {
                Ok(block) if first_seq <= next_seq => block,
                _ if !records.is_empty() => break,
                Ok(_) => return Err(StoreError::missing_record(stream, next_seq)),
                Err(_) => return Err(StoreError::damaged_block(stream, first_seq)),
            };
            for (record, seq) in lists::elements(block).zip(first_seq..) {
                let record = record.map_err(|_| StoreError::damaged_block(stream, seq))?;
                if seq < next_seq {
                    continue;
                }
                size_bytes += record.len();
                records.push(record);
                if size_bytes >= limit_bytes {
                    return Ok(records);
                }
            }
        }
        Ok(records)
    }

    pub async fn row(&self, stream: &str, key: &[u8]) -> Result<Option<Bytes>> {
        let sql = "SELECT value FROM runstead.keyed_rows WHERE stream = $1 AND key = $2";
        let stored: Option<Vec<u8>> = self.database.optional_value(sql, &[&stream, &key]).await?;
        stored.map(|stored| verify_checksum(stream, key, &stored)).transpose()
    }

    pub async fn scan(&self, stream: &str, scan: Scan) -> Result<Vec<(Vec<u8>, Bytes)>> {
        /// An entry of a PostgreSQL index has at most this many bytes.
        const LONGER_THAN_ANY_KEY: usize = 2704;
        let just_after = |key: &[u8]| [key, &[0]].concat();
        // The range includes its start, and excludes its end.
        let mut start = scan.prefix.clone();
        let mut end = [&scan.prefix[..], &[u8::MAX; LONGER_THAN_ANY_KEY]].concat();
        match scan.from {
            Bound::Unbounded => {}
            Bound::Included(from) if scan.reverse => end = end.min(just_after(&from)),
            Bound::Excluded(from) if scan.reverse => end = end.min(from),
            Bound::Included(from) => start = start.max(from),
            Bound::Excluded(from) => start = start.max(just_after(&from)),
        }
        let order = if scan.reverse { "DESC" } else { "ASC" };
        let sql = format!(
            "SELECT key, value FROM runstead.keyed_rows WHERE stream = $1 AND key >= $2 AND key < $3 ORDER BY key {order} LIMIT $4"
        );
        let mut rows = Vec::new();
        for row in self.database.query(&sql, &[&stream, &start, &end, &clamped(scan.limit)]).await? {
            let key: Vec<u8> = row.try_get(0)?;
            let value = verify_checksum(stream, &key, row.try_get(1)?)?;
            rows.push((key, value));
        }
        Ok(rows)
    }

    pub async fn receipt(&self, stream: &str, key: &[u8], now_micros: i64) -> Result<Option<Bytes>> {
        // The query does not see a receipt that is still in the staging table.
        if self.staged_receipts.may_contain(stream, key) {
            self.merge_receipts().await?;
        }
        let today = i64::from(lists::day(now_micros));
        // Tomorrow is included, since the clock of the shard's previous owner may be ahead of this node's.
        let days = [today - 1, today, today + 1];
        let sql = "SELECT value FROM runstead.receipts WHERE day = ANY ($1) AND stream = $2 AND key = $3 ORDER BY day DESC LIMIT 1";
        let stored: Option<Vec<u8>> =
            self.database.optional_value(sql, &[&days.as_slice(), &stream, &key]).await?;
        stored.map(|stored| verify_checksum(stream, key, &stored)).transpose()
    }

    pub async fn streams(&self, after: &str, limit: usize) -> Result<Vec<String>> {
        let sql = "SELECT stream FROM runstead.streams own WHERE stream > $1 \
                   AND NOT EXISTS (SELECT FROM runstead.tombstones WHERE stream = own.stream) ORDER BY stream LIMIT $2";
        let rows = self.database.query(sql, &[&after, &clamped(limit)]).await?;
        rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    pub async fn due(&self, after: Option<(i64, String)>, limit: usize) -> Result<Vec<(i64, String)>> {
        let sql = "SELECT time_micros, stream FROM runstead.due WHERE (time_micros, stream) > ($1, $2) ORDER BY time_micros, stream LIMIT $3";
        let (time_micros, stream) = after.unwrap_or((i64::MIN, String::new()));
        let rows = self.database.query(sql, &[&time_micros, &stream, &clamped(limit)]).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    /// Reads the journal after a position, and returns the last position read and the changes. Those made by
    /// the node `unwanted_writer` are left out.
    pub async fn journal(
        &self,
        after: Position,
        limit: usize,
        unwanted_writer: i64,
    ) -> Result<(Position, Vec<Change>)> {
        let sql = "SELECT position, CASE WHEN writer <> $3 THEN value END FROM runstead.journal WHERE position > $1 ORDER BY position LIMIT $2";
        let known_end = *self.position.borrow();
        let rows = self
            .database
            .query(sql, &[&clamped(after), &clamped(limit.min(POSITIONS_PER_READ)), &unwanted_writer])
            .await?;
        let mut reached = after;
        let mut changes = Vec::new();
        for row in rows {
            let position: i64 = row.try_get(0)?;
            // Positions have no gaps, so a gap here means that the journal was trimmed.
            if changes.len() >= limit || position as u64 != reached + 1 {
                break;
            }
            reached += 1;
            if let Some(stored) = row.try_get(1)? {
                lists::read_changes(reached, verify_checksum("", &[], stored)?, &mut changes)?;
            }
        }
        self.advance_position(reached);
        if reached == after && after < known_end {
            return Err(StoreError::Trimmed(after));
        }
        Ok((reached, changes))
    }

    /// Checks the checksums of rows, receipts and the journal. Records and blobs are checked when they are
    /// read.
    pub async fn scrub(&self) -> Result<Vec<Damage>> {
        let connection = self.database.connection().await?;
        let mut damage = Vec::new();
        for table in [Table::Rows, Table::Receipts, Table::Journal] {
            let mut rows = pin!(connection.query_raw(table.query(), NO_PARAMETERS).await?);
            while let Some(row) = rows.try_next().await? {
                if let Err(error) = table.decode(&row) {
                    damage.push(Damage { stream: row.try_get(0)?, message: error.to_string() });
                }
            }
        }
        Ok(damage)
    }
}
