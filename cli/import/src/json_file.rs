//! Finds the sessions in a JSON or JSON Lines file: a Hermes export, OpenAI-style messages, or Runstead's own
//! export. The file is read twice, first to survey it and then to convert it.

use std::{collections::BTreeMap, ops::ControlFlow, path::Path};

use serde_json::{Map, Value};

use crate::{
    Item, Located, Sink,
    conversation::{self, EndReasons},
    export, json_values,
    row::as_text,
};

const EXPECTED: &str = "expected a session with \"messages\", a message with \"role\", or a Runstead export";
/// The problem that is reported for an unparsable line that a single message follows.
const GAP: &str = "its session now has a gap, which importing a mended file does not fill in place";

/// Passes each session, export line and problem in the file to `sink`.
pub fn read(path: &Path, sink: Sink) -> Result<(), String> {
    let end_reasons = survey(path)?;
    let mut converter = Converter { sink, end_reasons, broken_line: None, single_messages: BTreeMap::new() };
    json_values::visit(path, &mut |line, value| converter.convert(line, value))
        .map_err(|cause| cause.to_string())?;
    converter.finish();
    Ok(())
}

/// Fails unless something in the file can be imported. It also collects why each session ended: that tells
/// how the session's children relate to it, and a Hermes export lists children before their parents.
fn survey(path: &Path) -> Result<EndReasons, String> {
    let mut end_reasons = EndReasons::new();
    let mut first_problem = None;
    let mut has_known_shape = false;
    let visited = json_values::visit(path, &mut |line, value| {
        match value {
            Ok(value) => {
                for shape in shapes(value) {
                    has_known_shape |= !matches!(shape, Shape::Unknown);
                    if let Shape::Session(row) = &shape {
                        conversation::record_end_reason(row, &mut end_reasons);
                    }
                }
                first_problem.get_or_insert_with(|| EXPECTED.to_owned());
            }
            Err(cause) => {
                first_problem.get_or_insert_with(|| format!("line {line}: {cause}"));
            }
        }
        ControlFlow::Continue(())
    });
    visited.map_err(|cause| cause.to_string())?;
    if !has_known_shape {
        return Err(first_problem.unwrap_or_else(|| "the file is empty".to_owned()));
    }
    Ok(end_reasons)
}

/// The messages of one session that stand by themselves in the file.
struct SingleMessages {
    first_line: u64,
    messages: Vec<Value>,
}

/// The second pass over the file, which turns its JSON values into items for `sink`.
struct Converter<'a> {
    sink: Sink<'a>,
    end_reasons: EndReasons,
    /// The first line that could not be parsed since the last single message. It may have been a message too.
    broken_line: Option<u64>,
    /// By `session_id`, which is empty for messages that have none.
    single_messages: BTreeMap<String, SingleMessages>,
}

impl Converter<'_> {
    fn send(&mut self, location: String, item: Item) -> ControlFlow<()> {
        (self.sink)(Located { location, item })
    }

    fn convert(&mut self, line: u64, value: Result<Value, String>) -> ControlFlow<()> {
        let shapes = match value {
            Ok(value) => shapes(value),
            Err(cause) => {
                self.broken_line.get_or_insert(line);
                return self.send(format!("line {line}"), Item::Problem(cause));
            }
        };
        let is_list = shapes.len() > 1;
        for (shape, number) in shapes.into_iter().zip(1..) {
            let item = match shape {
                Shape::Session(row) => self.session(row),
                Shape::Export(row) => export::Line::parse(row).map_or_else(Item::Problem, Item::Export),
                Shape::Unknown => Item::Problem(EXPECTED.to_owned()),
                Shape::Message(row) => {
                    self.collect_message(line, row)?;
                    continue;
                }
            };
            let location =
                if is_list { format!("line {line}, item {number}") } else { format!("line {line}") };
            self.send(location, item)?;
        }
        ControlFlow::Continue(())
    }

    fn session(&self, row: Map<String, Value>) -> Item {
        conversation::convert(row, &self.end_reasons).map_or_else(Item::Problem, Item::Conversation)
    }

    fn collect_message(&mut self, line: u64, row: Map<String, Value>) -> ControlFlow<()> {
        let session_id = as_text(row.get("session_id"));
        let session = self
            .single_messages
            .entry(session_id)
            .or_insert(SingleMessages { first_line: line, messages: Vec::new() });
        session.messages.push(row.into());
        match self.broken_line.take() {
            Some(broken) => self.send(format!("line {broken}"), Item::Problem(GAP.to_owned())),
            None => ControlFlow::Continue(()),
        }
    }

    /// Sends the sessions that the single messages make up.
    fn finish(mut self) {
        for (id, SingleMessages { first_line, messages }) in std::mem::take(&mut self.single_messages) {
            let row =
                Map::from_iter([("id".to_owned(), id.into()), ("messages".to_owned(), messages.into())]);
            let item = self.session(row);
            if self.send(format!("the messages from line {first_line} on"), item).is_break() {
                return;
            }
        }
    }
}

/// What a JSON value in the file is.
enum Shape {
    Session(Map<String, Value>),
    /// A message by itself. Such messages make one session together, or one for each `session_id`.
    Message(Map<String, Value>),
    /// A line of Runstead's own export.
    Export(Map<String, Value>),
    Unknown,
}

fn has_a_message(values: &[Value]) -> bool {
    values.iter().any(|value| value.get("role").is_some())
}

/// A list of messages is one session, and any other list is taken item by item.
fn shapes(value: Value) -> Vec<Shape> {
    match value {
        Value::Array(items) if !has_a_message(&items) => items.into_iter().map(shape).collect(),
        other => vec![shape(other)],
    }
}

fn shape(value: Value) -> Shape {
    match value {
        Value::Array(messages) if has_a_message(&messages) => {
            Shape::Session(Map::from_iter([("messages".to_owned(), messages.into())]))
        }
        Value::Object(row) if export::Line::is_export_line(&row) => Shape::Export(row),
        Value::Object(row) if row.contains_key("messages") || row.contains_key("started_at") => {
            Shape::Session(row)
        }
        Value::Object(row) if row.contains_key("role") => Shape::Message(row),
        _ => Shape::Unknown,
    }
}
