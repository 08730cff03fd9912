//! Seeds, and pseudo-random numbers from them, for tests that must be repeatable.

const FIXED_SEED: u64 = 1;

/// The fixed seed, and then the number in `RUNSTEAD_SEED`, which `.ci/run` derives from the commit's hash.
///
/// Each is printed as it is taken. The test harness shows that output when the test fails.
pub fn seeds() -> impl Iterator<Item = u64> {
    let mut seeds = vec![FIXED_SEED];
    if let Ok(text) = std::env::var("RUNSTEAD_SEED") {
        seeds.push(text.parse().expect("RUNSTEAD_SEED is a whole number"));
    }
    seeds.dedup();
    seeds.into_iter().inspect(|seed| println!("taking the seed {seed}; RUNSTEAD_SEED={seed} repeats it"))
}

/// A linear congruential generator. It is written out so that no upgrade of a crate changes what a seed
/// gives.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }
}
