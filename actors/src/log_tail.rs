//! The latest lines of the gateway's own log, for `GetLogTail`.

use std::{collections::VecDeque, io, sync::Arc};

use parking_lot::Mutex;
use runstead_proto::{limits::KIB, prefix, secrets::mask};

const LINES: usize = 500;
const LINE_BYTES: usize = 2 * KIB;
/// More is kept than is shown, so that no secret is cut in two before it is masked.
const KEPT_BYTES: usize = 8 * LINE_BYTES;

/// Keeps the latest of what is written to it, a line for each write. Clones share their lines.
#[derive(Clone, Default)]
pub struct LogTail(Arc<Mutex<VecDeque<String>>>);

impl LogTail {
    pub(crate) fn lines(&self) -> Vec<String> {
        let lines = self.0.lock().clone();
        lines.iter().map(|line| prefix(&mask(line), LINE_BYTES).to_owned()).collect()
    }
}

impl io::Write for LogTail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(&bytes[..bytes.len().min(KEPT_BYTES)]).trim_end().to_owned();
        let mut lines = self.0.lock();
        if lines.len() == LINES {
            lines.pop_front();
        }
        lines.push_back(line);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
