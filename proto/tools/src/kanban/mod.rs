//! The tools for tasks, with Hermes Agent's names and arguments.

mod edits;
mod files;
mod reads;
mod verdicts;

pub use edits::{Create, Link, Remark, Unblock};
pub use files::{Attach, AttachUrl, Attachments};
pub use reads::{List, Show};
use runstead_client::v1::Task;
use runstead_proto::word;
use serde_json::{Value, json};
pub use verdicts::{Block, Complete, Heartbeat, RequestChanges, RequestReview};

fn changed(task: Option<Task>) -> Value {
    let task = task.unwrap_or_default();
    json!({"task_id": task.id, "status": word(task.status()), "assignee": task.assignee})
}
