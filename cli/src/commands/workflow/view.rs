//! Formatting a workflow for people: its heading, a line for each node, and notes on what it waits for.

use anstyle::{AnsiColor, Style};
use runstead_client::v1::*;
use runstead_proto::time::{Timestamp, micros};
use serde_json::Value;

use super::gates;
use crate::{
    output::{BOLD, DIM, brief, harmless, indented, json_line, styled, word},
    when,
};

const DETAIL_COLUMNS: usize = 110;

/// JSON over several lines, with nothing in it that a terminal would act on.
pub fn pretty(value: &Value) -> String {
    let text = format!("{value:#}");
    if harmless(&text) == text { text } else { json_line(value) }
}

fn mark(status: NodeStatus) -> (&'static str, Style) {
    match status {
        NodeStatus::Done => ("✓", AnsiColor::Green.on_default()),
        NodeStatus::Partial => ("◐", AnsiColor::Yellow.on_default()),
        NodeStatus::Failed => ("✗", AnsiColor::Red.on_default()),
        NodeStatus::Running => ("●", AnsiColor::Cyan.on_default()),
        NodeStatus::Held => ("◆", AnsiColor::Yellow.on_default()),
        NodeStatus::Skipped | NodeStatus::Cancelled => ("-", DIM),
        NodeStatus::Pending | NodeStatus::Unspecified => ("·", DIM),
    }
}

/// How long it is from one time to the other, or to now. It is empty for what has not started.
pub fn span(from: Option<Timestamp>, to: Option<Timestamp>) -> String {
    if from.is_none() {
        return String::new();
    }
    let end = if to.is_some() { micros(to) } else { jiff::Timestamp::now().as_microsecond() };
    let elapsed_ms = (end - micros(from)).max(0) / 1000;
    if elapsed_ms < 60_000 {
        format!("{:.1}s", elapsed_ms as f64 / 1000.0)
    } else {
        format!("{:#}", jiff::SignedDuration::from_secs(elapsed_ms / 1000))
    }
}

pub fn progress(fan_out: FanOut) -> String {
    let FanOut { item_count, partial_count, failed_count, skipped_count, cancelled_count, .. } = fan_out;
    let others = [
        (partial_count, "partial"),
        (failed_count, "failed"),
        (skipped_count, "skipped"),
        (cancelled_count, "cancelled"),
    ];
    let others: String = others
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!(", {count} {what}"))
        .collect();
    format!("{}/{item_count} done{others}", fan_out.done_count)
}

pub fn describe_error(class: ErrorClass, error: &str) -> String {
    match (class, error) {
        (ErrorClass::Unspecified, _) => error.to_owned(),
        (_, "") => word(class),
        _ => format!("{}: {error}", word(class)),
    }
}

fn activity(attempt: &Attempt) -> String {
    let tries = attempt.tries.clone().unwrap_or_default();
    let again = match tries.last_error_class() {
        ErrorClass::Unspecified => String::new(),
        class => format!(", after {}", describe_error(class, &tries.last_error)),
    };
    match attempt.status() {
        AttemptStatus::Running => format!("on {}{again}", attempt.worker),
        AttemptStatus::Queued => format!("queued{again}"),
        _ if attempt.not_before.is_some() => {
            format!("tries at {}{again}", when::show_briefly(attempt.not_before))
        }
        _ => String::new(),
    }
}

pub fn detail(node: &Node, attempts: &[Attempt]) -> String {
    match (node.status(), node.fan_out) {
        (_, Some(fan_out)) if node.error_class() == ErrorClass::Unspecified => progress(fan_out),
        (NodeStatus::Pending, _) if node.parent_ids.is_empty() => String::new(),
        (NodeStatus::Pending, _) => format!("after {}", node.parent_ids.join(", ")),
        (NodeStatus::Held, _) => node.gate.as_ref().map(|gate| gate.question.clone()).unwrap_or_default(),
        (NodeStatus::Running, _) => match attempts.iter().find(|attempt| attempt.node_id == node.id) {
            Some(attempt) => activity(attempt),
            None => format!("until {}", when::show_briefly(node.wake_at)),
        },
        _ => describe_error(node.error_class(), &node.error),
    }
}

