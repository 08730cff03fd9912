//! Removing data from PostgreSQL: the rows of a purged stream, and the periodic sweep of what has expired.
//! Both remove a little at a time, on other connections than the writer's, so that commits go on.

use super::{Shared, database::Parameters, reader::clamped, staged_receipts::MERGE_ALL};
use crate::{Position, RECEIPT_LIFE_MICROS, Result, lists};

const ROWS_PER_STEP: usize = 2048;

/// Removes a stream's links, and the blobs that no other stream links. It returns the number of those blobs.
const UNLINK_BLOBS: &str = "WITH unlinked AS (DELETE FROM runstead.links WHERE stream = $1 RETURNING blob), gone AS (\
    DELETE FROM runstead.blobs WHERE key = ANY (ARRAY(SELECT blob FROM unlinked)) \
    AND NOT EXISTS (SELECT FROM runstead.links WHERE blob = key AND stream <> $1) RETURNING 1) SELECT count(*) FROM gone";

impl Shared {
    /// Deletes the rows of a table that meet a condition, in which the table is called `own`.
    async fn delete_where(&self, table: &str, condition: &str, parameters: Parameters<'_>) -> Result<()> {
        let sql = format!(
            "WITH gone AS (DELETE FROM runstead.{table} WHERE ctid = ANY (ARRAY(SELECT ctid FROM runstead.{table} own \
             WHERE {condition} LIMIT {ROWS_PER_STEP} FOR UPDATE SKIP LOCKED)) RETURNING 1) SELECT count(*) FROM gone"
        );
        loop {
            let deleted_count: i64 = self.database.value(&sql, parameters).await?;
            if deleted_count == 0 {
                return Ok(());
            }
        }
    }

    /// Removes the data of a stream that has a tombstone, and returns the number of blobs that went with it.
    /// Its staged receipts must have been merged.
    pub async fn remove_purged_data(&self, stream: &str) -> Result<u64> {
        let blob_count: i64 = self.database.value(UNLINK_BLOBS, &[&stream]).await?;
        // The index of receipts begins with the day, so every day is named.
        let on_any_day = "day = ANY (ARRAY(SELECT generate_series(min(day), max(day)) FROM runstead.receipts)) AND stream = $1";
        self.delete_where("receipts", on_any_day, &[&stream]).await?;
        // The stream's name goes last, because the sweep recognises an unfinished purge by it.
        for table in ["keyed_rows", "runs", "streams"] {
            self.delete_where(table, "stream = $1", &[&stream]).await?;
        }
        Ok(blob_count as u64)
    }

    pub async fn sweep(&self, now_micros: i64, trim_through: Position) -> Result<()> {
        // The unfinished purges are listed before the merge, so that none of them has a staged receipt left.
        let sql = "SELECT stream FROM runstead.tombstones JOIN runstead.streams USING (stream)";
        let unfinished_purges = self.database.query(sql, &[]).await?;
        // A merge needs disk space, so its failure must not hold up the deletions that free some.
        let merged = self.database.query(MERGE_ALL, &[]).await;

        let yesterday = i64::from(lists::day(now_micros)) - 1;
        self.delete_where("receipts", "day < $1", &[&yesterday]).await?;
        let trim_through = clamped(trim_through);
        let sql = "UPDATE runstead.log SET trimmed_through = $1 WHERE trimmed_through < $1";
        self.database.query(sql, &[&trim_through]).await?;
        self.delete_where("journal", "position <= $1", &[&trim_through]).await?;

        merged?;
        for row in unfinished_purges {
            self.remove_purged_data(row.try_get(0)?).await?;
        }
        let abandoned =
            "put_at < to_timestamp($1) AND NOT EXISTS (SELECT FROM runstead.links WHERE blob = own.key)";
        let day_ago_seconds = (now_micros - RECEIPT_LIFE_MICROS) as f64 / 1e6;
        self.delete_where("blobs", abandoned, &[&day_ago_seconds]).await
    }
}
