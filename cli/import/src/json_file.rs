//! JSON and JSON Lines: Hermes exports, OpenAI-style messages, and Runstead's own export.

use std::{collections::BTreeMap, path::Path};

use serde_json::{Map, Value};

use crate::{
    Item, Placed, Sink,
    conversation::{self, EndReasons},
    export,
    message::label,
    text,
};

const EXPECTED: &str = "expected a session with \"messages\", a message with \"role\", or a Runstead export";

pub fn read(path: &Path, sink: Sink) -> Result<(), String> {
    // A Hermes export lists children before their parents, and a parent's end says what they are.
    let (mut end_reasons, mut first_problem, mut is_known) = (EndReasons::new(), None, false);
    text::visit(path, &mut |line, value| {
        match value.map(units) {
            Ok(units) => {
                is_known |= units.iter().any(|unit| !matches!(unit, Unit::Unknown));
                units.iter().for_each(|unit| {
                    if let Unit::Session(row) = unit {
                        conversation::note_end(row, &mut end_reasons)
                    }
                });
                first_problem.get_or_insert_with(|| EXPECTED.to_owned());
            }
            Err(cause) => drop(first_problem.get_or_insert(format!("line {line}: {cause}"))),
        }
        true
    })
    .map_err(|cause| cause.to_string())?;
    if !is_known {
        return Err(first_problem.unwrap_or_else(|| "the file is empty".to_owned()));
    }

    let mut broken_line = None;
    let mut loose = BTreeMap::<String, (u64, Vec<Value>)>::new();
    let converted =
        |row| conversation::convert(row, &end_reasons).map_or_else(Item::Problem, Item::Conversation);
    text::visit(path, &mut |line, value| {
        let units = match value {
            Ok(value) => units(value),
            Err(cause) => {
                broken_line.get_or_insert(line);
                return sink(Placed { place: format!("line {line}"), item: Item::Problem(cause) });
            }
        };
        let is_list = units.len() > 1;
        units.into_iter().zip(1..).all(|(unit, number)| {
            let item = match unit {
                Unit::Session(row) => converted(row),
                Unit::Export(row) => export::Line::parse(row).map_or_else(Item::Problem, Item::Export),
                Unit::Unknown => Item::Problem(EXPECTED.to_owned()),
                Unit::Message(row) => {
                    loose
                        .entry(label(row.get("session_id")))
                        .or_insert((line, Vec::new()))
                        .1
                        .push(row.into());
                    let Some(broken) = broken_line.take() else { return true };
                    let gap =
                        "its session now has a gap, which importing a mended file does not fill in place";
                    return sink(Placed {
                        place: format!("line {broken}"),
                        item: Item::Problem(gap.to_owned()),
                    });
                }
            };
            sink(Placed {
                place: if is_list { format!("line {line}, item {number}") } else { format!("line {line}") },
                item,
            })
        })
    })
    .map_err(|cause| cause.to_string())?;
    for (id, (line, messages)) in loose {
        let row = Map::from_iter([("id".to_owned(), id.into()), ("messages".to_owned(), messages.into())]);
        sink(Placed { place: format!("the messages from line {line} on"), item: converted(row) });
    }
    Ok(())
}

enum Unit {
    Session(Map<String, Value>),
    /// Such messages make one session together, or one per `session_id`.
    Message(Map<String, Value>),
    Export(Map<String, Value>),
    Unknown,
}

fn units(value: Value) -> Vec<Unit> {
    match value {
        Value::Array(items) if !items.iter().any(|item| item.get("role").is_some()) => {
            items.into_iter().map(unit).collect()
        }
        other => vec![unit(other)],
    }
}

fn unit(value: Value) -> Unit {
    match value {
        Value::Array(messages) if messages.iter().any(|message| message.get("role").is_some()) => {
            Unit::Session(Map::from_iter([("messages".to_owned(), messages.into())]))
        }
        Value::Object(row) if export::Line::is_one(&row) => Unit::Export(row),
        Value::Object(row) if row.contains_key("messages") || row.contains_key("started_at") => {
            Unit::Session(row)
        }
        Value::Object(row) if row.contains_key("role") => Unit::Message(row),
        _ => Unit::Unknown,
    }
}
