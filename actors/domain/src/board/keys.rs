//! A board's cold rows. No id, profile or tenant holds a NUL.

use prost::Message;
use runstead_proto::{time::Timestamp, v1::Task};

/// By id: a `Task` as it was when last finished, or nothing once it is deleted. A task that is
/// reopened keeps its row, which the live task then hides.
pub fn task(id: &str) -> Vec<u8> {
    [b"t", id.as_bytes()].concat()
}

/// `None` for a deleted task.
pub fn decode_task(row: &[u8]) -> Option<Task> {
    Task::decode(row).ok().filter(|task| !task.id.is_empty())
}

/// By `seq`: the id of the task that finished there. It may have been reopened since.
pub const FINISHED: &[u8] = b"f";

pub fn finished(seq: u64) -> Vec<u8> {
    [FINISHED, &seq.to_be_bytes()].concat()
}

/// By name: an `Attachment`.
pub fn attachments(task_id: &str) -> Vec<u8> {
    [b"a", task_id.as_bytes(), b"\0"].concat()
}

pub(super) fn attachment(task_id: &str, name: &str) -> Vec<u8> {
    [&attachments(task_id), name.as_bytes()].concat()
}

/// By child: its id.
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

/// By `seq`: a [`Completion`] by this task's assignee, in its tenant.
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
