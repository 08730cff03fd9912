//! Errors of the store and of stored data, as callers are told them.

use runstead_proto::{
    Result, StreamName,
    v1::{Error, Reason},
};
use runstead_store::StoreError;

/// What a caller is told about a storage error.
pub fn stored(error: StoreError) -> Error {
    let reason = match &error {
        StoreError::Purged(_) => Reason::Purged,
        StoreError::DiskFull { .. } | StoreError::DatabaseFull => Reason::DiskFull,
        StoreError::Corrupt(_) => Reason::Corrupt,
        StoreError::Trimmed(_) => Reason::CursorExpired,
        StoreError::Busy => Reason::WrongState,
        StoreError::Fenced(_)
        | StoreError::Gap { .. }
        | StoreError::MissingBlob(_)
        | StoreError::Unavailable(_)
        | StoreError::Closed => Reason::Unavailable,
        _ => Reason::Internal,
    };
    Error::new(reason, error.to_string())
}

pub fn stopping() -> Error {
    Error::new(Reason::Unavailable, "the gateway is stopping; try again shortly")
}

/// The error for a spawned task that did not finish: it panicked, or the runtime is shutting down.
pub fn task_failed(cause: tokio::task::JoinError) -> Error {
    if cause.is_panic() {
        return Error::new(Reason::Internal, "the call hit a bug; the gateway's log has the details");
    }
    stopping()
}

pub fn corrupt(what: impl std::fmt::Display, cause: impl std::fmt::Display) -> Error {
    Error::new(Reason::Corrupt, format!("{what} cannot be read: {cause}; run `runstead verify`"))
}

pub fn corrupt_record(stream: &StreamName, seq: u64, cause: impl std::fmt::Display) -> Error {
    corrupt(format_args!("record {seq} of {stream}"), cause)
}

pub fn missing(stream: &StreamName, seq: u64) -> Error {
    corrupt_record(stream, seq, "it is missing")
}

/// Logs a failure of background work that will be tried again. An outage is logged only at the debug level,
/// because the store has already reported it.
pub fn report(what: impl std::fmt::Display, error: &Error) {
    match error.reason() {
        Reason::Unavailable => tracing::debug!(%error, "{what}"),
        _ => tracing::error!(%error, "{what}"),
    }
}

/// Splits a command's outcome for work that is retried. The outer error is a failure that may pass, and
/// the inner one a refusal, which is a result.
pub fn retry_on_failure<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(error) if error.is_failure() && error.reason() != Reason::Corrupt => Err(error),
        outcome => Ok(outcome),
    }
}

/// For a field that Runstead itself always writes.
pub fn stored_field<T>(what: &str, field: Option<T>) -> Result<T> {
    field.ok_or_else(|| corrupt(what, "it is missing"))
}
