//! The inbox, which is everything that waits for a person. It has no state of its own: an item is a view of a
//! prompt, a task, a workflow, a schedule or a connection operation, and an answer becomes a command for it.

mod answers;
mod items;
mod prompts;

pub use answers::{answer_operation, answer_slot, answer_task, answer_workflow};
pub use items::{gate_item, operation_item, prompt_item, slot_item, task_item, with_choices, workflow_item};
pub use prompts::answer_prompt;
use runstead_proto::v1::{Error, Reason};

pub fn no_such_item(id: &str) -> Error {
    let message = format!(
        "nothing in the inbox has the id {id:?}; it may be answered already or have timed out (see `runstead inbox`)"
    );
    Error::new(Reason::NotFound, message).with_value(id)
}
