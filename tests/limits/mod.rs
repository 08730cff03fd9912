//! The limits of docs/limits.md, each tried at its edge and one step over it, under a cap on memory.
//! Those of the built-in agent are tried beside its other tests. The ignored ones are slow
//! unoptimised; `tests/faults/run` runs them.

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

/// Where the system tells of a process's peak.
#[track_caller]
pub fn stayed_under(cap_mib: u64, peak_kib: Option<u64>) {
    println!("peak of {:?} MiB under a cap of {cap_mib}", peak_kib.map(|peak| peak >> 10));
    assert!(peak_kib.is_none_or(|peak| peak >> 10 < cap_mib));
}

/// A gateway, and all that it got wrong so far.
struct Trial {
    gateway: Gateway,
    token: String,
    web: reqwest::Client,
    wrong: Vec<String>,
}

impl Trial {
    fn new() -> Self {
        let web = runstead_connectors::client_builder(&"http://localhost".parse().unwrap()).build().unwrap();
        let gateway = Gateway::started();
        Self { token: gateway.owner_token(), gateway, web, wrong: Vec::new() }
    }

    /// The response or the error. Of a stream, the last event.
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
    async fn many(&self, count: usize, method: &str, body: impl Fn(usize) -> Value) -> Vec<Value> {
        stream::iter(0..count).map(|number| self.call(method, body(number))).buffered(64).collect().await
    }

    fn expect(&mut self, holds: bool, seen: impl ToString) {
        self.wrong.extend((!holds).then(|| runstead_proto::prefix(&seen.to_string(), 300).to_owned()));
    }

    /// The refusal must name the limit, in some unit.
    async fn refuses(&mut self, limit: usize, method: &str, body: impl ToString) {
        let response = self.post(method, body).await;
        let (reason, message) = (&response["error"]["reason"], response["error"]["message"].to_string());
        let forms = [limit.to_string(), format!("{} KiB", limit / KIB), format!("{} MiB", limit / MIB)];
        let is_named = forms.iter().any(|form| message.replace(',', "").contains(form));
        let reasons = ["too_large", "limit_reached", "invalid_graph", "invalid_argument"];
        let seen = format!("{method} over {limit}: {response}");
        self.expect(is_named && reasons.iter().any(|known| reason == known), seen);
    }

    /// `body` is given a size or a count. One over the limit is refused, and the limit is taken.
    async fn edge(&mut self, limit: usize, method: &str, body: impl Fn(usize) -> Value) {
        self.refuses(limit, method, body(limit + 1)).await;
        let response = self.post(method, body(limit)).await;
        self.expect(response["error"].is_null(), format!("{method} at {limit}: {response}"));
    }

    /// For a limit that also counts the framing around `body`'s size.
    async fn near_edge(&mut self, limit: usize, method: &str, body: impl Fn(usize) -> Value) {
        self.edge(limit, method, |size| body(if size > limit { size } else { size - size / 20 })).await;
    }

    /// `body` is given a number, and adds one more to the `present` ones.
    async fn fills(&mut self, limit: usize, present: usize, method: &str, body: impl Fn(usize) -> Value) {
        self.many(limit - present, method, &body).await;
        self.refuses(limit, method, body(limit)).await;
    }

    fn end(self) {
        self.end_under(CAP_MIB);
    }

    fn end_under(self, cap_mib: u64) {
        assert!(self.wrong.is_empty(), "{}", self.wrong.join("\n"));
        stayed_under(cap_mib, self.gateway.peak_kib());
        self.gateway.run(&["verify"]);
    }
}
