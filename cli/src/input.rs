//! Reading what a command is given on standard input or in a file.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use runstead_proto::limits::MESSAGE_BYTES;

pub fn read_bounded(what: &str, source: impl Read) -> Result<Vec<u8>> {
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

/// The argument itself, or standard input for `-`, exactly as it came but for a byte-order mark.
pub fn text_or_stdin(text: String) -> Result<String> {
    if text != "-" {
        return Ok(text);
    }
    let bytes = read_bounded("standard input", std::io::stdin().lock())?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "standard input is not UTF-8 text; attach binary content as a file");
    Ok(text.into_owned())
}

/// A text file, however it was saved, or standard input for `-`.
pub fn text_file(path: &std::path::Path) -> Result<String> {
    let what = path.display().to_string();
    let bytes = match what.as_str() {
        "-" => read_bounded("standard input", std::io::stdin().lock())?,
        _ => {
            read_bounded(&what, std::fs::File::open(path).with_context(|| format!("{what} cannot be read"))?)?
        }
    };
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "{what} is not UTF-8 text, or UTF-16 with a byte-order mark");
    Ok(text.into_owned())
}
