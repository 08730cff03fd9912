//! What a node does when its database is silent, down, rolled back or damaged.

use std::{
    sync::atomic::Ordering::SeqCst,
    time::{Duration, Instant},
};

use futures::TryStreamExt;
use runstead_store::{Commit, Log, StoreError, conformance};

use super::*;
use crate::{
    helpers::*,
    postgres::sql,
    relay::{Relay, UNANSWERED},
};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_commit_waits_for_the_standbys_disks_whatever_the_database_is_set_to() {
    let server = Postgres::started();
    let cases = [("off", "on"), ("local", "on"), ("remote_write", "on"), ("remote_apply", "remote_apply")];
    for ((setting, wanted), started_micros) in cases.into_iter().zip(1..) {
        sql(&server.url, &format!("ALTER DATABASE postgres SET synchronous_commit = {setting}"));
        let log = join_as_log(&server, started_micros).await;
        let check = format!(
            "ALTER TABLE runstead.runs DROP CONSTRAINT IF EXISTS synced, \
             ADD CONSTRAINT synced CHECK (current_setting('synchronous_commit') = '{wanted}') NOT VALID"
        );
        sql(&server.url, &check);
        let claimed = conformance::claimed(&log, "s/a").await.unwrap();
        log.commit(Commit { records: vec![setting.into()], ..claimed }).await.unwrap();
        log.shards().unwrap().leave().await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_back_end_conforms_and_an_append_under_an_old_epoch_stores_nothing() {
    let server = Postgres::started();
    let log = join_as_log(&server, 1).await;
    conformance::check(&log).await.unwrap();

    let commit = Commit { records: vec!["late".into()], ..conformance::claimed(&log, "s/a").await.unwrap() };
    // It commits only once the append waits for it, so the node has no chance to notice.
    let takeover = "DO $$ BEGIN UPDATE runstead.shards SET epoch = epoch + 1; \
        WHILE NOT EXISTS (SELECT FROM pg_locks WHERE NOT granted) LOOP PERFORM pg_sleep(0.01); END LOOP; END $$";
    let url = server.url.clone();
    std::thread::spawn(move || sql(&url, takeover));
    until(async || {
        !sql(&server.url, "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'").is_empty()
    })
    .await;
    assert_eq!(log.commit(commit).await, Err(StoreError::Unavailable("another node has taken over".into())));
    assert_eq!(log.head("s/a").await, Ok(0));
    until(async || log.claim("s/a").await.is_ok()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_keeps_its_lease_through_a_long_step_and_lets_it_go_when_it_hangs() {
    let server = Postgres::started();
    let log = join_as_log(&server, 1).await;
    // These block the one thread that the node serves on.
    let has_lease_after = |seconds: u32| {
        sql(&server.url, &format!("SELECT pg_sleep({seconds})"));
        sql(&server.url, "SELECT lease_until > now() FROM runstead.nodes") == "t"
    };
    assert!(has_lease_after(9));
    assert!((0..30).any(|_| !has_lease_after(2)));
    until(async || log.claim("s/a").await.is_ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_commit_whose_answer_is_lost_is_settled_by_its_command_id() {
    let server = Postgres::started();
    let mut node = Gateway::node_of(&Relay::before(&server.url).1);
    node.start();
    let client = node.client().await;
    create(&client, "s").await;
    let mut follower = client.subscribe(subscription("s", Some(subscription::Start::AfterSeq(1)), false));
    follower.try_next().await.unwrap();
    let options = Some(CommandOptions { command_id: "once".into(), expected_seq: None });
    let request = AppendMessageRequest { options, ..append("s", "user", UNANSWERED) };
    assert_eq!(
        reason(client.retrying_for(Duration::ZERO).call(request.clone()).await),
        Some(Reason::Unavailable)
    );
    assert_eq!(frames(follower.try_next().await.unwrap().unwrap()).len(), 1);
    assert!(client.call(request).await.unwrap().receipt.unwrap().repeat);
    assert_eq!(texts(&client, "s").await, [UNANSWERED]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn while_the_database_is_silent_or_down_calls_fail_quickly_and_then_work_again() {
    let mut server = Postgres::started();
    let (relay, url) = Relay::before(&server.url);
    let mut node = Gateway::node_of(&url);
    node.start();
    let client = node.client().await;
    let no_retries = node.client().await.retrying_for(Duration::ZERO);
    create(&client, "s").await;
    for is_down in [false, true] {
        let mut stream = no_retries.subscribe(subscription("s", None, false));
        stream.try_next().await.unwrap();
        let since = Instant::now();
        if is_down {
            server.crash()
        } else {
            relay.is_silent.store(true, SeqCst)
        }
        let (written, listed) = tokio::join!(
            no_retries.call(append("s", "user", "unsure")),
            no_retries.call(ListSessionsRequest::default())
        );
        let ended = stream.try_collect::<Vec<_>>().await;
        assert_eq!([reason(written), reason(listed), reason(ended)], [Some(Reason::Unavailable); 3]);
        // A read can find the database gone before the next renewal does.
        until(async || node.http_get("/healthz", "").0 == 503).await;
        // So a token that is revoked meanwhile has no stream here either.
        assert!(since.elapsed() < Duration::from_secs(5));
        assert_eq!(node.column(&["status"], "status"), ["unavailable"]);
        if is_down {
            server.start(&[])
        } else {
            relay.is_silent.store(false, SeqCst)
        }
        client.call(append("s", "user", "sure")).await.unwrap();
    }
    assert_eq!(texts(&client, "s").await.iter().filter(|text| *text == "sure").count(), 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_database_that_has_gone_back_becomes_another_log() {
    let server = Postgres::started();
    let [mut node] = nodes(&server).await;
    let log_id = |node: &Gateway| node.column(&["status"], "log_id");
    let first = log_id(&node);
    node.run(&["session", "new"]);
    sql(&server.url, "DELETE FROM runstead.journal WHERE position = runstead.journal_end()");
    assert!(!node.exit_status().success() && node.log().contains("has lost commits"));
    node.start();
    let second = log_id(&node);
    node.run(&["restore", "--in-place", "--store", &server.url]);
    assert!(!node.exit_status().success());
    node.start();
    assert!(first != second && second != log_id(&node));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn verify_names_a_damaged_record_row_and_blob() {
    let server = Postgres::started();
    let [mut node] = nodes(&server).await;
    let client = node.client().await;
    for (id, text) in [("record", "short".to_owned()), ("blob", "long ".repeat(20_000))] {
        create(&client, id).await;
        client.call(append(id, "user", text)).await.unwrap();
    }
    node.task("row", &["--key", "k"]);
    node.stop();
    assert!(node.run(&["verify"]).ends_with("0 problems."));
    for place in [
        "runs SET {} WHERE (stream, first_seq) = ('session/record', 2)",
        "blobs SET {}",
        "keyed_rows SET {} WHERE stream = 'board/default'",
    ] {
        sql(
            &server.url,
            &format!(
                "UPDATE runstead.{}",
                place.replace("{}", "value = set_bit(value, 1, 1 - get_bit(value, 1))")
            ),
        );
    }
    for named in ["session/record, record 2", "session/blob, record 2", "board/default"] {
        node.refuses(&["verify"], named);
    }
}
