//! Tests of the sled back end: the shared suite, large keys and values, damage, sweeping and backups.

use std::fs;

mod recovery;

use super::*;
use crate::conformance::{self, blob_key, claimed, read_all};

fn open(home: &Path) -> SledLog {
    SledLog::open(home, SledOptions { reserve_bytes: 1 << 20, ..SledOptions::default() }).unwrap()
}

async fn append(log: &SledLog, stream: &str, records: Vec<Bytes>) -> Result<Position> {
    log.commit(Commit { records, ..claimed(log, stream).await? }).await
}

#[tokio::test]
async fn conforms() {
    let home = tempfile::tempdir().unwrap();
    conformance::check(&open(home.path())).await.unwrap();
}

#[tokio::test]
async fn large_values_never_reach_the_files_that_sled_does_not_sync() {
    let home = tempfile::tempdir().unwrap();
    let log = open(home.path());
    let large = Bytes::from(vec![1; 1 << 20]);
    let rows = vec![(b"snapshot".to_vec(), Some(large.clone()))];
    log.commit(Commit { records: vec![large; 4], rows, ..claimed(&log, "s/a").await.unwrap() })
        .await
        .unwrap();
    log.flush_to_sled().await.unwrap();
    assert_eq!(fs::read_dir(home.path().join("store/log/blobs")).unwrap().count(), 0);
}

#[tokio::test]
async fn long_keys_never_reach_the_files_that_sled_does_not_sync() {
    let home = tempfile::tempdir().unwrap();
    let log = open(home.path());
    let key = |number: u16| [&[b'k'; 20_000][..], &number.to_be_bytes()].concat();
    let rows = (0..300).map(|number| (key(number), Some("value".into()))).collect();
    let receipts = (0..300).map(|number| (key(number), "value".into())).collect();
    log.commit(Commit { rows, receipts, ..claimed(&log, "s/a").await.unwrap() }).await.unwrap();
    log.flush_to_sled().await.unwrap();
    assert_eq!(fs::read_dir(home.path().join("store/log/blobs")).unwrap().count(), 0);
    assert_eq!(log.row("s/a", &key(7)).await.unwrap().unwrap(), "value");
}

#[tokio::test]
async fn a_long_key_of_version_1_is_found_after_the_migration() {
    let home = tempfile::tempdir().unwrap();
    let log = open(home.path());
    let key = [&[b'k'; 500][..], &[0, 1]].concat();
    let old_key = [&keys::escaped(keys::rows("s/a"), &key)[..], &[0, 0]].concat();
    let mut writes = vec![(keys::KEYS_SHORTENED.into(), None)];
    value::put(&mut writes, &old_key, &[7; 10_000]);
    log.shared.write_housekeeping(writes).unwrap();
    drop(log);
    let log = open(home.path());
    let scan = Scan { prefix: Vec::new(), from: std::ops::Bound::Unbounded, reverse: false, limit: 9 };
    assert!(log.scan("s/a", scan).await.unwrap() == [(key.clone(), vec![7; 10_000].into())]);
    assert!(log.row("s/a", &key).await.unwrap().is_some());
}

#[tokio::test]
async fn reopens_after_a_kill_during_creation_or_opening() {
    let home = tempfile::tempdir().unwrap();
    fs::create_dir_all(home.path().join("store.new/log")).unwrap();
    fs::write(home.path().join("store.new/log/conf"), "segment_si").unwrap();
    let log = open(home.path());
    let id = log.id();
    let position = append(&log, "s/a", vec!["kept".into()]).await.unwrap();
    drop(log);
    fs::write(home.path().join("store/log/snap.7FFFFFFFFFFFFFFF.generating"), "half").unwrap();
    let log = open(home.path());
    assert_eq!(read_all(&log, "s/a", 0).await.unwrap(), ["kept"]);
    assert_eq!(log.id(), id);
    assert_eq!(*log.position().borrow(), position);
}

