//! Showing an enum's value as the lower-case word that the CLI and JSON use.

/// An enum's value as a plain word: `TURN_STATUS_TIMED_OUT` is `timed_out`.
pub fn word(value: impl std::fmt::Debug) -> String {
    let mut word = String::new();
    let mut follows_letter = false;
    for c in format!("{value:?}").chars() {
        if !word.is_empty() && (c.is_uppercase() || (c.is_numeric() && follows_letter)) {
            word.push('_');
        }
        word.extend(c.to_lowercase());
        follows_letter = c.is_alphabetic();
    }
    word
}
