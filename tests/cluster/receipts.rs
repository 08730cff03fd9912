//! A receipt is the stored reply by which a repeated command is recognised. On PostgreSQL it is first written
//! to the table `loose_receipts`, and is moved to `receipts` later. A repeated command must be recognised
//! from either table.

use bytes::Bytes;
use runstead_store::{Commit, Log, StoreError, conformance};

use super::*;
use crate::{helpers::*, postgres::sql};

/// Writes the receipt `id` of a stream, a commit for each value. Returns the time of the commits.
async fn write(log: &dyn Log, stream: &str, values: impl IntoIterator<Item = Bytes>) -> i64 {
    let empty = conformance::claimed(log, stream).await.unwrap();
    for value in values {
        log.commit(Commit { receipts: vec![(b"id".to_vec(), value)], ..empty.clone() }).await.unwrap();
    }
    empty.time_micros
}

fn count(server: &Postgres, table: &str) -> usize {
    sql(&server.url, &format!("SELECT count(*) FROM runstead.{table}")).parse().unwrap()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_latest_loose_receipt_is_found_by_its_writer_a_backup_and_the_next_owner() {
    let server = Postgres::started();
    let log = join_as_log(&server, 1).await;
    let now = write(&log, "s/a", ["first", "second"].map(Bytes::from)).await;
    assert_eq!(log.receipt("s/a", b"id", now).await, Ok(Some("second".into())));

    write(&log, "s/a", ["third", "fourth"].map(Bytes::from)).await;
    let (sender, mut chunks) = tokio::sync::mpsc::channel(64);
    log.backup(sender).await.unwrap();
    let backup = Vec::from_iter(std::iter::from_fn(|| chunks.try_recv().ok())).concat();
    let has = |text| String::from_utf8_lossy(&backup).contains(text);
    assert_eq!(["second", "third", "fourth"].map(has), [false, false, true]);

    drop(log);
    assert_eq!(count(&server, "loose_receipts"), 2);
    assert_eq!(join_as_log(&server, 2).await.receipt("s/a", b"id", now).await, Ok(Some("fourth".into())));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn loose_receipts_do_not_pile_up_or_outlast_a_purge() {
    let server = Postgres::started();
    let log = join_as_log(&server, 1).await;
    write(&log, "s/busy", (0..40).map(|number| vec![number; 100_000].into())).await;
    until(async || count(&server, "loose_receipts") <= 10).await;

    write(&log, "s/doomed", ["private".into()]).await;
    log.purge("s/doomed").await.unwrap();
    assert_eq!(sql(&server.url, "SELECT stream FROM runstead.all_receipts"), "s/busy");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_with_no_room_to_file_receipts_still_has_its_shards_taken_and_read() {
    let server = Postgres::started();
    let now = write(&join_as_log(&server, 1).await, "s/a", ["inherited".into()]).await;
    let fill = "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$; \
        CREATE TRIGGER no_room BEFORE INSERT ON runstead.receipts FOR EACH ROW EXECUTE FUNCTION no_room()";
    sql(&server.url, fill);

    let log = join_as_log(&server, 2).await;
    let empty = conformance::claimed(&log, "s/a").await.unwrap();
    let later = Commit { receipts: vec![(b"id".to_vec(), "later".into())], ..empty };
    assert_eq!(log.receipt("s/a", b"id", now).await, Err(StoreError::DatabaseFull));
    assert_eq!(log.commit(later).await, Err(StoreError::DatabaseFull));
    assert_eq!((log.head("s/a").await, log.write_problem()), (Ok(0), None));

    sql(&server.url, "DROP TRIGGER no_room ON runstead.receipts");
    assert_eq!(log.receipt("s/a", b"id", now).await, Ok(Some("inherited".into())));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_command_is_a_repeat_on_the_node_that_takes_over_from_a_killed_one() {
    let server = Postgres::started();
    let mut nodes: [_; 2] = nodes(&server).await;
    let owner = owner_of(&nodes, "session/s").await;
    let client = nodes[1 - owner].client().await;
    create(&client, "s").await;
    let options = Some(CommandOptions { command_id: "once".into(), expected_seq: None });
    let request = AppendMessageRequest { options, ..append("s", "user", "hello") };
    client.call(request.clone()).await.unwrap();
    nodes[owner].kill();
    assert!(count(&server, "loose_receipts") > 0);
    assert!(client.call(request).await.unwrap().receipt.unwrap().repeat);
    assert_eq!(texts(&client, "s").await, ["hello"]);
}
