//! Collecting what is wrong with a graph.

use std::collections::HashSet;

use runstead_proto::{prefix, v1::Finding};
use serde_json::Value;

/// Of each sort. One more says that the list is cut.
const FINDINGS: usize = 500;
const QUOTED_BYTES: usize = 80;
const PLACE_BYTES: usize = 300;
const MESSAGE_BYTES: usize = 1000;

#[derive(Default)]
pub(super) struct Findings {
    pub defects: Vec<Finding>,
    pub warnings: Vec<Finding>,
    /// Fields that were malformed and so dropped. What follows from their absence is no news.
    spoiled: HashSet<(String, String)>,
}

fn root(field: &str) -> String {
    field.split(['.', '[']).next().unwrap_or_default().to_owned()
}

fn add(list: &mut Vec<Finding>, node: &str, field: &str, message: &str, suggestion: &str) {
    let finding = match list.len() {
        ..FINDINGS => Finding {
            node: prefix(node, PLACE_BYTES).to_owned(),
            field: prefix(field, PLACE_BYTES).to_owned(),
            message: prefix(message, MESSAGE_BYTES).to_owned(),
            suggestion: prefix(suggestion, PLACE_BYTES).to_owned(),
            ..Finding::default()
        },
        FINDINGS => {
            Finding { message: format!("only the first {FINDINGS} are listed"), ..Finding::default() }
        }
        _ => return,
    };
    if !list.contains(&finding) {
        list.push(finding);
    }
}

impl Findings {
    pub fn malformed(&mut self, node: &str, field: &str, message: &str, suggestion: &str) {
        add(&mut self.defects, node, field, message, suggestion);
        self.spoil(node, field);
    }

    pub fn spoil(&mut self, node: &str, field: &str) {
        self.spoiled.insert((node.to_owned(), root(field)));
    }

    pub fn is_spoiled(&self, node: &str, field: &str) -> bool {
        self.spoiled.contains(&(node.to_owned(), root(field)))
    }

    pub fn defect(&mut self, node: &str, field: &str, message: impl AsRef<str>) {
        self.suggest(node, field, message, "", []);
    }

    /// A defect, with whichever of `known` was probably meant by `written`.
    pub fn suggest<'a>(
        &mut self,
        node: &str,
        field: &str,
        message: impl AsRef<str>,
        written: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) {
        if !self.is_spoiled(node, field) && self.defects.len() <= FINDINGS {
            add(
                &mut self.defects,
                node,
                field,
                message.as_ref(),
                nearest(written, known).unwrap_or_default(),
            );
        }
    }

    pub fn warn(&mut self, node: &str, field: &str, message: impl AsRef<str>) {
        add(&mut self.warnings, node, field, message.as_ref(), "");
    }
}

/// The known word that is a slip of the hand away from the written one.
pub fn nearest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let written = prefix(written, QUOTED_BYTES).to_lowercase();
    let distances = known
        .into_iter()
        .map(|word| (strsim::osa_distance(&written, &prefix(word, QUOTED_BYTES).to_lowercase()), word));
    let allowed = (written.len() / 3).clamp(1, 3);
    distances
        .min_by_key(|(distance, _)| *distance)
        .filter(|(distance, _)| *distance <= allowed)
        .map(|(_, word)| word)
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
