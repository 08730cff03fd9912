//! Blobs as plain files, one each, named by their key.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, ErrorKind, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

use bytes::Bytes;

use super::folder::{sync, with_path};
use crate::{BlobKey, Result, StoreError};

/// A blob is written under a name with this prefix, and renamed once it is complete.
const TEMPORARY_PREFIX: &str = "draft-";

pub struct BlobFiles {
    folder: PathBuf,
}

impl BlobFiles {
    /// Also removes the temporary files that a crash left.
    pub fn open(store: &Path) -> Result<Self> {
        let folder = store.join("blobs");
        for entry in fs::read_dir(&folder).map_err(with_path(&folder))? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(TEMPORARY_PREFIX) {
                fs::remove_file(entry.path())?;
            }
        }
        sync(&folder)?;
        Ok(Self { folder })
    }

    fn path(&self, key: BlobKey) -> PathBuf {
        self.folder.join(hex::encode(key.0))
    }

    /// Stores a blob, durably on return. If it is there already, its modification time is renewed, so that
    /// the periodic removal of unlinked blobs spares it for another day.
    pub fn put(&self, key: BlobKey, data: &[u8]) -> Result<()> {
        let path = self.path(key);
        if let Ok(file) = File::options().write(true).open(&path) {
            file.set_modified(SystemTime::now())?;
        } else {
            let mut temporary =
                tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempfile_in(&self.folder)?;
            temporary.write_all(data).map_err(with_path(&path))?;
            temporary.as_file().sync_data().map_err(with_path(&path))?;
            temporary.persist(&path).map_err(|failure| with_path(&path)(failure.error))?;
        }
        self.sync_names()
    }

    /// Makes sure that a blob seen in the folder is still there after a power cut.
    pub fn sync_names(&self) -> Result<()> {
        sync(&self.folder)
    }

    /// The whole content, checked against its hash.
    pub fn get(&self, key: BlobKey) -> Result<Bytes> {
        key.checked(self.piece(key, 0, usize::MAX)?)
    }

    /// Up to `limit_bytes` of the content, unchecked.
    pub fn piece(&self, key: BlobKey, offset: u64, limit_bytes: usize) -> Result<Bytes> {
        let path = self.path(key);
        read_piece(&path, offset, limit_bytes).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => StoreError::MissingBlob(key.to_string()),
            _ => with_path(&path)(cause),
        })
    }

    pub fn metadata(&self, key: BlobKey) -> Result<Option<fs::Metadata>> {
        match fs::metadata(self.path(key)) {
            Ok(metadata) => Ok(Some(metadata)),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(with_path(&self.path(key))(cause)),
        }
    }

    pub fn remove(&self, key: BlobKey) -> Result<()> {
        match fs::remove_file(self.path(key)) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => Err(with_path(&self.path(key))(cause)),
            _ => Ok(()),
        }
    }

    /// The key of every blob, in no order.
    pub fn keys(&self) -> Result<impl Iterator<Item = Result<BlobKey>>> {
        let entries = fs::read_dir(&self.folder).map_err(with_path(&self.folder))?;
        Ok(entries.filter_map(|entry| match entry {
            Ok(entry) => key_of_file(&entry.file_name()).map(Ok),
            Err(cause) => Some(Err(with_path(&self.folder)(cause))),
        }))
    }
}

/// `None` for a file that is not a blob, such as a temporary one.
fn key_of_file(name: &OsStr) -> Option<BlobKey> {
    let key = hex::decode(name.as_encoded_bytes()).ok()?;
    BlobKey::from_bytes(&key).ok()
}

fn read_piece(path: &Path, offset: u64, limit_bytes: usize) -> io::Result<Bytes> {
    let mut file = File::open(path)?;
    let remaining_bytes = file.metadata()?.len().saturating_sub(offset) as usize;
    let mut data = Vec::with_capacity(limit_bytes.min(remaining_bytes));
    file.seek(SeekFrom::Start(offset))?;
    file.take(limit_bytes as u64).read_to_end(&mut data)?;
    Ok(data.into())
}
