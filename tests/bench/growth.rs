//! Compares the performance of a store of 10 million events with that of a store of 1 million, each over
//! 100,000 sessions.

use std::{
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use runstead_client::v1::{subscribe_response::Kind, *};
use serde_json::json;

use crate::{
    Bench,
    gateway::Gateway,
    report::{Sample, interleaved},
    runstead::{new_sessions, pipelined_to, unary, wait_for_search},
    streams::IN_FLIGHT,
};

/// A session gets this many events at a time, and then it is the next one's turn.
const BURST: usize = 10;
const MAX_RESIDENT_MB: u64 = 500;
const SERVING_WITHIN: Duration = Duration::from_secs(10);
const CONNECTIONS: usize = 100;

struct Store {
    gateway: Gateway,
    ids: Vec<String>,
    peak_kib: u64,
}

fn disk_mb(path: &Path) -> f64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| disk_mb(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0.0, |file| file.blocks() as f64 * 512e-6),
    }
}

impl Store {
    async fn filled(session_count: usize, rounds: usize) -> Self {
        let gateway = Gateway::started();
        let ids = new_sessions(&gateway.client().await, session_count).await;
        let mut store = Self { gateway, ids, peak_kib: 0 };
        for _ in 0..rounds {
            store.write(0, 1).await;
        }
        store
    }

    /// A burst to every `stride`th session. It notes the memory used until that is searchable.
    async fn write(&mut self, first: usize, stride: usize) -> Sample {
        let ids = self.ids.iter().skip(first).step_by(stride).flat_map(|id| [id.as_str(); BURST]);
        let work = async {
            let client = self.gateway.client().await;
            let started = Instant::now();
            let latencies = pipelined_to(&client, ids, IN_FLIGHT).await;
            let sample = Sample::since(started, latencies.len(), latencies);
            wait_for_search(&self.gateway).await;
            client.retrying_for(Duration::MAX).call(ListSessionsRequest::default()).await.unwrap();
            sample
        };
        let watch = async {
            loop {
                self.peak_kib = self.peak_kib.max(self.gateway.resident_kib().unwrap());
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            sample = work => sample,
            never = watch => never,
        }
    }

    /// From a SIGKILL in the middle of writing until an append is acknowledged.
    async fn recovery(&mut self) -> Duration {
        let client = self.gateway.client().await.retrying_for(Duration::ZERO);
        let writing =
            pipelined_to(&client, self.ids.iter().cycle().flat_map(|id| [id.as_str(); BURST]), IN_FLIGHT);
        tokio::time::timeout(Duration::from_secs(1), writing).await.unwrap_err();
        let started = Instant::now();
        self.gateway.kill();
        self.gateway.start();
        unary(&self.gateway.client().await, &self.ids[0], 1).await;
        started.elapsed()
    }
}

/// Measures the cost of idle subscriptions. Each follows a session of its own, and must afterwards still
/// receive a new message.
async fn idle_subscriptions(bench: &Bench, Store { gateway, ids, .. }: &Store, count: usize) {
    wait_for_search(gateway).await;
    let clients = join_all((0..CONNECTIONS).map(|_| gateway.client())).await;
    let before_kib = gateway.resident_kib();
    let follow = async |number: usize| {
        let mut responses = clients[number % CONNECTIONS].follow(format!("session/{}", ids[number]));
        while !matches!(responses.try_next().await.unwrap().unwrap().kind, Some(Kind::CaughtUp(_))) {}
        responses
    };
    let followers: Vec<_> = stream::iter(0..count).map(follow).buffered(64).collect().await;
    let idle = Duration::from_secs(bench.scaled(30) as u64);
    let cpu_s = gateway.cpu_s();
    tokio::time::sleep(idle).await;
    let facts = json!({
        "held": gateway.metric("runstead_subscriptions"),
        "added_mb": gateway.resident_kib().unwrap().saturating_sub(before_kib.unwrap()) * 1024 / 1_000_000,
        "cpu_ms": ((gateway.cpu_s() - cpu_s) * 1e3).round(), "idle_s": idle.as_secs(),
    });
    pipelined_to(&clients[0], ids[..count].iter().map(String::as_str), IN_FLIGHT).await;
    for mut responses in followers {
        assert!(matches!(responses.try_next().await.unwrap().unwrap().kind, Some(Kind::Frames(_))));
    }
    bench.report.fact("idle subscriptions", facts);
}

pub async fn run(bench: &Bench) {
    let session_count = bench.scaled(100_000);
    let mut stores = [Store::filled(session_count, 10).await, Store::filled(session_count, 1).await];
    let disks = stores
        .each_ref()
        .map(|store| ["store", "search"].map(|name| disk_mb(&store.gateway.home.join(name)).round()));
    // By then each has let its actors go.
    tokio::time::sleep(Duration::from_secs(bench.scaled(65) as u64)).await;
    let mut turns = (0..).map(|turn| turn / 2);
    let [large, small] =
        interleaved(bench.trials, async |side| stores[side].write(turns.next().unwrap(), 10).await).await;
    bench.report.heading("a store of a tenth of the events");
    bench.report.row("appends all over the large store", &large, &small, Some(0.8));
    for ((store, [store_mb, search_mb]), rounds) in stores.iter_mut().zip(disks).zip([10, 1]) {
        let peak_mb = store.peak_kib * 1024 / 1_000_000;
        let recovery = store.recovery().await;
        let facts = json!({
            "peak_resident_mb": peak_mb, "serving_after_kill_ms": recovery.as_millis(), "store_mb": store_mb,
            "search_mb": search_mb, "met": peak_mb < MAX_RESIDENT_MB && recovery < SERVING_WITHIN,
        });
        bench.report.fact(&format!("{} events", session_count * BURST * rounds), facts);
    }
    idle_subscriptions(bench, &stores[0], session_count / 10).await;
}
