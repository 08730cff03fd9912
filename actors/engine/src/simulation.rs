//! The clock and the one source of chance of a deterministic simulation. Both belong to one thread, and
//! change nothing until a test sets them.

use std::{cell::Cell, time::Duration};

use runstead_proto::time::Micros;
use tokio::time::Instant;

thread_local! {
    static SEED: Cell<u64> = const { Cell::new(0) };
    /// The time at an instant of tokio's paused clock.
    static CLOCK: Cell<Option<(Micros, Instant)>> = const { Cell::new(None) };
}

pub fn seed(seed: u64) {
    SEED.set(seed);
}

pub fn set_clock(time: Option<Micros>) {
    CLOCK.set(time.map(|time| (time, Instant::now())));
}

pub fn now() -> Option<Micros> {
    CLOCK.get().map(|(time, at)| time + at.elapsed().as_micros() as Micros)
}

/// The next number from the seeded generator, which is SplitMix64.
pub fn random_u64() -> u64 {
    SEED.set(SEED.get().wrapping_add(0x9E37_79B9_7F4A_7C15));
    let mut value = SEED.get();
    value = (value ^ (value >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    value = (value ^ (value >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    value ^ (value >> 31)
}

pub fn below(bound: usize) -> usize {
    (random_u64() % bound.max(1) as u64) as usize
}

pub fn one_in(count: usize) -> bool {
    below(count) == 0
}

pub fn pick<T>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut items = Vec::from_iter(items);
    if items.is_empty() {
        return None;
    }
    Some(items.swap_remove(below(items.len())))
}

pub async fn pause(most_ms: usize) {
    tokio::time::sleep(Duration::from_millis(1 + below(most_ms) as u64)).await;
}
