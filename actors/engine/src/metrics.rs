//! The engine's Prometheus metrics. Clones share their values.

use prometheus_client::{
    metrics::{
        counter::Counter,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

#[derive(Clone)]
pub struct Metrics {
    pub records: Counter,
    pub record_bytes: Counter,
    pub commit_seconds: Histogram,
    pub commit_failures: Counter,
    pub loaded_actors: Gauge,
    pub subscriptions: Gauge,
    pub log_fallbacks: Counter,
    pub node_calls: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            records: Counter::default(),
            record_bytes: Counter::default(),
            commit_seconds: Histogram::new(exponential_buckets(0.0001, 2.0, 16)),
            commit_failures: Counter::default(),
            loaded_actors: Gauge::default(),
            subscriptions: Gauge::default(),
            log_fallbacks: Counter::default(),
            node_calls: Counter::default(),
        }
    }
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        registry.register("records", "Records made durable", self.records.clone());
        registry.register("record_bytes", "Bytes of records made durable", self.record_bytes.clone());
        registry.register(
            "commit_seconds",
            "From queueing a commit to its sync",
            self.commit_seconds.clone(),
        );
        registry.register("commit_failures", "Commits that failed", self.commit_failures.clone());
        registry.register("loaded_actors", "Actors in memory", self.loaded_actors.clone());
        registry.register(
            "subscriptions",
            "Streams being followed, per subscriber",
            self.subscriptions.clone(),
        );
        registry.register("node_calls", "Calls to other nodes", self.node_calls.clone());
        registry.register("log_fallbacks", "Times that a subscriber fell behind", self.log_fallbacks.clone());
    }
}
