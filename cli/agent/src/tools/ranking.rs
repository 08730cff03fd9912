//! Ranks a few hundred short texts against a query with BM25, for `tool_search`.

use std::collections::BTreeSet;

use rust_stemmers::{Algorithm, Stemmer};

/// BM25's usual constants, `k1` and `b`.
const SATURATION: f64 = 1.2;
const LENGTH_WEIGHT: f64 = 0.75;

/// The stems of the words in a text. `listIssues` counts as two words.
pub fn words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in text.chars() {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    let stemmer = Stemmer::create(Algorithm::English);
    let lower = spaced.to_lowercase();
    lower
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(|word| stemmer.stem(word).into_owned())
        .collect()
}

/// A word of the query that some document has.
struct Term {
    word: String,
    document_count: usize,
}

/// The positions of the documents that match, best first. A document matches if it has the rarest of the
/// query's words that any document has.
pub fn rank(documents: &[Vec<String>], query: &str) -> Vec<usize> {
    let mut terms = Vec::new();
    for word in BTreeSet::from_iter(words(query)) {
        let document_count = documents.iter().filter(|document| document.contains(&word)).count();
        if document_count > 0 {
            terms.push(Term { word, document_count });
        }
    }
    let Some(fewest) = terms.iter().map(|term| term.document_count).min() else { return Vec::new() };
    let total = documents.len() as f64;
    let mean_length = documents.iter().map(Vec::len).sum::<usize>() as f64 / total;

    let mut hits = Vec::new();
    for (position, document) in documents.iter().enumerate() {
        if !terms.iter().any(|term| term.document_count == fewest && document.contains(&term.word)) {
            continue;
        }
        let length = 1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * document.len() as f64 / mean_length;
        let mut score = 0.0;
        for term in &terms {
            let document_count = term.document_count as f64;
            let rarity = ((total - document_count + 0.5) / (document_count + 0.5)).ln_1p();
            let times = document.iter().filter(|word| **word == term.word).count() as f64;
            score += rarity * times * (SATURATION + 1.0) / (times + SATURATION * length);
        }
        hits.push((score, position));
    }
    hits.sort_by(|one, other| other.0.total_cmp(&one.0));
    hits.into_iter().map(|(_, position)| position).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_stems_its_words_and_needs_the_rarest_that_is_known() {
        let documents =
            ["listIssues in a project", "create_issue: creates an issue", "create a page", "delete a page"]
                .map(words);
        assert_eq!(rank(&documents, "creating issues")[0], 1);
        assert_eq!(rank(&documents, "please delete a page"), [3]);
        assert!(rank(&documents, "weather").is_empty() && rank(&[], "page").is_empty());
    }
}
