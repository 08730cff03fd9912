//! Tests of how a schedule's times are read, and of when it fires as the clock moves.

#![allow(clippy::unwrap_used)]

use super::*;
use crate::{Found, settings::Settings};

const MINUTE: Micros = 60_000_000;

fn at(time: &str) -> Micros {
    time.parse::<jiff::Timestamp>().unwrap().as_microsecond()
}

fn shown(time: Option<runstead_proto::time::Timestamp>) -> String {
    let Some(time) = time else { return String::new() };
    jiff::Timestamp::from_microsecond(micros(Some(time))).unwrap().strftime("%m-%d %H:%M").to_string()
}

/// A schedule, and a clock that the test moves.
struct Clock {
    state: ScheduleState,
    now: Micros,
    seq: u64,
    /// The slots that fired, in UTC.
    fired: Vec<String>,
}

impl Clock {
    fn new(now: &str, when: &str, zone: &str, changes: ScheduleChanges) -> Result<Self> {
        let mut clock = Self { state: ScheduleState::default(), now: at(now), seq: 0, fired: Vec::new() };
        let changes = ScheduleChanges { when: Some(when.into()), time_zone: Some(zone.into()), ..changes };
        let action = Action::new(&ScheduleAction::default(), "chore");
        clock.run(Command::Create(changes, action, Origin::default()))?;
        Ok(clock)
    }

    fn run(&mut self, command: Command) -> Result<()> {
        let stream = &StreamName::schedule("sc_1")?;
        let caller = &Caller::system();
        let settings = &Settings::default();
        let found = &Found::default();
        let context = Context { stream, seq: self.seq, now: self.now, caller, settings, entropy: 0, found };
        for event in self.state.decide(command, &context)?.events {
            self.seq += 1;
            self.state.apply(
                &event,
                &Stamp { seq: self.seq, time: self.now, author: &caller.author },
                &mut Changes::default(),
            );
        }
        // The state is rebuilt from its rows, as it is after a restart.
        self.state = ScheduleState::from_rows(self.state.rows());
        Ok(())
    }

    fn jump_to(&mut self, now: Micros) {
        self.now = now;
        self.run(Command::Wake).unwrap();
        for firing in self.state.firings.clone().into_values() {
            self.fired.push(shown(firing.slot));
            self.run(Command::CarriedOut(firing)).unwrap();
        }
    }

    fn tick_until(&mut self, end: &str, change: Option<&ScheduleChanges>) -> &[String] {
        while self.now < at(end) {
            self.jump_to(self.now + 10 * MINUTE);
            if let Some(change) = change {
                self.update(change.clone());
            }
        }
        &self.fired
    }

    fn update(&mut self, changes: ScheduleChanges) {
        self.run(Command::Update(changes, None)).unwrap();
    }

    fn next(&self) -> String {
        shown(self.state.schedule.next_at)
    }
}

fn clock(now: &str, when: &str, zone: &str) -> Clock {
    Clock::new(now, when, zone, ScheduleChanges::default()).unwrap()
}

fn pausing(paused: bool) -> ScheduleChanges {
    ScheduleChanges { paused: Some(paused), ..Default::default() }
}

#[test]
fn times_are_read_as_people_write_them() {
    // A Friday, 11:00 in Paris.
    let now = "2027-01-01T10:00:00Z";
    let cases = [
        ("in 30m", "01-01 10:30"),
        ("30m", "01-01 10:30"),
        ("every 2 hours", "01-01 12:00"),
        ("Every hour", "01-01 11:00"),
        ("2027-02-03T09:00", "02-03 08:00"),
        ("2027-02-03 09:00-05:00", "02-03 14:00"),
        ("tomorrow at 9:30 pm", "01-02 20:30"),
        ("at 9am", "01-02 08:00"),
        ("daily at noon", "01-01 11:00"),
        ("every day at 12am", "01-01 23:00"),
        ("weekdays at 9am", "01-04 08:00"),
        ("every tues and Sat at 17:00", "01-02 16:00"),
        ("sundays 8am", "01-03 07:00"),
        ("*/15  * * * *", "01-01 10:15"),
        ("0 9 * * MON", "01-04 08:00"),
        ("monthly", "01-31 23:00"),
    ];
    for (when, next) in cases {
        assert_eq!(clock(now, when, "europe/paris").next(), next, "{when}");
    }
    let refused = [
        ("soon", "not a schedule"),
        ("every 1M", "minutes or months"),
        ("every monday", "time of day"),
        ("17:00:00", "not a schedule"),
        ("0 9 * *", "five fields"),
        ("0 0 9 * * *", "five fields"),
        ("0 0 30 2 *", "never"),
        ("every 5ms", "too often"),
        ("2027-01-01T10:57", "past"),
        ("at 13pm", "not a schedule"),
        ("in -5m", "not a schedule"),
    ];
    for (when, saying) in refused {
        let refusal = Clock::new(now, when, "Europe/Paris", ScheduleChanges::default()).err().unwrap();
        assert!(refusal.message.contains(saying), "{when}: {refusal}");
    }
    assert!(Clock::new(now, "2h", "Mars/Olympus", ScheduleChanges::default()).is_err());
}

