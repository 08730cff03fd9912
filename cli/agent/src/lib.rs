//! The built-in agent, a plain gRPC client. A worker starts it once for each card, node or turn.
//!
//! All that it knows is in its `conversation`, a session, so any other agent can take over. The
//! `agent` alternates between the `model` and the `calls` that it asks for, of the tools on `offer`.

mod agent;
mod answers;
mod calls;
mod compaction;
mod conversation;
mod host;
mod instructions;
mod model;
mod offer;
mod pairing;
mod run;
mod settings;
mod stop;
mod tools;
mod triage;

pub use model::Model;
pub use run::run;
pub use settings::{KEY_VARIABLE, SETUP_VARIABLE, Settings, Setup, address_range};
pub use triage::triage;

/// A line of progress. A worker keeps it in the run's output.
fn tell(line: impl std::fmt::Display) {
    use std::io::Write;
    drop(writeln!(std::io::stderr(), "{line}"));
}

/// The start and the end of a long text, cut between lines where there are some.
fn clip(text: &str, limit_bytes: usize) -> String {
    if text.len() <= limit_bytes {
        return text.to_owned();
    }
    let start = runstead_proto::prefix(text, limit_bytes / 2);
    let end = &text[text.ceil_char_boundary(text.len() - limit_bytes / 2)..];
    let start = start
        .rsplit_once('\n')
        .filter(|(_, rest)| rest.len() < start.len() / 2)
        .map_or(start, |(lines, _)| lines);
    let end =
        end.split_once('\n').filter(|(rest, _)| rest.len() < end.len() / 2).map_or(end, |(_, lines)| lines);
    format!("{start}\n[{} bytes are left out]\n{end}", text.len() - start.len() - end.len())
}
