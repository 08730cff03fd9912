//! Parsing a schedule's `when`, and working out its slots, which are the times at which it is due.

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use jiff::{
    Span, SpanRelativeTo, ZonedDateTime,
    civil::Time,
    tz::{TimeZone, TimeZoneDatabase},
};
use runstead_proto::{
    Result, civil_time,
    time::{Micros, micros, timestamp},
    v1::{Error, Schedule, schedule::Timing},
};

pub(super) const SECOND: Micros = 1_000_000;
/// How far in the past a time may be and still count as due.
pub(super) const GRACE: Micros = 120 * SECOND;
/// If the clock goes back by less than this, slots that have fired do not fire again. If it goes back by
/// more, it is taken to have been wrong before. Cron has the same rule.
const LONGEST_SETBACK: Micros = 3 * 3600 * SECOND;
const LONGEST_PERIOD: Micros = 100 * 366 * 24 * 3600 * SECOND;
const DAYS: [&str; 7] = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];

/// A time zone by name. Its rules are built in, so that all the gateways that share a log agree on them.
pub(super) fn zone(name: &str) -> Result<TimeZone> {
    let known = TimeZoneDatabase::bundled().get(name).ok().filter(|zone| zone.iana_name().is_some());
    known.ok_or_else(|| {
        Error::invalid(format!("{name:?} is not a time zone; use a name such as Europe/Paris or UTC"))
            .with_value(name)
    })
}

fn zoned(time: Micros, zone: &TimeZone) -> Option<ZonedDateTime> {
    Some(jiff::Timestamp::from_second(time.div_euclid(SECOND)).ok()?.to_zoned_datetime(zone.clone()))
}

/// Parses five fields of cron. When daylight saving time begins or ends, an expression with a fixed time of
/// day still fires once that day, and one with a `*` in its time follows elapsed time.
fn cron(expression: &str) -> Result<Cron, croner::errors::CronError> {
    let parser =
        CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true);
    parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(expression)
}

fn duration(text: &str) -> Option<Micros> {
    // `17:00:00` would read as 17 hours.
    if text.contains(':') {
        return None;
    }
    let span = text.parse::<Span>().or_else(|_| format!("1 {text}").parse()).ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.as_micros().try_into().ok()
}

/// `9am`, `9:30 pm`, `17:00` or `noon`.
fn time_of_day(text: &str) -> Option<Time> {
    let text = match text {
        "noon" => "12:00".to_owned(),
        "midnight" => "0:00".to_owned(),
        text => text.replace(' ', ""),
    };
    let half = [("am", 0), ("pm", 12)]
        .into_iter()
        .find_map(|(mark, offset)| Some((text.strip_suffix(mark)?, offset)));
    let digits = half.map_or(&*text, |(digits, _)| digits);
    let (hour, minute) = digits.split_once(':').unwrap_or((digits, "0"));
    let hour = match (hour.parse::<i8>().ok()?, half) {
        (hour @ 1..=12, Some((_, offset))) => hour % 12 + offset,
        (_, Some(_)) => return None,
        (hour, None) => hour,
    };
    Time::new(hour, minute.parse().ok()?, 0, 0).ok()
}

/// Turns words such as `weekdays` or `mon and fri` into the last field of a cron expression.
fn days_of_week(text: &str) -> Option<String> {
    let day = |word: &str| match word.strip_suffix('s').unwrap_or(word) {
        "day" | "daily" => Some("*".to_owned()),
        "weekday" => Some("1-5".to_owned()),
        "weekend" => Some("0,6".to_owned()),
        word => DAYS
            .iter()
            .position(|day| word.len() >= 3 && day.starts_with(word))
            .map(|number| number.to_string()),
    };
    let words = text.split([' ', ',']).filter(|word| !["", "and", "every", "on"].contains(word));
    words.map(day).collect::<Option<Vec<_>>>().map(|days| days.join(",")).filter(|days| !days.is_empty())
}

/// Reads English, such as `in 30m`, `every 2h`, `daily`, `tomorrow at 9am` or `weekdays at 17:00`.
fn phrase(text: &str, zone: &TimeZone, now: Micros) -> Option<Timing> {
    let once = |time: jiff::Timestamp| Timing::OnceAt(timestamp(time.as_microsecond()));
    if let Some(delay) =
        text.strip_prefix("in ").and_then(duration).filter(|delay| (0..LONGEST_PERIOD).contains(delay))
    {
        return Some(Timing::OnceAt(timestamp(now + delay)));
    }
    if let Some(period) = duration(text.strip_prefix("every ").unwrap_or(text))
        .filter(|period| (0..LONGEST_PERIOD).contains(period))
    {
        return Some(Timing::EveryMs(period as u64 / 1000));
    }
    if ["hourly", "daily", "weekly", "monthly", "yearly"].contains(&text) {
        return Some(Timing::Cron(format!("@{text}")));
    }
    let (days, time) = text
        .strip_prefix("at ")
        .map(|time| ("", time))
        .or_else(|| text.rsplit_once(" at "))
        .or_else(|| text.rsplit_once(' '))?;
    let time = time_of_day(time)?;
    let today = zoned(now, zone)?.date();
    let on = |date: jiff::civil::Date| civil_time::instant_in(zone, date.to_datetime(time));
    match days.trim() {
        "today" => on(today).map(once),
        "tomorrow" => on(today.tomorrow().ok()?).map(once),
        "" => on(today)
            .filter(|time| time.as_microsecond() > now)
            .or_else(|| on(today.tomorrow().ok()?))
            .map(once),
        days => Some(Timing::Cron(format!("{} {} * * {}", time.minute(), time.hour(), days_of_week(days)?))),
    }
}

