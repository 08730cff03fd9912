//! Reads and writes a text file for the agent's tools. The file is in UTF-8, or in what its byte-order mark
//! says. The model sees plain text, and a write keeps the file's encoding, mark and line ends.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::Path,
};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use runstead_client::{
    Result,
    files::{open_file, open_folder},
    v1::{Error, Reason},
};
use runstead_proto::{blob::sha256, limits::MIB, text::decode};
use rustix::fs::{AtFlags, Mode, OFlags};

use super::{file_error, wrong_state};

const FILE_BYTES: usize = 16 * MIB;

/// A file's text, with what is needed to write it back in the same form.
pub struct TextFile {
    /// If every line of the file ends in CRLF, they end in LF here.
    pub content: String,
    /// The hash of the file as it was last read or written. It is empty for a file that does not exist yet.
    pub sha256: String,
    encoding: &'static Encoding,
    has_mark: bool,
    has_crlf: bool,
}

impl Default for TextFile {
    fn default() -> Self {
        Self {
            content: String::new(),
            sha256: String::new(),
            encoding: UTF_8,
            has_mark: false,
            has_crlf: false,
        }
    }
}

impl TextFile {
    /// For a file of Runstead's own, which may be a link to where its user keeps it.
    pub fn read_linked(path: &Path) -> Result<Self> {
        Self::read(&path.canonicalize().map_err(file_error(path))?)
    }

    /// Reads the file. The path must have no symbolic link in it, so that a command cannot swap one in after
    /// the path was checked.
    pub fn read(path: &Path) -> Result<Self> {
        let found = path.metadata().map_err(file_error(path))?;
        let name = path.display().to_string();
        if !found.is_file() {
            return Err(Error::invalid(format!(
                "{name} is not a file; search_files with the target files lists a folder"
            )));
        }
        if found.len() > FILE_BYTES as u64 {
            return Err(Error::new(
                Reason::TooLarge,
                format!("{name} is over the limit of 16 MiB; search_files can search it"),
            ));
        }
        let mut bytes = Vec::new();
        let file = open_file(path).map_err(file_error(path))?;
        file.take(2 * FILE_BYTES as u64).read_to_end(&mut bytes).map_err(file_error(path))?;
        let content = decode(&name, &bytes)?;
        if content.contains('\0') {
            return Err(Error::invalid(format!(
                "{name} is not text, since it has NUL bytes; if it is text in another encoding, convert it to UTF-8"
            )));
        }
        // The encoding is noted so that the file can be written back in it.
        let (encoding, mark_bytes) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
        let has_crlf =
            content.contains("\r\n") && content.matches("\r\n").count() == content.matches('\n').count();
        let content = if has_crlf { content.replace("\r\n", "\n") } else { content.into_owned() };
        Ok(Self { content, sha256: sha256(&bytes), encoding, has_mark: mark_bytes > 0, has_crlf })
    }

    pub fn read_or_new(path: &Path) -> Result<Self> {
        match Self::read(path) {
            Err(error) if error.reason() == Reason::NotFound => Ok(Self::default()),
            read => read,
        }
    }

    pub fn exists(&self) -> bool {
        !self.sha256.is_empty()
    }

    fn normalised(&self, text: &str) -> String {
        if self.has_crlf { text.replace("\r\n", "\n") } else { text.to_owned() }
    }

    pub fn set(&mut self, content: &str) {
        self.content = self.normalised(content);
    }

    /// Replaces `old` by `new`, and returns in how many places. Unless `everywhere` is set, `old` must occur
    /// exactly once.
    pub fn replace(&mut self, old: &str, new: &str, everywhere: bool) -> Result<usize> {
        let mut old = self.normalised(old);
        let mut new = self.normalised(new);
        if old.is_empty() || old == new {
            return Err(Error::invalid("`old_string` is empty, or the same as `new_string`"));
        }
        // Where a file mixes its line ends, the model has seen only LF.
        if !self.content.contains(&old) && !old.contains('\r') {
            old = old.replace('\n', "\r\n");
            new = new.replace('\n', "\r\n");
        }
        match self.content.matches(&old).count() {
            0 => Err(Error::invalid(
                "`old_string` is not in the file; read it, and copy the text exactly, with no line numbers",
            )),
            count @ 2.. if !everywhere => Err(Error::invalid(format!(
                "`old_string` is in {count} places; give more of its surroundings, or `replace_all`"
            ))),
            count if self.content.len() + count * new.len() > 2 * FILE_BYTES => {
                Err(Error::new(Reason::TooLarge, "the file would be over the limit of 16 MiB"))
            }
            count => {
                self.content = self.content.replace(&old, &new);
                Ok(count)
            }
        }
    }

    /// UTF-16 is encoded here because encoding_rs only decodes it.
    fn encoded(&self) -> Vec<u8> {
        let content = if self.has_crlf { self.content.replace('\n', "\r\n") } else { self.content.clone() };
        let content = if self.has_mark { format!("\u{FEFF}{content}") } else { content };
        if self.encoding == UTF_16LE {
            content.encode_utf16().flat_map(u16::to_le_bytes).collect()
        } else if self.encoding == UTF_16BE {
            content.encode_utf16().flat_map(u16::to_be_bytes).collect()
        } else {
            content.into_bytes()
        }
    }

    /// The file is replaced whole or not at all, and keeps its permissions. As for a read, the path must
    /// have no link in it.
    pub fn write(&mut self, path: &Path) -> Result<()> {
        let bytes = self.encoded();
        if bytes.len() > FILE_BYTES {
            return Err(Error::too_large("the file", bytes.len(), FILE_BYTES));
        }
        let permissions = path.metadata().ok().map(|found| found.permissions());
        if permissions.as_ref().is_some_and(fs::Permissions::readonly) {
            return Err(wrong_state(format!("{} is read-only", path.display())));
        }
        replace_file(path, &bytes, permissions).map_err(file_error(path))?;
        self.sha256 = sha256(&bytes);
        Ok(())
    }
}

fn replace_file(path: &Path, bytes: &[u8], permissions: Option<fs::Permissions>) -> io::Result<()> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    let folder = open_folder(folder, Some(Mode::from(0o777)))?;
    let draft = format!(".tmp-{}", uuid::Uuid::now_v7().simple());
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(&folder, &draft, flags, Mode::from(0o666))?);
    let write = || {
        if let Some(permissions) = permissions {
            file.set_permissions(permissions)?;
        }
        file.write_all(bytes)?;
        file.sync_all()?;
        io::Result::Ok(rustix::fs::renameat(&folder, &draft, &folder, name)?)
    };
    if let Err(cause) = write() {
        rustix::fs::unlinkat(&folder, &draft, AtFlags::empty()).ok();
        return Err(cause);
    }
    // The session is about to record that the file is written, so the rename must be on disk first.
    let listing = rustix::fs::openat(&folder, ".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    File::from(listing).sync_all()
}
