//! Writing a file that appears only once it is whole.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

pub enum Destination {
    /// Private to its owner, and renamed into place at the end.
    Draft(NamedTempFile, PathBuf),
    /// A device or a pipe, which a rename would destroy.
    Direct(File),
}

impl Destination {
    /// A link is followed, not replaced.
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
            Err(_) => std::path::absolute(
                fs::read_link(path)
                    .map_or_else(|_| path.to_owned(), |link| path.with_file_name("").join(link)),
            ),
        };
        let target = target.with_context(unwritable)?;
        let folder = target.parent().filter(|folder| folder.is_dir());
        let folder = folder.with_context(|| format!("{}: its folder does not exist", unwritable()))?;
        let draft = NamedTempFile::new_in(folder)
            .map_err(|cause| io::Error::from(cause.kind()))
            .with_context(unwritable)?;
        Ok(Self::Draft(draft, target))
    }

    /// Has it appear beside a file that it would have replaced, with this added to its name. Gives that.
    pub fn spare_existing(&mut self, suffix: &str) -> Option<PathBuf> {
        let Self::Draft(_, path) = self else { return None };
        if !path.exists() {
            return None;
        }
        path.as_mut_os_string().push(suffix);
        Some(path.clone())
    }

    /// Puts the file in place, durably.
    pub fn finish(self) -> Result<()> {
        let Self::Draft(draft, path) = self else { return Ok(()) };
        draft.as_file().sync_all()?;
        draft
            .persist(&path)
            .map_err(|failure| failure.error)
            .with_context(|| format!("{} cannot be written", path.display()))?;
        Ok(path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())?)
    }

    fn file(&self) -> &File {
        match self {
            Self::Draft(draft, _) => draft.as_file(),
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

pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let mut file = Destination::open(path, true)?;
    file.write_all(text.as_bytes()).with_context(|| format!("{} cannot be written", path.display()))?;
    file.finish()
}
