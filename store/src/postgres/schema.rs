//! Creates and upgrades the tables. It refuses a database that this node must not use: one with a newer
//! schema, another vault key, an unsuitable encoding or an unfinished migration from sled.

use hmac::{Hmac, Mac};
use tokio_postgres::{GenericClient, Transaction};
use uuid::Uuid;

use crate::{LogId, Result, StoreError};

/// Schema version N is the result of the first N of these scripts. One that has been released never changes.
const MIGRATIONS: [&str; 2] = [include_str!("schema/1.sql"), include_str!("schema/2.sql")];
/// An advisory lock that makes nodes which start together take turns. The number is "runs" in ASCII.
pub const LOCK: &str = "SELECT pg_advisory_xact_lock(1920298611, 0)";

/// The one row of `runstead.log`.
pub struct Header {
    pub id: LogId,
    pub version: usize,
    /// An HMAC made with the vault key. It tells whether a node has the right key, and does not reveal the
    /// key.
    pub key_check: Vec<u8>,
    /// Whether any node has ever started on this database.
    pub has_served: bool,
    /// Set while a sled store is being copied in.
    pub migration: Option<MigrationProgress>,
}

pub struct MigrationProgress {
    /// The end of the sled store's journal when the copy began.
    pub source_position: u64,
    /// The cursor of the last item that has been copied.
    pub cursor: Vec<u8>,
}

fn key_check(key: &[u8; 32]) -> Vec<u8> {
    let mac = <Hmac<sha2::Sha256> as Mac>::new_from_slice(key).expect("HMAC takes a key of any size");
    mac.chain_update(b"key check").finalize().into_bytes().to_vec()
}

/// A random number that tells apart any two restores, even of one backup. The low bits of a version 7 UUID
/// are random.
pub fn fresh_incarnation() -> i64 {
    (Uuid::now_v7().as_u128() as u32).into()
}

impl Header {
    /// `None` if the database has no log.
    pub async fn find(client: &impl GenericClient) -> Result<Option<Self>> {
        // Unlike a cast to `regclass`, this sees a table that was made while the lock was awaited.
        let sql = "SELECT FROM pg_tables WHERE schemaname = 'runstead' AND tablename = 'log'";
        if client.query(sql, &[]).await?.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self::read(client).await?))
    }

    pub async fn read(client: &impl GenericClient) -> Result<Self> {
        let row = client.query_typed_one("SELECT * FROM runstead.log", &[]).await?;
        let version = row.try_get::<_, i32>("schema_version")? as usize;
        if version > MIGRATIONS.len() {
            return Err(StoreError::Fatal(format!(
                "the database has schema version {version}, newer than the {} that this runstead knows; upgrade runstead",
                MIGRATIONS.len()
            )));
        }
        let origin = Uuid::from_slice(row.try_get("origin")?).map_err(|_| {
            StoreError::Corrupt(
                "the database is damaged (the log's origin is no UUID); restore a backup".to_owned(),
            )
        })?;
        let source_position: Option<i64> = row.try_get("copying_position")?;
        let cursor: Option<Vec<u8>> = row.try_get("copied_through")?;
        let migration = source_position
            .zip(cursor)
            .map(|(position, cursor)| MigrationProgress { source_position: position as u64, cursor });
        Ok(Self {
            id: LogId { origin, incarnation: row.try_get::<_, i64>("incarnation")? as u32 },
            version,
            key_check: row.try_get("key_check")?,
            has_served: row.try_get("has_served")?,
            migration,
        })
    }

    fn require_key(&self, key: &[u8; 32]) -> Result<()> {
        if self.key_check != key_check(key) {
            let message = "the vault key is not the one that this database was set up with; give every node the same RUNSTEAD_VAULT_KEY";
            return Err(StoreError::Fatal(message.to_owned()));
        }
        Ok(())
    }

    pub fn require_no_migration(&self) -> Result<()> {
        if self.migration.is_some() {
            let message =
                "the database holds an unfinished migration; run `runstead migrate` again to complete it";
            return Err(StoreError::Fatal(message.to_owned()));
        }
        Ok(())
    }
}

/// Creates the tables or brings them to this version, under the lock. `id` is used if the log is new. Without
/// a vault key, the log must exist already.
pub async fn prepare(transaction: &Transaction<'_>, id: LogId, key: Option<&[u8; 32]>) -> Result<Header> {
    transaction.batch_execute(LOCK).await?;
    let found = Header::find(transaction).await?;
    match (&found, key) {
        (Some(header), Some(key)) => header.require_key(key)?,
        (None, None) => return Err(StoreError::Fatal("the database has no log".to_owned())),
        _ => {}
    }
    let encoding: String = transaction.query_one("SHOW server_encoding", &[]).await?.try_get(0)?;
    if !["UTF8", "SQL_ASCII"].contains(&&*encoding) {
        return Err(StoreError::Fatal(format!(
            "the database's encoding is {encoding}; create one with ENCODING 'UTF8'"
        )));
    }
    let version = found.map_or(0, |header| header.version);
    for migration in &MIGRATIONS[version..] {
        transaction.batch_execute(migration).await?;
    }
    if version < MIGRATIONS.len() {
        let sql = "INSERT INTO runstead.log (schema_version, origin, incarnation, key_check) VALUES ($1, $2, $3, $4) \
                   ON CONFLICT (is_only) DO UPDATE SET schema_version = $1";
        let latest = MIGRATIONS.len() as i32;
        let origin = id.origin.as_bytes().as_slice();
        // Without a key the row exists already, and the statement leaves its check as it is.
        let check = key.map(key_check).unwrap_or_default();
        transaction.execute(sql, &[&latest, &origin, &i64::from(id.incarnation), &check]).await?;
    }
    Header::read(transaction).await
}
