//! Writing a file that appears only once it is whole.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// A file that is being written. Call `finish` to put it in place, since dropping it discards a temporary
/// file.
pub enum Destination {
    /// A temporary file that only its owner can read, and the path to which it is renamed at the end.
    Temporary(NamedTempFile, PathBuf),
    /// A device or a pipe, which a rename would destroy.
    Direct(File),
}

impl Destination {
    /// If the path is a symbolic link, the file that it points to is written, and the link stays.
    pub fn open(path: &Path, may_replace: bool) -> Result<Self> {
        let unwritable = || format!("{} cannot be written", path.display());
        let target = match fs::metadata(path) {
            Ok(found) if !found.is_file() => {
                return File::options().write(true).open(path).map(Self::Direct).with_context(unwritable);
            }
            Ok(_) => {
                ensure!(may_replace, "{} exists; choose another name, or give --force", path.display());
                path.canonicalize()
            }
            Err(_) => match fs::read_link(path) {
                // The link points to a file that does not exist yet.
                Ok(link) => std::path::absolute(path.with_file_name("").join(link)),
                Err(_) => std::path::absolute(path),
            },
        };
        let target = target.with_context(unwritable)?;
        let folder = target.parent().filter(|folder| folder.is_dir());
        let folder = folder.with_context(|| format!("{}: its folder does not exist", unwritable()))?;
        // Only the kind of the error is kept, because its text names a temporary file that the user never
        // chose.
        let temporary = NamedTempFile::new_in(folder)
            .map_err(|cause| io::Error::from(cause.kind()))
            .with_context(unwritable)?;
        Ok(Self::Temporary(temporary, target))
    }

    /// If a file exists at the destination, keeps it by adding `suffix` to the new file's name, and returns
    /// the new path.
    pub fn keep_existing(&mut self, suffix: &str) -> Option<PathBuf> {
        let Self::Temporary(_, path) = self else { return None };
        if !path.exists() {
            return None;
        }
        path.as_mut_os_string().push(suffix);
        Some(path.clone())
    }

    /// Puts the file in place, durably.
    pub fn finish(self) -> Result<()> {
        let Self::Temporary(temporary, path) = self else { return Ok(()) };
        temporary.as_file().sync_all()?;
        temporary
            .persist(&path)
            .map_err(|failure| failure.error)
            .with_context(|| format!("{} cannot be written", path.display()))?;
        if let Some(folder) = path.parent() {
            File::open(folder)?.sync_all()?;
        }
        Ok(())
    }

    fn file(&self) -> &File {
        match self {
            Self::Temporary(temporary, _) => temporary.as_file(),
            Self::Direct(file) => file,
        }
    }
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file().flush()
    }
}

/// Creates or replaces a file that only its owner can read.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let may_replace = true;
    let mut file = Destination::open(path, may_replace)?;
    file.write_all(text.as_bytes()).with_context(|| format!("{} cannot be written", path.display()))?;
    file.finish()
}
