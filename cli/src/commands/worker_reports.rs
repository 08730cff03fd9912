//! Prints what a running worker reports: that it has connected, and that a run has started or ended.

use anyhow::Result;
use runstead_client::v1::*;
use runstead_proto::time::timestamp;
use runstead_worker::Report;
use serde_json::{Value, json};

use crate::{
    output::{DIM, Output, brief, counted, styled, word},
    reply::Required,
    sandbox, when,
};

pub fn show(report: Report, output: Output) -> Result<()> {
    match report {
        Report::Connected(worker) => {
            let offer = worker.offer.as_ref().required("offer")?;
            let takes_turns = offer.kinds().any(|kind| kind == TaskKind::Turn);
            let what = if takes_turns { "turns" } else { "tasks" };
            let line = format!(
                "{} takes {what} for {}, with {} (sandbox: {})",
                worker.name,
                offer.profiles.join(", "),
                counted(worker.slots.into(), "slot"),
                sandbox::name(worker.confinement.as_ref())
            );
            show_line(json!({ "id": worker.id, "status": "connected", "name": worker.name }), &line, output)
        }
        Report::Disconnected(error) => {
            let json = json!({ "status": "disconnected", "error": error.message });
            show_line(json, &format!("{error}; runs go on while it is tried again"), output)
        }
        Report::Started(assignment) => {
            let task = assignment.task.as_ref().required("task")?;
            let run = run_number(assignment);
            let json = json!({ "id": task.id, "status": "running", "board": assignment.board, "run": run });
            show_line(json, &format!("{}  run {run}  {}", task.id, task.title), output)
        }
        Report::Ended { assignment, outcome, error, status } => {
            let task = assignment.task.as_ref().required("task")?;
            let status = match status {
                None | Some(TaskStatus::Unspecified) => "unknown".to_owned(),
                Some(status) => word(status),
            };
            // A task that belongs to a workflow or a chat is reported by its run's outcome, and any other by
            // its status.
            let result = if task.is_owned() { word(outcome) } else { format!("is now {status}") };
            let json = json!({
                "id": task.id,
                "status": status,
                "outcome": word(outcome),
                "board": assignment.board,
                "run": run_number(assignment),
                "error": error,
            });
            show_line(json, &format!("{}  {result}  {error}", task.id), output)
        }
    }
}

fn run_number(assignment: &Assignment) -> u32 {
    assignment.lease.as_ref().and_then(|lease| lease.run.as_ref()).map_or(0, |run| run.number)
}

/// Prints the JSON, or for people the line after the present time.
pub fn show_line(json: Value, line: &str, output: Output) -> Result<()> {
    let now = when::show_briefly(Some(timestamp(jiff::Timestamp::now().as_microsecond())));
    Ok(output.show(json, || format!("{}  {}", styled(DIM, now), brief(line, 300)))?)
}
