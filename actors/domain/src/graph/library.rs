//! The library of named graphs: which names and tags it takes, and the starters, which are the graphs that
//! come with Runstead.

use std::sync::LazyLock;

use runstead_proto::{
    Result, prefix,
    v1::{Error, LibraryGraph},
};

use super::{Purpose, Source, json::strings};
use crate::validate;

const NAME_BYTES: usize = 64;
const DESCRIPTION_BYTES: usize = 1024;
const PARAMETER_BYTES: usize = 32 * 1024;
const TAGS: usize = 10;
/// What can stand before the colon in a tag such as `risk:high`.
const FACETS: [&str; 5] = ["use_case", "repo", "domain", "risk", "note"];

const STARTERS: [(&str, &str); 5] = [
    ("draft-approve", include_str!("starters/draft-approve.json")),
    ("fix-and-verify", include_str!("starters/fix-and-verify.json")),
    ("research", include_str!("starters/research.json")),
    ("review-change", include_str!("starters/review-change.json")),
    ("second-opinions", include_str!("starters/second-opinions.json")),
];

/// The name without the prefix `general/`, which graphs that were written for Hermes Agent put before it.
pub fn plain_name(name: &str) -> &str {
    name.strip_prefix("general/").unwrap_or(name)
}

pub fn starter(name: &str) -> Option<&'static str> {
    STARTERS.iter().find(|(starter, _)| *starter == plain_name(name)).map(|(_, text)| *text)
}

/// The library's entries for the starters. A test checks that every starter is valid, and so is listed.
pub(crate) fn starters() -> &'static [LibraryGraph] {
    static ENTRIES: LazyLock<Vec<LibraryGraph>> = LazyLock::new(|| {
        let described = |(name, text): (&str, &str)| entry(&Source::parse(text).ok()?, name, Vec::new()).ok();
        STARTERS
            .into_iter()
            .filter_map(described)
            .map(|entry| LibraryGraph { starter: true, ..entry })
            .collect()
    });
    &ENTRIES
}

pub fn not_found(name: &str) -> Error {
    let message = format!("the library has no graph {name:?}; `runstead workflow library` shows what it has");
    Error::new(runstead_proto::v1::Reason::NotFound, message).with_value(name)
}

/// Checks a graph, whose includes have been put inside it, and returns its entry for the library. An empty
/// `name` or `tags` is taken from the graph.
pub fn entry(source: &Source, name: &str, mut tags: Vec<String>) -> Result<LibraryGraph> {
    let mut report = source.compile(Purpose::Check);
    let parameters = std::mem::take(&mut report.parameters);
    let (compiled, _warnings) = report.accept()?;
    let plan = compiled.plan;
    if name.is_empty() && !source.graph.contains_key("name") {
        return Err(Error::invalid("the graph has no `name`; give one with --name"));
    }
    let name = plain_name(if name.is_empty() { &plan.name } else { name });
    check_name(name)?;
    let meta = source.meta.clone().unwrap_or_default();
    if tags.is_empty() {
        tags = strings(&meta["tags"]).map(str::to_owned).collect();
    }
    validate::count("tags", tags.len(), TAGS)?;
    for tag in &tags {
        check_tag(tag)?;
    }
    let size_bytes = parameters.iter().map(prost::Message::encoded_len).sum();
    if size_bytes > PARAMETER_BYTES {
        return Err(Error::too_large("what the graph says of its parameters", size_bytes, PARAMETER_BYTES));
    }
    let description = meta["description"].as_str().or_else(|| source.graph.get("description")?.as_str());
    Ok(LibraryGraph {
        name: name.to_owned(),
        description: prefix(description.unwrap_or_default(), DESCRIPTION_BYTES).to_owned(),
        tags,
        parameters,
        node_count: plan.nodes.len() as u32,
        ..LibraryGraph::default()
    })
}

fn check_name(name: &str) -> Result<()> {
    let is_letter_or_digit = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let has_valid_characters = name.chars().all(|c| is_letter_or_digit(c) || "_.-".contains(c));
    if name.len() <= NAME_BYTES && name.starts_with(is_letter_or_digit) && has_valid_characters {
        return Ok(());
    }
    let message = format!(
        "{name:?} cannot name a graph; use up to {NAME_BYTES} lower-case letters, digits, _, . and -, \
         beginning with a letter or digit"
    );
    Err(Error::invalid(message).with_value(name))
}

fn check_tag(tag: &str) -> Result<()> {
    let (facet, word) = tag.split_once(':').unwrap_or((FACETS[0], tag));
    let is_word = (1..=NAME_BYTES).contains(&word.len())
        && !word.contains(|c: char| c.is_whitespace() || c.is_control());
    if is_word && FACETS.contains(&facet) {
        return Ok(());
    }
    let message =
        format!("{tag:?} cannot be a tag; use a word, or FACET:WORD with one of {}", FACETS.join(", "));
    Err(Error::invalid(message).with_value(tag))
}
