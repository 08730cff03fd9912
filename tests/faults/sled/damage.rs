//! Flipped bytes, and a search index that is lost.

use crate::{gateway::Gateway, helpers::*};

#[tokio::test]
async fn verify_names_a_damaged_blob_online_and_off() {
    let mut gateway = Gateway::started();
    let client = gateway.client().await;
    create(&client, "s").await;
    client.call(append("s", "tool", "x".repeat(100_000))).await.unwrap();
    assert_eq!(gateway.column(&["verify"], "blob_count"), ["1"]);
    let (path, mut bytes) = files(&gateway.home.join("store/blobs")).pop_first().unwrap();
    bytes[500] ^= 1;
    std::fs::write(path, bytes).unwrap();
    gateway.refuses(&["verify"], "session/s, record 2: blob");
    gateway.refuses(&["session", "replay", "s"], "does not match its hash");
    gateway.kill();
    gateway.refuses(&["verify"], "session/s, record 2: blob");
}

#[tokio::test]
async fn a_flipped_byte_in_the_log_never_passes_for_a_shorter_log() {
    // A stop leaves all in sled, and a kill leaves it in a write-ahead file.
    for (damaged, is_reopened_first, folder) in
        [(2, false, "log"), (37, false, "log"), (20, true, "log"), (20, false, "ahead")]
    {
        let mut gateway = Gateway::started();
        let client = gateway.client().await;
        create(&client, "s").await;
        for number in 0..40 {
            client
                .call(append("s", "tool", format!("<marker {number}>{}", " ".repeat(20_000))))
                .await
                .unwrap();
        }
        if folder == "log" {
            gateway.stop()
        } else {
            gateway.kill()
        }
        if is_reopened_first {
            gateway.run(&["verify"]);
        }
        for (path, mut bytes) in files(&gateway.home.join("store").join(folder)) {
            let places: Vec<_> = memchr::memmem::find_iter(&bytes, &format!("<marker {damaged}>")).collect();
            for place in places {
                bytes[place] ^= 1;
            }
            std::fs::write(path, bytes).unwrap();
        }
        gateway.refuses(&["verify"], "is damaged");
    }
}

#[test]
fn a_search_index_that_is_lost_or_cut_short_is_rebuilt() {
    let mut gateway = Gateway::started();
    gateway.run(&["session", "new", "--id", "s"]);
    for (word, is_lost) in [("ebb", true), ("flood", false)] {
        gateway.run(&["session", "append", "s", word]);
        assert_eq!(gateway.column(&["session", "search", word], "id"), ["s"]);
        gateway.kill();
        let index = gateway.home.join("search");
        if is_lost {
            std::fs::remove_dir_all(index).unwrap();
        } else {
            for (path, bytes) in files(&index) {
                if !path.ends_with("meta.json") {
                    std::fs::write(path, &bytes[..bytes.len() / 2]).unwrap();
                }
            }
        }
        gateway.start();
        assert_eq!(gateway.column(&["session", "search", word], "id"), ["s"]);
    }
}

fn flip(gateway: &Gateway, folder: &str, marker: &str) {
    let mut flip_count = 0;
    for (path, mut bytes) in files(&gateway.home.join(folder)) {
        for place in Vec::from_iter(memchr::memmem::find_iter(&bytes, marker)) {
            bytes[place] ^= 1;
            flip_count += 1;
        }
        std::fs::write(path, bytes).unwrap();
    }
    assert!(flip_count > 0);
}

const SESSIONS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

/// A stopped gateway, with a page in the middle of the session `c` that cannot be read.
async fn with_damaged_page() -> Gateway {
    let mut gateway = Gateway::started();
    let client = gateway.client().await;
    for id in SESSIONS {
        create(&client, id).await;
        for number in 0..30 {
            client.call(append(id, "tool", format!("<{id} {number}>{}", " ".repeat(20_000)))).await.unwrap();
        }
    }
    gateway.stop();
    gateway.run(&["backup", "good"]);
    flip(&gateway, "store/log", "<c 15>");
    gateway
}

#[tokio::test]
async fn a_backup_of_a_damaged_store_has_all_that_can_be_read_and_says_what_it_lacks() {
    let gateway = with_damaged_page().await;
    let good = std::fs::read(gateway.scratch().join("good")).unwrap();
    gateway.refuses(&["backup", "good", "--force"], "session/c");
    assert!(std::fs::read(gateway.scratch().join("good")).unwrap() == good);

    let mut restored = Gateway::on_sled();
    restored.refuses(&["restore", gateway.scratch().join("good.partial").to_str().unwrap()], "session/c");
    restored.start();
    let client = restored.client().await;
    for id in SESSIONS.into_iter().filter(|id| *id != "c") {
        assert_eq!(texts(&client, id).await.len(), 30);
    }
}

#[tokio::test]
async fn purging_the_damaged_stream_makes_the_store_sound_again() {
    let mut gateway = with_damaged_page().await;
    gateway.start();
    gateway.refuses(&["verify"], "purge the streams named above");
    gateway.run(&["purge", "session/c"]);
    gateway.run(&["backup", "after"]);
    gateway.run(&["session", "append", "d", "more"]);
    gateway.kill();
    gateway.start();
    gateway.run(&["verify"]);
    assert_eq!(texts(&gateway.client().await, "d").await.len(), 31);
}

#[tokio::test]
async fn a_bad_byte_early_in_the_write_ahead_file_is_not_taken_for_a_power_cut() {
    let mut gateway = Gateway::started();
    let client = gateway.client().await;
    create(&client, "s").await;
    let acknowledged = gateway.home.join("store/acknowledged");
    let as_last_synced = std::fs::read(&acknowledged).unwrap();
    for number in 0..50 {
        client.call(append("s", "user", format!("<marker {number}>"))).await.unwrap();
    }
    gateway.kill();
    // This file is never synced, so a power cut takes it back.
    std::fs::write(acknowledged, as_last_synced).unwrap();
    flip(&gateway, "store/ahead", "<marker 5>");
    gateway.refuses(&["verify"], "acknowledged writes lie at or beyond");
}

#[test]
fn a_flipped_byte_in_the_search_index_is_found_and_the_index_rebuilt() {
    let mut gateway = Gateway::started();
    gateway.run(&["session", "new", "--id", "s"]);
    gateway.run(&["session", "append", "s", "spring tide"]);
    assert_eq!(gateway.column(&["session", "search", "tide"], "id"), ["s"]);
    gateway.stop();
    for (path, mut bytes) in files(&gateway.home.join("search")) {
        if path.extension().is_some_and(|extension| extension == "idx") {
            // The lists of documents follow a count of eight bytes.
            for byte in &mut bytes[8..16] {
                *byte ^= 1;
            }
            std::fs::write(path, bytes).unwrap();
        }
    }
    gateway.start();
    assert_eq!(gateway.column(&["session", "search", "spring tide"], "id"), ["s"]);
    assert!(gateway.log().contains("the search index is damaged"));
}
