//! Parsing a search query, and finding where it matches in a text.

use std::{collections::VecDeque, ops::Range};

use runstead_proto::{Result, limits::KIB, v1::Error};

use super::Tokens;
use crate::validate;

const QUERY_BYTES: usize = KIB;
const SNIPPET_SIDE_BYTES: usize = 80;

/// Tokens that must occur in a row.
#[derive(Clone, PartialEq, Debug)]
pub struct Phrase {
    /// Never empty.
    pub tokens: Vec<String>,
    /// The last token only has to begin a word.
    pub is_prefix: bool,
}

/// A parsed search query.
#[derive(Clone, PartialEq, Debug, Default)]
pub struct Query {
    /// One phrase of each group must occur.
    pub required: Vec<Vec<Phrase>>,
    pub excluded: Vec<Phrase>,
}

impl Phrase {
    fn of(text: &str, is_prefix: bool) -> Option<Self> {
        let tokens: Vec<_> = Tokens::new(text).map(|(token, _)| token).collect();
        (!tokens.is_empty()).then_some(Self { tokens, is_prefix })
    }

    /// The offset at which the phrase starts, if it ends with the last of these `(token, offset)` pairs.
    fn start_in(&self, recent: &VecDeque<(String, usize)>) -> Option<usize> {
        let first = recent.len().checked_sub(self.tokens.len())?;
        let mut pairs = self.tokens.iter().zip(recent.range(first..)).rev();
        let (wanted, (last, _)) = pairs.next()?;
        let ends = if self.is_prefix { last.starts_with(wanted) } else { last == wanted };
        (ends && pairs.all(|(wanted, (found, _))| wanted == found)).then(|| recent[first].1)
    }
}

impl Query {
    /// Every space-separated term must occur as written.
    pub fn literal(text: &str) -> Result<Self> {
        validate::size("the query", text, QUERY_BYTES)?;
        let required =
            text.split_whitespace().filter_map(|term| Some(vec![Phrase::of(term, false)?])).collect();
        Self { required, excluded: Vec::new() }.non_empty()
    }

    /// Also reads `"a phrase"`, `a OR b`, `a AND b`, `NOT a` and `prefix*`.
    pub fn with_operators(text: &str) -> Result<Self> {
        validate::size("the query", text, QUERY_BYTES)?;
        let mut query = Self::default();
        let mut rest = text.trim();
        let mut operator = None;
        let misplaced = |word: &str| Error::invalid(format!("{word} is missing a term")).with_value(word);
        while !rest.is_empty() {
            let (term, after) = split_term(rest)?;
            rest = after.trim_start();
            if matches!(term, "OR" | "AND" | "NOT") {
                // The only operators that can follow each other are `AND NOT`.
                if let Some(earlier) = operator
                    && (earlier, term) != ("AND", "NOT")
                {
                    return Err(misplaced(earlier));
                }
                operator = Some(term);
                continue;
            }
            let stem = term.strip_suffix('*').filter(|stem| !stem.is_empty());
            let words = stem.unwrap_or(term);
            let words = words.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')).unwrap_or(words);
            let Some(phrase) = Phrase::of(words, stem.is_some()) else { continue };
            match operator.take() {
                Some("NOT") => query.excluded.push(phrase),
                Some("OR") => query.required.last_mut().ok_or_else(|| misplaced("OR"))?.push(phrase),
                _ => query.required.push(vec![phrase]),
            }
        }
        match operator {
            Some(word) => Err(misplaced(word)),
            None => query.non_empty(),
        }
    }

    fn non_empty(self) -> Result<Self> {
        if self.required.is_empty() {
            Err(Error::invalid("the query has nothing to look for"))
        } else {
            Ok(self)
        }
    }

    /// Where any required phrase first occurs.
    pub fn first_match(&self, text: &str) -> Option<Range<usize>> {
        let longest = self.required.iter().flatten().map(|phrase| phrase.tokens.len()).max()?;
        let mut recent = VecDeque::with_capacity(longest);
        for (token, place) in Tokens::new(text) {
            if recent.len() == longest {
                recent.pop_front();
            }
            recent.push_back((token, place.start));
            if let Some(start) = self.required.iter().flatten().find_map(|phrase| phrase.start_in(&recent)) {
                return Some(start..place.end);
            }
        }
        None
    }

    /// The text around the first match, on one line.
    pub fn snippet(&self, text: &str) -> String {
        let found = self.first_match(text).unwrap_or(0..0);
        let start = text.ceil_char_boundary(found.start.saturating_sub(SNIPPET_SIDE_BYTES));
        let end = text.floor_char_boundary(found.end.min(found.start + QUERY_BYTES) + SNIPPET_SIDE_BYTES);
        let cut = |is_cut: bool| if is_cut { "…" } else { "" };
        let words = text[start..end].split_whitespace().collect::<Vec<_>>().join(" ");
        format!("{}{words}{}", cut(start > 0), cut(end < text.len()))
    }
}

/// The next word, or quoted phrase with its quotes, and what follows.
fn split_term(text: &str) -> Result<(&str, &str)> {
    let unclosed = || Error::invalid("the query has a quote that is never closed").with_value(text);
    let quoted_bytes = match text.strip_prefix('"') {
        Some(inner) => inner.find('"').ok_or_else(unclosed)? + 2,
        None => 0,
    };
    let end = text[quoted_bytes..].find(char::is_whitespace).map_or(text.len(), |at| at + quoted_bytes);
    Ok(text.split_at(end))
}
