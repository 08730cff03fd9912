//! Workflow runs that ended as failed or partial, as items of the inbox.

use runstead_client::v1::*;
use serde_json::{Map, Value};

use crate::{
    commands::inbox::open_item,
    output::{indented, object, word},
};

pub fn json(workflow: &Workflow) -> Map<String, Value> {
    open_item("workflow", "workflow", object(workflow))
}

pub fn describe(workflow: &Workflow, choices: &str) -> String {
    indented(&format!("It ended as {}: {}\n{choices}", word(workflow.status()), workflow.error), 2)
}
