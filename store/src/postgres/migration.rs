//! Copying a sled store into an empty database, with its identity and positions, so that cursors stay valid.

use std::hash::{DefaultHasher, Hash, Hasher};

use deadpool_postgres::Object;
use tokio::sync::mpsc;

use super::{
    PostgresLog, PostgresUrl,
    database::Database,
    entries::{Batch, Fences, sealed, send_all},
    loose::FILE_ALL,
    schema::{self, Header},
};
use crate::{Log, Result, SledLog, StoreError, entry::Entry, lists};

/// Each step is a transaction, which also notes how far the copy has come.
const STEP_BYTES: usize = 2 << 20;

const START_OVER: &str = "TRUNCATE runstead.streams, runstead.tombstones, runstead.runs, runstead.keyed_rows, runstead.receipts, \
    runstead.due, runstead.blobs, runstead.links, runstead.journal; UPDATE runstead.log SET trimmed_through = 0, copied_through = ''";

/// What a store holds.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub struct Migrated {
    pub stream_count: u64,
    pub record_count: u64,
    pub blob_count: u64,
    pub size_bytes: u64,
    /// Of all entries, in any order.
    digest: u64,
}

impl Migrated {
    fn count(&mut self, entry: &Entry) {
        if let Entry::Run { first_seq, records, .. } = entry {
            self.stream_count += u64::from(*first_seq == 1);
            self.record_count += lists::items(records.clone()).count() as u64;
        }
        self.blob_count += u64::from(matches!(entry, Entry::Blob { .. }));
        self.size_bytes += entry.size_bytes() as u64;
        let mut hasher = DefaultHasher::new();
        entry.hash(&mut hasher);
        self.digest = self.digest.wrapping_add(hasher.finish());
    }
}

impl PostgresLog {
    /// Copies, reads the copy back and compares. Until then no node starts on the database, and an
    /// attempt goes on from where the last one stopped. `report` is told the stage and its bytes so far.
    pub async fn migrate(
        source: &SledLog,
        url: &PostgresUrl,
        vault_key: &[u8; 32],
        report: impl Fn(&str, u64),
    ) -> Result<Migrated> {
        let mut connection = Database::alone(url, "runstead migrate", 1)?.connection().await?;
        // It lasts as long as the connection, so that two attempts cannot run at once.
        connection.batch_execute("SELECT pg_advisory_lock(1920298611, 2)").await?;
        source.settle().await?;
        let unfinished = begin(&mut connection, source, vault_key).await?;
        if let Some(after) = unfinished.clone() {
            copy(&mut connection, source, after, &report).await?;
        }
        let (mut original, mut entries) = (Migrated::default(), source.entries(Vec::new()));
        while let Some((_, entry)) = entries.recv().await.transpose()? {
            original.count(&entry);
            report("checking", original.size_bytes);
        }
        match (read_back(&mut connection).await? == original, unfinished) {
            (true, _) => {
                connection
                    .batch_execute("UPDATE runstead.log SET copying_position = NULL, copied_through = NULL")
                    .await?
            }
            (false, None) => return Err(occupied()),
            (false, Some(_)) => {
                connection.batch_execute(START_OVER).await?;
                return Err(StoreError::Unfit(
                    "the copy differed from the store, and was discarded; run this again".to_owned(),
                ));
            }
        }
        Ok(original)
    }
}

fn occupied() -> StoreError {
    StoreError::Unfit(
        "the database already holds a log, which is not this store as it is now; migrate into an empty one"
            .to_owned(),
    )
}

/// The place after which to copy, or `None` if an earlier attempt has finished.
async fn begin(connection: &mut Object, source: &SledLog, vault_key: &[u8; 32]) -> Result<Option<Vec<u8>>> {
    let (transaction, position) = (connection.transaction().await?, *source.position().borrow());
    transaction.batch_execute(schema::LOCK).await?;
    let found = Header::find(&*transaction).await?;
    if found.as_ref().is_some_and(|header| header.id != source.id()) {
        return Err(occupied());
    }
    schema::prepare(&transaction, source.id(), Some(vault_key)).await?;
    let after = match found.map(|header| header.copying) {
        Some(None) => None,
        Some(Some((copying_position, after))) if copying_position == position => Some(after),
        _ => {
            transaction.batch_execute(START_OVER).await?;
            transaction
                .execute("UPDATE runstead.log SET copying_position = $1", &[&(position as i64)])
                .await?;
            Some(Vec::new())
        }
    };
    transaction.commit().await?;
    Ok(after)
}

async fn copy(
    connection: &mut Object,
    source: &SledLog,
    after: Vec<u8>,
    report: &impl Fn(&str, u64),
) -> Result<()> {
    let (mut entries, mut copied_bytes) = (source.entries(after), 0);
    loop {
        let (mut step, mut last_place, step_end) = (Vec::new(), None, copied_bytes + STEP_BYTES);
        while copied_bytes < step_end
            && let Some((place, entry)) = entries.recv().await.transpose()?
        {
            (last_place, copied_bytes) = (Some(place), copied_bytes + entry.size_bytes());
            step.push(entry);
        }
        let Some(last_place) = last_place else { return Ok(()) };
        let (transaction, mut journal, mut trimmed_through) =
            (connection.transaction().await?, (Vec::new(), Vec::new()), 0);
        for entry in &step {
            match entry {
                Entry::Journal { position, changes } => {
                    journal.extend([(*position as i64, sealed("", &[], changes))])
                }
                Entry::TrimmedThrough(position) => trimmed_through = *position as i64,
                _ => {}
            }
        }
        Batch::of(step).append(&transaction, 0, &Fences::none(), &[]).await?;
        transaction.batch_execute(FILE_ALL).await?;
        transaction
            .execute(
                "INSERT INTO runstead.journal SELECT unnest($1::bigint[]), 0, unnest($2::bytea[])",
                &[&journal.0, &journal.1],
            )
            .await?;
        let sql =
            "UPDATE runstead.log SET copied_through = $1, trimmed_through = greatest(trimmed_through, $2)";
        transaction.execute(sql, &[&last_place, &trimmed_through]).await?;
        transaction.commit().await?;
        report("copying", copied_bytes as u64);
    }
}

async fn read_back(connection: &mut Object) -> Result<Migrated> {
    let (snapshot, (sender, mut entries), mut copy) =
        (connection.transaction().await?, mpsc::channel(1), Migrated::default());
    let count = async {
        while let Some(Some(entry)) = entries.recv().await {
            copy.count(&entry);
        }
    };
    tokio::join!(send_all(&snapshot, sender), count).0.map(|()| copy)
}