/// Reads a date and time, a phrase in English or a cron expression.
pub(super) fn parse(when: &str, zone: &TimeZone, now: Micros) -> Result<Timing> {
    let refuse = |why: String| Err(Error::invalid(format!("{when:?} {why}")).with_value(when));
    let instant = match civil_time::parse(when, zone).transpose() {
        Ok(instant) => instant,
        Err(why) => return refuse(why),
    };
    if when.strip_suffix('M').is_some_and(|rest| rest.ends_with(|c: char| c.is_ascii_digit())) {
        return refuse("could be minutes or months; write `m`, or `monthly`".to_owned());
    }
    let lower_case = when.to_lowercase();
    let looks_like_cron = when.starts_with(['@', '*'])
        || (when.starts_with(|c: char| c.is_ascii_digit()) && when.split(' ').count() > 3);
    let timing = if let Some(instant) = instant {
        Timing::OnceAt(timestamp(instant.as_microsecond()))
    } else if let Some(timing) = phrase(&lower_case, zone, now) {
        timing
    } else if looks_like_cron {
        Timing::Cron(when.to_owned())
    } else if days_of_week(&lower_case).is_some() {
        return refuse("needs a time of day, such as `at 9am`".to_owned());
    } else {
        let forms = "`in 30m`, `2027-01-31T09:00`, `every 2h`, `weekdays at 9am` or five fields of cron";
        return refuse(format!("is not a schedule; write {forms}"));
    };
    match timing {
        Timing::OnceAt(time) if micros(Some(time)) < now - GRACE => refuse("is in the past".to_owned()),
        Timing::EveryMs(..1000) => refuse("is too often; the least is a second".to_owned()),
        Timing::Cron(expression) => match cron(&expression) {
            Err(cause) => {
                refuse(format!("is not cron with five fields (minute, hour, day, month, weekday): {cause}"))
            }
            Ok(_) if occurrence(&expression, zone, now, Seek::FirstAfter).is_none() => {
                refuse("never comes".to_owned())
            }
            Ok(_) => Ok(Timing::Cron(expression)),
        },
        timing => Ok(timing),
    }
}

/// Which slot to look for, relative to a given time.
#[derive(Clone, Copy, PartialEq)]
enum Seek {
    FirstAfter,
    LastAtOrBefore,
}

/// The slot of a cron expression that is nearest to `time` in the given direction.
fn occurrence(expression: &str, zone: &TimeZone, time: Micros, seek: Seek) -> Option<Micros> {
    let cron = cron(expression).ok()?;
    let time = zoned(time, zone)?;
    let found = if seek == Seek::FirstAfter {
        cron.find_next_occurrence(&time, false)
    } else {
        cron.find_previous_occurrence(&time, true)
    };
    Some(found.ok()?.timestamp().as_microsecond())
}

/// The first slot from `now` on that is later than the last.
pub(super) fn next_slot(schedule: &Schedule, now: Micros) -> Option<Micros> {
    let last = schedule.last_slot.map(|slot| micros(Some(slot)));
    let last = last.filter(|last| *last <= now + LONGEST_SETBACK).unwrap_or(Micros::MIN);
    match schedule.timing.as_ref()? {
        Timing::OnceAt(time) => Some(micros(Some(*time))).filter(|time| *time > last && *time >= now - GRACE),
        Timing::EveryMs(period_ms) => Some(now.max(last) + *period_ms as Micros * 1000),
        Timing::Cron(expression) => {
            occurrence(expression, &zone(&schedule.time_zone).ok()?, now.max(last), Seek::FirstAfter)
        }
    }
}

/// Whether the schedule's next slot was worked out while the clock was wrongly far ahead. With the clock
/// corrected, the schedule would not fire until that distant time.
pub fn is_stranded(schedule: &Schedule, now: Micros) -> bool {
    let Some(next_at) = schedule.next_at else { return false };
    if !matches!(schedule.timing, Some(Timing::EveryMs(_) | Timing::Cron(_))) {
        return false;
    }
    next_slot(schedule, now + LONGEST_SETBACK).is_some_and(|latest| micros(Some(next_at)) > latest)
        || micros(schedule.last_slot) > now + LONGEST_SETBACK
}

/// The latest of the slots that are due, and the one after it. The slots of an interval stay whole periods
/// apart, however late the schedule is woken.
pub(super) fn due_slot(schedule: &Schedule, now: Micros) -> (Micros, Option<Micros>) {
    let first = micros(schedule.next_at);
    match &schedule.timing {
        Some(Timing::EveryMs(period_ms)) => {
            let period = (*period_ms as Micros * 1000).max(SECOND);
            let latest = now - (now - first) % period;
            (latest, Some(latest + period))
        }
        Some(Timing::Cron(expression)) => {
            let find = |seek| occurrence(expression, &zone(&schedule.time_zone).ok()?, now, seek);
            (find(Seek::LastAtOrBefore).unwrap_or(first).clamp(first, now), find(Seek::FirstAfter))
        }
        _ => (first, None),
    }
}
