//! Runs that have ended badly, as items of the inbox.

use anyhow::{Result, bail};
use runstead_client::{Client, v1::*};
use serde_json::{Map, Value};

use super::show_changed;
use crate::{
    commands::inbox::open_item,
    output::{Output, indented, object, word},
};

pub fn json(run: &Workflow) -> Map<String, Value> {
    open_item("workflow", "workflow", object(run))
}

pub fn describe(run: &Workflow) -> String {
    indented(&format!("It ended as {}: {}\nresume | dismiss", word(run.status()), run.error), 2)
}

pub async fn answer(client: &Client, run: &Workflow, answer: &str, output: Output) -> Result<()> {
    let workflow_id = run.id.clone();
    let changed = match answer.to_lowercase().as_str() {
        "resume" => client.call(ResumeWorkflowRequest { workflow_id, options: None }).await?.workflow,
        "dismiss" => client.call(DismissWorkflowRequest { workflow_id, options: None }).await?.workflow,
        _ => bail!("answer a run that has ended with `resume` or `dismiss`"),
    };
    show_changed(changed, output)
}
