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
            places.into_iter().for_each(|place| bytes[place] ^= 1);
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
        match is_lost {
            true => std::fs::remove_dir_all(index).unwrap(),
            false => files(&index)
                .into_iter()
                .filter(|(path, _)| !path.ends_with("meta.json"))
                .for_each(|(path, bytes)| std::fs::write(path, &bytes[..bytes.len() / 2]).unwrap()),
        }
        gateway.start();
        assert_eq!(gateway.column(&["session", "search", word], "id"), ["s"]);
    }
}
