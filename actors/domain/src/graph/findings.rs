//! Collecting the defects and warnings of a graph, each with its node, its field and a suggested spelling.

use std::collections::HashSet;

use runstead_proto::{prefix, v1::Finding};
use serde_json::Value;

/// The most defects, and the most warnings, that are listed. One more entry then says that the list is cut.
const MAX_FINDINGS: usize = 500;
const QUOTED_BYTES: usize = 80;
const PLACE_BYTES: usize = 300;
const MESSAGE_BYTES: usize = 1000;

/// What is wrong with a graph. A defect keeps it from being saved or launched, and a warning does not.
#[derive(Default)]
pub(super) struct Findings {
    pub defects: Vec<Finding>,
    pub warnings: Vec<Finding>,
    /// The node and the top-level key of each field that was malformed, and so was taken out. Later defects
    /// in these are not reported, since they would only be caused by the field's absence.
    dropped: HashSet<(String, String)>,
}

/// Returns `fanout` for `fanout.items[2]`.
fn top_level_key(field: &str) -> String {
    field.split_once(['.', '[']).map_or(field, |(key, _)| key).to_owned()
}

fn add(list: &mut Vec<Finding>, node: &str, field: &str, message: &str, suggestion: &str) {
    let finding = match list.len() {
        ..MAX_FINDINGS => Finding {
            node: prefix(node, PLACE_BYTES).to_owned(),
            field: prefix(field, PLACE_BYTES).to_owned(),
            message: prefix(message, MESSAGE_BYTES).to_owned(),
            suggestion: prefix(suggestion, PLACE_BYTES).to_owned(),
            ..Finding::default()
        },
        MAX_FINDINGS => {
            Finding { message: format!("only the first {MAX_FINDINGS} are listed"), ..Finding::default() }
        }
        _ => return,
    };
    if !list.contains(&finding) {
        list.push(finding);
    }
}

impl Findings {
    /// Reports a field that the caller takes out of the graph.
    pub fn malformed(&mut self, node: &str, field: &str, message: &str, suggestion: &str) {
        add(&mut self.defects, node, field, message, suggestion);
        self.mark_dropped(node, field);
    }

    pub fn mark_dropped(&mut self, node: &str, field: &str) {
        self.dropped.insert((node.to_owned(), top_level_key(field)));
    }

    pub fn was_dropped(&self, node: &str, field: &str) -> bool {
        self.dropped.contains(&(node.to_owned(), top_level_key(field)))
    }

    pub fn defect(&mut self, node: &str, field: &str, message: impl AsRef<str>) {
        self.suggest(node, field, message, "", []);
    }

    /// Reports a defect, and suggests whichever of `known` was probably meant by `written`.
    pub fn suggest<'a>(
        &mut self,
        node: &str,
        field: &str,
        message: impl AsRef<str>,
        written: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) {
        if self.was_dropped(node, field) || self.defects.len() > MAX_FINDINGS {
            return;
        }
        let suggestion = nearest(written, known).unwrap_or_default();
        add(&mut self.defects, node, field, message.as_ref(), suggestion);
    }

    pub fn warn(&mut self, node: &str, field: &str, message: impl AsRef<str>) {
        add(&mut self.warnings, node, field, message.as_ref(), "");
    }
}

/// The known word that is closest to the written one, if the difference could be a typing mistake.
pub fn nearest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let written = prefix(written, QUOTED_BYTES).to_lowercase();
    let distances = known
        .into_iter()
        .map(|word| (strsim::osa_distance(&written, &prefix(word, QUOTED_BYTES).to_lowercase()), word));
    let allowed = (written.len() / 3).clamp(1, 3);
    let (distance, word) = distances.min_by_key(|(distance, _)| *distance)?;
    (distance <= allowed).then_some(word)
}

/// A value as a message shows it.
pub(crate) fn quoted(value: &Value) -> String {
    match value {
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "an object".to_owned(),
        Value::String(text) if text.len() > QUOTED_BYTES => format!("{:?}…", prefix(text, QUOTED_BYTES)),
        other => other.to_string(),
    }
}
