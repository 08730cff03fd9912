//! A text file however it was saved. The model sees plain text, and an edit keeps the file's form.

use std::{fs, io::Write, os::unix::fs::PermissionsExt, path::Path};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use runstead_client::{
    Result,
    v1::{Error, Reason},
};
use runstead_proto::{blob::sha256, limits::MIB};

use super::{file_error, wrong_state};

const FILE_BYTES: usize = 16 * MIB;

pub struct Text {
    /// With LF for CRLF, if every line ends so.
    pub content: String,
    /// Of the file as it was last read or written.
    pub sha256: String,
    encoding: &'static Encoding,
    has_mark: bool,
    has_crlf: bool,
}

impl Default for Text {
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

impl Text {
    pub fn read(path: &Path) -> Result<Self> {
        let (found, name) = (path.metadata().map_err(file_error(path))?, path.display());
        if !found.is_file() {
            return Err(Error::invalid(format!(
                "{name} is not a file; search_files with the target files lists a folder"
            )));
        } else if found.len() > FILE_BYTES as u64 {
            return Err(Error::new(
                Reason::TooLarge,
                format!("{name} is over the limit of 16 MiB; search_files can search it"),
            ));
        }
        let bytes = fs::read(path).map_err(file_error(path))?;
        let unmarked = || (if std::str::from_utf8(&bytes).is_ok() { UTF_8 } else { WINDOWS_1252 }, 0);
        let (encoding, mark_bytes) = Encoding::for_bom(&bytes).unwrap_or_else(unmarked);
        let decoded = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark_bytes..]);
        let content = decoded
            .filter(|text| !text.contains('\0'))
            .ok_or_else(|| Error::invalid(format!("{name} is not text")))?;
        let has_crlf =
            content.contains("\r\n") && content.matches("\r\n").count() == content.matches('\n').count();
        let content = if has_crlf { content.replace("\r\n", "\n") } else { content.into_owned() };
        Ok(Self { content, sha256: sha256(&bytes), encoding, has_mark: mark_bytes > 0, has_crlf })
    }

    pub fn read_or_new(path: &Path) -> Result<Self> {
        Self::read(path).or_else(|error| {
            if error.reason() == Reason::NotFound { Ok(Self::default()) } else { Err(error) }
        })
    }

    pub fn exists(&self) -> bool {
        !self.sha256.is_empty()
    }

    fn plain(&self, text: &str) -> String {
        if self.has_crlf { text.replace("\r\n", "\n") } else { text.to_owned() }
    }

    pub fn set(&mut self, content: &str) {
        self.content = self.plain(content);
    }

    /// Gives the number of places that it changed.
    pub fn replace(&mut self, old: &str, new: &str, everywhere: bool) -> Result<usize> {
        let (mut old, mut new) = (self.plain(old), self.plain(new));
        if old.is_empty() || old == new {
            return Err(Error::invalid("`old_string` is empty, or the same as `new_string`"));
        }
        // Where a file mixes its line ends, the model has seen only LF.
        if !self.content.contains(&old) && !old.contains('\r') {
            (old, new) = (old.replace('\n', "\r\n"), new.replace('\n', "\r\n"));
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

    fn encoded(&self) -> Result<Vec<u8>> {
        let content = if self.has_crlf { self.content.replace('\n', "\r\n") } else { self.content.clone() };
        let content = if self.has_mark { format!("\u{FEFF}{content}") } else { content };
        if self.encoding == UTF_16LE || self.encoding == UTF_16BE {
            let order = if self.encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
            return Ok(content.encode_utf16().flat_map(order).collect());
        }
        match self.encoding.encode(&content) {
            (bytes, _, false) => Ok(bytes.into_owned()),
            _ => Err(wrong_state("the file is not UTF-8, and its encoding lacks some of the new characters")),
        }
    }

    /// The file is replaced whole or not at all, and keeps its permissions.
    pub fn write(&mut self, path: &Path) -> Result<()> {
        let (bytes, folder) = (self.encoded()?, path.parent().unwrap_or(path));
        if bytes.len() > FILE_BYTES {
            return Err(Error::too_large("the file", bytes.len(), FILE_BYTES));
        }
        let kept = path.metadata().ok().map(|found| found.permissions());
        if kept.as_ref().is_some_and(fs::Permissions::readonly) {
            return Err(wrong_state(format!("{} is read-only", path.display())));
        }
        let write = || {
            fs::create_dir_all(folder)?;
            let mut file = tempfile::Builder::new()
                .permissions(fs::Permissions::from_mode(0o666))
                .tempfile_in(folder)?;
            kept.map_or(Ok(()), |permissions| file.as_file().set_permissions(permissions))?;
            file.write_all(&bytes).and_then(|()| file.as_file().sync_all())?;
            // The log is about to say that it is written.
            file.persist(path)
                .map_err(|refusal| refusal.error)
                .and_then(|_| fs::File::open(folder)?.sync_all())
        };
        write().map_err(file_error(path))?;
        self.sha256 = sha256(&bytes);
        Ok(())
    }
}
