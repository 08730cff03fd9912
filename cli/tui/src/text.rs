//! Text for a terminal. Whatever came from a user is made harmless here.

use std::{borrow::Cow, fmt::Write as _};

use unicode_width::UnicodeWidthChar;

/// Whether a terminal could take the character for an instruction.
pub fn is_hazard(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Text with control characters spelt out. Line breaks and tabs stay.
pub fn harmless(text: &str) -> Cow<'_, str> {
    let is_spelt = |c: char| is_hazard(c) && c != '\n' && c != '\t';
    if !text.contains(is_spelt) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len() + 16);
    for c in text.replace("\r\n", "\n").chars() {
        match c {
            _ if !is_spelt(c) => shown.push(c),
            '\0'..='\u{FF}' => drop(write!(shown, "\\x{:02x}", u32::from(c))),
            _ => shown.extend(c.escape_unicode()),
        }
    }
    shown.into()
}

/// Harmless text on one line, cut to `width` columns.
pub fn brief(text: &str, width: usize) -> String {
    let (mut line, mut used) = (String::new(), 0);
    for c in harmless(runstead_proto::prefix(text.trim(), width.saturating_mul(8))).chars() {
        let c = if c.is_whitespace() { ' ' } else { c };
        used += c.width().unwrap_or(0);
        if used > width {
            line.pop();
            return line + "…";
        }
        line.push(c);
    }
    line
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Where to end the first row of a line that is too long for one, at a space if there is any.
pub fn wrap_at(line: &str, columns: usize) -> Option<usize> {
    let mut used = 0;
    let (end, _) = line.char_indices().find(|(_, c)| {
        used += c.width().unwrap_or(0);
        used >= columns
    })?;
    Some(line[..end].rfind(' ').map_or(end, |space| space + 1))
}
