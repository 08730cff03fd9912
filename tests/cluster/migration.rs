//! Migrating a store from sled to PostgreSQL, and back through a backup.

use std::process::Stdio;

use futures::TryStreamExt;
use runstead_client::v1::subscription::Start;

use super::*;
use crate::{
    helpers::*,
    postgres::{Database, sql},
};

const LONG_MESSAGES: usize = 200;

/// The output of the listings that must be the same before and after a migration.
fn contents(gateway: &Gateway) -> Vec<String> {
    let commands: [&[&str]; 6] = [
        &["session", "list", "--all"],
        &["session", "replay", "kept"],
        &["session", "search", "needle"],
        &["task", "list", "--all"],
        &["catalog", "list"],
        &["verify"],
    ];
    commands.map(|command| gateway.run(&[command, &["--json"]].concat())).into()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_migration_that_was_killed_goes_on_and_keeps_cursors_receipts_timers_and_tombstones() {
    let server = Postgres::started();
    let mut gateway = Gateway::on_sled();
    gateway.start();
    let client = gateway.client().await;
    for id in ["kept", "long", "gone"] {
        create(&client, id).await;
    }
    let options = Some(CommandOptions { command_id: "once".into(), expected_seq: None });
    let once = AppendMessageRequest { options, ..append("kept", "user", "needle ".repeat(20_000)) };
    let position = client.call(once.clone()).await.unwrap().receipt.unwrap().position;
    let cursor = client.subscribe(subscription("kept", None, true)).try_next().await.unwrap().unwrap().cursor;
    client.call(append("kept", "user", "after the cursor")).await.unwrap();
    let message = Some(Message {
        role: "tool".into(),
        parts: vec![Part::new(PartKind::Opaque, "x".repeat(60_000))],
        ..Default::default()
    });
    for _ in 0..LONG_MESSAGES {
        client
            .call(AppendMessageRequest { message: message.clone(), ..append("long", "", "") })
            .await
            .unwrap();
    }
    gateway.run(&["purge", "session/gone"]);
    gateway.task("later", &["--at", "1h"]);
    let before = contents(&gateway);
    let log_id = gateway.column(&["status"], "log_id");
    let migrate = ["migrate", "--store", &server.url];
    gateway.refuses(&migrate, "in use by another runstead process");
    gateway.stop();

    let mut attempt = gateway.command(&migrate).stdout(Stdio::null()).spawn().unwrap();
    let has = |query| sql(&server.url, query) != "0";
    until(async || {
        has("SELECT count(*) FROM pg_tables WHERE tablename = 'runs'")
            && has("SELECT count(*) FROM runstead.runs")
    })
    .await;
    attempt.kill().unwrap();
    attempt.wait().unwrap();
    gateway.refuses(
        &["serve", "--store", &server.url, "--listen", &Gateway::on_sled().address],
        "unfinished migration",
    );
    let first_copy = || sql(&server.url, "SELECT xmin FROM runstead.blobs");
    let copied_before = first_copy();
    assert_eq!(gateway.json(&migrate), gateway.json(&migrate));
    assert_eq!(
        (first_copy(), sql(&server.url, "SELECT stream FROM runstead.due")),
        (copied_before, "board/default".into())
    );
    gateway.refuses(&["serve"], "was migrated to postgres://");

    gateway.store_url = Some(server.url.clone());
    let key = std::fs::read_to_string(gateway.home.join("secret.key")).unwrap();
    gateway.environment =
        vec![("RUNSTEAD_VAULT_KEY", key.into()), ("RUNSTEAD_TOKEN", gateway.owner_token().into())];
    std::fs::remove_dir_all(gateway.home.join("search")).unwrap();
    gateway.start();
    assert_eq!((contents(&gateway), gateway.column(&["status"], "log_id")), (before.clone(), log_id));
    assert_eq!(replay(&client, "kept", Start::Cursor(cursor.clone())).await.unwrap().len(), 1);
    let mut feed = client.watch_sessions(WatchSessionsRequest { cursor: position, ..Default::default() });
    while feed.try_next().await.unwrap().unwrap().purged_ids != ["gone"] {}
    assert!(client.call(once).await.unwrap().receipt.unwrap().repeat);
    assert_eq!(reason(client.call(append("gone", "user", "hi")).await), Some(Reason::Purged));

    let file = gateway.scratch().join("backup");
    let other = Database::create(&server.url);
    gateway.run(&["backup", file.to_str().unwrap()]);
    client.call(append("kept", "user", "after the backup")).await.unwrap();
    gateway.stop();
    gateway.refuses(&migrate, "already holds a log");
    for mut restored in [Gateway::on_sled(), Gateway::node_of(&other.url)] {
        restored.environment = vec![gateway.environment[0].clone()];
        let flag = restored.store_url.as_ref().map(|url| format!("--store={url}"));
        let mut restore = vec!["restore", file.to_str().unwrap()];
        restore.extend(flag.as_deref());
        restored.run(&restore);
        restored.start();
        // A new owner adds a record.
        assert!(
            contents(&restored)[..5] == before[..5] && restored.run(&["verify"]).ends_with("0 problems.")
        );
        assert_eq!(
            replay(&restored.client().await, "kept", Start::Cursor(cursor.clone())).await.unwrap().len(),
            1
        );
    }
}
