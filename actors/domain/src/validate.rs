//! Checks on input that several rules share.

use std::{collections::BTreeMap, fmt::Display, ops::RangeInclusive};

use runstead_proto::{
    Result,
    limits::KIB,
    time::{self, Timestamp},
    v1::{Error, Reason, Usage},
};

/// The size limit of short texts: names, ids, reasons and the like.
pub const LABEL_BYTES: usize = KIB;
pub const ATTRIBUTES_BYTES: usize = 16 * KIB;
/// The range of leases and timeouts: from a tenth of a second to 30 days.
pub const DURATION_MS: RangeInclusive<u32> = 100..=30 * 24 * 60 * 60 * 1000;

/// The value of a field that a request must have.
pub fn required<T>(field: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::invalid(format!("the request has no {field}")))
}

/// The error for stored data that cannot be decoded, or that lacks a field which it must have.
pub fn damaged(what: &str, cause: impl Display) -> Error {
    Error::new(Reason::Corrupt, format!("the stored {what} is damaged: {cause}"))
}

/// Refuses text that is over the limit. Here and below, `what` names the value in the error.
pub fn size(what: &str, text: &str, limit_bytes: usize) -> Result<()> {
    if text.len() > limit_bytes { Err(Error::too_large(what, text.len(), limit_bytes)) } else { Ok(()) }
}

/// Refuses any of these `(what, text)` pairs whose text is over [`LABEL_BYTES`].
pub fn labels<const N: usize>(labels: [(&str, &str); N]) -> Result<()> {
    for (what, text) in labels {
        size(what, text, LABEL_BYTES)?;
    }
    Ok(())
}

/// Refuses text that is blank or over the limit.
pub fn filled(what: &str, text: &str, limit_bytes: usize) -> Result<()> {
    if text.trim().is_empty() {
        Err(Error::invalid(format!("{what} is blank")))
    } else {
        size(what, text, limit_bytes)
    }
}

/// Refuses more items than the limit allows.
pub fn count(what: &str, count: usize, limit: usize) -> Result<()> {
    if count <= limit {
        return Ok(());
    }
    Err(Error::new(Reason::TooLarge, format!("{count} {what} are over the limit of {limit}"))
        .with_value(count))
}

/// Refuses to add one more item to a collection that is at its limit.
pub fn room(what: &str, count: usize, limit: usize, way_forward: &str) -> Result<()> {
    if count < limit {
        return Ok(());
    }
    Err(Error::new(Reason::LimitReached, format!("there are already {limit} {what}; {way_forward}"))
        .with_value(limit))
}

pub fn attributes(attributes: &BTreeMap<String, String>) -> Result<()> {
    const ENTRY_OVERHEAD_BYTES: usize = 8;
    let size_bytes =
        attributes.iter().map(|(key, value)| key.len() + value.len() + ENTRY_OVERHEAD_BYTES).sum();
    if size_bytes > ATTRIBUTES_BYTES {
        Err(Error::too_large("attributes", size_bytes, ATTRIBUTES_BYTES))
    } else {
        Ok(())
    }
}

pub fn time(what: &str, timestamp: Option<Timestamp>) -> Result<()> {
    match timestamp.filter(|timestamp| !time::is_valid(*timestamp)) {
        Some(Timestamp { seconds, .. }) => {
            Err(Error::invalid(format!("{what} is not between the years 1 and 9999")).with_value(seconds))
        }
        None => Ok(()),
    }
}

pub fn usage(usage: Option<Usage>) -> Result<()> {
    match usage.map(|usage| usage.cost_usd).filter(|cost| !cost.is_finite() || *cost < 0.0) {
        Some(cost) => {
            Err(Error::invalid(format!("cost_usd is {cost}; it must be zero or more")).with_value(cost))
        }
        None => Ok(()),
    }
}

/// Checks a duration that was asked for, where 0 stands for the default.
pub fn duration_ms(what: &str, asked_ms: u32, default_ms: u32) -> Result<u32> {
    let duration_ms = if asked_ms == 0 { default_ms } else { asked_ms };
    if DURATION_MS.contains(&duration_ms) {
        return Ok(duration_ms);
    }
    let (least, most) = DURATION_MS.into_inner();
    Err(Error::invalid(format!("{what} is {asked_ms}; it must be from {least} to {most}"))
        .with_value(asked_ms))
}

/// Refuses a number that the enum lacks, which would otherwise read as its default.
pub fn known<E: TryFrom<i32>>(what: &str, number: i32) -> Result<E> {
    E::try_from(number)
        .map_err(|_| Error::invalid(format!("{number} is not a known {what}")).with_value(number))
}

/// Drops control characters and collapses white space.
pub fn one_line(text: &str) -> String {
    let is_bidi_control = |c: char| matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    let words =
        text.split_whitespace().map(|word| word.replace(|c: char| c.is_control() || is_bidi_control(c), ""));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}
