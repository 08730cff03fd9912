//! Reads the JSON values in a text file, which is either JSON Lines or a series of JSON documents. Each
//! value, or the reason why a line has none, is passed on with its line number.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    ops::ControlFlow,
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use runstead_proto::text::decode;
use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

/// The limit on one line of JSON Lines, or on a whole file of documents.
const VALUE_BYTES: u64 = 1 << 30;
/// How many lines are looked at to tell JSON Lines with broken first lines from one long document.
const SNIFFED_LINES: usize = 64;

/// Takes a line number, and the value that starts there or the reason why there is none.
pub type Visitor<'a> = &'a mut dyn FnMut(u64, Result<Value, String>) -> ControlFlow<()>;

/// A file can be larger than memory, and one bad line must not spoil the others, so it cannot go to
/// [`decode`] whole. This reader turns what a byte-order mark declares into UTF-8, so that the file can be
/// split into lines.
fn open(path: &Path) -> io::Result<impl BufRead + use<>> {
    let file = File::open(path)?;
    Ok(BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file)))
}

/// Visits each value of the file, until the visitor breaks.
pub fn visit(path: &Path, visitor: Visitor) -> io::Result<()> {
    if is_json_lines(path)? {
        return visit_lines(path, &mut |number, line| parse(line, number, visitor));
    }
    let mut whole = Vec::new();
    open(path)?.take(VALUE_BYTES + 1).read_to_end(&mut whole)?;
    // The whole file is parsed in this one call, so there is nothing left to skip if the visitor breaks.
    let _ = parse(&whole, 1, visitor);
    Ok(())
}

/// Visits each line that is not blank, with its number. A line over the limit is cut just past the limit.
fn visit_lines(path: &Path, visit: &mut dyn FnMut(u64, &[u8]) -> ControlFlow<()>) -> io::Result<()> {
    let mut reader = open(path)?;
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        if reader.by_ref().take(VALUE_BYTES + 1).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        if !line.ends_with(b"\n") {
            reader.skip_until(b'\n')?;
        }
        // Files that were joined end to end bring their byte-order marks along.
        let line = line.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&line).trim_ascii_end();
        if !line.is_empty() && visit(number, line).is_break() {
            break;
        }
    }
    Ok(())
}

fn is_object_or_array(line: &[u8]) -> bool {
    matches!(line.first(), Some(b'[' | b'{')) && serde_json::from_slice::<IgnoredAny>(line).is_ok()
}

/// Whether the file has a value on each line, as opposed to documents that span lines.
fn is_json_lines(path: &Path) -> io::Result<bool> {
    let mut line_count = 0;
    let mut found_whole_line = false;
    visit_lines(path, &mut |_, line| {
        line_count += 1;
        // An indented line after the first is taken for part of a document.
        found_whole_line = is_object_or_array(if line_count == 1 { line.trim_ascii() } else { line });
        if found_whole_line || line_count == SNIFFED_LINES {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    })?;
    if !found_whole_line {
        return Ok(false);
    }
    if line_count == 1 {
        return Ok(true);
    }
    // Either the first lines are broken, or a valid document has an item on a line of its own.
    let mut documents = Deserializer::from_reader(open(path)?).into_iter::<IgnoredAny>();
    Ok(documents.any(|document| document.is_err()))
}

/// Visits the values in `bytes`, which begin at `first_line`, up to the first error.
fn parse(bytes: &[u8], first_line: u64, visitor: Visitor) -> ControlFlow<()> {
    if bytes.len() as u64 > VALUE_BYTES {
        return visitor(
            first_line,
            Err(format!("it is over the limit of {VALUE_BYTES} bytes; save it as JSON Lines")),
        );
    }
    let text = match decode("it", bytes) {
        Ok(text) => text,
        Err(error) => {
            let good_lines = bytes.split(|byte| *byte == b'\n').take_while(|line| decode("it", line).is_ok());
            return visitor(first_line + good_lines.count() as u64, Err(error.message));
        }
    };
    // JSON has no NUL, and the parser's own complaint would not help someone whose file is UTF-16.
    if let Some(offset) = text.find('\0') {
        let line = first_line + text[..offset].matches('\n').count() as u64;
        return visitor(
            line,
            Err("it has a NUL byte; if it is text in UTF-16, convert it to UTF-8".to_owned()),
        );
    }
    let text = without_lone_surrogates(&text);
    let mut values = Deserializer::from_str(&text).into_iter::<Value>();
    let mut line = first_line;
    let mut previous_start = 0;
    loop {
        let start = text.len() - text[values.byte_offset()..].trim_start().len();
        line += text[previous_start..start].matches('\n').count() as u64;
        previous_start = start;
        match values.next() {
            None => return ControlFlow::Continue(()),
            Some(Ok(value)) => visitor(line, Ok(value))?,
            Some(Err(cause)) => {
                let line = first_line + (cause.line() as u64).saturating_sub(1);
                return visitor(line, Err(describe(&cause)));
            }
        }
    }
}

/// The parser's message without its line number, which does not count from the start of the file.
fn describe(cause: &serde_json::Error) -> String {
    let message = cause.to_string();
    let what = match message.rsplit_once(" at line ") {
        _ if cause.is_eof() => "it ends too early",
        Some((what, _)) => what,
        None => &message,
    };
    format!("not valid JSON at column {}: {what}", cause.column())
}

/// Replaces each JSON escape of half a surrogate pair, which the parser would refuse, with that of U+FFFD.
/// Python writes such an escape when text was cut inside an emoji.
pub fn without_lone_surrogates(text: &str) -> Cow<'_, str> {
    const ESCAPE_BYTES: usize = "\\ufffd".len();
    let code_unit_at = |offset: usize| {
        let digits = text.get(offset..offset + ESCAPE_BYTES)?.strip_prefix("\\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let mut mended = Cow::Borrowed(text);
    let mut offset = 0;
    while let Some(rest) = text.as_bytes().get(offset..)
        && let Some(distance) = rest.iter().position(|byte| *byte == b'\\')
    {
        offset += distance;
        match (code_unit_at(offset), code_unit_at(offset + ESCAPE_BYTES)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => offset += 2 * ESCAPE_BYTES,
            (Some(0xD800..=0xDFFF), _) => {
                mended.to_mut().replace_range(offset..offset + ESCAPE_BYTES, "\\ufffd");
                offset += ESCAPE_BYTES;
            }
            // The escaped character is skipped too, since it can be a backslash.
            _ => offset += 2,
        }
    }
    mended
}
