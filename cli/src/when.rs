//! Times and durations, as people type and read them.

use jiff::{SignedDuration, Span, SpanRelativeTo, tz::TimeZone};
use runstead_proto::{
    civil_time,
    time::{self, Timestamp},
};

/// `90s`, `24h`, `7d`, `2w` and the like.
fn duration(text: &str) -> Option<SignedDuration> {
    text.parse::<Span>()
        .ok()?
        .to_duration(SpanRelativeTo::days_are_24_hours())
        .ok()
        .filter(SignedDuration::is_positive)
}

pub fn parse_duration_ms(text: &str) -> Result<u32, String> {
    let duration = duration(text).ok_or("write a duration such as 500ms, 90s, 15m or 2h")?;
    duration.as_millis().max(1).try_into().map_err(|_| "that is too long".to_owned())
}

/// A date or time, local unless it has an offset, or a duration before now.
pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    absolute_or_relative(text, duration(text).map(|ago| -ago))
}

/// As [`parse_time`], with a duration counting from now on.
pub fn parse_coming_time(text: &str) -> Result<Timestamp, String> {
    absolute_or_relative(text, duration(text))
}

/// The time that `text` names, or if it names none, now plus `from_now`.
fn absolute_or_relative(text: &str, from_now: Option<SignedDuration>) -> Result<Timestamp, String> {
    if let Some(instant) = civil_time::parse(text, &TimeZone::system()) {
        return instant
            .map(|instant| time::timestamp(instant.as_microsecond()))
            .map_err(|why| format!("it {why}"));
    }
    from_now
        .and_then(|from_now| jiff::Timestamp::now().checked_add(from_now).ok())
        .map(|instant| time::timestamp(instant.as_microsecond()))
        .ok_or_else(|| "write a time such as 2026-07-02, 2026-07-02T14:00 or 7d".to_owned())
}

/// Such as `1h 30m`.
pub fn show_duration(duration_ms: u32) -> String {
    format!("{:#}", SignedDuration::from_millis(duration_ms.into()))
}

/// In the local time zone. No time gives an empty string.
pub fn show(timestamp: Option<Timestamp>) -> String {
    let Some(instant) = timestamp.and_then(|timestamp| jiff::Timestamp::from_second(timestamp.seconds).ok())
    else {
        return String::new();
    };
    instant.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// The time if it is today, and otherwise the date.
pub fn show_briefly(timestamp: Option<Timestamp>) -> String {
    let full = show(timestamp);
    let now = show(Some(time::timestamp(jiff::Timestamp::now().as_microsecond())));
    match full.split_once(' ') {
        Some((date, time)) if now.starts_with(date) => time.to_owned(),
        Some((date, _)) => date.to_owned(),
        None => String::new(),
    }
}
