//! The store's folder: its lock, its format version, and opening sled safely inside it.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
};

use uuid::Uuid;

use crate::{LogId, Result, StoreError};

pub const FORMAT_VERSION: u32 = 2;

/// The folder `store` inside a data folder, locked against other processes.
pub struct Folder {
    pub path: PathBuf,
    _lock: File,
}

impl Folder {
    /// Changes nothing when the store is in use or of a newer format.
    pub fn lock(home: &Path) -> Result<Self> {
        let path = home.join("store");
        if path.exists() {
            read_id(&path)?;
        }
        fs::create_dir_all(home).map_err(at(home))?;
        // Locking the folder itself needs no file, so it also works on a full disk.
        let lock = File::open(home).map_err(at(home))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(StoreError::Locked(home.to_owned())),
            Err(TryLockError::Error(cause)) => Err(at(home)(cause)),
        }
    }

    /// Builds a store beside its final place and then renames it, because sled cannot open one
    /// whose creation was cut short. `fill` gets the new folder and gives the log's identity.
    pub fn create(&self, fill: impl FnOnce(&Path, &sled::Db) -> Result<LogId>) -> Result<()> {
        let draft = self.path.with_extension("new");
        if draft.exists() {
            fs::remove_dir_all(&draft).map_err(at(&draft))?;
        }
        let built = build(&draft, fill);
        if built.is_err() {
            drop(fs::remove_dir_all(&draft));
        }
        built?;
        fs::rename(&draft, &self.path).map_err(at(&self.path))?;
        self.path.ancestors().skip(1).take(2).filter(|path| path.exists()).try_for_each(sync)
    }
}

fn build(draft: &Path, fill: impl FnOnce(&Path, &sled::Db) -> Result<LogId>) -> Result<()> {
    const CACHE_BYTES: u64 = 64 << 20;
    fs::create_dir_all(draft.join("blobs")).map_err(at(draft))?;
    let db = open_sled(&draft.join("log"), CACHE_BYTES)?;
    let id = fill(draft, &db)?;
    db.flush()?;
    drop(db);
    write_format(draft, id)?;
    sync_sled(&draft.join("log"))?;
    draft.parent().map_or(Ok(()), sync)
}

fn format_text(id: LogId) -> String {
    format!("runstead-store {FORMAT_VERSION}\n{} {}\n", id.origin, id.incarnation)
}

/// From then on, an older release refuses the store.
pub fn write_format(store: &Path, id: LogId) -> Result<()> {
    let path = store.join("format");
    if fs::read_to_string(&path).is_ok_and(|text| text == format_text(id)) {
        return Ok(());
    }
    replace_file(&path, format_text(id).as_bytes())
}

/// Whole or not at all, and durable on return.
pub fn replace_file(path: &Path, content: &[u8]) -> Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft).map_err(at(&draft))?;
    file.write_all(content).and_then(|()| file.sync_all()).map_err(at(&draft))?;
    fs::rename(&draft, path).map_err(at(path))?;
    path.parent().map_or(Ok(()), sync)
}

pub fn read_id(store: &Path) -> Result<LogId> {
    let path = store.join("format");
    let text = fs::read_to_string(&path).map_err(at(&path))?;
    let malformed = || StoreError::Corrupt(format!("{} is not a Runstead format file", path.display()));
    let mut words = text.strip_prefix("runstead-store").ok_or_else(malformed)?.split_whitespace();
    let found = words.next().and_then(|word| word.parse().ok()).ok_or_else(malformed)?;
    if found > FORMAT_VERSION {
        return Err(StoreError::NewerFormat { path: store.to_owned(), found, supported: FORMAT_VERSION });
    }
    let origin = words.next().and_then(|word| Uuid::parse_str(word).ok()).ok_or_else(malformed)?;
    let incarnation = words.next().and_then(|word| word.parse().ok()).ok_or_else(malformed)?;
    Ok(LogId { origin, incarnation })
}

pub fn open_sled(path: &Path, cache_bytes: u64) -> Result<sled::Db> {
    // A kill during an earlier open leaves these half written, and sled then reports corruption.
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        if entry.path().extension().is_some_and(|extension| extension == "generating") {
            fs::remove_file(entry.path()).map_err(at(&entry.path()))?;
        }
    }
    let config = sled::Config::new().path(path).cache_capacity(cache_bytes).flush_every_ms(None);
    let db = unpanicking(|| open_once_unlocked(&config))?;
    // What a killed process wrote but never synced is visible from now on, so it must be durable.
    db.flush()?;
    sync_sled(path)?;
    Ok(db)
}

/// sled panics on some kinds of damage.
pub fn unpanicking<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let damaged = |_| Err(StoreError::Corrupt("the database is damaged; restore a backup".to_owned()));
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(damaged)
}

/// sled's background threads can hold its file lock for a moment after this process dropped a `Db`.
fn open_once_unlocked(config: &sled::Config) -> Result<sled::Db> {
    for _ in 0..200 {
        match config.open() {
            Err(sled::Error::Io(cause)) if cause.to_string().contains("could not acquire lock") => {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
            outcome => return Ok(outcome?),
        }
    }
    Ok(config.open()?)
}

/// Version 1 could leave pages in files of their own, which sled never syncs.
pub fn sync_sled(path: &Path) -> Result<()> {
    for folder in [&path.join("blobs"), path] {
        for entry in fs::read_dir(folder).map_err(at(folder))? {
            sync(&entry?.path())?;
        }
    }
    sync(path)?;
    path.parent().map_or(Ok(()), sync)
}

pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(at(path))
}

/// Adds the path to an I/O error.
pub fn at(path: &Path) -> impl Fn(io::Error) -> StoreError {
    move |cause| StoreError::Io(format!("{}: {cause}", path.display()))
}