#[test]
fn a_time_of_day_fires_once_on_the_days_that_the_clocks_change() {
    let mut spring = clock("2027-03-13T00:00:00Z", "30 2 * * *", "America/New_York");
    assert_eq!(
        spring.tick_until("2027-03-15T12:00:00Z", None),
        ["03-13 07:30", "03-14 07:00", "03-15 06:30"]
    );
    // Pausing and resuming has it work out its next slot from within the repeated hour too.
    for is_disturbed in [false, true] {
        let mut autumn = clock("2027-11-07T00:00:00Z", "30 1 * * *", "America/New_York");
        while autumn.now < at("2027-11-08T12:00:00Z") {
            autumn.jump_to(autumn.now + 10 * MINUTE);
            if is_disturbed {
                autumn.update(pausing(true));
                autumn.update(pausing(false));
            }
        }
        assert_eq!(autumn.fired, ["11-07 05:30", "11-08 06:30"]);
    }
    let mut hourly = clock("2027-11-07T04:10:00Z", "0 * * * *", "America/New_York");
    assert_eq!(
        hourly.tick_until("2027-11-07T07:00:00Z", None),
        ["11-07 05:00", "11-07 06:00", "11-07 07:00"]
    );
}

#[test]
fn a_single_time_follows_the_same_rule_and_the_zone_in_its_brackets() {
    let cases = [
        ("2027-03-14T02:30", "03-14 07:00"),
        ("tomorrow at 2:30am", "03-14 07:00"),
        ("2027-11-07T01:30", "11-07 05:30"),
        ("2027-06-01T09:00[Asia/Tokyo]", "06-01 00:00"),
        ("2027-06-01T09:00+09:00[Asia/Tokyo]", "06-01 00:00"),
    ];
    let now = "2027-03-13T12:00:00Z";
    for (when, next) in cases {
        assert_eq!(clock(now, when, "America/New_York").next(), next, "{when}");
    }
    for when in ["2027-06-01T09:00[Mars/Olympus]", "2027-06-01T09:00+02:00[Asia/Tokyo]"] {
        assert!(Clock::new(now, when, "UTC", ScheduleChanges::default()).is_err(), "{when}");
    }
}

#[test]
fn a_clock_that_is_set_back_does_not_bring_a_slot_again() {
    let mut clock = clock("2027-01-01T08:50:00Z", "0 9 * * *", "UTC");
    clock.tick_until("2027-01-01T09:10:00Z", None);
    clock.jump_to(at("2027-01-01T08:00:00Z"));
    let rewritten = ScheduleChanges { when: Some("daily at 9am".into()), ..Default::default() };
    clock.update(pausing(true));
    clock.update(pausing(false));
    assert_eq!(clock.tick_until("2027-01-02T09:00:00Z", Some(&rewritten)), ["01-01 09:00", "01-02 09:00"]);
}

#[test]
fn missed_slots_collapse_into_one_unless_they_are_skipped_or_paused() {
    let start = "2027-01-01T00:00:00Z";
    let late = at("2027-01-05T05:00:00Z");
    let mut twice =
        Clock::new(start, "every 1d", "UTC", ScheduleChanges { repeat: Some(2), ..Default::default() })
            .unwrap();
    twice.jump_to(late);
    assert_eq!((twice.fired.clone(), twice.next()), (vec!["01-05 00:00".to_owned()], "01-06 00:00".into()));
    assert_eq!(twice.tick_until("2027-01-08T00:00:00Z", None).len(), 2);
    assert_eq!(twice.state.schedule.status(), ScheduleStatus::Completed);

    let mut skipping = Clock::new(
        start,
        "0 0 * * *",
        "UTC",
        ScheduleChanges { skip_missed: Some(true), ..Default::default() },
    )
    .unwrap();
    skipping.jump_to(late);
    skipping.jump_to(at("2027-01-07T01:59:00Z"));
    assert_eq!(skipping.fired, ["01-07 00:00"]);

    let mut paused = Clock::new(start, "0 0 * * *", "UTC", pausing(true)).unwrap();
    paused.jump_to(late);
    paused.update(pausing(false));
    assert_eq!(paused.tick_until("2027-01-06T00:00:00Z", None), ["01-06 00:00"]);
}

#[test]
fn a_change_of_name_or_zone_does_not_start_a_countdown_over() {
    let mut clock = clock("2027-01-01T00:00:00Z", "in 30m", "UTC");
    let renamed = ScheduleChanges {
        name: Some("other".into()),
        time_zone: Some("Asia/Tokyo".into()),
        ..Default::default()
    };
    assert_eq!(clock.tick_until("2027-01-01T02:00:00Z", Some(&renamed)), ["01-01 00:30"]);
    clock.run(Command::RemoveSchedule(Default::default())).unwrap();
    assert!(clock.run(Command::RunSchedule(Default::default())).is_err());
}

#[test]
fn a_runs_schedule_that_has_lost_its_author_cannot_act() {
    let origin = Origin { created_by_task_id: "t_1".into(), ..Origin::default() };
    let schedule = Schedule { origin: Some(origin), ..Schedule::default() };
    let refusal = super::actor(&schedule, &crate::settings::Settings::default()).unwrap_err();
    assert_eq!(refusal.reason(), Reason::Corrupt);
}
