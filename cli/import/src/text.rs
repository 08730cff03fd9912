//! Getting JSON values out of a text file, however it was saved.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek},
    path::Path,
};

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::IgnoredAny;
use serde_json::Value;

/// One line, or one JSON document that spans lines.
const VALUE_BYTES: u64 = 1 << 30;
/// Lines looked at to tell JSON Lines with a broken first line from one long document.
const SNIFFED_LINES: usize = 64;

/// Takes a value or the reason that there is none, with its line. It gives `false` to stop.
pub type Visitor<'a> = &'a mut dyn FnMut(u64, Result<Value, String>) -> bool;

fn open(path: &Path) -> io::Result<impl BufRead + use<>> {
    let (mut file, mut start) = (File::open(path)?, [1; 2]);
    let _ = file.read(&mut start)?;
    file.rewind()?;
    // JSON begins with ASCII, so a NUL there is UTF-16 with no byte-order mark.
    let encoding = match start {
        [0, _] => Some(UTF_16BE),
        [_, 0] => Some(UTF_16LE),
        _ => None,
    };
    let mut decoder = DecodeReaderBytesBuilder::new();
    Ok(BufReader::new(decoder.encoding(encoding).utf8_passthru(true).strip_bom(true).build(file)))
}

/// Visits each value of a JSON Lines file, or of a file of JSON documents.
pub fn visit(path: &Path, visitor: Visitor) -> io::Result<()> {
    if has_a_value_per_line(path)? {
        return lines(path, &mut |number, line| parse(line, number, visitor));
    }
    let mut whole = Vec::new();
    open(path)?.take(VALUE_BYTES + 1).read_to_end(&mut whole)?;
    parse(&whole, 1, visitor);
    Ok(())
}

fn lines(path: &Path, visit: &mut dyn FnMut(u64, &[u8]) -> bool) -> io::Result<()> {
    let (mut reader, mut line) = (open(path)?, Vec::new());
    for number in 1.. {
        line.clear();
        if reader.by_ref().take(VALUE_BYTES + 1).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        if !line.ends_with(b"\n") {
            reader.skip_until(b'\n')?;
        }
        // Files joined end to end bring their byte-order marks along.
        let line = line.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&line).trim_ascii_end();
        if !line.is_empty() && !visit(number, line) {
            break;
        }
    }
    Ok(())
}

fn has_a_value_per_line(path: &Path) -> io::Result<bool> {
    let is_whole = |line: &[u8]| {
        matches!(line.first(), Some(b'[' | b'{')) && serde_json::from_slice::<IgnoredAny>(line).is_ok()
    };
    let mut are_whole = Vec::new();
    lines(path, &mut |_, line| {
        are_whole.push(is_whole(if are_whole.is_empty() { line.trim_ascii() } else { line }));
        are_whole.len() < SNIFFED_LINES && !are_whole.contains(&true)
    })?;
    if are_whole.len() == 1 || !are_whole.contains(&true) {
        return Ok(are_whole.contains(&true));
    }
    // Either the first lines are broken, or one document has an item on a line of its own.
    Ok(serde_json::Deserializer::from_reader(open(path)?)
        .into_iter::<IgnoredAny>()
        .any(|value| value.is_err()))
}

/// Visits the values in `bytes`, which begin at `first_line`, up to the first error.
fn parse(bytes: &[u8], first_line: u64, visitor: Visitor) -> bool {
    let line_at =
        |offset: usize| first_line + bytes[..offset].iter().filter(|byte| **byte == b'\n').count() as u64;
    if bytes.len() as u64 > VALUE_BYTES {
        return visitor(
            first_line,
            Err(format!("it is over the limit of {VALUE_BYTES} bytes; save it as JSON Lines")),
        );
    }
    let text = match std::str::from_utf8(bytes) {
        Ok(text) => without_lone_surrogates(text),
        Err(cause) => {
            return visitor(
                line_at(cause.valid_up_to()),
                Err("it is not UTF-8 or UTF-16; save it as one of them".to_owned()),
            );
        }
    };
    let (mut values, mut line, mut counted) =
        (serde_json::Deserializer::from_str(&text).into_iter::<Value>(), first_line, 0);
    loop {
        let start = text.len() - text[values.byte_offset()..].trim_start().len();
        line += text[std::mem::replace(&mut counted, start)..start].matches('\n').count() as u64;
        match values.next() {
            None => return true,
            Some(Ok(value)) => {
                if !visitor(line, Ok(value)) {
                    return false;
                }
            }
            Some(Err(cause)) => {
                let message = cause.to_string();
                let what = message.rsplit_once(" at line ").map_or(&message[..], |(what, _)| what);
                let what = if cause.is_eof() { "it ends too early" } else { what };
                let line = first_line + (cause.line() as u64).saturating_sub(1);
                return visitor(line, Err(format!("not valid JSON at column {}: {what}", cause.column())));
            }
        }
    }
}

/// Python writes half a surrogate pair when text was cut inside an emoji. It becomes U+FFFD.
pub fn without_lone_surrogates(text: &str) -> std::borrow::Cow<'_, str> {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut mended, mut at) = (std::borrow::Cow::Borrowed(text), 0);
    while let Some(found) =
        text.as_bytes().get(at..).and_then(|rest| rest.iter().position(|byte| *byte == b'\\'))
    {
        at += found;
        at += match (unit(at), unit(at + 6)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => 12,
            (Some(0xD800..=0xDFFF), _) => {
                mended.to_mut().replace_range(at..at + 6, "\\ufffd");
                6
            }
            _ => 2,
        };
    }
    mended
}
