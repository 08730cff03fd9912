//! Workflow steps, beside Restate and Temporal. The latencies are those of whole workflows.

use std::time::{Duration, Instant};

use crate::{Bench, peers::engines::Engine};

/// With `--quick`, a row of the report starts no more trials after this long. A single trial of Temporal can
/// take twice as long.
const QUICK_ROW: Duration = Duration::from_secs(10);

pub fn run(bench: &Bench) {
    let mut own = Engine::runstead();
    let duration = Duration::from_millis(bench.scaled(5000) as u64);
    // One peer at a time, since each works in the background while it is idle.
    for (name, start, target) in
        [("Restate", Engine::restate as fn() -> _, 2.0), ("Temporal", Engine::temporal, 20.0)]
    {
        let mut peer = start();
        bench.report.heading(&peer.version);
        for engine in [&mut own, &mut peer] {
            engine.steps(2, duration / 2);
        }
        for at_once in [1, 64] {
            let started = Instant::now();
            let mut own_samples = Vec::new();
            let mut peer_samples = Vec::new();
            for _ in 0..bench.trials {
                if bench.is_quick && started.elapsed() >= QUICK_ROW {
                    break;
                }
                own_samples.push(own.steps(at_once, duration));
                peer_samples.push(peer.steps(at_once, duration));
            }
            bench.report.row(
                &format!("workflow steps, {at_once} at once, vs {name}"),
                &own_samples,
                &peer_samples,
                Some(target),
            );
        }
    }
}
