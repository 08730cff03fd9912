//! Detects, by a file lock, whether any process of a command is still alive. Process ids cannot be used for
//! this, because a sandbox has ids of its own, and the system reuses ids.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    time::{Duration, Instant},
};

use crate::gateway::Gateway;

/// Every process that a script starts after this line holds a lock on the file `alive` until it ends.
pub const MARK: &str = r#"exec 9>>"$OUT/alive"; flock --shared 9"#;

impl Gateway {
    fn marked_file(&self) -> File {
        File::open(self.scratch().join("alive")).expect("a command has marked its processes")
    }

    pub fn has_survivors(&self) -> bool {
        let file = self.marked_file();
        let is_held = file.try_lock().is_err();
        // Another test's child may have a copy of the descriptor for a moment.
        file.unlock().unwrap();
        is_held
    }

    /// The start of `/proc/ID/stat` for each: its id, name, state, parent, group and session.
    fn survivors(&self) -> Vec<String> {
        let marked = self.marked_file().metadata().unwrap();
        let mut survivors = Vec::new();
        for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let Ok(held) = process.path().join("fd/9").metadata() else { continue };
            if held.dev() == marked.dev() && held.ino() == marked.ino() {
                let stat = fs::read_to_string(process.path().join("stat")).unwrap_or_default();
                survivors.push(stat.split(' ').take(6).collect::<Vec<_>>().join(" "));
            }
        }
        survivors
    }

    #[track_caller]
    pub fn assert_no_survivors(&self) {
        assert!(!self.has_survivors(), "these processes are left: {:?}", self.survivors());
    }

    pub async fn until_no_survivors(&self) {
        let deadline = Instant::now() + Duration::from_secs(120);
        while self.has_survivors() && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        self.assert_no_survivors();
    }
}
