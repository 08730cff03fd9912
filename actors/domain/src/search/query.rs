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

    /// Where the phrase starts, if it ends with the last of these tokens.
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
        let (mut query, mut rest, mut operator) = (Self::default(), text.trim(), None);
        let misplaced = |word: &str| Error::invalid(format!("{word} is missing a term")).with_value(word);
        while !rest.is_empty() {
            let (term, after) = split_term(rest)?;
            rest = after.trim_start();
            if matches!(term, "OR" | "AND" | "NOT") {
                match operator.replace(term) {
                    Some(earlier) if (earlier, term) != ("AND", "NOT") => return Err(misplaced(earlier)),
                    _ => continue,
                }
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
        operator.map_or(query.non_empty(), |word| Err(misplaced(word)))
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
        Tokens::new(text).find_map(|(token, place)| {
            if recent.len() == longest {
                recent.pop_front();
            }
            recent.push_back((token, place.start));
            self.required
                .iter()
                .flatten()
                .find_map(|phrase| phrase.start_in(&recent))
                .map(|start| start..place.end)
        })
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
    Ok(text
        .split_at(text[quoted_bytes..].find(char::is_whitespace).map_or(text.len(), |at| at + quoted_bytes)))
}
