//! Clearing purged streams, and sweeping. Both remove a little at a time, beside the writer.

use super::{Shared, database::Parameters, loose::FILE_ALL, reader::clamped};
use crate::{Position, RECEIPT_LIFE_MICROS, Result, lists};

const ROWS_PER_STEP: usize = 2048;

impl Shared {
    /// Gives how many rows went.
    async fn remove(&self, table: &str, condition: &str, parameters: Parameters<'_>) -> Result<u64> {
        let sql = format!(
            "WITH gone AS (DELETE FROM runstead.{table} WHERE ctid = ANY (ARRAY(SELECT ctid FROM runstead.{table} own \
             WHERE {condition} LIMIT {ROWS_PER_STEP} FOR UPDATE SKIP LOCKED)) RETURNING 1) SELECT count(*) FROM gone"
        );
        let mut total = 0;
        loop {
            match self.database.value::<i64>(&sql, parameters).await?.unwrap_or(0) {
                0 => return Ok(total),
                count => total += count as u64,
            }
        }
    }

    /// Removes what a buried stream left, its name last: that marks the work as unfinished. Gives how
    /// many blobs went with it. Its receipts must have been filed.
    pub async fn clear_buried(&self, stream: &str) -> Result<u64> {
        let unlink = "WITH unlinked AS (DELETE FROM runstead.links WHERE stream = $1 RETURNING blob), gone AS (\
            DELETE FROM runstead.blobs WHERE key = ANY (ARRAY(SELECT blob FROM unlinked)) \
            AND NOT EXISTS (SELECT FROM runstead.links WHERE blob = key AND stream <> $1) RETURNING 1) SELECT count(*) FROM gone";
        let blob_count: i64 = self.database.value(unlink, &[&stream]).await?.unwrap_or(0);
        let any_day = "day = ANY (ARRAY(SELECT generate_series(min(day), max(day)) FROM runstead.receipts)) AND stream = $1";
        self.remove("receipts", any_day, &[&stream]).await?;
        for table in ["keyed_rows", "runs", "streams"] {
            self.remove(table, "stream = $1", &[&stream]).await?;
        }
        Ok(blob_count as u64)
    }

    pub async fn sweep(&self, now_micros: i64, trim_through: Position) -> Result<()> {
        // In this order, no stream that is cleared below has a receipt left loose.
        let buried = self
            .database
            .query("SELECT stream FROM runstead.tombstones JOIN runstead.streams USING (stream)", &[])
            .await?;
        // Filing needs room, so its failure does not hold up what makes room.
        let filed = self.database.query(FILE_ALL, &[]).await;
        self.remove("receipts", "day < $1", &[&(i64::from(lists::day(now_micros)) - 1)]).await?;
        self.database
            .query(
                "UPDATE runstead.log SET trimmed_through = $1 WHERE trimmed_through < $1",
                &[&clamped(trim_through)],
            )
            .await?;
        self.remove("journal", "position <= $1", &[&clamped(trim_through)]).await?;
        filed?;
        for row in buried {
            self.clear_buried(row.try_get(0)?).await?;
        }
        let abandoned =
            "put_at < to_timestamp($1) AND NOT EXISTS (SELECT FROM runstead.links WHERE blob = own.key)";
        self.remove("blobs", abandoned, &[&((now_micros - RECEIPT_LIFE_MICROS) as f64 / 1e6)]).await.map(drop)
    }
}
