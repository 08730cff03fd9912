//! Samples of trials, and how they are printed: as a table, or as JSON lines.

use std::time::{Duration, Instant};

use serde_json::json;

/// The result of one trial. The default value stands for a trial that was skipped.
#[derive(Default)]
pub struct Sample {
    pub count: usize,
    pub elapsed: Duration,
    pub latencies: Vec<Duration>,
}

impl Sample {
    pub fn since(started: Instant, count: usize, latencies: Vec<Duration>) -> Self {
        Self { count, elapsed: started.elapsed(), latencies }
    }

    /// From a script's JSON: the count, the seconds, and each latency in seconds.
    pub fn parse(json: &[u8]) -> Self {
        let (count, seconds, latencies): (usize, f64, Vec<f64>) = serde_json::from_slice(json).unwrap();
        let latencies = latencies.into_iter().map(Duration::from_secs_f64).collect();
        Self { count, elapsed: Duration::from_secs_f64(seconds), latencies }
    }

    /// Runs these at once. Each gives the latencies of what it did.
    pub async fn of_all(
        tasks: impl IntoIterator<Item = impl Future<Output = Vec<Duration>> + Send + 'static>,
    ) -> Self {
        let started = Instant::now();
        let latencies =
            futures::future::try_join_all(tasks.into_iter().map(tokio::spawn)).await.unwrap().concat();
        Self::since(started, latencies.len(), latencies)
    }

    pub fn rate(&self) -> f64 {
        self.count as f64 / self.elapsed.as_secs_f64()
    }
}

/// Runs each of the compared systems (the sides) in turn, `trials` times, and returns each side's samples.
pub async fn interleaved<const N: usize>(
    trials: usize,
    mut run: impl AsyncFnMut(usize) -> Sample,
) -> [Vec<Sample>; N] {
    let mut samples = [(); N].map(|()| Vec::new());
    for side in (0..trials).flat_map(|_| 0..N) {
        samples[side].push(run(side).await);
    }
    samples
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
                "\n{:52}{:>28}{:>28}  ratio (range)",
                format!("Beside {peer}"),
                "Runstead/s (p50, p99 ms)",
                "peer/s (p50, p99 ms)"
            );
        }
    }

    /// The ratio is the median over pairs of trials that ran back to back.
    pub fn row(&self, name: &str, own: &[Sample], peer: &[Sample], target: Option<f64>) {
        if own.iter().all(|sample| sample.count == 0) {
            return;
        }
        let ratios = sorted(own.iter().zip(peer).map(|(own, peer)| own.rate() / peer.rate()));
        let ratio = quantile(&ratios, 0.5).unwrap();
        let own = side(own);
        let peer = side(peer);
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
            "{name:52}{:>28}{:>28}  {ratio:.2} ({range}){}",
            cell(&own),
            cell(&peer),
            verdict.unwrap_or_default()
        );
    }

    pub fn fact(&self, name: &str, value: serde_json::Value) {
        if self.json {
            println!(
                "{}",
                json!({ "name": name, "ratio": value["ratio"], "target": value["target"], "met": value["met"], "value": value })
            )
        } else {
            println!("{name}: {value}")
        }
    }
}
