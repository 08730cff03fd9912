//! The benchmark, which measures Runstead and comparable systems (its peers) in one run. See
//! docs/performance.md.

#![allow(clippy::unwrap_used)]

mod boards;
#[allow(dead_code)]
#[path = "../support/gateway.rs"]
mod gateway;
mod growth;
mod long_session;
mod payload;
mod peers;
#[allow(dead_code)]
#[path = "../support/postgres.rs"]
mod postgres;
mod report;
mod runstead;
mod shared_store;
mod steps;
mod streams;
mod workflows;

use report::{Report, Sample};

/// This is the allocator that the gateway and the command line use. This process generates the load for
/// Runstead and for its peers, so they all get the same one.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How much work the benchmark does, and where it reports the results.
pub struct Bench {
    pub is_quick: bool,
    pub trials: usize,
    pub report: Report,
}

impl Bench {
    /// A quick run does a tenth of the work.
    pub fn scaled(&self, count: usize) -> usize {
        if self.is_quick { count / 10 } else { count }
    }

    /// A side that no target depends on. A quick run leaves it out.
    pub async fn extra(&self, trial: impl Future<Output = Sample>) -> Sample {
        if self.is_quick { Sample::default() } else { trial.await }
    }
}

/// Parts with a target against a peer. A quick run does only these, unless others are named.
const COMPARISONS: [&str; 7] = ["pipelined", "clients", "fan-out", "replay", "cycles", "steps", "shared"];
const OTHERS: [&str; 6] = ["latency", "gateways", "long-session", "large-board", "workflows", "growth"];

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (flags, mut parts): (Vec<_>, Vec<_>) =
        arguments.iter().map(String::as_str).partition(|argument| argument.starts_with("--"));
    let is_quick = flags.contains(&"--quick");
    let bench = &Bench {
        is_quick,
        trials: if is_quick { 3 } else { 5 },
        report: Report { json: flags.contains(&"--json") },
    };
    if parts.is_empty() {
        parts.extend(COMPARISONS);
        if !is_quick {
            parts.extend(OTHERS);
        }
    }
    for part in parts {
        match part {
            "pipelined" => streams::pipelined(bench).await,
            "clients" => streams::clients(bench).await,
            "fan-out" => streams::fan_out(bench).await,
            "replay" => streams::replay(bench).await,
            "cycles" => boards::beside_hermes(bench).await,
            "steps" => steps::run(bench),
            "shared" => shared_store::beside_inserts(bench).await,
            "latency" => streams::one_client(bench).await,
            "gateways" => shared_store::with_more_gateways(bench).await,
            "long-session" => long_session::run(bench).await,
            "large-board" => boards::large_beside_small(bench).await,
            "workflows" => workflows::run(bench).await,
            "growth" => growth::run(bench).await,
            _ => panic!("there is no part {part:?}; there are {COMPARISONS:?} and {OTHERS:?}"),
        }
    }
}
