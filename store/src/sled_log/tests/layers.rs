//! The write-ahead files and sled together must read as one log, through drains and crashes.

use std::ops::Bound;

use super::*;
use crate::MemoryLog;

const STREAMS: [&str; 3] = ["s/a", "s/ab", "s/b"];
const KEYS: [&[u8]; 7] = [b"", b"a", b"p", b"p\0", b"pq", b"p\xff", b"\xff"];

struct Dice(u64);

impl Dice {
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

    fn commit(&mut self) -> Commit {
        Commit {
            stream: STREAMS[self.below(3)].into(),
            records: (0..self.below(3)).map(|_| self.value()).collect(),
            rows: (0..self.below(4))
                .map(|_| (self.key(), (self.below(3) > 0).then(|| self.value())))
                .collect(),
            receipts: vec![(self.key(), self.value())],
            due_micros: [None, Some(None), Some(Some(self.below(4) as i64))][self.below(3)],
            ..Commit::default()
        }
    }
}

/// Answers to questions that the seed picks.
async fn answers(log: &dyn Log, seed: u64) -> Result<impl PartialEq> {
    let (mut dice, mut scans) = (Dice(seed), Vec::new());
    let (stream, key) = (STREAMS[dice.below(3)], dice.key());
    for reverse in [false, true, false, true] {
        let from = [Bound::Unbounded, Bound::Included(dice.key()), Bound::Excluded(dice.key())]
            [dice.below(3)]
        .clone();
        scans.push(
            log.scan(stream, Scan { prefix: dice.key(), from, reverse, limit: 1 + dice.below(4) }).await?,
        );
    }
    let (head, mut after, mut changes) = (log.head(stream).await?, 0, Vec::new());
    while after < *log.position().borrow() {
        let page = log.changes(after, 20).await?;
        after = page[page.len() - 1].position;
        changes.extend(page.into_iter().map(|change| (change.stream, change.seqs)));
    }
    Ok((
        (head, read_all(log, stream, dice.below(head as usize + 2) as u64).await?),
        (scans, log.row(stream, &key).await?, log.receipt(stream, &key, 0).await?),
        (log.streams(stream, 1).await?, log.due(Some((1, stream.into())), 1).await?, log.due(None, 9).await?),
        changes,
    ))
}

/// What a kill would leave.
fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().flatten().filter(|entry| entry.file_name() != "reserve") {
        match entry.path().is_dir() {
            true => copy_folder(&entry.path(), &to.join(entry.file_name())),
            false => drop(fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

#[tokio::test]
#[allow(clippy::await_holding_lock, reason = "holding the pen is what keeps a layer from draining")]
async fn it_answers_as_the_plain_log_does_wherever_the_data_lies() {
    let (folder, plain, mut dice) = (tempfile::tempdir().unwrap(), MemoryLog::default(), Dice(7));
    let mut home = folder.path().join("first");
    for life in 0..12 {
        let log = open(&home);
        for step in 0..30 {
            // While this is held, a closed layer stays beside the open one.
            let pen = (step == 20).then(|| log.shared.pen.lock());
            if [10, 20].contains(&step) {
                log.on_writer(Writer::close_layer).await.unwrap();
            }
            for _ in 0..if pen.is_some() { 10 } else { 1 } {
                let (commit, seed) = (dice.commit(), dice.0);
                for each in [&log as &dyn Log, &plain] {
                    let Commit { fence, first_seq, .. } = claimed(each, &commit.stream).await.unwrap();
                    each.commit(Commit { fence, first_seq, ..commit.clone() }).await.unwrap();
                }
                assert!(
                    answers(&log, seed).await.unwrap() == answers(&plain, seed).await.unwrap(),
                    "{life}, {step}"
                );
            }
            if step == 15 || (step == 29 && life % 3 == 1) {
                log.settle().await.unwrap();
            }
            if (step, life % 3) == (20, 0) || (step, life % 3) == (29, 1) {
                let crashed = folder.path().join(life.to_string());
                copy_folder(&std::mem::replace(&mut home, crashed), &home);
                break;
            }
        }
    }
}

#[tokio::test]
async fn a_torn_last_frame_is_dropped_and_a_damaged_earlier_one_is_refused() {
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

    // A frame that was cut short was never noted as acknowledged.
    let copy = damaged("third");
    fs::remove_file(copy.path().join("store/acknowledged")).unwrap();
    assert_eq!(read_all(&open(copy.path()), "s/a", 0).await.unwrap(), ["first", "second"]);
}
