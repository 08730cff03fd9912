//! Copies a sled store into an empty database. The log keeps its identity and its positions, so that clients'
//! cursors stay valid. Elsewhere in this file, a cursor is the place in the sled store that the copy has
//! reached.

use std::hash::{DefaultHasher, Hash, Hasher};

use deadpool_postgres::Object;
use tokio::sync::mpsc;

use super::{
    PostgresLog, PostgresUrl,
    database::Database,
    items::{Batch, ShardEpochs, add_checksum, send_all},
    schema::{self, Header},
    staged_receipts::MERGE_ALL,
};
use crate::{Log, Result, SledLog, StoreError, item::Item, lists};

/// Each step is a transaction, which also records how far the copy has come.
const STEP_BYTES: usize = 2 << 20;

const START_OVER: &str = "TRUNCATE runstead.streams, runstead.tombstones, runstead.runs, runstead.keyed_rows, runstead.receipts, \
    runstead.due, runstead.blobs, runstead.links, runstead.journal; UPDATE runstead.log SET trimmed_through = 0, copied_through = ''";
const MARK_FINISHED: &str = "UPDATE runstead.log SET copying_position = NULL, copied_through = NULL";

/// A summary of what a store holds, by which the copy is compared with the original.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub struct Migrated {
    pub stream_count: u64,
    pub record_count: u64,
    pub blob_count: u64,
    pub size_bytes: u64,
    /// The sum of the hashes of all items, which does not depend on their order.
    digest: u64,
}

impl Migrated {
    fn add(&mut self, item: &Item) -> Result<()> {
        match item {
            Item::Block { first_seq, records, .. } => {
                self.stream_count += u64::from(*first_seq == 1);
                self.record_count += lists::count(records)?;
            }
            Item::Blob { .. } => self.blob_count += 1,
            _ => {}
        }
        self.size_bytes += item.size_bytes() as u64;
        let mut hasher = DefaultHasher::new();
        item.hash(&mut hasher);
        self.digest = self.digest.wrapping_add(hasher.finish());
        Ok(())
    }
}

impl PostgresLog {
    /// Copies the store, reads the copy back and compares the two. Until that is done no node starts on the
    /// database, and a new attempt goes on from where the last one stopped. `report` is told the stage and
    /// its bytes so far.
    pub async fn migrate(
        source: &SledLog,
        url: &PostgresUrl,
        vault_key: &[u8; 32],
        report: impl Fn(&str, u64),
    ) -> Result<Migrated> {
        let mut connection = Database::standalone(url, "runstead migrate", 1)?.connection().await?;
        // This lock lasts as long as the connection, so that two attempts cannot run at once. All of
        // Runstead's advisory locks have the same first number.
        connection.batch_execute("SELECT pg_advisory_lock(1920298611, 2)").await?;
        source.flush_to_sled().await?;
        let cursor = begin(&mut connection, source, vault_key).await?;
        let was_finished = cursor.is_none();
        if let Some(cursor) = cursor {
            copy(&mut connection, source, cursor, &report).await?;
        }
        let original = summarise_source(source, &report).await?;
        if summarise_copy(&mut connection).await? == original {
            connection.batch_execute(MARK_FINISHED).await?;
            return Ok(original);
        }
        if was_finished {
            return Err(holds_another_log());
        }
        connection.batch_execute(START_OVER).await?;
        Err(StoreError::Fatal(
            "the copy differed from the store, and was discarded; run this again".to_owned(),
        ))
    }
}

fn holds_another_log() -> StoreError {
    StoreError::Fatal(
        "the database already holds a log, which is not this store as it is now; migrate into an empty one"
            .to_owned(),
    )
}

