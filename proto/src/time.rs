//! Instants as microseconds since the Unix epoch, and their form on the wire.

pub use prost_types::Timestamp;

/// Microseconds since the Unix epoch.
pub type Micros = i64;

const PER_SECOND: i64 = 1_000_000;
/// The years 1 to 9999, which is what a `Timestamp` may hold.
const VALID_SECONDS: std::ops::RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;

pub fn timestamp(micros: Micros) -> Timestamp {
    Timestamp { seconds: micros.div_euclid(PER_SECOND), nanos: (micros.rem_euclid(PER_SECOND) * 1000) as i32 }
}

/// An absent time counts as the epoch.
pub fn micros(timestamp: Option<Timestamp>) -> Micros {
    timestamp.map_or(0, |time| {
        time.seconds.saturating_mul(PER_SECOND).saturating_add(i64::from(time.nanos / 1000))
    })
}

pub fn is_valid(timestamp: Timestamp) -> bool {
    VALID_SECONDS.contains(&timestamp.seconds) && (0..1_000_000_000).contains(&timestamp.nanos)
}
