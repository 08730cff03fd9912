//! What every side writes.

pub const PAYLOAD_BYTES: usize = 256;

/// Words from a vocabulary of 20,000, so that search has real work to do.
fn payloads() -> &'static [String] {
    static PAYLOADS: std::sync::LazyLock<Vec<String>> = std::sync::LazyLock::new(|| {
        let mut seed = 1_u64;
        let mut word = move || {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            let number = (seed >> 33) % (1 + (seed >> 13) % 20_000);
            (0..3 + number % 5)
                .map(|place| char::from(b'a' + ((number * 7919) / 26_u64.pow(place as u32) % 26) as u8))
                .collect::<String>()
                + " "
        };
        (0..4096)
            .map(|_| {
                std::iter::repeat_with(&mut word).take(80).collect::<String>()[..PAYLOAD_BYTES].to_owned()
            })
            .collect()
    });
    &PAYLOADS
}

pub fn payload(index: usize) -> &'static str {
    &payloads()[index % payloads().len()]
}
