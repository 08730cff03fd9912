//! Reads. The primary shows only what is committed, and so durable.

use std::{ops::Bound, pin::pin};

use bytes::Bytes;
use futures::TryStreamExt;

use super::{
    Shared,
    entries::{TABLES, unsealed},
};
use crate::{Change, Damage, Position, Result, Scan, StoreError, lists};

pub const POSITIONS_PER_READ: usize = 1024;

/// The largest count that a query takes.
pub fn clamped(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX).min(i64::MAX - 1)
}

impl Shared {
    pub async fn head(&self, stream: &str) -> Result<u64> {
        let sql = "SELECT CASE WHEN EXISTS (SELECT FROM runstead.tombstones WHERE stream = $1) THEN -1 \
                   ELSE (SELECT last_seq FROM runstead.runs WHERE stream = $1 ORDER BY first_seq DESC LIMIT 1) END";
        let head: i64 = self.database.value(sql, &[&stream]).await?.unwrap_or(0);
        head.try_into().map_err(|_| StoreError::Purged(stream.to_owned()))
    }

    pub async fn read(&self, stream: &str, after_seq: u64, limit_bytes: usize) -> Result<Vec<Bytes>> {
        let sql = "SELECT first_seq, value FROM runstead.read($1, $2, $3)";
        let (mut records, mut size_bytes) = (Vec::new(), 0);
        for row in self.database.query(sql, &[&stream, &clamped(after_seq), &clamped(limit_bytes)]).await? {
            let first_seq = row
                .try_get::<_, Option<i64>>(0)?
                .ok_or_else(|| StoreError::Purged(stream.to_owned()))? as u64;
            let next_seq = after_seq + records.len() as u64 + 1;
            let run = match unsealed(stream, &first_seq.to_be_bytes(), row.try_get(1)?) {
                Ok(run) if first_seq <= next_seq => run,
                // The sound records go first; the next read then starts at the damage.
                _ if !records.is_empty() => break,
                Ok(_) => return Err(StoreError::lacking(stream, next_seq)),
                Err(_) => return Err(StoreError::damaged_run(stream, first_seq)),
            };
            for record in lists::items(run).skip((next_seq - first_seq) as usize) {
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
        self.database
            .value(sql, &[&stream, &key])
            .await?
            .map(|stored: Vec<u8>| unsealed(stream, key, &stored))
            .transpose()
    }

    pub async fn scan(&self, stream: &str, scan: Scan) -> Result<Vec<(Vec<u8>, Bytes)>> {
        const LONGER_THAN_ANY_KEY: usize = 2704;
        let just_after = |key: &[u8]| [key, &[0]].concat();
        let (mut start, mut end) =
            (scan.prefix.clone(), [&scan.prefix[..], &[u8::MAX; LONGER_THAN_ANY_KEY]].concat());
        match (scan.from, scan.reverse) {
            (Bound::Unbounded, _) => {}
            (Bound::Included(from), false) => start = start.max(from),
            (Bound::Excluded(from), false) => start = start.max(just_after(&from)),
            (Bound::Included(from), true) => end = end.min(just_after(&from)),
            (Bound::Excluded(from), true) => end = end.min(from),
        }
        let order = if scan.reverse { "DESC" } else { "ASC" };
        let sql = format!(
            "SELECT key, value FROM runstead.keyed_rows WHERE stream = $1 AND key >= $2 AND key < $3 ORDER BY key {order} LIMIT $4"
        );
        let rows = self.database.query(&sql, &[&stream, &start, &end, &clamped(scan.limit)]).await?;
        rows.iter()
            .map(|row| Ok((row.try_get(0)?, unsealed(stream, row.try_get(0)?, row.try_get(1)?)?)))
            .collect()
    }

    pub async fn receipt(&self, stream: &str, key: &[u8], now_micros: i64) -> Result<Option<Bytes>> {
        if self.loose.may_hold(stream, key) {
            self.file_receipts().await?;
        }
        // Tomorrow too, since the last owner's clock may be ahead of this one.
        let sql = "SELECT value FROM runstead.receipts WHERE day = ANY ($1) AND stream = $2 AND key = $3 ORDER BY day DESC LIMIT 1";
        let days = [-1, 0, 1].map(|offset| i64::from(lists::day(now_micros)) + offset);
        self.database
            .value(sql, &[&&days[..], &stream, &key])
            .await?
            .map(|stored: Vec<u8>| unsealed(stream, key, &stored))
            .transpose()
    }

    pub async fn streams(&self, after: &str, limit: usize) -> Result<Vec<String>> {
        let sql = "SELECT stream FROM runstead.streams own WHERE stream > $1 \
                   AND NOT EXISTS (SELECT FROM runstead.tombstones WHERE stream = own.stream) ORDER BY stream LIMIT $2";
        self.database
            .query(sql, &[&after, &clamped(limit)])
            .await?
            .iter()
            .map(|row| Ok(row.try_get(0)?))
            .collect()
    }

    pub async fn due(&self, after: Option<(i64, String)>, limit: usize) -> Result<Vec<(i64, String)>> {
        let sql = "SELECT time_micros, stream FROM runstead.due WHERE (time_micros, stream) > ($1, $2) ORDER BY time_micros, stream LIMIT $3";
        let (time_micros, stream) = after.unwrap_or((i64::MIN, String::new()));
        let rows = self.database.query(sql, &[&time_micros, &stream, &clamped(limit)]).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    /// Journal entries after a position, and the last position read. Those of `unwanted_writer` are left out.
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
        let (mut reached, mut changes) = (after, Vec::new());
        for row in rows {
            // Positions have no gaps, so one here is a trim.
            if changes.len() >= limit || row.try_get::<_, i64>(0)? as u64 != reached + 1 {
                break;
            }
            reached += 1;
            if let Some(stored) = row.try_get(1)? {
                changes.extend(lists::changes(reached, unsealed("", &[], stored)?));
            }
        }
        self.advance(reached);
        if reached == after && after < known_end {
            Err(StoreError::Trimmed(after))
        } else {
            Ok((reached, changes))
        }
    }

    pub async fn scrub(&self) -> Result<Vec<Damage>> {
        let (connection, mut damage) = (self.database.connection().await?, Vec::new());
        for table in &TABLES[..3] {
            let mut rows = pin!(connection.query_raw(table.sql, [0; 0]).await?);
            while let Some(row) = rows.try_next().await? {
                if let Err(error) = table.read(&row) {
                    damage.push(Damage { stream: row.try_get(0)?, message: error.to_string() });
                }
            }
        }
        Ok(damage)
    }
}
