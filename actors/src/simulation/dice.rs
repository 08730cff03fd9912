//! The simulation's clock and its one source of chance.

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

/// SplitMix64.
pub fn roll() -> u64 {
    SEED.set(SEED.get().wrapping_add(0x9E37_79B9_7F4A_7C15));
    let stir = |value: u64, (shift, factor): (u32, u64)| (value ^ (value >> shift)).wrapping_mul(factor);
    [(30, 0xBF58_476D_1CE4_E5B9), (27, 0x94D0_49BB_1331_11EB), (31, 1)].into_iter().fold(SEED.get(), stir)
}

pub fn below(bound: usize) -> usize {
    (roll() % bound.max(1) as u64) as usize
}

pub fn one_in(count: usize) -> bool {
    below(count) == 0
}

pub fn pick<T>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut items = Vec::from_iter(items);
    (!items.is_empty()).then(|| items.swap_remove(below(items.len())))
}

pub async fn pause(most_ms: usize) {
    tokio::time::sleep(Duration::from_millis(1 + below(most_ms) as u64)).await;
}
