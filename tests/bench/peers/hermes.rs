//! Hermes Agent's `kanban_db`, called in its own processes.

use super::{python, scratch};
use crate::report::Sample;

/// Hermes is measured with each of these numbers of processes, and its best result counts.
const PROCESSES: [usize; 3] = [1, 2, 8];

pub fn cycles(count: usize) -> Sample {
    let run = |process_count: usize| {
        let home = scratch();
        let mut command = python("hermes_cycles.py");
        command.args([process_count, count / process_count].map(|number| number.to_string()));
        let output = command.env("HERMES_HOME", home.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Sample::parse(&output.stdout)
    };
    PROCESSES.map(run).into_iter().max_by(|one, other| one.rate().total_cmp(&other.rate())).unwrap()
}
