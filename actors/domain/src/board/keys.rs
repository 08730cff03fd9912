//! The keys of a board's cold rows, which stay in the store and are read on demand.
//!
//! A NUL separates the parts of a key. That is safe because no id, profile or tenant holds one.

use prost::Message;
use runstead_proto::{
    Result,
    time::Timestamp,
    v1::{Attachment, Task},
};

use crate::validate::damaged;

/// Holds the `Task` as it was when it was last finished, or no bytes once it is deleted. A task that
/// is reopened keeps this row, so the board's unfinished tasks must be searched first.
pub fn task(id: &str) -> Vec<u8> {
    [b"t", id.as_bytes()].concat()
}

/// Decodes a task's row. It returns `None` for a deleted task.
pub fn decode_task(row: &[u8]) -> Result<Option<Task>> {
    let task = Task::decode(row).map_err(|cause| damaged("row of a task", cause))?;
    Ok(if task.id.is_empty() { None } else { Some(task) })
}

pub(super) fn decode_attachment(row: &[u8]) -> Result<Attachment> {
    Attachment::decode(row).map_err(|cause| damaged("row of an attachment", cause))
}

/// The prefix of the rows that hold, by `seq`, the id of the task that finished in that record. The
/// task may have been reopened since.
pub const FINISHED: &[u8] = b"f";

pub fn finished(seq: u64) -> Vec<u8> {
    [FINISHED, &seq.to_be_bytes()].concat()
}

/// The prefix of the rows that hold a task's `Attachment`s, by name.
pub fn attachments(task_id: &str) -> Vec<u8> {
    [b"a", task_id.as_bytes(), b"\0"].concat()
}

pub(super) fn attachment(task_id: &str, name: &str) -> Vec<u8> {
    [&attachments(task_id), name.as_bytes()].concat()
}

/// The prefix of the rows that hold the ids of a task's children.
pub fn children(parent_id: &str) -> Vec<u8> {
    [b"l", parent_id.as_bytes(), b"\0"].concat()
}

pub(super) fn link(parent_id: &str, child_id: &str) -> Vec<u8> {
    [&children(parent_id), child_id.as_bytes()].concat()
}

/// Holds the id of the latest task with this idempotency key.
pub fn idempotency(tenant: &str, key: &str) -> Vec<u8> {
    [b"k", tenant.as_bytes(), b"\0", key.as_bytes()].concat()
}

/// The prefix of the rows that hold, by `seq`, the [`Completion`]s of this task's assignee in its tenant.
/// A completion is a one-line summary of a completed task. Briefings show these rows with no further access
/// check, so the key must keep both the assignee and the tenant.
pub fn completions(task: &Task) -> Vec<u8> {
    [b"c", task.assignee.as_bytes(), b"\0", task.tenant.as_bytes(), b"\0"].concat()
}

pub fn completion(task: &Task, seq: u64) -> Vec<u8> {
    [&completions(task), &seq.to_be_bytes()[..]].concat()
}

/// A line about finished work, for the prompts of later runs.
#[derive(Clone, PartialEq, Message)]
pub struct Completion {
    #[prost(string, tag = "1")]
    pub task_id: String,
    #[prost(string, tag = "2")]
    pub gist: String,
    #[prost(message, optional, tag = "3")]
    pub time: Option<Timestamp>,
}
