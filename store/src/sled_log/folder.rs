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
    /// Takes the lock. If the store is in use or of a newer format, it fails without changing anything.
    pub fn lock(home: &Path) -> Result<Self> {
        let path = home.join("store");
        if path.exists() {
            read_id(&path)?;
        }
        fs::create_dir_all(home).map_err(with_path(home))?;
        // Locking the folder itself needs no file, so it also works on a full disk.
        let lock = File::open(home).map_err(with_path(home))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(StoreError::Locked(home.to_owned())),
            Err(TryLockError::Error(cause)) => Err(with_path(home)(cause)),
        }
    }

    /// Builds a store beside its final place and then renames it, because sled cannot open one
    /// whose creation was cut short. `fill` gets the new folder and returns the log's identity.
    pub fn create(&self, fill: impl FnOnce(&Path, &sled::Db) -> Result<LogId>) -> Result<()> {
        let new_store = self.path.with_extension("new");
        if new_store.exists() {
            fs::remove_dir_all(&new_store).map_err(with_path(&new_store))?;
        }
        if let Err(error) = build(&new_store, fill) {
            // The first error is the one to report, and the next attempt removes what is left.
            let _ = fs::remove_dir_all(&new_store);
            return Err(error);
        }
        fs::rename(&new_store, &self.path).map_err(with_path(&self.path))?;
        // The data folder may be new as well, so its parent is synced too.
        for folder in self.path.ancestors().skip(1).take(2) {
            if folder.exists() {
                sync(folder)?;
            }
        }
        Ok(())
    }
}

fn build(new_store: &Path, fill: impl FnOnce(&Path, &sled::Db) -> Result<LogId>) -> Result<()> {
    const CACHE_BYTES: u64 = 64 << 20;
    fs::create_dir_all(new_store.join("blobs")).map_err(with_path(new_store))?;
    let db = open_sled(&new_store.join("log"), CACHE_BYTES)?;
    let id = fill(new_store, &db)?;
    db.flush()?;
    drop(db);
    write_format(new_store, id)?;
    sync_sled(&new_store.join("log"))?;
    sync_parent(new_store)
}

fn format_text(id: LogId) -> String {
    format!("runstead-store {FORMAT_VERSION}\n{} {}\n", id.origin, id.incarnation)
}

/// Records the current format version and the log's identity. From then on, a release that knows only an
/// older format refuses the store.
pub fn write_format(store: &Path, id: LogId) -> Result<()> {
    let path = store.join("format");
    if fs::read_to_string(&path).is_ok_and(|text| text == format_text(id)) {
        return Ok(());
    }
    replace_file(&path, format_text(id).as_bytes())
}

/// Replaces a file atomically, and durably on return.
pub fn replace_file(path: &Path, content: &[u8]) -> Result<()> {
    let temporary = path.with_extension("new");
    let mut file = File::create(&temporary).map_err(with_path(&temporary))?;
    file.write_all(content).map_err(with_path(&temporary))?;
    file.sync_all().map_err(with_path(&temporary))?;
    fs::rename(&temporary, path).map_err(with_path(path))?;
    sync_parent(path)
}

/// Reads the log's identity from the file `format`. It fails if the format is newer than this release reads.
pub fn read_id(store: &Path) -> Result<LogId> {
    let path = store.join("format");
    let text = fs::read_to_string(&path).map_err(with_path(&path))?;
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
    remove_unfinished_snapshots(path)?;
    let config = sled::Config::new().path(path).cache_capacity(cache_bytes).flush_every_ms(None);
    let db = catch_sled_panic(|| open_once_unlocked(&config))?;
    // What a killed process wrote but never synced is visible from now on, so it must be durable.
    db.flush()?;
    sync_sled(path)?;
    Ok(db)
}

/// A kill during an earlier open leaves a snapshot half written, and sled then reports corruption.
fn remove_unfinished_snapshots(path: &Path) -> Result<()> {
    // A new database has no folder yet, and sled reports any other reason why it cannot be listed.
    let Ok(entries) = fs::read_dir(path) else { return Ok(()) };
    for entry in entries.flatten() {
        let file = entry.path();
        if file.extension().is_some_and(|extension| extension == "generating") {
            fs::remove_file(&file).map_err(with_path(&file))?;
        }
    }
    Ok(())
}

/// Runs `work`, and turns a panic into an error, because sled panics on some kinds of damage.
pub fn catch_sled_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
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

/// Syncs every file and folder of a sled database. That includes sled's own `blobs`: format version 1 could
/// leave large pages there, and sled never syncs them.
pub fn sync_sled(path: &Path) -> Result<()> {
    for folder in [&path.join("blobs"), path] {
        for entry in fs::read_dir(folder).map_err(with_path(folder))? {
            sync(&entry?.path())?;
        }
    }
    sync(path)?;
    sync_parent(path)
}

/// Makes the name of a file or folder durable.
fn sync_parent(path: &Path) -> Result<()> {
    match path.parent() {
        Some(parent) => sync(parent),
        None => Ok(()),
    }
}

pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(with_path(path))
}

/// Returns a function for `map_err` that adds the path to an I/O error.
pub fn with_path(path: &Path) -> impl Fn(io::Error) -> StoreError {
    move |cause| StoreError::Io(format!("{}: {cause}", path.display()))
}
