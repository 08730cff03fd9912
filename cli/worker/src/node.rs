//! What is special about a task of a workflow run: its variables, its timeout and its report.

use std::{ffi::OsString, io::Read, path::Path, time::Duration};

use runstead_client::{files::open_file, v1::*};
use runstead_proto::masks::Masks;
use tokio::{sync::watch, time::Instant};

use crate::{files::RunFolder, output::Tails};

/// An agent that printed something this recently gets half as long again.
const SIGN_OF_LIFE: Duration = Duration::from_secs(120);
const REPORT_BYTES: u64 = 16 * 1024;

/// Empty values take the variables away, so that a card never inherits them from its worker.
pub fn environment(task: &Task, run_folder: &Path, folder: &RunFolder) -> [(&'static str, OsString); 9] {
    let node = task.node.clone().unwrap_or_default();
    let max_turns = (node.max_turns > 0).then_some(node.max_turns);
    let number = |number: Option<u32>| number.map(|number| number.to_string()).unwrap_or_default().into();
    [
        ("RUNSTEAD_WORKFLOW", node.workflow_id.clone().into()),
        ("RUNSTEAD_WORKFLOW_DIR", run_folder.into()),
        ("RUNSTEAD_NODE", node.node_id.into()),
        ("RUNSTEAD_ITEM", number(node.item_index)),
        ("RUNSTEAD_MAX_TURNS", number(max_turns)),
        ("RUNSTEAD_NODE_OPTIONS", node.options_json.into()),
        ("RUNSTEAD_REPORT_FILE", folder.report().into()),
        ("HERMES_WF_RUN_ID", node.workflow_id.into()),
        ("HERMES_WF_RUN_DIR", run_folder.into()),
    ]
}

/// Resolves when the command's time is up, and says so. A card's cap is the board's to enforce.
pub async fn timeout(task: &Task, printed_at: watch::Receiver<Option<Instant>>) -> String {
    let Some(node) = &task.node else { return std::future::pending().await };
    let (started, allowed) = (Instant::now(), Duration::from_millis(node.timeout_ms.into()));
    tokio::time::sleep(allowed).await;
    let is_alive = printed_at.borrow().is_some_and(|time| time.elapsed() < SIGN_OF_LIFE);
    if is_alive && task.kind() == TaskKind::Node {
        tokio::time::sleep(allowed / 2).await;
    }
    format!("it was stopped after {:.1} s", started.elapsed().as_secs_f64())
}

/// What the command wrote to its report file. Whatever cannot be read there counts as not said.
fn own_report(file: &Path) -> Option<serde_json::Value> {
    serde_json::from_reader(open_file(file).ok()?.take(REPORT_BYTES)).ok()
}

/// An owner judges the answer, so it gets what was printed however the command ended.
pub fn with_report(
    mut verdict: Verdict,
    task: &Task,
    tails: &Tails,
    folder: &RunFolder,
    masks: &Masks,
) -> Verdict {
    let json = own_report(&folder.report()).unwrap_or_default();
    if let Some(error) = json["error"].as_str().filter(|_| verdict.exit_code.is_some_and(|code| code != 0)) {
        verdict.error = masks.apply(error);
    }
    if !task.is_owned() {
        return verdict;
    }
    let class = json["error_class"]
        .as_str()
        .and_then(|word| ErrorClass::from_str_name(&format!("ERROR_CLASS_{}", word.to_uppercase())));
    let report = RunReport {
        error_class: class.unwrap_or_default().into(),
        tokens: json["tokens"].as_u64(),
        stderr_tail: tails.last_errors(),
    };
    Verdict {
        handoff: Some(Handoff { result: tails.result(), ..Handoff::default() }),
        report: Some(report),
        ..verdict
    }
}
