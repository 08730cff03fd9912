//! Power cuts. An ext4 image is copied from under its mounted file system, which leaves out whatever
//! the kernel had not sent to the device. A drive's own cache is not modelled.

use std::{cell::RefCell, sync::Arc, time::Duration};

use runstead_client::{Client, v1::*};
use runstead_store::{SledLog, SledOptions, Vault};
use serde_json::json;

use super::{Mount, run};
use crate::{
    gateway::{Gateway, VAULT_KEY},
    helpers::*,
    seeds::{Random, seeds},
};

/// One store must recover from this many power cuts in a row.
const CUTS_PER_STORE: usize = 5;
const SESSIONS: [&str; 3] = ["small", "large", "blobs"];

struct Machine {
    disk: Option<Mount>,
    gateway: Gateway,
}

impl Machine {
    fn new() -> Self {
        let mut machine = Self { disk: None, gateway: Gateway::on_sled() };
        machine.gateway.environment.push(("RUNSTEAD_VAULT_KEY", VAULT_KEY.into()));
        std::fs::File::create(machine.path("disk.img")).unwrap().set_len(1 << 30).unwrap();
        run("mkfs.ext4", &["-q", &machine.path("disk.img")]);
        machine.mount();
        machine
    }

    fn path(&self, name: &str) -> String {
        self.gateway.scratch().join(name).display().to_string()
    }

    fn mount(&mut self) {
        self.disk = Some(Mount::new(&["-o", "loop,commit=600", &self.path("disk.img")], &self.gateway.home));
    }

    fn cut_the_power(&mut self) {
        self.gateway.kill();
        run("cp", &["--sparse=always", &self.path("disk.img"), &self.path("copy.img")]);
        self.disk = None;
        std::fs::rename(self.path("copy.img"), self.path("disk.img")).unwrap();
        self.mount();
    }
}

#[derive(Default)]
struct Acknowledged {
    texts: [Vec<String>; SESSIONS.len()],
    /// By their ids in the vault.
    secrets: Vec<(String, String)>,
}

/// Writes records, blobs and secrets at once, until `count` records are acknowledged.
async fn write(client: &Client, acknowledged: &RefCell<Acknowledged>, count: usize) {
    let total = || acknowledged.borrow().texts.iter().map(Vec::len).sum::<usize>();
    let goal = total() + count;
    let messages = async |index: usize| {
        while total() < goal {
            let number = acknowledged.borrow().texts[index].len();
            let text = format!("word{number}{}", " ".repeat([9, 60_000, 70_000][index]));
            client.call(append(SESSIONS[index], "tool", &text)).await.unwrap();
            acknowledged.borrow_mut().texts[index].push(text);
        }
    };
    let secrets = async {
        loop {
            let secret = format!("secret-{}-{}", total(), acknowledged.borrow().secrets.len());
            let server = json!({"url": "https://example.org/mcp", "headers": {"X-Api-Key": secret}});
            let text = json!({"mcpServers": {"app": server}}).to_string();
            let added = client.call(AddToCatalogRequest { text, ..Default::default() }).await.unwrap();
            let id = added.entries[0].presets.values().next().unwrap().secret_id().unwrap().to_owned();
            acknowledged.borrow_mut().secrets.push((id, secret));
        }
    };
    // The first to see the goal leaves the others in mid-write.
    tokio::select! {
        () = messages(0) => {}
        () = messages(1) => {}
        () = messages(2) => {}
        () = secrets => {}
    }
}

/// Checks that every acknowledged write survived. A write that was in flight may have survived too, and from
/// then on counts as acknowledged.
async fn check(gateway: &Gateway, acknowledged: &mut Acknowledged) {
    let client = gateway.client().await.retrying_for(Duration::from_secs(300));
    for (id, told) in SESSIONS.iter().zip(&mut acknowledged.texts) {
        let stored = texts(&client, id).await;
        assert!(
            stored.starts_with(told) && stored.len() <= told.len() + 1,
            "{id} has {} of {}",
            stored.len(),
            told.len()
        );
        *told = stored;
    }
    let query = acknowledged.texts[0].last().unwrap().trim().to_owned();
    let search = DiscoverRequest { query, roles: vec!["tool".into()], ..Default::default() };
    assert!(!client.call(search).await.unwrap().hits.is_empty());
    gateway.run(&["verify"]);
}

#[tokio::test]
#[ignore = "needs root, to mount a loop device"]
async fn power_cuts_lose_no_record_blob_or_secret() {
    for seed in seeds() {
        write_through_power_cuts(Random(seed), test_size("POWER_CUTS", 2)).await;
    }
}

async fn write_through_power_cuts(mut random: Random, cut_count: usize) {
    for first in (0..cut_count).step_by(CUTS_PER_STORE) {
        let mut machine = Machine::new();
        let mut acknowledged = RefCell::<Acknowledged>::default();
        machine.gateway.start();
        for id in SESSIONS {
            create(&machine.gateway.client().await, id).await;
        }
        for _ in first..cut_count.min(first + CUTS_PER_STORE) {
            // Some cuts come before the first drain into sled, some during it and some after.
            write(&machine.gateway.client().await, &acknowledged, 20 + random.below(700)).await;
            machine.cut_the_power();
            machine.gateway.start();
            check(&machine.gateway, acknowledged.get_mut()).await;
        }
        machine.gateway.stop();
        let log = SledLog::open(&machine.gateway.home, SledOptions::default()).unwrap();
        let vault = Vault::new(Arc::new(log), hex::decode(VAULT_KEY).unwrap().try_into().unwrap());
        let secrets = acknowledged.into_inner().secrets;
        assert!(!secrets.is_empty());
        for (id, secret) in secrets {
            assert_eq!(vault.get("default", &id).await.unwrap(), Some(secret.into_bytes()));
        }
    }
}

#[tokio::test]
#[ignore = "needs root, to mount a loop device"]
async fn a_power_cut_does_lose_records_when_the_sync_is_removed() {
    let mut machine = Machine::new();
    // Syncs of the search index would take the log's writes along by chance.
    let index = Mount::new(&["-t", "tmpfs", "tmpfs"], &machine.gateway.home.join("search"));
    machine.gateway.preload("sync_shim.rs");
    machine.gateway.environment.push(("SHIM_DROP", "1".into()));
    machine.gateway.start();
    let client = machine.gateway.client().await;
    create(&client, "s").await;
    client.call(append("s", "user", "acknowledged")).await.unwrap();
    drop(index);
    machine.cut_the_power();
    machine.gateway.environment.clear();
    machine.gateway.start();
    machine.gateway.refuses(&["session", "replay", "s"], "no session");
}
