//! The tests that every back end of [`Log`] must pass. [`check`] panics, naming the rule, if one fails.

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use bytes::Bytes;
use sha2::{Digest, Sha256};

use crate::{BlobKey, Commit, Fence, Log, RECEIPT_LIFE_MICROS, Result, Scan, StoreError};

const NOW_MICROS: i64 = 1_800_000_000_000_000;

/// Runs the whole suite on an empty log.
pub async fn check(log: &dyn Log) -> Result<()> {
    records_read_back_from_every_position(log).await?;
    commits_complete_in_order(log).await?;
    a_new_claim_shuts_out_the_old_writer(log).await?;
    a_failed_commit_stores_nothing_and_fails_later_ones(log).await?;
    rows_are_written_replaced_removed_and_scanned(log).await?;
    receipts_last_a_day(log).await?;
    the_due_index_holds_one_time_per_stream(log).await?;
    purge_keeps_shared_blobs_and_leaves_a_tombstone(log).await?;
    the_journal_accounts_for_every_record(log).await
}

/// A commit with nothing in it yet, under a fresh claim.
pub async fn claimed(log: &dyn Log, stream: &str) -> Result<Commit> {
    let claim = log.claim(stream).await?;
    let first_seq = claim.head + 1;
    Ok(Commit {
        stream: stream.into(),
        fence: claim.fence,
        first_seq,
        time_micros: NOW_MICROS,
        ..Commit::default()
    })
}

/// Every record after `after_seq`, read in small pages.
pub async fn read_all(log: &dyn Log, stream: &str, after_seq: u64) -> Result<Vec<Bytes>> {
    let mut records = Vec::new();
    loop {
        let page = log.read(stream, after_seq + records.len() as u64, 5000).await?;
        if page.is_empty() {
            return Ok(records);
        }
        records.extend(page);
    }
}

/// The key for `data`, in a scope of the suite's own.
pub fn blob_key(data: &[u8]) -> BlobKey {
    BlobKey::new("conformance", &hex::encode(Sha256::digest(data))).expect("a hash is 64 hex digits")
}

fn one(record: &'static str) -> Vec<Bytes> {
    vec![record.into()]
}

async fn records_read_back_from_every_position(log: &dyn Log) -> Result<()> {
    let sizes = [1, 300, 4091, 4092, 4093, 4096, 4097, 20, 20, 9000, 1 << 20, 7];
    let records: Vec<Bytes> = sizes.iter().zip(1u8..).map(|(size, fill)| vec![fill; *size].into()).collect();
    let empty = claimed(log, "order/a").await?;
    log.commit(Commit { records: records[..5].to_vec(), ..empty.clone() }).await?;
    log.commit(Commit { records: one("neighbour"), ..claimed(log, "order/ab").await? }).await?;
    log.commit(Commit { records: records[5..].to_vec(), first_seq: 6, ..empty }).await?;
    for after in 0..=records.len() {
        assert!(read_all(log, "order/a", after as u64).await? == records[after..], "reading after {after}");
    }
    assert!(log.read("order/a", u64::MAX, 1).await?.is_empty(), "nothing lies past the head");
    assert_eq!(log.read("order/a", 0, 1).await?.len(), 1, "a read stops once past its limit");
    assert_eq!(log.head("order/a").await?, 12);
    assert_eq!(log.head("order/none").await?, 0);
    assert_eq!(log.streams("", 10).await?, ["order/a", "order/ab"]);
    assert_eq!(log.streams("order/a", 1).await?, ["order/ab"]);
    Ok(())
}

async fn commits_complete_in_order(log: &dyn Log) -> Result<()> {
    let empty = claimed(log, "pipelined/a").await?;
    let completed = Arc::new(parking_lot::Mutex::new(Vec::new()));
    for first_seq in 1..=500 {
        let completed = completed.clone();
        let commit = Commit { records: one("x"), first_seq, ..empty.clone() };
        log.append(commit, Box::new(move |outcome| completed.lock().push((first_seq, outcome.is_ok()))));
    }
    assert_eq!(log.claim("pipelined/a").await?.head, 500, "a claim waits for commits in flight");
    assert_eq!(*completed.lock(), (1..=500).map(|seq| (seq, true)).collect::<Vec<_>>());
    Ok(())
}

