//! Encoding and validating the opaque tokens that clients pass back: cursors, positions and page tokens.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use runstead_proto::{
    Result, StreamName,
    v1::{Error, Reason},
};
use runstead_store::{Log, LogId, Position};

use crate::error::stored;

const CURSOR: u8 = b'c';
const POSITION: u8 = b'p';
const PAGE: u8 = b't';

/// Encodes a token as Base64, with a checksum that ties it to `subject`. This detects mistakes, not forgery.
/// The tag comes first, so that no token starts with `-` and reads as a flag.
fn seal(tag: u8, subject: &str, parts: &[&[u8]]) -> String {
    let mut bytes = Vec::with_capacity(48);
    bytes.push(tag);
    for part in parts {
        bytes.extend_from_slice(part);
    }
    bytes.extend(checksum(subject, &bytes));
    BASE64.encode(bytes)
}

fn checksum(subject: &str, bytes: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(subject.as_bytes());
    hasher.update(bytes);
    hasher.finalize().to_be_bytes()
}

fn unseal(tag: u8, subject: &str, text: &str) -> Result<Vec<u8>> {
    let open = || {
        let bytes = BASE64.decode(text).ok()?;
        let (sealed, stored) = bytes.split_last_chunk()?;
        if checksum(subject, sealed) != *stored {
            return None;
        }
        Some(sealed.strip_prefix(&[tag])?.to_vec())
    };
    open().ok_or_else(|| invalid(subject, text))
}

pub fn invalid(subject: &str, text: &str) -> Error {
    let message =
        format!("{text:?} is not a cursor for {subject}; pass back one that the gateway gave, unchanged");
    Error::new(Reason::CursorInvalid, message).with_value(text)
}

/// A place in one log's history.
struct Place {
    /// It is false if the log has been restored from a backup since the token was made.
    is_same_incarnation: bool,
    number: u64,
    rest: Vec<u8>,
}

fn seal_place(tag: u8, subject: &str, log: LogId, number: u64, rest: &[u8]) -> String {
    // The random half of the origin is enough to tell logs apart.
    seal(
        tag,
        subject,
        &[&log.origin.as_bytes()[8..], &log.incarnation.to_be_bytes(), &number.to_be_bytes(), rest],
    )
}

fn unseal_place(tag: u8, subject: &str, log: LogId, text: &str) -> Result<Place> {
    let bytes = unseal(tag, subject, text)?;
    let (head, rest) = bytes.split_first_chunk::<20>().ok_or_else(|| invalid(subject, text))?;
    if head[..8] != log.origin.as_bytes()[8..] {
        let message = "the cursor is from another log; start again without it";
        return Err(Error::new(Reason::CursorForeign, message).with_value(text));
    }
    let number = head.last_chunk().map_or(0, |number| u64::from_be_bytes(*number));
    Ok(Place {
        is_same_incarnation: head[8..12] == log.incarnation.to_be_bytes(),
        number,
        rest: rest.to_vec(),
    })
}

fn diverged(text: &str) -> Error {
    let message =
        "the cursor is from history that this log lost when it was restored; start again without it";
    Error::new(Reason::CursorDiverged, message).with_value(text)
}

pub fn past_head(what: impl std::fmt::Display, seq: u64, head: u64) -> Error {
    Error::new(Reason::CursorPastHead, format!("{what} ends at {head}, so there is no {seq} yet"))
        .with_value(seq)
}

/// Resumes after `record`. Its checksum shows later whether the history is still the same.
pub fn cursor(log: LogId, stream: &StreamName, seq: u64, record: &[u8], row_version: u32) -> String {
    let rest = (u64::from(crc32fast::hash(record)) << 32 | u64::from(row_version)).to_be_bytes();
    seal_place(CURSOR, stream.as_str(), log, seq, &rest)
}

/// The `seq` and row version of a cursor that fits this log's history.
pub async fn resolve(log: &dyn Log, stream: &StreamName, text: &str) -> Result<(u64, u32)> {
    let place = unseal_place(CURSOR, stream.as_str(), log.id(), text)?;
    let rest = u64::from_be_bytes(place.rest.try_into().map_err(|_| invalid(stream.as_str(), text))?);
    let found = log.read(stream.as_str(), place.number.saturating_sub(1), 1).await.map_err(stored)?;
    match found.first() {
        Some(record) if u64::from(crc32fast::hash(record)) == rest >> 32 => Ok((place.number, rest as u32)),
        None if place.is_same_incarnation => {
            Err(past_head(stream, place.number, log.head(stream.as_str()).await.map_err(stored)?))
        }
        _ => Err(diverged(text)),
    }
}

const JOURNAL: &str = "the journal";

pub fn position(log: LogId, position: Position) -> String {
    seal_place(POSITION, JOURNAL, log, position, &[])
}

pub async fn resolve_position(log: &dyn Log, text: &str) -> Result<Position> {
    let place = unseal_place(POSITION, JOURNAL, log.id(), text)?;
    let head = log.latest_position().await.map_err(stored)?;
    match place {
        Place { is_same_incarnation: false, .. } => Err(diverged(text)),
        Place { number, .. } if number > head => Err(past_head(JOURNAL, number, head)),
        Place { number, .. } => Ok(number),
    }
}

pub fn page_token(listing: &str, place: &[u8]) -> String {
    seal(PAGE, listing, &[place])
}

/// `None` for the first page.
pub fn resolve_page(listing: &str, text: &str) -> Result<Option<Vec<u8>>> {
    if text.is_empty() {
        return Ok(None);
    }
    unseal(PAGE, listing, text).map(Some)
}

/// How people and the search index tell this log from others, and from what it was before a restore.
pub fn log_name(log: LogId) -> String {
    format!("{}.{:08x}", log.origin, log.incarnation)
}
