//! The errors of every back end.

use std::{io, path::PathBuf};

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// Why the store could not do something. One error can fail a whole group of commits, hence `Clone`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("{0} has a newer writer, or an earlier commit of this one failed")]
    Fenced(String),
    #[error("a commit to {stream} starts at seq {first_seq}, but the stream ends at {head}")]
    Gap { stream: String, first_seq: u64, head: u64 },
    #[error("{0} was purged")]
    Purged(String),
    #[error("blob {0} is not in the store")]
    MissingBlob(String),
    #[error("the journal no longer reaches back to position {0}")]
    Trimmed(u64),
    #[error(
        "the disk is full ({free_bytes} bytes free, {needed_bytes} needed), so nothing was written; \
         free some space and try again"
    )]
    DiskFull { free_bytes: u64, needed_bytes: u64 },
    #[error(
        "a write failed ({0}); all that was acknowledged is safe, but writes need a restart of the gateway"
    )]
    Stopped(String),
    #[error("{0}")]
    Corrupt(String),
    #[error("{} is in use by another runstead process; stop it, or choose another RUNSTEAD_HOME", .0.display())]
    Locked(PathBuf),
    #[error(
        "{} has format version {found}, newer than the {supported} that this runstead reads; upgrade runstead",
        path.display()
    )]
    NewerFormat { path: PathBuf, found: u32, supported: u32 },
    #[error("{} already holds a store; restore into an empty RUNSTEAD_HOME", .0.display())]
    Exists(PathBuf),
    #[error("a backup is running; try again when it has finished")]
    Busy,
    #[error("the database is not available: {0}")]
    Unavailable(String),
    #[error("the database's disk is full, so nothing was written; free some space and try again")]
    DatabaseFull,
    /// This process cannot use the database, and trying again would not help.
    #[error("{0}")]
    Fatal(String),
    #[error("the store is closed")]
    Closed,
    #[error("{0}")]
    Io(String),
}

impl StoreError {
    pub(crate) fn missing_record(stream: &str, seq: u64) -> Self {
        Self::Corrupt(format!("{stream} lacks record {seq}, yet has later ones"))
    }

    pub(crate) fn damaged_block(stream: &str, first_seq: u64) -> Self {
        Self::Corrupt(format!("{stream} fails its checksum at record {first_seq}"))
    }
}

impl From<io::Error> for StoreError {
    fn from(cause: io::Error) -> Self {
        Self::Io(cause.to_string())
    }
}

impl From<sled::Error> for StoreError {
    fn from(cause: sled::Error) -> Self {
        match cause {
            sled::Error::Corruption { .. } => {
                Self::Corrupt(format!("the database is damaged ({cause}); restore a backup"))
            }
            _ => Self::Io(cause.to_string()),
        }
    }
}
