//! A connection operation as an item of the inbox.

use anyhow::Result;
use runstead_client::v1::*;
use serde_json::{Map, Value};

use super::view;
use crate::output::{Exit, Output, indented, object};

pub fn json(connection: &Connection) -> Map<String, Value> {
    let mut json = object(connection);
    json.shift_insert(1, "kind".to_owned(), "connection".into());
    json
}

pub fn describe(connection: &Connection, how_to_answer: &str) -> String {
    let row = |target: &Target| {
        let lines = [
            format!("{}: {}", target.name, view::status(target, connection.settled_by())),
            format!("  {}", view::link(target).unwrap_or(&target.summary)),
        ];
        lines.join("\n").trim_end().to_owned()
    };
    let last_line = format!("{how_to_answer}, or fill it in with `runstead connect open {}`", connection.id);
    indented(&connection.targets.iter().map(row).chain([last_line]).collect::<Vec<_>>().join("\n"), 2)
}

/// Prints an operation that was just answered. It fails if the answer was an approval and a target still
/// waits for one, so that a script does not go on.
pub fn show_answered(connection: &Connection, was_approved: bool, output: Output) -> Result<()> {
    super::follow::leave(connection, output)?;
    if was_approved && connection.targets.iter().any(Target::takes_approval) {
        return Err(Exit(1).into());
    }
    Ok(())
}