async fn a_new_claim_shuts_out_the_old_writer(log: &dyn Log) -> Result<()> {
    let old = Commit { records: one("old"), ..claimed(log, "fence/a").await? };
    let new = Commit { records: one("new"), ..claimed(log, "fence/a").await? };
    assert!(matches!(log.commit(old.clone()).await, Err(StoreError::Fenced(_))));
    assert!(matches!(
        log.commit(Commit { fence: Fence(0), ..old.clone() }).await,
        Err(StoreError::Fenced(_))
    ));
    log.release("fence/a", old.fence);
    log.commit(new.clone()).await?;
    log.release("fence/a", new.fence);
    assert!(matches!(log.commit(Commit { first_seq: 2, ..new }).await, Err(StoreError::Fenced(_))));
    assert_eq!(read_all(log, "fence/a", 0).await?, one("new"));
    Ok(())
}

async fn a_failed_commit_stores_nothing_and_fails_later_ones(log: &dyn Log) -> Result<()> {
    let filled = |empty| Commit { records: one("x"), rows: vec![(b"k".to_vec(), Some("v".into()))], ..empty };
    let valid = filled(claimed(log, "failure/a").await?);
    let with_gap = Commit { first_seq: 2, ..valid.clone() };
    assert!(matches!(log.commit(with_gap).await, Err(StoreError::Gap { .. })));
    assert!(log.commit(valid).await.is_err(), "a commit after a failed one needs a new claim");
    let dangling =
        Commit { blob_links: vec![blob_key(b"absent")], ..filled(claimed(log, "failure/a").await?) };
    assert!(matches!(log.commit(dangling).await, Err(StoreError::MissingBlob(_))));
    assert_eq!(log.head("failure/a").await?, 0);
    assert_eq!(log.row("failure/a", b"k").await?, None);
    log.commit(filled(claimed(log, "failure/a").await?)).await?;
    Ok(())
}

async fn rows_are_written_replaced_removed_and_scanned(log: &dyn Log) -> Result<()> {
    let empty = claimed(log, "rows/a").await?;
    let keys: [&[u8]; 6] = [b"a", b"p", b"p\0", b"p\0\0\0\0\0\x01", b"p\xff", b"q"];
    let large = Bytes::from(vec![7; 100_000]);
    let written = keys.map(|key| (key.to_vec(), Some(large.clone())));
    log.commit(Commit { rows: written.into(), ..empty.clone() }).await?;
    let replaced_and_removed = vec![(b"p".to_vec(), Some(Bytes::new())), (b"a".to_vec(), None)];
    log.commit(Commit { rows: replaced_and_removed, ..empty }).await?;
    assert_eq!(log.row("rows/a", b"p").await?, Some(Bytes::new()));
    assert_eq!(log.row("rows/a", b"a").await?, None);
    assert!(log.row("rows/a", b"q").await? == Some(large));
    assert_eq!(log.row("rows/b", b"q").await?, None);
    for (scan, expected) in [
        (Scan::prefix("", 9), &keys[1..]),
        (Scan::prefix("p", 3), &keys[1..4]),
        (Scan::prefix("p", 9).from(Bound::Excluded(b"p\0".to_vec())), &keys[3..5]),
        (Scan::prefix("p", 9).from(Bound::Included(b"z".to_vec())), &[]),
        (Scan::floor("p", b"p\0".to_vec()), &keys[2..3]),
        (Scan::floor("p", b"z".to_vec()), &keys[4..5]),
        (Scan::floor("q", b"p".to_vec()), &[]),
    ] {
        let found = log.scan("rows/a", scan.clone()).await?;
        assert_eq!(found.into_iter().map(|(key, _)| key).collect::<Vec<_>>(), expected, "{scan:?}");
    }
    Ok(())
}

async fn receipts_last_a_day(log: &dyn Log) -> Result<()> {
    let receipts = vec![(b"id".to_vec(), "reply".into())];
    log.commit(Commit { receipts, ..claimed(log, "receipt/a").await? }).await?;
    let day_later = NOW_MICROS + RECEIPT_LIFE_MICROS;
    let much_later = NOW_MICROS + 2 * RECEIPT_LIFE_MICROS;
    log.sweep(day_later, 0).await?;
    assert_eq!(log.receipt("receipt/a", b"id", day_later).await?, Some("reply".into()));
    assert_eq!(log.receipt("receipt/a", b"id", much_later).await?, None);
    log.sweep(much_later, 0).await?;
    assert_eq!(log.receipt("receipt/a", b"id", NOW_MICROS).await?, None, "the sweep removes it");
    Ok(())
}

