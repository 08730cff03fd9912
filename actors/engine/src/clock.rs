//! The time that deadlines, leases and records go by. It is the system's, until that jumps.
//!
//! After a jump it runs on by the monotonic clock, so nothing expires or stalls because of a wrong
//! setting. The system's time counts again once it has come back, or has held for long enough to be a
//! correction.

use parking_lot::Mutex;
use runstead_proto::time::Micros;
use rustix::time::{ClockId, clock_gettime};

const SECOND: Micros = 1_000_000;
/// A smaller difference is followed at once.
const LEAST_JUMP: Micros = SECOND;
/// How long the system's clock must keep its new setting before a jump is accepted as a correction.
const PROBATION: Micros = 10 * 60 * SECOND;
/// A forward jump beyond this would end every wait and fire every schedule, so only a restart accepts it.
const LONGEST_LEAP: Micros = 7 * 24 * 3600 * SECOND;
/// The start of 2026. A machine with no battery starts before that, and any later time is better.
const EARLIEST_TRUE_TIME: Micros = 1_767_225_600 * SECOND;

static CLOCK: Mutex<SteadyClock> = Mutex::new(SteadyClock::new());

struct SteadyClock {
    /// The time less the uptime. `None` before the first reading.
    offset: Option<Micros>,
    /// After a jump that is not yet accepted: the system clock's new offset, and the uptime at the jump.
    doubted: Option<(Micros, Micros)>,
    correction_count: u64,
}

impl SteadyClock {
    const fn new() -> Self {
        Self { offset: None, doubted: None, correction_count: 0 }
    }

    fn read(&mut self, system_time: Micros, uptime: Micros) -> Micros {
        let system_offset = system_time - uptime;
        let offset = self.offset.unwrap_or(system_offset);
        let jump = system_offset - offset;
        if jump.abs() < LEAST_JUMP {
            self.offset = Some(system_offset);
            self.doubted = None;
            return system_time;
        }
        let time = offset + uptime;
        let since = match self.doubted {
            Some((doubted, since)) if (system_offset - doubted).abs() < LEAST_JUMP => since,
            _ => {
                tracing::warn!(
                    seconds = jump / SECOND,
                    "the system's clock has jumped, and is not followed for now"
                );
                self.doubted = Some((system_offset, uptime));
                uptime
            }
        };
        let has_held = uptime - since >= PROBATION && jump <= LONGEST_LEAP;
        let was_unset = time < EARLIEST_TRUE_TIME && jump > 0;
        if !(has_held || was_unset) {
            return time;
        }
        tracing::info!(seconds = jump / SECOND, "the system's clock is followed again");
        self.offset = Some(system_offset);
        self.doubted = None;
        self.correction_count += 1;
        system_time
    }
}

/// The monotonic time. On Linux it includes the time that a laptop sleeps, as the workers' clocks do.
fn uptime() -> Micros {
    #[cfg(target_os = "linux")]
    let time = clock_gettime(ClockId::Boottime);
    #[cfg(not(target_os = "linux"))]
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec * SECOND + time.tv_nsec / 1000
}

pub fn now() -> Micros {
    let mut clock = CLOCK.lock();
    let system_time = std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as Micros);
    clock.read(system_time, uptime())
}

/// It rises each time that [`now`] follows a jump.
pub fn correction_count() -> u64 {
    CLOCK.lock().correction_count
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Micros = 1_800_000_000 * SECOND;
    const HOUR: Micros = 3600 * SECOND;

    fn started_at(time: Micros) -> SteadyClock {
        let mut clock = SteadyClock::new();
        clock.read(time, 0);
        clock
    }

    #[test]
    fn a_year_ahead_and_back_moves_nothing_however_long_it_lasts() {
        let mut clock = started_at(START);
        for (uptime, error) in [(SECOND, 8760 * HOUR), (5 * HOUR, 8760 * HOUR), (6 * HOUR, 0)] {
            assert_eq!(clock.read(START + uptime + error, uptime), START + uptime);
        }
        assert_eq!(clock.correction_count, 0);
    }

    #[test]
    fn a_correction_is_followed_once_it_has_held() {
        for correction in [HOUR, -HOUR, -8760 * HOUR] {
            let mut clock = started_at(START + 8760 * HOUR);
            let mut error_at = |uptime| {
                let system_time = START + 8760 * HOUR + uptime + correction;
                system_time - clock.read(system_time, uptime)
            };
            assert_eq!(
                [SECOND, PROBATION, PROBATION + SECOND].map(&mut error_at),
                [correction, correction, 0]
            );
        }
    }

    #[test]
    fn a_clock_that_was_never_set_takes_the_first_time_that_it_gets() {
        assert_eq!(started_at(0).read(START, SECOND), START);
    }
}