/// Creates the tables if need be, and returns the cursor after which to copy. `None` means that an earlier
/// attempt has finished.
async fn begin(connection: &mut Object, source: &SledLog, vault_key: &[u8; 32]) -> Result<Option<Vec<u8>>> {
    let transaction = connection.transaction().await?;
    let position = *source.position().borrow();
    transaction.batch_execute(schema::LOCK).await?;
    let found = Header::find(&*transaction).await?;
    if found.as_ref().is_some_and(|header| header.id != source.id()) {
        return Err(holds_another_log());
    }
    schema::prepare(&transaction, source.id(), Some(vault_key)).await?;
    let cursor = match found {
        Some(Header { migration: None, .. }) => None,
        Some(Header { migration: Some(progress), .. }) if progress.source_position == position => {
            Some(progress.cursor)
        }
        // The database is new, or the store has been written to since the last attempt.
        _ => {
            transaction.batch_execute(START_OVER).await?;
            transaction
                .execute("UPDATE runstead.log SET copying_position = $1", &[&(position as i64)])
                .await?;
            Some(Vec::new())
        }
    };
    transaction.commit().await?;
    Ok(cursor)
}

async fn copy(
    connection: &mut Object,
    source: &SledLog,
    after: Vec<u8>,
    report: &impl Fn(&str, u64),
) -> Result<()> {
    let mut items = source.items(after);
    let mut copied_bytes = 0;
    loop {
        let mut step = Vec::new();
        let mut last_cursor = None;
        let step_end = copied_bytes + STEP_BYTES;
        while copied_bytes < step_end
            && let Some((cursor, item)) = items.recv().await.transpose()?
        {
            last_cursor = Some(cursor);
            copied_bytes += item.size_bytes();
            step.push(item);
        }
        let Some(last_cursor) = last_cursor else { return Ok(()) };
        write_step(connection, step, &last_cursor).await?;
        report("copying", copied_bytes as u64);
    }
}

/// Stores some items, and the cursor of the last of them, in one transaction.
async fn write_step(connection: &mut Object, step: Vec<Item>, cursor: &[u8]) -> Result<()> {
    let transaction = connection.transaction().await?;
    // A batch leaves out the journal's items, so they are written separately.
    let mut journal_positions = Vec::new();
    let mut journal_values = Vec::new();
    let mut trimmed_through = 0;
    for item in &step {
        match item {
            Item::Journal { position, changes } => {
                journal_positions.push(*position as i64);
                journal_values.push(add_checksum("", &[], changes));
            }
            Item::TrimmedThrough(position) => trimmed_through = *position as i64,
            _ => {}
        }
    }
    // No node is running, so no shard is checked, and 0 stands in for the writing node's id.
    Batch::of(step)?.append(&transaction, 0, &ShardEpochs::none(), &[]).await?;
    transaction.batch_execute(MERGE_ALL).await?;
    let sql = "INSERT INTO runstead.journal SELECT unnest($1::bigint[]), 0, unnest($2::bytea[])";
    transaction.execute(sql, &[&journal_positions, &journal_values]).await?;
    let sql = "UPDATE runstead.log SET copied_through = $1, trimmed_through = greatest(trimmed_through, $2)";
    transaction.execute(sql, &[&cursor, &trimmed_through]).await?;
    transaction.commit().await?;
    Ok(())
}

async fn summarise_source(source: &SledLog, report: &impl Fn(&str, u64)) -> Result<Migrated> {
    let mut summary = Migrated::default();
    let mut items = source.items(Vec::new());
    while let Some((_, item)) = items.recv().await.transpose()? {
        summary.add(&item)?;
        report("checking", summary.size_bytes);
    }
    Ok(summary)
}

async fn summarise_copy(connection: &mut Object) -> Result<Migrated> {
    let snapshot = connection.transaction().await?;
    let (sender, mut items) = mpsc::channel(1);
    let mut summary = Migrated::default();
    let summarise = async {
        while let Some(Some(item)) = items.recv().await {
            summary.add(&item)?;
        }
        Ok(())
    };
    tokio::try_join!(send_all(&snapshot, sender), summarise)?;
    Ok(summary)
}
