//! Helpers on a session's messages and token usage, and for cutting text at a character boundary.

use crate::v1::{Message, Part, PartKind, Usage};

/// The longest start of `text` that fits in `limit_bytes`.
pub fn prefix(text: &str, limit_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(limit_bytes)]
}

/// The longest end of `text` that fits in `limit_bytes`.
pub fn suffix(text: &str, limit_bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(limit_bytes))..]
}

impl Message {
    /// A message with one text part.
    pub fn from_text(role: impl Into<String>, text: impl Into<String>) -> Self {
        Self { role: role.into(), parts: vec![Part::new(PartKind::Text, text)], ..Self::default() }
    }

    /// The text parts, joined by line breaks. A part that is still a blob gives its preview.
    pub fn text(&self) -> String {
        let parts = self.parts.iter().filter(|part| part.kind() == PartKind::Text);
        parts.map(Part::text_or_preview).collect::<Vec<_>>().join("\n")
    }
}

impl Part {
    pub fn new(kind: PartKind, text: impl Into<String>) -> Self {
        Self { kind: kind.into(), text: text.into(), ..Self::default() }
    }

    /// Whether its content belongs in `text` rather than `data`.
    pub fn is_textual(&self) -> bool {
        !matches!(self.kind(), PartKind::Image | PartKind::Audio | PartKind::File)
    }

    pub fn text_or_preview(&self) -> &str {
        self.blob.as_ref().map_or(&self.text, |blob| &blob.preview)
    }
}

impl Usage {
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add, (self.cost_usd + other.cost_usd).min(f64::MAX))
    }

    /// Subtracts each figure, stopping at zero.
    #[must_use]
    pub fn minus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub, (self.cost_usd - other.cost_usd).max(0.0))
    }

    fn combine(self, other: Self, tokens: fn(u64, u64) -> u64, cost_usd: f64) -> Self {
        Self {
            input_tokens: tokens(self.input_tokens, other.input_tokens),
            output_tokens: tokens(self.output_tokens, other.output_tokens),
            cache_read_tokens: tokens(self.cache_read_tokens, other.cache_read_tokens),
            cache_write_tokens: tokens(self.cache_write_tokens, other.cache_write_tokens),
            reasoning_tokens: tokens(self.reasoning_tokens, other.reasoning_tokens),
            cost_usd,
        }
    }
}
