//! The `kanban_` tools, with which an agent works with tasks. They have the names and arguments of Hermes
//! Agent's tools.

mod edits;
mod files;
mod reads;
mod verdicts;

pub use edits::{AddComment, Create, Link, Unblock};
pub use files::{Attach, AttachUrl, Attachments};
pub use reads::{List, Show};
use runstead_client::{Result, v1::Task};
use runstead_proto::word;
use serde_json::{Value, json};
pub use verdicts::{Block, Complete, Heartbeat, RequestChanges, RequestReview};

use crate::results::required;

/// The result of a tool that changed a task, from the task in the gateway's reply.
fn task_result(task: Option<Task>) -> Result<Value> {
    let task = required(task, "task")?;
    Ok(json!({"task_id": task.id, "status": word(task.status()), "assignee": task.assignee}))
}