#[tokio::test]
async fn a_changed_byte_is_reported_with_its_record() {
    let home = tempfile::tempdir().unwrap();
    let log = open(home.path());
    for record in ["one", "two", "three"] {
        append(&log, "s/a", vec![record.into()]).await.unwrap();
        log.flush_to_sled().await.unwrap();
    }
    let key = value::part_key(&keys::block("s/a", 2), 0);
    let mut stored = log.shared.db().get(&key).unwrap().unwrap().to_vec();
    *stored.last_mut().unwrap() ^= 1;
    log.shared.db().insert(key, stored).unwrap();
    assert_eq!(log.read("s/a", 0, 999).await.unwrap(), ["one"]);
    assert_eq!(log.read("s/a", 1, 999).await.unwrap_err().to_string(), "s/a fails its checksum at record 2");
}

#[tokio::test]
async fn a_stored_number_that_is_too_short_is_an_error_and_not_zero() {
    let home = tempfile::tempdir().unwrap();
    let log = open(home.path());
    log.shared.db().insert(keys::TRIMMED_THROUGH, &[1]).unwrap();
    assert!(matches!(log.changes(0, 1).await, Err(StoreError::Corrupt(_))));
}

#[tokio::test]
async fn the_sweep_finishes_a_purge_and_removes_only_abandoned_blobs() {
    let home = tempfile::tempdir().unwrap();
    let log = open(home.path());
    let linked = blob_key(b"linked");
    let abandoned = blob_key(b"abandoned");
    log.put_blob(linked, "linked".into()).await.unwrap();
    log.put_blob(abandoned, "abandoned".into()).await.unwrap();
    log.commit(Commit { blob_links: vec![linked], ..claimed(&log, "s/b").await.unwrap() }).await.unwrap();
    append(&log, "s/a", vec!["x".into()]).await.unwrap();
    // This leaves the stream as a crash in the middle of a purge would.
    log.on_committer(|committer| committer.write_tombstone("s/a")).await.unwrap();

    let now_micros = std::time::UNIX_EPOCH.elapsed().unwrap().as_micros() as i64;
    log.sweep(now_micros, 0).await.unwrap();
    assert_eq!(log.shared.stored_head("s/a").unwrap(), 0);
    assert!(log.blob(abandoned).await.is_ok());
    log.sweep(now_micros + 2 * crate::RECEIPT_LIFE_MICROS, 0).await.unwrap();
    assert!(log.blob(abandoned).await.is_err());
    assert!(log.blob(linked).await.is_ok());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_taken_during_writes_holds_one_instant() {
    let home = tempfile::tempdir().unwrap();
    let copy = tempfile::tempdir().unwrap();
    let log = Arc::new(open(home.path()));
    append(&log, "s/m", vec![vec![0; 4000].into(); 2000]).await.unwrap();
    let (sender, mut chunks) = mpsc::channel(1);
    let source = log.clone();
    let backup = tokio::spawn(async move { source.backup(sender).await });
    // The backup copies `s/a` before the large stream, and `s/z` after it. `s/a` is always written first, so
    // at any one instant it is level with `s/z` or one record ahead.
    let mut file = Vec::new();
    while let Some(chunk) = chunks.recv().await {
        if file.is_empty() {
            assert_eq!(log.purge("s/m").await, Err(StoreError::Busy));
        }
        file.extend(chunk);
        for stream in ["s/a", "s/z"] {
            append(&log, stream, vec!["x".into()]).await.unwrap();
        }
    }
    backup.await.unwrap().unwrap();

    let path = home.path().join("backup");
    fs::write(&path, &file[..file.len() - 1]).unwrap();
    assert!(SledLog::restore(copy.path(), &path).unwrap_err().to_string().contains("truncated"));
    assert_eq!(fs::read_dir(copy.path()).unwrap().count(), 0);
    fs::write(&path, &file).unwrap();
    SledLog::restore(copy.path(), &path).unwrap();
    let restored = open(copy.path());
    let first = restored.head("s/a").await.unwrap();
    let last = restored.head("s/z").await.unwrap();
    assert!(last > 2 && (last..=last + 1).contains(&first), "{first} and {last}");
    assert_eq!(read_all(&restored, "s/m", 0).await.unwrap().len(), 2000);
    assert_eq!(restored.id().origin, log.id().origin);
    assert_ne!(restored.id(), log.id());
}
