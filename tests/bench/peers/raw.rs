//! The upper bound for any store: payloads appended to a file and synced, with nothing else done.

use std::{io::Write, time::Instant};

use crate::{payload::payload, report::Sample};

pub fn appends(count: usize, per_sync: usize) -> Sample {
    let mut file = tempfile::tempfile_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let batch = (0..per_sync).map(payload).collect::<String>();
    let started = Instant::now();
    let append = |_| {
        let sent = Instant::now();
        file.write_all(batch.as_bytes()).and_then(|()| file.sync_data()).unwrap();
        sent.elapsed()
    };
    let latencies: Vec<_> = (0..count / per_sync).map(append).collect();
    Sample::since(started, latencies.len() * per_sync, latencies)
}
