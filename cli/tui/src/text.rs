//! Preparing text for a terminal. Text from users and agents may hold escape sequences, so its control
//! characters are spelt out before it is shown.

use std::borrow::Cow;

use unicode_width::UnicodeWidthChar;

/// Whether a terminal could take the character for an instruction.
pub fn is_hazard(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Text with control characters spelt out. Line breaks and tabs stay.
pub fn harmless(text: &str) -> Cow<'_, str> {
    let needs_escape = |c: char| is_hazard(c) && c != '\n' && c != '\t';
    if !text.contains(needs_escape) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len() + 16);
    for c in text.replace("\r\n", "\n").chars() {
        match c {
            _ if !needs_escape(c) => shown.push(c),
            '\0'..='\u{FF}' => shown += &format!("\\x{:02x}", u32::from(c)),
            _ => shown.extend(c.escape_unicode()),
        }
    }
    shown.into()
}

/// Harmless text on one line, cut to `width` columns.
pub fn brief(text: &str, width: usize) -> String {
    let mut line = String::new();
    let mut used = 0;
    // Only the start of a long text is escaped. Eight bytes a column is ample for ordinary text.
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

/// Such as `1 tool` or `2 tools`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Where to end the first row of a line that is too long for one, at a space if there is any.
pub fn wrap_at(line: &str, columns: usize) -> Option<usize> {
    let mut used = 0;
    for (end, c) in line.char_indices() {
        used += c.width().unwrap_or(0);
        if used >= columns {
            return Some(line[..end].rfind(' ').map_or(end, |space| space + 1));
        }
    }
    None
}
