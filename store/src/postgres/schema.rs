//! Creating and upgrading the tables, and refusing those that this node must not touch.

use hmac::{Hmac, Mac};
use tokio_postgres::{GenericClient, Transaction};
use uuid::Uuid;

use crate::{LogId, Result, StoreError};

/// Version N is the first N of these. One that has been released never changes.
const MIGRATIONS: [&str; 2] = [include_str!("schema/1.sql"), include_str!("schema/2.sql")];
/// Makes nodes that start together take turns.
pub const LOCK: &str = "SELECT pg_advisory_xact_lock(1920298611, 0)";

/// The one row of `runstead.log`.
pub struct Header {
    pub id: LogId,
    pub version: usize,
    pub key_check: Vec<u8>,
    pub has_served: bool,
    /// The position of the sled store that is being copied in, and how far that has come.
    pub copying: Option<(u64, Vec<u8>)>,
}

pub fn key_check(key: &[u8; 32]) -> Vec<u8> {
    let mac = <Hmac<sha2::Sha256> as Mac>::new_from_slice(key).expect("HMAC takes a key of any size");
    mac.chain_update(b"key check").finalize().into_bytes().to_vec()
}

/// Tells apart any two restores, even of one backup.
pub fn fresh_incarnation() -> i64 {
    (Uuid::now_v7().as_u128() as u32).into()
}

impl Header {
    /// `None` if the database has no log.
    pub async fn find(client: &impl GenericClient) -> Result<Option<Self>> {
        // Unlike a cast to `regclass`, this sees a table that was made while the lock was awaited.
        let sql = "SELECT FROM pg_tables WHERE schemaname = 'runstead' AND tablename = 'log'";
        if client.query(sql, &[]).await?.is_empty() { Ok(None) } else { Self::read(client).await.map(Some) }
    }

    pub async fn read(client: &impl GenericClient) -> Result<Self> {
        let row = client.query_typed_one("SELECT * FROM runstead.log", &[]).await?;
        let version = row.try_get::<_, i32>("schema_version")? as usize;
        if version > MIGRATIONS.len() {
            return Err(StoreError::Unfit(format!(
                "the database has schema version {version}, newer than the {} that this runstead knows; upgrade runstead",
                MIGRATIONS.len()
            )));
        }
        let origin = Uuid::from_slice(row.try_get("origin")?).unwrap_or_default();
        let copying_position: Option<i64> = row.try_get("copying_position")?;
        Ok(Self {
            id: LogId { origin, incarnation: row.try_get::<_, i64>("incarnation")? as u32 },
            version,
            key_check: row.try_get("key_check")?,
            has_served: row.try_get("has_served")?,
            copying: copying_position.map(|position| position as u64).zip(row.try_get("copied_through")?),
        })
    }

    pub fn require_key(&self, key: &[u8; 32]) -> Result<()> {
        let message = "the vault key is not the one that this database was set up with; give every node the same RUNSTEAD_VAULT_KEY";
        if self.key_check == key_check(key) { Ok(()) } else { Err(StoreError::Unfit(message.to_owned())) }
    }

    pub fn require_whole(&self) -> Result<()> {
        let message =
            "the database holds an unfinished migration; run `runstead migrate` again to complete it";
        if self.copying.is_none() { Ok(()) } else { Err(StoreError::Unfit(message.to_owned())) }
    }
}

/// Brings the tables to this version under the lock. `id` is for a log that has to be created.
pub async fn prepare(transaction: &Transaction<'_>, id: LogId, key: Option<&[u8; 32]>) -> Result<Header> {
    transaction.batch_execute(LOCK).await?;
    let found = Header::find(transaction).await?;
    match (&found, key) {
        (Some(header), Some(key)) => header.require_key(key)?,
        (None, None) => return Err(StoreError::Unfit("the database has no log".to_owned())),
        _ => {}
    }
    let encoding: String = transaction.query_one("SHOW server_encoding", &[]).await?.try_get(0)?;
    if !["UTF8", "SQL_ASCII"].contains(&&*encoding) {
        return Err(StoreError::Unfit(format!(
            "the database's encoding is {encoding}; create one with ENCODING 'UTF8'"
        )));
    }
    let (version, latest) = (found.map_or(0, |header| header.version), MIGRATIONS.len() as i32);
    for migration in &MIGRATIONS[version..] {
        transaction.batch_execute(migration).await?;
    }
    if version < MIGRATIONS.len() {
        let sql = "INSERT INTO runstead.log (schema_version, origin, incarnation, key_check) VALUES ($1, $2, $3, $4) \
                   ON CONFLICT (is_only) DO UPDATE SET schema_version = $1";
        transaction
            .execute(
                sql,
                &[
                    &latest,
                    &&id.origin.as_bytes()[..],
                    &i64::from(id.incarnation),
                    &key.map(key_check).unwrap_or_default(),
                ],
            )
            .await?;
    }
    Header::read(transaction).await
}
