//! Workflow steps, beside Restate and Temporal. The latencies are those of whole runs.

use std::time::{Duration, Instant};

use crate::{Bench, peers::engines::Engine};

/// In a quick run no pair of trials starts later in a row. One of Temporal's can take twice this.
const QUICK_ROW: Duration = Duration::from_secs(10);

pub fn run(bench: &Bench) {
    let (mut own, duration) = (Engine::runstead(), Duration::from_millis(bench.scaled(5000) as u64));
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
            let pair = |_| (own.steps(at_once, duration), peer.steps(at_once, duration));
            let started = Instant::now();
            let has_time = |_: &usize| !bench.is_quick || started.elapsed() < QUICK_ROW;
            let (own, peer): (Vec<_>, Vec<_>) = (0..bench.trials).take_while(has_time).map(pair).unzip();
            bench.report.row(
                &format!("workflow steps, {at_once} at once, vs {name}"),
                &own,
                &peer,
                Some(target),
            );
        }
    }
}
