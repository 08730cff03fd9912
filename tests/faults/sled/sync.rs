//! The gateway must sync a record to disk before it acknowledges the record or sends it to a subscriber.
//! `sync_shim.rs` simulates the disk.

use std::{os::unix::fs::MetadataExt, process::Command};

use futures::TryStreamExt;
use runstead_client::v1::{AppendMessageRequest, CommandOptions, subscription::Start};

use crate::{gateway::Gateway, helpers::*};

const MESSAGES: usize = 30;

impl Gateway {
    /// Builds a file of `tests/faults` as a library, and has every command load it.
    pub fn preload(&mut self, name: &str) {
        let shim = self.scratch().join("shim.so");
        let source = &format!("{}/../tests/faults/{name}", env!("CARGO_MANIFEST_DIR"));
        assert!(
            Command::new("rustc")
                .args(["--edition=2024", "--crate-type=cdylib", source, "-o"])
                .arg(&shim)
                .status()
                .unwrap()
                .success()
        );
        self.environment.push(("LD_PRELOAD", shim.into()));
    }
}

/// Counts what was acknowledged, broadcast or read back before the device had it.
async fn shown_too_early(drops_the_sync: bool) -> (Gateway, usize) {
    let mut gateway = Gateway::unstarted();
    let device = gateway.scratch().join("device");
    std::fs::create_dir(&device).unwrap();
    gateway.preload("sync_shim.rs");
    gateway.environment.push(("SHIM_DEVICE", device.clone().into()));
    if drops_the_sync {
        gateway.environment.push(("SHIM_DROP", "1".into()));
    }
    gateway.start();
    let client = gateway.client().await;
    create(&client, "s").await;
    let marker = |number: usize| format!("<marker {number}>");
    let is_missing =
        |number: usize| usize::from(!files(&device).values().any(|bytes| holds(bytes, &marker(number))));
    let write = async {
        let pipeline = client.pipeline();
        let mut early_count = 0;
        for number in 1..=MESSAGES {
            // Every tenth becomes a blob, whose preview in the record does not reach the marker.
            let request =
                append("s", "user", " ".repeat(if number % 10 == 0 { 100_000 } else { 0 }) + &marker(number));
            if number % 2 == 0 {
                client.call(request).await.unwrap();
            } else {
                pipeline.send(request).await.unwrap().await.unwrap();
            }
            early_count += is_missing(number);
        }
        early_count
    };
    let follow = async {
        let mut responses = client.subscribe(subscription("s", Some(Start::AfterSeq(1)), false));
        let mut count = 0;
        let mut early_count = 0;
        while count < MESSAGES {
            count += frames(responses.try_next().await.unwrap().unwrap()).len();
            early_count += if count > 0 { is_missing(count) } else { 0 };
        }
        early_count
    };
    let (first, second) = tokio::join!(write, follow);
    (gateway, first + second)
}

#[tokio::test]
async fn nothing_is_acknowledged_or_shown_before_it_is_synced() {
    let (mut gateway, early_count) = shown_too_early(false).await;
    assert_eq!(early_count, 0);

    // The power goes: each file keeps only what reached the device.
    gateway.kill();
    for path in ["store/ahead", "store/log", "store/blobs"]
        .iter()
        .flat_map(|folder| files(&gateway.home.join(folder)).into_keys())
    {
        let synced = gateway.scratch().join("device").join(path.metadata().unwrap().ino().to_string());
        match std::fs::read(synced) {
            Ok(content) => std::fs::write(&path, content).unwrap(),
            Err(_) => std::fs::remove_file(&path).unwrap(),
        }
    }
    gateway.environment.clear();
    gateway.start();
    assert_eq!(texts(&gateway.client().await, "s").await.len(), MESSAGES);
}

#[tokio::test]
async fn the_check_for_early_acknowledgements_fails_when_the_sync_is_removed() {
    assert!(shown_too_early(true).await.1 >= MESSAGES);
}

#[tokio::test]
async fn a_write_whose_sync_failed_is_never_acknowledged_even_on_a_retry() {
    let mut gateway = Gateway::unstarted();
    gateway.preload("sync_shim.rs");
    gateway.environment.push(("SHIM_FAIL", gateway.scratch().join("fail").into()));
    gateway.start();
    let client = gateway.client().await;
    create(&client, "s").await;
    client.call(append("s", "user", "kept")).await.unwrap();
    // Once a listing has answered, the next sync is the append's own.
    gateway.run(&["session", "list"]);
    gateway.file("fail", "");
    let options = Some(CommandOptions { command_id: "1".into(), expected_seq: None });
    let doubtful = AppendMessageRequest { options, ..append("s", "user", "doubtful") };
    for _ in 0..2 {
        assert!(client.call(doubtful.clone()).await.unwrap_err().message.contains("need a restart"));
        // The retry meets a healthy disk. In the second round the file is gone already.
        std::fs::remove_file(gateway.scratch().join("fail")).ok();
    }
    assert_eq!(gateway.column(&["session", "replay", "s"], "text"), ["kept"]);
    gateway.kill();
    gateway.start();
    client.call(doubtful).await.unwrap();
    assert_eq!(texts(&client, "s").await, ["kept", "doubtful"]);
}
