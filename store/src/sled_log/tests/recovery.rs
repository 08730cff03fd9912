//! Tests that the write-ahead log and sled together read as one log, through flushes and crashes.

use std::ops::{Bound, RangeInclusive};

use super::*;
use crate::MemoryLog;

const STREAMS: [&str; 3] = ["s/a", "s/ab", "s/b"];
const KEYS: [&[u8]; 7] = [b"", b"a", b"p", b"p\0", b"pq", b"p\xff", b"\xff"];

/// A seeded generator of random commits and queries.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    fn value(&mut self) -> Bytes {
        vec![self.below(256) as u8; [1, 300, 9000][self.below(3)]].into()
    }

    fn key(&mut self) -> Vec<u8> {
        // Keys that are long and begin alike are stored in no order.
        let start: &[u8] = if self.below(2) == 0 { &[b'p'; 128] } else { &[] };
        [start, KEYS[self.below(KEYS.len())]].concat()
    }

    /// A write of a row, or one time in three a removal.
    fn row(&mut self) -> (Vec<u8>, Option<Bytes>) {
        let key = self.key();
        let value = if self.below(3) > 0 { Some(self.value()) } else { None };
        (key, value)
    }

    fn commit(&mut self) -> Commit {
        Commit {
            stream: STREAMS[self.below(3)].into(),
            records: (0..self.below(3)).map(|_| self.value()).collect(),
            rows: (0..self.below(4)).map(|_| self.row()).collect(),
            receipts: vec![(self.key(), self.value())],
            due_micros: [None, Some(None), Some(Some(self.below(4) as i64))][self.below(3)],
            ..Commit::default()
        }
    }

    fn scan(&mut self, reverse: bool) -> Scan {
        let bounds = [Bound::Unbounded, Bound::Included(self.key()), Bound::Excluded(self.key())];
        let from = bounds[self.below(3)].clone();
        Scan { prefix: self.key(), from, reverse, limit: 1 + self.below(4) }
    }
}

/// What a log answers to one query of each kind.
#[derive(PartialEq)]
struct Answers {
    head: u64,
    records: Vec<Bytes>,
    scans: Vec<Vec<(Vec<u8>, Bytes)>>,
    row: Option<Bytes>,
    receipt: Option<Bytes>,
    next_stream: Vec<String>,
    next_due: Vec<(i64, String)>,
    all_due: Vec<(i64, String)>,
    /// The whole journal without its positions, which differ between back ends.
    changes: Vec<(Arc<str>, Option<RangeInclusive<u64>>)>,
}

/// Asks the queries that the seed picks.
async fn answers(log: &dyn Log, seed: u64) -> Result<Answers> {
    let mut random = Random(seed);
    let stream = STREAMS[random.below(3)];
    let key = random.key();
    let mut scans = Vec::new();
    for reverse in [false, true, false, true] {
        scans.push(log.scan(stream, random.scan(reverse)).await?);
    }
    let head = log.head(stream).await?;
    let mut changes = Vec::new();
    let mut after = 0;
    while after < *log.position().borrow() {
        let page = log.changes(after, 20).await?;
        after = page[page.len() - 1].position;
        changes.extend(page.into_iter().map(|change| (change.stream, change.seqs)));
    }
    Ok(Answers {
        head,
        records: read_all(log, stream, random.below(head as usize + 2) as u64).await?,
        scans,
        row: log.row(stream, &key).await?,
        receipt: log.receipt(stream, &key, 0).await?,
        next_stream: log.streams(stream, 1).await?,
        next_due: log.due(Some((1, stream.into())), 1).await?,
        all_due: log.due(None, 9).await?,
        changes,
    })
}

/// Makes the same random commit to both logs, and says whether they then answer alike.
async fn agree_after_a_commit(log: &SledLog, model: &MemoryLog, random: &mut Random) -> bool {
    let commit = random.commit();
    for each in [log as &dyn Log, model] {
        let Commit { fence, first_seq, .. } = claimed(each, &commit.stream).await.unwrap();
        each.commit(Commit { fence, first_seq, ..commit.clone() }).await.unwrap();
    }
    let seed = random.0;
    answers(log, seed).await.unwrap() == answers(model, seed).await.unwrap()
}

/// Copies the files of an open store, which gives what a kill would leave. The large ballast is left out.
fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().flatten().filter(|entry| entry.file_name() != "reserve") {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &target);
        } else {
            fs::copy(entry.path(), target).unwrap();
        }
    }
}

#[tokio::test]
#[allow(clippy::await_holding_lock, reason = "holding the lock is what keeps a memtable from being flushed")]
async fn it_answers_as_the_log_in_memory_does_wherever_the_data_lies() {
    let folder = tempfile::tempdir().unwrap();
    let model = MemoryLog::default();
    let mut random = Random(7);
    let mut home = folder.path().join("first");
    for round in 0..12 {
        let log = open(&home);
        // The rounds take turns: a crash with two memtables, a crash after a flush, and a clean stop.
        let crash_step = [Some(20), Some(29), None][round % 3];
        for step in 0..30 {
            // While this lock is held, a frozen memtable stays beside the active one.
            let flush_blocker = if step == 20 { Some(log.shared.sled_writer.lock()) } else { None };
            if step == 10 || step == 20 {
                log.on_committer(Committer::freeze_memtable).await.unwrap();
            }
            let commit_count = if flush_blocker.is_some() { 10 } else { 1 };
            for _ in 0..commit_count {
                assert!(agree_after_a_commit(&log, &model, &mut random).await, "round {round}, step {step}");
            }
            if step == 15 || (step == 29 && crash_step == Some(29)) {
                log.flush_to_sled().await.unwrap();
            }
            if crash_step == Some(step) {
                let crashed = folder.path().join(round.to_string());
                copy_folder(&home, &crashed);
                home = crashed;
                break;
            }
        }
    }
}

#[tokio::test]
async fn a_torn_last_entry_is_dropped_and_a_damaged_earlier_one_is_refused() {
    let home = tempfile::tempdir().unwrap();
    let log = open(home.path());
    for record in ["first", "second", "third"] {
        append(&log, "s/a", vec![record.into()]).await.unwrap();
    }
    let damaged = |text: &str| {
        let copy = tempfile::tempdir().unwrap();
        copy_folder(home.path(), copy.path());
        let path = copy.path().join("store/ahead/0");
        let mut bytes = fs::read(&path).unwrap();
        let place = bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
        bytes[place] ^= 1;
        fs::write(path, bytes).unwrap();
        copy
    };
    let copy = damaged("second");
    let refusal = SledLog::open(copy.path(), SledOptions::default()).err().unwrap().to_string();
    assert!(refusal.contains("2 groups of acknowledged writes"), "{refusal}");

    // A torn entry was never acknowledged, so the file `acknowledged` would not count it.
    let copy = damaged("third");
    fs::remove_file(copy.path().join("store/acknowledged")).unwrap();
    assert_eq!(read_all(&open(copy.path()), "s/a", 0).await.unwrap(), ["first", "second"]);
}
