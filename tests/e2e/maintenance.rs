//! Backups, restores and purges, and the files that commands write.

use futures::TryStreamExt;
use runstead_client::v1::{subscription::Start, *};

use crate::{gateway::Gateway, helpers::*};

async fn cursor(client: &runstead_client::Client, session_id: &str) -> Start {
    let responses: Vec<_> =
        client.subscribe(subscription(session_id, None, true)).try_collect().await.unwrap();
    Start::Cursor(responses.last().unwrap().cursor.clone())
}

#[tokio::test]
async fn a_restored_log_keeps_its_past_and_disowns_its_lost_future() {
    let mut source = Gateway::started();
    let mut restored = Gateway::on_sled();
    let stranger = Gateway::started();
    let client = source.client().await;
    let large = "large ".repeat(20_000);
    create(&client, "s").await;
    client.call(append("s", "tool", &large)).await.unwrap();
    let past = cursor(&client, "s").await;
    let file = source.scratch().join("backup").display().to_string();
    source.run(&["backup", &file]);
    source.refuses(&["backup", &file], "--force");
    client.call(append("s", "user", "lost")).await.unwrap();
    let future = cursor(&client, "s").await;

    restored.file("notes", "not a backup");
    restored.refuses(&["restore", "notes"], "was not made by `runstead backup`");
    restored.run(&["restore", &file]);
    restored.refuses(&["restore", &file], "already holds a store");
    restored.run(&["verify"]);
    restored.start();
    let client = restored.client().await;
    assert_eq!(reason(replay(&client, "s", future.clone()).await), Some(Reason::CursorDiverged));
    client.call(append("s", "user", "instead")).await.unwrap();
    assert_eq!(reason(replay(&client, "s", future).await), Some(Reason::CursorDiverged));
    assert_eq!(replay(&client, "s", past.clone()).await.unwrap().len(), 1);
    assert!(
        texts(&client, "s").await == [&large, "instead"]
            && restored.json(&["session", "search", "large"]).len() == 1
    );
    create(&stranger.client().await, "s").await;
    assert_eq!(reason(replay(&stranger.client().await, "s", past).await), Some(Reason::CursorForeign));

    source.stop();
    let offline = source.json(&["backup", &file, "--force"]).remove(0);
    assert!(offline["size_bytes"].as_u64().unwrap() > large.len() as u64);
}

#[tokio::test]
async fn a_purge_takes_what_is_only_the_streams_and_forks_survive() {
    let gateway = Gateway::started();
    let restored = Gateway::on_sled();
    // A first index that is still being built can take a record twice, which would spoil the counts.
    gateway.run(&["session", "search", "anything"]);
    let client = gateway.client().await;
    let shared = "shared ".repeat(20_000);
    create(&client, "s").await;
    client.call(append("s", "tool", &shared)).await.unwrap();
    let fork = gateway.run(&["session", "fork", "s"]);
    gateway.run(&["session", "title", "s", "zzsecretzz"]);
    for text in ["zzsecretzz".to_owned(), "zzsecretzz ".repeat(20_000)] {
        client.call(append("s", "user", text)).await.unwrap();
    }
    gateway.run(&["session", "ask", "s", "zzsecretzz?"]);
    assert_eq!(gateway.column(&["session", "search", "zzsecretzz"], "id"), ["s"]);
    let holds_secret = |contents: Vec<Vec<u8>>| contents.iter().any(|bytes| holds(bytes, "zsecretzz"));
    // Deleted documents count here until their words have left the disk.
    let document_count = || {
        let meta: serde_json::Value =
            serde_json::from_slice(&std::fs::read(gateway.home.join("search/meta.json")).unwrap()).unwrap();
        meta["segments"]
            .as_array()
            .unwrap()
            .iter()
            .map(|segment| segment["max_doc"].as_u64().unwrap())
            .sum::<u64>()
    };
    assert_eq!((holds_secret(gateway.blobs()), document_count()), (true, 5));

    assert_eq!(gateway.column(&["purge", "session/s"], "blob_count"), ["1"]);
    assert_eq!((holds_secret(gateway.blobs()), document_count()), (false, 1));
    assert!(
        gateway.json(&["session", "search", "zzsecretzz"]).is_empty() && gateway.json(&["inbox"]).is_empty()
    );
    assert_eq!(gateway.column(&["session", "list", "--all"], "id"), [fork.as_str()]);
    assert!(texts(&client, &fork).await == [shared]);
    gateway.refuses(&["session", "replay", "s"], "was purged");
    gateway.refuses(&["session", "new", "--id", "s"], "was purged");
    gateway.file("again", r#"{"id": "s", "messages": []}"#);
    assert_eq!(gateway.column(&["import", "again"], "purged_sessions"), ["1"]);
    gateway.refuses(&["purge", "settings/main"], "cannot be purged");
    gateway.refuses(&["purge", "session/absent"], "no session");
    gateway.run(&["verify"]);

    let file = gateway.scratch().join("backup").display().to_string();
    gateway.run(&["backup", &file]);
    restored.run(&["restore", &file]);
    assert!(
        !holds(&std::fs::read(file).unwrap(), "zsecretzz")
            && !holds_secret(files(&restored.home).into_values().collect())
    );
}

#[test]
fn an_output_file_is_replaced_only_when_asked_and_a_link_or_a_pipe_never() {
    let gateway = Gateway::started();
    let path = |name: &str| gateway.scratch().join(name);
    gateway.run(&["session", "new", "--id", "s"]);
    gateway.file("notes", "precious");
    std::os::unix::fs::symlink("notes", path("link.md")).unwrap();
    gateway.refuses(&["session", "export", "s", "-o", "link.md"], "--force");
    gateway.refuses(&["backup", "absent/file"], "its folder does not exist");
    gateway.run(&["session", "export", "s", "-o", "link.md", "--force"]);
    assert!(
        path("link.md").is_symlink() && std::fs::read_to_string(path("notes")).unwrap().starts_with("# s")
    );

    assert!(std::process::Command::new("mkfifo").arg(path("pipe")).status().unwrap().success());
    let pipe = path("pipe");
    let reader = std::thread::spawn(move || std::fs::read(pipe).unwrap());
    gateway.run(&["backup", "pipe"]);
    assert!(!path("pipe").is_file() && reader.join().unwrap().starts_with(b"runstead-backup"));
}

#[tokio::test]
async fn a_lost_blob_fails_a_fork_and_spoils_only_its_own_search_hit() {
    let gateway = Gateway::started();
    let client = gateway.client().await;
    for (id, padding) in [("damaged", 100_000), ("sound", 0)] {
        create(&client, id).await;
        client.call(append(id, "user", format!("tide{}", " ".repeat(padding)))).await.unwrap();
    }
    gateway.lose_blobs();
    gateway.refuses(&["session", "fork", "damaged"], "got only 0 messages: there is no blob");
    let snippets = gateway.column(&["session", "search", "tide", "--sort", "oldest"], "snippet");
    assert!(snippets[0].contains("there is no blob") && snippets[1] == "tide");
    gateway.run(&["purge", "session/damaged"]);
    gateway.run(&["verify"]);
}
