//! Reading files and standard input, as bytes or as text.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use runstead_proto::{limits::MESSAGE_BYTES, text::decode};
use tokio::io::AsyncReadExt;

const STDIN: &str = "standard input";
const STREAMING_READ_BYTES: usize = 32 * 1024;

/// Reads no more than fits in a message. `what` names the source in errors.
fn read_bounded(what: &str, source: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source
        .take(MESSAGE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("{what} cannot be read"))?;
    ensure!(
        bytes.len() <= MESSAGE_BYTES,
        "{what} is too large: the limit is {MESSAGE_BYTES} bytes (64 MiB); shorten or split it"
    );
    Ok(bytes)
}

fn stdin_text() -> Result<String> {
    let bytes = read_bounded(STDIN, io::stdin().lock())?;
    Ok(decode(STDIN, &bytes)?.into_owned())
}

/// The argument itself, or the text of standard input if the argument is `-`.
pub fn text_or_stdin(argument: String) -> Result<String> {
    if argument == "-" { stdin_text() } else { Ok(argument) }
}

/// The bytes of a file that the user named.
pub fn binary_file(path: &Path) -> Result<Vec<u8>> {
    let what = path.display().to_string();
    let file = File::open(path).with_context(|| format!("{what} cannot be read"))?;
    read_bounded(&what, file)
}

/// The text of a file that the user named, or of standard input if the path is `-`.
pub fn text_file(path: &Path) -> Result<String> {
    if path.as_os_str() == "-" {
        return stdin_text();
    }
    let bytes = binary_file(path)?;
    Ok(decode(&path.display().to_string(), &bytes)?.into_owned())
}

/// Like `fs::read_to_string`, but it follows a byte-order mark. It is for Runstead's own files, whose
/// readers name the file in their errors and may need to tell that it is missing.
pub fn read_text(path: &Path) -> io::Result<String> {
    let bytes = fs::read(path)?;
    let text = decode("it", &bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
    Ok(text.into_owned())
}

/// Standard input as text, for commands that act on it before it has ended.
///
/// [`decode`] needs all the bytes at once, so this applies the same rule piece by piece: UTF-8, or what a
/// byte-order mark says, and otherwise an error. Its methods lose no input when they are cancelled.
pub struct StreamingStdin {
    stdin: tokio::io::Stdin,
    decoder: encoding_rs::Decoder,
    /// Text that has been decoded, and not yet returned.
    pending: String,
    has_ended: bool,
}

impl StreamingStdin {
    pub fn open() -> Self {
        Self {
            stdin: tokio::io::stdin(),
            decoder: encoding_rs::UTF_8.new_decoder(),
            pending: String::new(),
            has_ended: false,
        }
    }

    /// Whatever text has arrived, or `None` at the end of the input.
    pub async fn next_text(&mut self) -> io::Result<Option<String>> {
        while self.pending.is_empty() && !self.has_ended {
            self.read_more().await?;
        }
        if self.pending.is_empty() { Ok(None) } else { Ok(Some(std::mem::take(&mut self.pending))) }
    }

    /// The next line without its line ending, or `None` at the end of the input.
    pub async fn next_line(&mut self) -> io::Result<Option<String>> {
        while !self.pending.contains('\n') && !self.has_ended {
            self.read_more().await?;
        }
        let end = self.pending.find('\n').map_or(self.pending.len(), |index| index + 1);
        let line = self.pending[..end].lines().next().map(str::to_owned);
        self.pending.drain(..end);
        Ok(line)
    }

    async fn read_more(&mut self) -> io::Result<()> {
        let mut buffer = vec![0; STREAMING_READ_BYTES];
        let count = self.stdin.read(&mut buffer).await?;
        self.has_ended = count == 0;
        // The decoder writes only into spare capacity. The length is `None` only if it overflows.
        self.pending.reserve(self.decoder.max_utf8_buffer_length(count).unwrap_or(0));
        let (_, _, has_errors) =
            self.decoder.decode_to_string(&buffer[..count], &mut self.pending, self.has_ended);
        if has_errors {
            let message = format!(
                "{STDIN} is not text in {}; if it is text in another encoding, convert it to UTF-8",
                self.decoder.encoding().name()
            );
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        Ok(())
    }
}