async fn the_due_index_holds_one_time_per_stream(log: &dyn Log) -> Result<()> {
    for (stream, due) in
        [("due/a", Some(5)), ("due/b", Some(7)), ("due/c", Some(1)), ("due/a", Some(9)), ("due/c", None)]
    {
        log.commit(Commit { due_micros: Some(due), ..claimed(log, stream).await? }).await?;
    }
    let due = log.due(None, 9).await?;
    assert_eq!(due, [(7, "due/b".to_owned()), (9, "due/a".to_owned())]);
    assert_eq!(log.due(Some(due[0].clone()), 9).await?, due[1..]);
    Ok(())
}

async fn purge_keeps_shared_blobs_and_leaves_a_tombstone(log: &dyn Log) -> Result<()> {
    let own = blob_key(b"own");
    let shared = blob_key(b"shared");
    log.put_blob(shared, "shared".into()).await?;
    let commit = Commit {
        records: one("x"),
        rows: vec![(b"k".to_vec(), Some("v".into()))],
        receipts: vec![(b"id".to_vec(), "reply".into())],
        new_blobs: vec![(own, "own".into())],
        blob_links: vec![own, shared],
        due_micros: Some(Some(1)),
        ..claimed(log, "purge/a").await?
    };
    log.commit(commit.clone()).await?;
    log.commit(Commit { records: one("x"), blob_links: vec![shared], ..claimed(log, "purge/b").await? })
        .await?;
    assert_eq!(log.blob(own).await?, "own");
    assert_eq!(log.blob_size(own).await?, Some(3));
    assert_eq!(log.blob_piece(shared, 1, 3).await?, "har");
    assert_eq!(log.blob_piece(shared, 6, 3).await?, "");

    let purged = log.purge("purge/a").await?;
    assert_eq!(purged.record_count, 1);
    assert_eq!(purged.blob_count, 1);
    assert_eq!(log.blob_size(own).await?, None);
    assert_eq!(log.blob(shared).await?, "shared");
    assert!(log.commit(Commit { first_seq: 2, ..commit }).await.is_err(), "a purge ends the claim");
    assert!(matches!(log.claim("purge/a").await, Err(StoreError::Purged(_))));
    assert!(matches!(log.read("purge/a", 0, 1).await, Err(StoreError::Purged(_))));
    assert_eq!(log.row("purge/a", b"k").await?, None);
    assert_eq!(log.receipt("purge/a", b"id", NOW_MICROS).await?, None);
    assert!(log.due(None, 9).await?.iter().all(|(_, stream)| stream != "purge/a"));
    assert_eq!(log.streams("purge/", 1).await?, ["purge/b"]);
    Ok(())
}

async fn the_journal_accounts_for_every_record(log: &dyn Log) -> Result<()> {
    let mut heads = BTreeMap::new();
    let mut after = 0;
    while after < *log.position().borrow() {
        for change in log.changes(after, 2).await? {
            after = change.position;
            let stream = change.stream.to_string();
            match change.seqs {
                Some(seqs) => {
                    let previous_head = heads.insert(stream, *seqs.end()).unwrap_or(0);
                    assert_eq!(*seqs.start(), previous_head + 1);
                }
                None => {
                    let purged_head = heads.remove(&stream);
                    assert!(purged_head.is_some());
                }
            }
        }
    }
    assert_eq!(log.streams("", 99).await?, heads.keys().cloned().collect::<Vec<_>>());
    for (stream, head) in heads {
        assert_eq!(log.head(&stream).await?, head);
    }
    log.sweep(NOW_MICROS, after - 1).await?;
    assert_eq!(log.changes(after - 2, 9).await, Err(StoreError::Trimmed(after - 2)));
    assert_eq!(log.changes(after - 1, 9).await?.len(), 1);
    assert_eq!(log.scrub().await?, []);
    Ok(())
}
