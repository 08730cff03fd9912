use std::time::{Duration, Instant};

use serde_json::json;

/// One trial.
pub struct Sample {
    pub count: usize,
    pub elapsed: Duration,
    pub latencies: Vec<Duration>,
}

impl Sample {
    pub fn since(started: Instant, count: usize, latencies: Vec<Duration>) -> Self {
        Self { count, elapsed: started.elapsed(), latencies }
    }

    fn rate(&self) -> f64 {
        self.count as f64 / self.elapsed.as_secs_f64()
    }
}

pub struct Report {
    pub json: bool,
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

fn quantile(sorted: &[f64], share: f64) -> Option<f64> {
    sorted.get((sorted.len() as f64 * share) as usize).copied()
}

pub fn side(samples: &[Sample]) -> serde_json::Value {
    let latencies = sorted(
        samples.iter().flat_map(|sample| &sample.latencies).map(|latency| latency.as_secs_f64() * 1e3),
    );
    let rate = quantile(&sorted(samples.iter().map(Sample::rate)), 0.5);
    json!({ "per_second": rate, "p50_ms": quantile(&latencies, 0.5), "p99_ms": quantile(&latencies, 0.99) })
}

impl Report {
    pub fn heading(&self, peer: &str) {
        if !self.json {
            println!(
                "Peer: {peer}\n{:34}{:>32}{:>32}  ratio (range)",
                "", "Runstead/s (p50, p99 ms)", "peer/s (p50, p99 ms)"
            );
        }
    }

    /// The ratio is the median over pairs of trials that ran back to back.
    pub fn row(&self, name: &str, own: &[Sample], peer: &[Sample], target: Option<f64>) {
        let ratios = sorted(own.iter().zip(peer).map(|(own, peer)| own.rate() / peer.rate()));
        let (ratio, own, peer) = (quantile(&ratios, 0.5).unwrap(), side(own), side(peer));
        let met = target.map(|target| ratio >= target);
        if self.json {
            return println!(
                "{}",
                json!({ "name": name.trim(), "ratio": ratio, "target": target, "met": met, "runstead": own, "peer": peer })
            );
        }
        let cell = |side: &serde_json::Value| {
            let latency = side["p50_ms"]
                .as_f64()
                .zip(side["p99_ms"].as_f64())
                .map(|(p50, p99)| format!(" ({p50:.2}, {p99:.2})"));
            format!("{:.0}{}", side["per_second"].as_f64().unwrap(), latency.unwrap_or_default())
        };
        let verdict = target
            .zip(met)
            .map(|(target, met)| format!("  target {target}: {}", if met { "met" } else { "MISSED" }));
        let range = format!("{:.2}-{:.2}", ratios[0], ratios[ratios.len() - 1]);
        println!(
            "{name:34}{:>32}{:>32}  {ratio:.2} ({range}){}",
            cell(&own),
            cell(&peer),
            verdict.unwrap_or_default()
        );
    }

    pub fn fact(&self, name: &str, value: serde_json::Value) {
        if self.json {
            println!("{}", json!({ "name": name, "value": value }))
        } else {
            println!("{name}: {value}")
        }
    }
}
