//! Lenient reading of a row of another system, which is a JSON object or a row of SQLite. Fields vary between
//! releases, so a missing one reads as empty, and numbers, flags and times are accepted in several forms.

use runstead_proto::time::{self, Timestamp};
use serde_json::{Map, Value};

use crate::json_values::without_lone_surrogates;

/// A row from which each field is removed as it is read, so that the unknown ones are left to report.
///
/// A method that takes several names removes them all, and reads the first that has a value.
pub struct Row(pub Map<String, Value>);

impl Row {
    /// A null counts as missing.
    pub fn take(&mut self, name: &str) -> Option<Value> {
        self.0.remove(name).filter(|value| !value.is_null())
    }

    pub fn take_any(&mut self, names: &[&str]) -> Option<Value> {
        let mut first = None;
        for name in names {
            let value = self.take(name);
            first = first.or(value);
        }
        first
    }

    /// Removes fields that are known, and of no use here.
    pub fn discard(&mut self, names: &[&str]) {
        for name in names {
            self.0.remove(*name);
        }
    }

    /// The field as text, unless it is empty or zero.
    pub fn take_meaningful(&mut self, name: &str) -> Option<String> {
        let value = self.take(name).filter(is_meaningful)?;
        Some(as_text(Some(&value)))
    }

    /// A string as it is, any other value as JSON, and empty text for a missing one.
    pub fn text(&mut self, names: &[&str]) -> String {
        match self.take_any(names) {
            Some(Value::String(text)) => text,
            other => as_text(other.as_ref()),
        }
    }

    /// A whole number, or 0 if the field is missing, negative or no number.
    pub fn count(&mut self, names: &[&str]) -> u64 {
        self.take_any(names).as_ref().and_then(as_number).map_or(0, |count| count as u64)
    }

    /// A boolean, a number, or the word "true" or "false".
    pub fn flag(&mut self, name: &str) -> Option<bool> {
        let value = self.take(name)?;
        if let Some(flag) = value.as_bool() {
            return Some(flag);
        }
        if let Some(number) = as_number(&value) {
            return Some(number != 0.0);
        }
        value.as_str()?.to_lowercase().parse().ok()
    }

    /// Seconds or milliseconds since 1970, or ISO 8601, which is in UTC unless it says otherwise.
    pub fn time(&mut self, names: &[&str]) -> Result<Option<Timestamp>, String> {
        let Some(value) = self.take_any(names).filter(|value| value != "") else { return Ok(None) };
        let micros = match as_number(&value) {
            Some(number) => Some(micros_from_number(number)),
            None => value.as_str().and_then(micros_from_iso_8601),
        };
        match micros.map(time::timestamp) {
            Some(time) if time::is_valid(time) => Ok(Some(time)),
            _ => Err(format!("{:?} is {value}, which is neither seconds since 1970 nor ISO 8601", names[0])),
        }
    }

    /// The names of the fields that were never read, and that hold something.
    pub fn unread_fields(self) -> impl Iterator<Item = String> {
        self.0.into_iter().filter(|(_, value)| is_meaningful(value)).map(|(name, _)| name)
    }
}

fn micros_from_number(number: f64) -> i64 {
    /// As seconds this is beyond the year 5000, and as milliseconds it is in 1973.
    const FIRST_MILLISECONDS: f64 = 1e11;
    let micros_per_unit = if number.abs() < FIRST_MILLISECONDS { 1e6 } else { 1e3 };
    (number * micros_per_unit).round() as i64
}

fn micros_from_iso_8601(text: &str) -> Option<i64> {
    let text = text.trim();
    if let Ok(time) = text.parse::<jiff::Timestamp>() {
        return Some(time.as_microsecond());
    }
    let without_zone: jiff::civil::DateTime = text.parse().ok()?;
    let in_utc = without_zone.to_zoned_datetime(jiff::tz::TimeZone::UTC).ok()?;
    Some(in_utc.timestamp().as_microsecond())
}

/// Whether the value is anything but null, an empty string, zero or an empty list.
pub fn is_meaningful(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::Array(items) => !items.is_empty(),
        Value::Bool(_) | Value::Object(_) => true,
    }
}

/// A string as it is, any other value as JSON, and empty text for null or none.
pub fn as_text(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    }
}

/// A finite number, which may be written as a string.
pub fn as_number(value: &Value) -> Option<f64> {
    let number = match value {
        Value::String(text) => text.trim().parse().ok()?,
        other => other.as_f64()?,
    };
    if number.is_finite() { Some(number) } else { None }
}

/// Parses a string that holds JSON. Any other value is returned as it is.
pub fn parse_embedded_json(value: Value) -> Value {
    let Some(text) = value.as_str() else { return value };
    let parsed = serde_json::from_str(&without_lone_surrogates(text));
    parsed.unwrap_or(value)
}
