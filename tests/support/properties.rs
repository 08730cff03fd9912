//! The configuration of every property test.

use proptest::test_runner::{Config, RngSeed};

/// The seed is `RUNSTEAD_SEED`, which `.ci/run` derives from the commit's hash, and otherwise fixed. It is
/// printed, and the test harness shows that output when the test fails.
pub fn config(cases: u32) -> Config {
    let seed = std::env::var("RUNSTEAD_SEED")
        .map_or(1, |text| text.parse().expect("RUNSTEAD_SEED is a whole number"));
    println!("RUNSTEAD_SEED={seed} repeats this test");
    Config { cases, rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Config::default() }
}
