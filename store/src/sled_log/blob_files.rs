//! Blobs as plain files, one each, named by their key.

use std::{
    fs::{self, File},
    io::{ErrorKind, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

use bytes::Bytes;

use super::folder::{at, sync};
use crate::{BlobKey, Result, StoreError};

const DRAFT_PREFIX: &str = "draft-";

pub struct BlobFiles {
    folder: PathBuf,
}

impl BlobFiles {
    /// Also removes the drafts that a crash left.
    pub fn open(store: &Path) -> Result<Self> {
        let folder = store.join("blobs");
        for entry in fs::read_dir(&folder).map_err(at(&folder))? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(DRAFT_PREFIX) {
                fs::remove_file(entry.path())?;
            }
        }
        sync(&folder)?;
        Ok(Self { folder })
    }

    fn path(&self, key: BlobKey) -> PathBuf {
        self.folder.join(hex::encode(key.0))
    }

    /// Durable on return. Putting again makes the blob young again, for the sweep.
    pub fn put(&self, key: BlobKey, data: &[u8]) -> Result<()> {
        let path = self.path(key);
        if let Ok(file) = File::options().write(true).open(&path) {
            file.set_modified(SystemTime::now())?;
        } else {
            let mut draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempfile_in(&self.folder)?;
            draft.write_all(data).and_then(|()| draft.as_file().sync_data()).map_err(at(&path))?;
            draft.persist(&path).map_err(|failure| at(&path)(failure.error))?;
        }
        self.sync_names()
    }

    /// Makes sure that a blob seen in the folder is still there after a power cut.
    pub fn sync_names(&self) -> Result<()> {
        sync(&self.folder)
    }

    pub fn get(&self, key: BlobKey) -> Result<Bytes> {
        key.checked(self.piece(key, 0, usize::MAX)?)
    }

    pub fn piece(&self, key: BlobKey, offset: u64, limit_bytes: usize) -> Result<Bytes> {
        let read = |mut file: File| {
            let mut data =
                Vec::with_capacity(limit_bytes.min(file.metadata()?.len().saturating_sub(offset) as usize));
            file.seek(SeekFrom::Start(offset))?;
            file.take(limit_bytes as u64).read_to_end(&mut data).map(|_| data.into())
        };
        File::open(self.path(key)).and_then(read).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => StoreError::MissingBlob(key.to_string()),
            _ => at(&self.path(key))(cause),
        })
    }

    pub fn metadata(&self, key: BlobKey) -> Result<Option<fs::Metadata>> {
        match fs::metadata(self.path(key)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(Some).map_err(at(&self.path(key))),
        }
    }

    pub fn remove(&self, key: BlobKey) -> Result<()> {
        match fs::remove_file(self.path(key)) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => Err(at(&self.path(key))(cause)),
            _ => Ok(()),
        }
    }

    pub fn keys(&self) -> Result<impl Iterator<Item = BlobKey> + use<>> {
        let names =
            fs::read_dir(&self.folder).map_err(at(&self.folder))?.flatten().map(|entry| entry.file_name());
        Ok(names.filter_map(|name| BlobKey::from_bytes(&hex::decode(name.as_encoded_bytes()).ok()?)))
    }
}
