//! Connections, and calls that give up as soon as the database is known to be away.

use std::error::Error;

use deadpool_postgres::{Hook, HookError, Manager, Object, Pool, PoolError};
use tokio::sync::watch;
use tokio_postgres::{Row, error::SqlState, types::ToSql};

use super::PostgresUrl;
use crate::{Result, StoreError};

/// A plan that was made while a table was small would otherwise scan it for as long as the
/// connection lasts. Whatever the server's defaults, a commit is synced on every synchronous standby, and a
/// statement sees all before it.
const SESSION: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; \
    SET plan_cache_mode = force_generic_plan; SET default_transaction_isolation = 'read committed'; \
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') <> 'remote_apply'";

pub type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

pub struct Database {
    pool: Pool,
    problem: watch::Receiver<Option<StoreError>>,
}

impl Database {
    /// `name` is what `pg_stat_activity` shows.
    pub fn new(
        url: &PostgresUrl,
        name: &str,
        size: usize,
        problem: watch::Receiver<Option<StoreError>>,
    ) -> Result<Self> {
        let mut config = url.config.clone();
        config.application_name(name);
        let prepare = Hook::async_fn(|client, _| {
            Box::pin(async { client.batch_execute(SESSION).await.map_err(HookError::Backend) })
        });
        let pool =
            Pool::builder(Manager::new(config, url.tls.clone())).max_size(size).post_create(prepare).build();
        Ok(Self { pool: pool.map_err(|cause| StoreError::Io(cause.to_string()))?, problem })
    }

    /// One that nothing declares to be away.
    pub fn alone(url: &PostgresUrl, name: &str, size: usize) -> Result<Self> {
        Self::new(url, name, size, watch::channel(None).1)
    }

    pub async fn connection(&self) -> Result<Object> {
        self.pool.get().await.map_err(|cause| match cause {
            PoolError::Backend(cause) | PoolError::PostCreateHook(HookError::Backend(cause)) => cause.into(),
            other => StoreError::Away(other.to_string()),
        })
    }

    /// They may lead nowhere by now.
    pub fn forget_connections(&self) {
        self.pool.retain(|_, _| false);
    }

    pub async fn unless_away<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut problem = self.problem.clone();
        let away = async { problem.wait_for(Option::is_some).await.ok().and_then(|problem| problem.clone()) };
        tokio::select! {
            biased;
            Some(problem) = away => Err(problem),
            outcome = work => outcome,
        }
    }

    pub async fn query(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        self.unless_away(async {
            let connection = self.connection().await?;
            Ok(connection.query(&connection.prepare_cached(sql).await?, parameters).await?)
        })
        .await
    }

    /// The first column of the first row, unless that is missing or null.
    pub async fn value<T>(&self, sql: &str, parameters: Parameters<'_>) -> Result<Option<T>>
    where
        T: for<'a> tokio_postgres::types::FromSql<'a>,
    {
        Ok(self.query(sql, parameters).await?.first().map(|row| row.try_get(0)).transpose()?.flatten())
    }
}

pub fn root_cause(error: &tokio_postgres::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(cause: tokio_postgres::Error) -> Self {
        let Some(refusal) = cause.as_db_error() else { return Self::Away(root_cause(&cause)) };
        // Its details would quote keys and values.
        let message = refusal.message().to_owned();
        match refusal.code().code().get(..2) {
            _ if *refusal.code() == SqlState::DISK_FULL => Self::DatabaseFull,
            // Connections, conflicts, standbys, resources, shutdowns, and the fence.
            Some("08" | "23" | "25" | "40" | "53" | "55" | "57" | "P0") => Self::Away(message),
            Some("XX") => Self::Corrupt(format!("the database is damaged ({message}); restore a backup")),
            _ => Self::Io(format!("the database refuses: {message}")),
        }
    }
}
