//! The "How to finish" section that a worker adds to a card's prompt. It tells the agent which `runstead`
//! commands give a verdict, and where its attachments and new messages are.

use runstead_client::v1::{Assignment, Task};

use crate::{Config, run_folder::RunFolder};

/// Returns the section. A command with no network cannot call `runstead`, so it is only told to print its
/// result.
pub fn write(
    config: &Config,
    assignment: &Assignment,
    task: &Task,
    folder: &RunFolder,
    has_network: bool,
) -> String {
    let mut lines = if has_network { verdicts(config, task) } else { vec![offline_ending(task).to_owned()] };
    lines.push(format!("Messages sent to you while you work are added to {}", folder.steering().display()));
    if !assignment.attachments.is_empty() {
        lines.push(format!("The attachments are in {}", folder.attachments().display()));
    }
    let list: String = lines.iter().map(|line| format!("- {line}\n")).collect();
    format!("\n## How to finish\n\n{list}")
}

fn offline_ending(task: &Task) -> &'static str {
    if task.is_in_review() {
        "Print your review and exit. A person reads it, and decides."
    } else {
        "When you are done, print your result and exit."
    }
}

/// The lines that name the commands with which the agent reports its outcome.
fn verdicts(config: &Config, task: &Task) -> Vec<String> {
    let id = &task.id;
    let mut lines = Vec::new();
    if task.is_in_review() {
        lines.push(format!("To approve the work, you must run `runstead task approve {id} --summary TEXT`."));
        lines.push(format!("To send it back, run `runstead task request-changes {id} REASON`."));
        lines.push("If you do neither, a person reads what you print, and decides.".to_owned());
    } else {
        if config.requires_verdict {
            lines.push(format!(
                "When you are done, you must run `runstead task complete {id} --summary TEXT`."
            ));
        } else {
            lines.push(offline_ending(task).to_owned());
        }
        lines.push(format!(
            "To have it reviewed first, run `runstead task request-review {id} --summary TEXT`."
        ));
    }
    lines.push(format!(
        "If you need an answer to go on, run `runstead task block {id} QUESTION --kind needs_input` and exit."
    ));
    // Codex and Hermes run each command in a login shell, which resets `PATH`.
    if let Ok(program) = std::env::current_exe() {
        lines.push(format!("If your shell does not find `runstead`, it is at {}", program.display()));
    }
    lines
}
