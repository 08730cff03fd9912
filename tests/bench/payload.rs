//! The texts that the benchmark writes, to Runstead and to its peers alike.

use std::sync::LazyLock;

pub const PAYLOAD_BYTES: usize = 256;

/// Words from a vocabulary of 20,000, so that search has real work to do.
static PAYLOADS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut seed = 1;
    let mut payloads = Vec::new();
    for _ in 0..4096 {
        let mut text: String = (0..80).map(|_| next_word(&mut seed) + " ").collect();
        text.truncate(PAYLOAD_BYTES);
        payloads.push(text);
    }
    payloads
});

/// A pseudo-random word of three to seven letters. As in real text, some words are far more common than
/// others.
fn next_word(seed: &mut u64) -> String {
    *seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    let number = (*seed >> 33) % (1 + (*seed >> 13) % 20_000);
    let letter = |place: u64| char::from(b'a' + ((number * 7919) / 26_u64.pow(place as u32) % 26) as u8);
    (0..3 + number % 5).map(letter).collect()
}

pub fn payload(index: usize) -> &'static str {
    &PAYLOADS[index % PAYLOADS.len()]
}
