//! Runstead beside Valkey (or Redis) and Hermes Agent, each in one run. See docs/performance.md.

#![allow(clippy::unwrap_used)]

mod boards;
#[allow(dead_code)]
#[path = "../support/gateway.rs"]
mod gateway;
mod long_session;
#[allow(dead_code)]
#[path = "../support/postgres.rs"]
mod postgres;
mod report;
mod runstead;
mod valkey;
mod workflows;

use std::time::Duration;

use gateway::Gateway;
use report::{Report, Sample};
use valkey::Valkey;

const PAYLOAD_BYTES: usize = 256;
const TRIALS: usize = 5;
const IN_FLIGHT: usize = 512;
const SUBSCRIBERS: usize = 100;

#[derive(Clone, Copy)]
enum Work {
    /// Clients on streams of their own, each with one append in flight.
    Appends {
        clients: usize,
        each: usize,
        is_unary: bool,
    },
    Pipelined {
        count: usize,
    },
    FanOut {
        count: usize,
    },
    Replay {
        count: usize,
    },
}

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

fn payload(index: usize) -> &'static str {
    &payloads()[index % payloads().len()]
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let has = |flag: &str| arguments.iter().any(|argument| argument == flag);
    let picks: Vec<_> = arguments.iter().filter(|argument| !argument.starts_with("--")).collect();
    let is_picked = |name: &str| picks.is_empty() || picks.iter().any(|pick| name.contains(*pick));
    let (scale, trials) = if has("--quick") { (10, 3) } else { (1, TRIALS) };
    let (mut gateway, report) = (Gateway::started(), Report { json: has("--json") });
    if is_picked("boards") {
        boards::run(scale, trials, &report).await;
    }
    if is_picked("workflows") {
        workflows::run(scale, trials, &report).await;
    }
    let rows = [
        ("append, 1 client, unary", Work::Appends { clients: 1, each: 4000 / scale, is_unary: true }, None),
        (
            "append, 1 client, streamed",
            Work::Appends { clients: 1, each: 4000 / scale, is_unary: false },
            None,
        ),
        ("append, 64 clients, unary", Work::Appends { clients: 64, each: 500 / scale, is_unary: true }, None),
        (
            "append, 64 clients, streamed",
            Work::Appends { clients: 64, each: 500 / scale, is_unary: false },
            None,
        ),
        ("append, pipelined, one session", Work::Pipelined { count: 300_000 / scale }, Some(1.0)),
        ("fan-out, 100 subscribers", Work::FanOut { count: 20_000 / scale }, None),
        ("replay, one session", Work::Replay { count: 100_000 / scale }, None),
    ];
    let mut valkey = None;
    for (name, work, target) in rows.into_iter().filter(|(name, ..)| is_picked(name)) {
        if valkey.is_none() {
            report.heading(&valkey.insert(Valkey::start(gateway.scratch()).await).version);
        }
        let (mut own, mut indexed, mut peer) = (Vec::new(), Vec::new(), Vec::new());
        for trial in 0..trials {
            let sample = runstead::run(&gateway, work).await;
            // Indexing left over from one side's trial must not slow the other's.
            indexed.push(Sample {
                elapsed: sample.elapsed + runstead::wait_for_search(&gateway).await,
                latencies: Vec::new(),
                ..sample
            });
            own.push(sample);
            tokio::time::sleep(Duration::from_millis(200)).await;
            peer.push(valkey.as_ref().unwrap().run(work, &format!("{name} {trial}")).await);
        }
        report.row(name, &own, &peer, target);
        if matches!(work, Work::Pipelined { .. }) {
            report.row("  the same, until searchable", &indexed, &peer, None);
        }
    }
    if is_picked("long session") {
        long_session::run(&mut gateway, 1_000_000 / scale, trials, &report).await;
    }
}
