//! Checks on input that several rules share.

use std::{collections::BTreeMap, ops::RangeInclusive};

use runstead_proto::{
    Result,
    limits::KIB,
    time::{self, Timestamp},
    v1::{Error, Reason, Usage},
};

/// Names, ids, reasons and the like.
pub const LABEL_BYTES: usize = KIB;
pub const ATTRIBUTES_BYTES: usize = 16 * KIB;
/// Leases and timeouts: from a tenth of a second to 30 days.
pub const DURATION_MS: RangeInclusive<u32> = 100..=30 * 24 * 60 * 60 * 1000;

pub fn size(what: &str, text: &str, limit_bytes: usize) -> Result<()> {
    if text.len() > limit_bytes { Err(Error::too_large(what, text.len(), limit_bytes)) } else { Ok(()) }
}

pub fn labels<const N: usize>(labels: [(&str, &str); N]) -> Result<()> {
    labels.into_iter().try_for_each(|(what, text)| size(what, text, LABEL_BYTES))
}

pub fn filled(what: &str, text: &str, limit_bytes: usize) -> Result<()> {
    if text.trim().is_empty() {
        Err(Error::invalid(format!("{what} is blank")))
    } else {
        size(what, text, limit_bytes)
    }
}

pub fn count(what: &str, count: usize, limit: usize) -> Result<()> {
    if count <= limit {
        return Ok(());
    }
    Err(Error::new(Reason::TooLarge, format!("{count} {what} are over the limit of {limit}"))
        .with_value(count))
}

/// Whether one more may be added.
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

/// 0 stands for the default.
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
