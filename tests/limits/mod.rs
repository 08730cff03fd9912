//! The limits of docs/limits.md, each tried at its edge and one step over it, under a cap on memory.
//! Those of the built-in agent are tried beside its other tests. The ignored ones are slow without
//! optimisation. `.ci/run` runs them, and `tests/faults/run` runs them in a release build.

mod boards;
mod calls;
mod connections;
mod crowds;
#[cfg(target_os = "linux")]
mod pressure;
mod sessions;
mod workflows;

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::{gateway::Gateway, http::events};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;
const DAY_MS: usize = 24 * 60 * 60 * 1000;
const CAP_MIB: u64 = 512;

fn text(size_bytes: usize) -> String {
    "x".repeat(size_bytes)
}

fn list(count: usize, item: impl Fn(usize) -> Value) -> Value {
    (0..count).map(item).collect()
}

fn names(count: usize) -> Value {
    list(count, |number| json!(format!("n{number}")))
}

/// Asserts that a process's peak of memory is under the cap. Only Linux reports a peak.
#[track_caller]
pub fn assert_memory_under(cap_mib: u64, peak_kib: Option<u64>) {
    println!("peak of {:?} MiB under a cap of {cap_mib}", peak_kib.map(|peak| peak >> 10));
    assert!(peak_kib.is_none_or(|peak| peak >> 10 < cap_mib));
}

/// Calls a gateway as JSON over HTTP, and collects failures, so that one run of a test reports them all.
struct LimitTester {
    gateway: Gateway,
    token: String,
    web: reqwest::Client,
    failures: Vec<String>,
}

impl LimitTester {
    fn new() -> Self {
        let web = runstead_connectors::client_builder(&"http://localhost".parse().unwrap()).build().unwrap();
        let gateway = Gateway::started();
        Self { token: gateway.owner_token(), gateway, web, failures: Vec::new() }
    }

    /// Gives the response or the error. For a streaming call, it gives the last event.
    async fn post(&self, method: &str, body: impl ToString) -> Value {
        let (service, name) = method.split_once('/').unwrap();
        let url = format!("{}/v1/{service}Service/{name}", self.gateway.address);
        let request = self.web.post(url).bearer_auth(&self.token).body(body.to_string());
        let text = request.send().await.unwrap().text().await.unwrap();
        serde_json::from_str(&text).unwrap_or_else(|_| events(&text).pop().unwrap_or_default().data)
    }

    async fn call(&self, method: &str, body: Value) -> Value {
        let response = self.post(method, body).await;
        assert!(response["error"].is_null(), "{method}: {response}");
        response
    }

    /// Makes this many calls, several at once.
    async fn call_many(&self, count: usize, method: &str, body: impl Fn(usize) -> Value) -> Vec<Value> {
        stream::iter(0..count).map(|number| self.call(method, body(number))).buffered(64).collect().await
    }

    /// Notes a failure, with what was seen, unless the condition holds.
    fn expect(&mut self, holds: bool, seen: impl ToString) {
        if !holds {
            self.failures.push(runstead_proto::prefix(&seen.to_string(), 300).to_owned());
        }
    }

    /// The refusal must name the limit, in some unit.
    async fn refuses(&mut self, limit: usize, method: &str, body: impl ToString) {
        let response = self.post(method, body).await;
        let reason = &response["error"]["reason"];
        let message = response["error"]["message"].to_string();
        let forms = [limit.to_string(), format!("{} KiB", limit / KIB), format!("{} MiB", limit / MIB)];
        let is_named = forms.iter().any(|form| message.replace(',', "").contains(form));
        let reasons = ["too_large", "limit_reached", "invalid_graph", "invalid_argument"];
        let seen = format!("{method} over {limit}: {response}");
        self.expect(is_named && reasons.iter().any(|known| reason == known), seen);
    }

    /// `body` is given a size or a count. One over the limit is refused, and the limit is taken.
    async fn check_limit(&mut self, limit: usize, method: &str, body: impl Fn(usize) -> Value) {
        self.refuses(limit, method, body(limit + 1)).await;
        let response = self.post(method, body(limit)).await;
        self.expect(response["error"].is_null(), format!("{method} at {limit}: {response}"));
    }

    /// For a limit that also counts the framing around `body`'s size.
    async fn check_limit_with_overhead(&mut self, limit: usize, method: &str, body: impl Fn(usize) -> Value) {
        self.check_limit(limit, method, |size| body(if size > limit { size } else { size - size / 20 }))
            .await;
    }

    /// Adds items to the `present` ones up to the limit, and expects the next to be refused. `body` is given
    /// a number, and adds one item.
    async fn fill_to_limit(
        &mut self,
        limit: usize,
        present: usize,
        method: &str,
        body: impl Fn(usize) -> Value,
    ) {
        self.call_many(limit - present, method, &body).await;
        self.refuses(limit, method, body(limit)).await;
    }

    /// Fails on any failure noted so far, on memory over the cap, or on damage to the store.
    fn finish(self) {
        self.finish_under(CAP_MIB);
    }

    fn finish_under(self, cap_mib: u64) {
        assert!(self.failures.is_empty(), "{}", self.failures.join("\n"));
        assert_memory_under(cap_mib, self.gateway.peak_kib());
        self.gateway.run(&["verify"]);
    }
}
