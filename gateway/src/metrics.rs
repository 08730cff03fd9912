//! The gateway's Prometheus metrics: those of calls, and those that the runtime keeps.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use runstead_actors::Runtime;

type Labels<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    registry: Registry,
    calls: Family<Labels<2>, Counter>,
    call_seconds: Family<Labels<1>, Histogram>,
}

impl Metrics {
    pub fn new(runtime: &Runtime) -> Self {
        let mut registry = Registry::with_prefix("runstead");
        let calls = Family::default();
        let call_seconds = Family::<_, Histogram>::new_with_constructor(|| {
            Histogram::new(exponential_buckets(0.0001, 4.0, 9))
        });
        registry.register("calls", "Calls, by how they began", calls.clone());
        registry.register("call_seconds", "Time until a call's response began", call_seconds.clone());
        runtime.admin.register_metrics(&mut registry);
        Self { registry, calls, call_seconds }
    }

    /// `route` must come from a closed set, or callers could grow the series without bound.
    pub fn observe(&self, route: &str, code: tonic::Code, elapsed: Duration) {
        self.calls.get_or_create(&[("route", route.to_owned()), ("code", format!("{code:?}"))]).inc();
        self.call_seconds.get_or_create(&[("route", route.to_owned())]).observe(elapsed.as_secs_f64());
    }

    pub fn render(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)?;
        Ok(text)
    }
}
