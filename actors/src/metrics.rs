use prometheus_client::{
    metrics::{
        counter::Counter,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

pub struct Metrics {
    pub records: Counter,
    pub record_bytes: Counter,
    pub commit_seconds: Histogram,
    pub commit_failures: Counter,
    pub loaded_actors: Gauge,
    pub subscriptions: Gauge,
    pub log_fallbacks: Counter,
    pub search_lag: Gauge,
    pub workers: Gauge,
    pub assignments: Counter,
    pub shards: Gauge,
    pub errands: Counter,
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
            search_lag: Gauge::default(),
            workers: Gauge::default(),
            assignments: Counter::default(),
            shards: Gauge::default(),
            errands: Counter::default(),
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
        registry.register("workers", "Workers that are connected", self.workers.clone());
        registry.register("assignments", "Runs sent to workers", self.assignments.clone());
        registry.register("shards", "Shards of a shared store that this node owns", self.shards.clone());
        registry.register("node_calls", "Calls to other nodes", self.errands.clone());
        registry.register("log_fallbacks", "Times that a subscriber fell behind", self.log_fallbacks.clone());
        registry.register(
            "search_lag_commits",
            "Commits that search has yet to index",
            self.search_lag.clone(),
        );
    }
}
