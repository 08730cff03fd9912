//! The built-in agent, a plain gRPC client. A worker starts it once for each kanban card, workflow node or
//! chat turn.
//!
//! [`run`] is the entry. The loop in `agent` alternates between asking the `model` and making the tool
//! `calls` in its reply. All of the agent's state is in its `conversation`, which is a session at the
//! gateway, so after a crash another agent can take over.

mod agent;
mod answers;
mod calls;
mod compaction;
mod conversation;
mod instructions;
mod model;
mod offered_tools;
mod pairing;
mod run;
mod run_context;
mod secrets;
mod settings;
mod stop;
mod tools;
mod triage;

use std::io::Write;

pub use model::Model;
pub use run::run;
use runstead_client::v1::{Error, Reason};
pub use settings::{KEY_VARIABLE, SETUP_VARIABLE, Settings, Setup, address_range};
pub use triage::triage;

/// Prints a line of progress to standard error, which a worker keeps in the run's output.
fn print_progress(line: impl std::fmt::Display) {
    // Unlike `eprintln!`, this does not panic when the pipe has closed.
    writeln!(std::io::stderr(), "{line}").ok();
}

/// A field that the gateway's reply must have. `name` names it in the error.
fn required<T>(field: Option<T>, name: &str) -> Result<T, Error> {
    field.ok_or_else(|| Error::new(Reason::Internal, format!("the gateway's reply has no {name}")))
}

/// The start and the end of a long text, cut between lines where there are some.
fn cut_middle(text: &str, limit_bytes: usize) -> String {
    if text.len() <= limit_bytes {
        return text.to_owned();
    }
    let mut start = runstead_proto::prefix(text, limit_bytes / 2);
    if let Some((whole_lines, partial_line)) = start.rsplit_once('\n')
        && partial_line.len() < start.len() / 2
    {
        start = whole_lines;
    }
    let mut end = &text[text.ceil_char_boundary(text.len() - limit_bytes / 2)..];
    if let Some((partial_line, whole_lines)) = end.split_once('\n')
        && partial_line.len() < end.len() / 2
    {
        end = whole_lines;
    }
    format!("{start}\n[{} bytes are left out]\n{end}", text.len() - start.len() - end.len())
}
