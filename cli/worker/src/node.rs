//! What a worker does only for the task of a workflow's node: its environment variables, its timeout, and
//! the report that goes to the workflow with its verdict.

use std::{ffi::OsString, io::Read, path::Path, time::Duration};

use runstead_client::{files::open_file, v1::*};
use runstead_proto::masks::Masks;
use tokio::{sync::watch, time::Instant};

use crate::{output::OutputTails, run_folder::RunFolder};

/// If a node has printed within this long before its timeout, the timeout is extended once, by half.
const RECENT_OUTPUT: Duration = Duration::from_secs(120);
const REPORT_BYTES: u64 = 16 * 1024;

/// For a task that is no node, the node's values are empty. That unsets the variables, so that a card never
/// inherits them from its worker.
pub fn environment(
    task: &Task,
    workflow_folder: Option<&Path>,
    folder: &RunFolder,
) -> [(&'static str, OsString); 9] {
    let node = task.node.clone().unwrap_or_default();
    let workflow_folder = workflow_folder.unwrap_or(Path::new(""));
    let item_index = node.item_index.map_or_else(String::new, |index| index.to_string());
    let max_turns = if node.max_turns > 0 { node.max_turns.to_string() } else { String::new() };
    [
        ("RUNSTEAD_WORKFLOW", node.workflow_id.clone().into()),
        ("RUNSTEAD_WORKFLOW_DIR", workflow_folder.into()),
        ("RUNSTEAD_NODE", node.node_id.into()),
        ("RUNSTEAD_ITEM", item_index.into()),
        ("RUNSTEAD_MAX_TURNS", max_turns.into()),
        ("RUNSTEAD_NODE_OPTIONS", node.options_json.into()),
        ("RUNSTEAD_REPORT_FILE", folder.report().into()),
        ("HERMES_WF_RUN_ID", node.workflow_id.into()),
        ("HERMES_WF_RUN_DIR", workflow_folder.into()),
    ]
}

/// Resolves with the error's text when a node's time is up. For any other task it never resolves, since the
/// board enforces a card's time limit.
pub async fn timeout(task: &Task, printed_at: watch::Receiver<Option<Instant>>) -> String {
    let Some(node) = &task.node else { return std::future::pending().await };
    let started = Instant::now();
    let allowed = Duration::from_millis(node.timeout_ms.into());
    tokio::time::sleep(allowed).await;
    let is_alive = printed_at.borrow().is_some_and(|time| time.elapsed() < RECENT_OUTPUT);
    if is_alive && task.kind() == TaskKind::Node {
        tokio::time::sleep(allowed / 2).await;
    }
    format!("it was stopped after {:.1} s", started.elapsed().as_secs_f64())
}

/// What the command wrote to its report file. The report is optional, so one that cannot be read is ignored.
fn read_report(file: &Path) -> Option<serde_json::Value> {
    serde_json::from_reader(open_file(file).ok()?.take(REPORT_BYTES)).ok()
}

/// Adds the command's report to the verdict. A task that belongs to a workflow or a session also gets what
/// the command printed, however it ended, since that owner judges the answer itself.
pub fn with_report(
    mut verdict: Verdict,
    task: &Task,
    tails: &OutputTails,
    folder: &RunFolder,
    masks: &Masks,
) -> Verdict {
    let json = read_report(&folder.report()).unwrap_or(serde_json::Value::Null);
    let has_failed = verdict.exit_code.is_some_and(|code| code != 0);
    if has_failed && let Some(error) = json["error"].as_str() {
        verdict.error = masks.apply(error);
    }
    if !task.is_owned() {
        return verdict;
    }
    let class = json["error_class"]
        .as_str()
        .and_then(|word| ErrorClass::from_str_name(&format!("ERROR_CLASS_{}", word.to_uppercase())));
    let report = RunReport {
        error_class: class.unwrap_or(ErrorClass::Unspecified).into(),
        tokens: json["tokens"].as_u64(),
        stderr_tail: tails.last_errors(),
    };
    Verdict {
        handoff: Some(Handoff { result: tails.result(), ..Handoff::default() }),
        report: Some(report),
        ..verdict
    }
}
