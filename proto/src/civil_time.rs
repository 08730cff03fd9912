//! Turning a date or time, as a person writes it, into an instant.

use jiff::{
    Timestamp,
    civil::{DateTime, Time},
    fmt::temporal::{Pieces, PiecesOffset},
    tz::{AmbiguousOffset, TimeZone, TimeZoneDatabase},
};

/// The instant at which the clocks of `zone` show `time`. When a change of the clocks skips that time,
/// it is the end of the gap. When the time comes twice, it is the first.
pub fn instant_in(zone: &TimeZone, time: DateTime) -> Option<Timestamp> {
    let ambiguous = zone.to_ambiguous_timestamp(time);
    let is_skipped = matches!(ambiguous.offset(), AmbiguousOffset::Gap { .. });
    let earlier = ambiguous.earlier().ok()?;
    if is_skipped { Some(zone.following(earlier).next()?.timestamp()) } else { Some(earlier) }
}

/// Reads a date or time in `zone`, unless it has an offset or a zone in brackets. `None` if the text is
/// no date at all, and `Err` says what is wrong with one.
pub fn parse(text: &str, zone: &TimeZone) -> Option<Result<Timestamp, String>> {
    let pieces = Pieces::parse(text).ok()?;
    Some(instant_of(&pieces, zone))
}

fn instant_of(pieces: &Pieces, default_zone: &TimeZone) -> Result<Timestamp, String> {
    let out_of_range = || "is out of range".to_owned();
    let time = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    let named_zone = pieces
        .to_time_zone_with(&TimeZoneDatabase::bundled())
        .map_err(|_| "names no time zone; use a name such as Europe/Paris".to_owned())?;
    let Some(offset) = pieces.offset() else {
        return instant_in(named_zone.as_ref().unwrap_or(default_zone), time).ok_or_else(out_of_range);
    };
    let instant = offset.to_numeric_offset().to_timestamp(time).map_err(|_| out_of_range())?;
    let is_contradicted =
        named_zone.is_some_and(|zone| zone.to_offset(instant) != offset.to_numeric_offset());
    if is_contradicted && offset != PiecesOffset::Zulu {
        return Err(
            "has an offset that its zone does not have at that time; give only one of them".to_owned()
        );
    }
    Ok(instant)
}