pub fn node_line(node: &Node, state: &GetWorkflowResponse, columns: usize) -> String {
    let (mark, style) = mark(node.status());
    let id_width = state
        .nodes
        .iter()
        .map(|node| node.id.len())
        .max()
        .unwrap_or(0)
        .min(columns.saturating_sub(12).max(4));
    let time = if node.suspended { String::new() } else { span(node.started_at, node.finished_at) };
    let start =
        brief(&format!("{mark} {:id_width$}  {}", brief(&node.id, id_width), word(node.status())), columns);
    let padding = 7_usize.saturating_sub(word(node.status()).len());
    let used = start.chars().count();
    // `brief` trims leading spaces, so a bar stands in for the first one until the text has been cut.
    let rest = brief(
        &format!("|{:padding$}{time:>7}  {}", "", detail(node, &state.attempts)),
        columns.saturating_sub(used).min(DETAIL_COLUMNS),
    );
    format!("{}{}", styled(style, start), rest.replacen('|', " ", 1).trim_end())
}

pub fn heading(workflow: &Workflow, state: &GetWorkflowResponse, columns: usize) -> String {
    let time = span(workflow.created_at, workflow.finished_at);
    let tokens =
        state.totals.filter(|totals| totals.tokens > 0).map(|totals| format!("  {} tokens", totals.tokens));
    let text = format!(
        "{}  {}  {}  {time}{}",
        workflow.id,
        brief(&workflow.name, 60),
        word(workflow.status()),
        tokens.unwrap_or_default()
    );
    styled(BOLD, brief(&text, columns))
}

/// Why nodes wait, a line each. A wait for busy workers is left out, since it ends without anyone's help.
pub fn obstacles(state: &GetWorkflowResponse) -> Vec<String> {
    let lasting = state.obstacles.iter().filter_map(|own| Some((&own.node_id, own.obstacle.as_ref()?)));
    let lasting = lasting.filter(|(_, obstacle)| obstacle.kind() != ObstacleKind::WorkersBusy);
    lasting.map(|(id, Obstacle { cause, remedy, .. })| format!("{id} waits: {cause}; {remedy}")).collect()
}

/// The paragraphs after the nodes: what the workflow asks, why it waits or failed, and its result.
pub fn notes(workflow: &Workflow, state: &GetWorkflowResponse, result: Option<&Value>) -> Vec<String> {
    let mut notes: Vec<_> = obstacles(state).iter().map(|line| indented(line, 0)).collect();
    for node in &state.nodes {
        if let Some(gate) = &node.gate {
            let hint =
                format!("  Answer with `runstead workflow release {} {} ANSWER`.", workflow.id, node.id);
            notes.push(format!(
                "{} asks:\n{}\n{}",
                styled(BOLD, &node.id),
                gates::describe(gate),
                styled(DIM, hint)
            ));
        }
        if node.status() == NodeStatus::Failed {
            notes.push(failure_note(&workflow.id, node));
        }
    }
    if !workflow.error.is_empty() {
        notes.push(indented(&workflow.error, 0));
    }
    if let Some(result) = result {
        notes.push(format!("{} gave:\n{}", styled(BOLD, &state.result_node_id), pretty(result)));
    }
    notes
}

/// Why a node failed, and the command that shows more.
fn failure_note(workflow_id: &str, node: &Node) -> String {
    let cause = indented(&describe_error(node.error_class(), &node.error), 2);
    let note = format!("{} failed:\n{cause}", styled(BOLD, &node.id));
    let hint = match node.fan_out {
        Some(fan_out) if fan_out.failed_count > 0 => {
            format!("`runstead workflow items {workflow_id} {}` shows each item.", node.id)
        }
        None if !node.task_id.is_empty() => {
            format!("`runstead task log {}` shows what it printed.", node.task_id)
        }
        _ => return note,
    };
    format!("{note}\n  {}", styled(DIM, hint))
}
