//! A pool of connections to PostgreSQL, whose queries give up as soon as the database is known to be
//! unavailable, and the translation of PostgreSQL's errors.

use std::error::Error;

use deadpool_postgres::{Hook, HookError, Manager, Object, Pool, PoolError};
use tokio::sync::watch;
use tokio_postgres::{
    Row,
    error::SqlState,
    types::{FromSql, ToSql},
};

use super::PostgresUrl;
use crate::{Position, Result, StoreError};

/// Run on every new connection, whatever the server's defaults.
///
/// Sequential scans are off, because a plan that was made while a table was small would otherwise scan it for
/// as long as the connection lasts. A statement sees every commit before it, and a commit is synced on every
/// synchronous standby.
const SESSION_SETTINGS: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; \
    SET plan_cache_mode = force_generic_plan; SET default_transaction_isolation = 'read committed'; \
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') <> 'remote_apply'";

pub type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

/// For `query_raw`, which needs a type even for an empty list.
pub const NO_PARAMETERS: [i32; 0] = [];

/// A pool of connections, with a signal that cancels its queries while the database is unavailable.
pub struct Database {
    pool: Pool,
    /// Why the database is unavailable, for as long as it is. The task that renews the lease decides that.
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
        let apply_settings = Hook::async_fn(|client, _| {
            Box::pin(async { client.batch_execute(SESSION_SETTINGS).await.map_err(HookError::Backend) })
        });
        let pool = Pool::builder(Manager::new(config, url.tls.clone()))
            .max_size(size)
            .post_create(apply_settings)
            .build()
            .map_err(|cause| StoreError::Io(cause.to_string()))?;
        Ok(Self { pool, problem })
    }

    /// A pool that is never told that the database is unavailable, so its queries always try.
    pub fn standalone(url: &PostgresUrl, name: &str, size: usize) -> Result<Self> {
        let (_, never_a_problem) = watch::channel(None);
        Self::new(url, name, size, never_a_problem)
    }

    pub async fn connection(&self) -> Result<Object> {
        self.pool.get().await.map_err(|cause| match cause {
            PoolError::Backend(cause) | PoolError::PostCreateHook(HookError::Backend(cause)) => cause.into(),
            other => StoreError::Unavailable(other.to_string()),
        })
    }

    /// Makes later queries open new connections, for when the pooled ones may be dead.
    pub fn close_idle_connections(&self) {
        self.pool.retain(|_, _| false);
    }

    /// Runs `work`, and cancels it with an error as soon as the database is known to be unavailable.
    pub async fn while_available<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut problems = self.problem.clone();
        // This returns `None` in a standalone pool, and the branch below is then disabled.
        let problem = async { problems.wait_for(Option::is_some).await.ok()?.clone() };
        tokio::select! {
            biased;
            Some(problem) = problem => Err(problem),
            outcome = work => outcome,
        }
    }

    pub async fn query(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        self.while_available(async {
            let connection = self.connection().await?;
            let statement = connection.prepare_cached(sql).await?;
            Ok(connection.query(&statement, parameters).await?)
        })
        .await
    }

    /// The first column of the first row. `None` if there is no row, or the column is null.
    pub async fn optional_value<T>(&self, sql: &str, parameters: Parameters<'_>) -> Result<Option<T>>
    where
        T: for<'a> FromSql<'a>,
    {
        match self.query(sql, parameters).await?.first() {
            Some(row) => Ok(row.try_get(0)?),
            None => Ok(None),
        }
    }

    /// The first column of the first row, for a query that always has one.
    pub async fn value<T>(&self, sql: &str, parameters: Parameters<'_>) -> Result<T>
    where
        T: for<'a> FromSql<'a>,
    {
        let value = self.optional_value(sql, parameters).await?;
        value.ok_or_else(|| {
            StoreError::Corrupt(format!("the database is damaged (`{sql}` gives nothing); restore a backup"))
        })
    }

    /// The journal's last position, with the commits of every node.
    pub async fn journal_end(&self) -> Result<Position> {
        let end: i64 = self.value("SELECT runstead.journal_end()", &[]).await?;
        Ok(end as u64)
    }
}

/// The message of an error's cause, which says more than the driver's own message.
pub fn root_cause(error: &tokio_postgres::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(cause: tokio_postgres::Error) -> Self {
        let Some(refusal) = cause.as_db_error() else { return Self::Unavailable(root_cause(&cause)) };
        if *refusal.code() == SqlState::DISK_FULL {
            return Self::DatabaseFull;
        }
        // Only the message is kept, because the error's details would quote keys and values.
        let message = refusal.message().to_owned();
        // The first two characters of an SQLSTATE are its class.
        match refusal.code().code().get(..2) {
            // These can be temporary: a lost connection (08), a conflict (23, 40, 55), a standby (25), a lack
            // of resources (53), a shutdown (57), and a shard that another node has taken (P0).
            Some("08" | "23" | "25" | "40" | "53" | "55" | "57" | "P0") => Self::Unavailable(message),
            Some("XX") => Self::Corrupt(format!("the database is damaged ({message}); restore a backup")),
            _ => Self::Io(format!("the database refuses: {message}")),
        }
    }
}
