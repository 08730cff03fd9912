//! Splitting text into the tokens that search indexes and matches.

use std::ops::Range;

use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

/// Longer words are cut, in content and queries alike.
const TOKEN_BYTES: usize = 128;

/// Splits text into words, and into single characters where there are no words: punctuation,
/// symbols, and scripts written without spaces. A phrase of such tokens matches any substring that
/// starts and ends on their boundaries. Case, width and Latin, Greek or Cyrillic accents are folded.
pub struct Tokens<'a> {
    text: &'a str,
    offset: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, offset: 0 }
    }

    /// Puts the next token in `token`, and returns its place in the text.
    pub fn next_into(&mut self, token: &mut String) -> Option<Range<usize>> {
        loop {
            let rest = self.text[self.offset..].trim_start_matches(is_separator);
            let first = rest.chars().next()?;
            let start = self.text.len() - rest.len();
            let in_word = is_word_character(first);
            let ends = |c: char| !(in_word && is_word_character(c)) && (c.is_ascii() || !is_mark(c));
            let length = rest[first.len_utf8()..].find(ends).map_or(rest.len(), |at| at + first.len_utf8());
            self.offset = start + length;
            fold(&rest[..rest.floor_char_boundary(length.min(4 * TOKEN_BYTES))], token);
            if !token.is_empty() {
                return Some(start..self.offset);
            }
        }
    }
}

impl Iterator for Tokens<'_> {
    type Item = (String, Range<usize>);

    fn next(&mut self) -> Option<Self::Item> {
        let mut token = String::new();
        self.next_into(&mut token).map(|place| (token, place))
    }
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || c.is_control()
}

/// The half-width voicing marks of katakana are not combining marks, but act as such.
fn is_mark(c: char) -> bool {
    is_combining_mark(c) || matches!(c, '\u{FF9E}' | '\u{FF9F}')
}

fn is_word_character(c: char) -> bool {
    if c.is_ascii() {
        return c.is_ascii_alphanumeric();
    }
    let is_unspaced = matches!(c,
        '\u{0E00}'..='\u{0EFF}'     // Thai, Lao
        | '\u{1000}'..='\u{109F}'   // Myanmar
        | '\u{1780}'..='\u{17FF}'   // Khmer
        | '\u{2E80}'..='\u{9FFF}'   // kana, ideographs
        | '\u{AC00}'..='\u{D7AF}'   // Hangul, whose words carry their particles
        | '\u{F900}'..='\u{FAFF}'
        | '\u{FF66}'..='\u{FF9F}'
        | '\u{20000}'..='\u{3FFFF}');
    c.is_alphanumeric() && !is_unspaced
}

/// Writes into `token` the form of `raw` that is compared: lower case, with no accents and plain quotes.
fn fold(raw: &str, token: &mut String) {
    token.clear();
    if raw.is_ascii() {
        token.push_str(raw);
        token.make_ascii_lowercase();
    } else {
        let is_kept = |c: &char| !matches!(c, '\u{0300}'..='\u{036F}' | '\u{FE00}'..='\u{FE0F}' | ' ');
        token.extend(raw.nfkd().filter(is_kept).flat_map(char::to_lowercase).map(|c| match c {
            '‘' | '’' => '\'',
            '“' | '”' => '"',
            'ς' => 'σ',
            other => other,
        }));
    }
    token.truncate(token.floor_char_boundary(TOKEN_BYTES));
}
