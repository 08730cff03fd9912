//! Turning the bytes of a file or a request into text.

use std::borrow::Cow;

use crate::{Result, v1::Error};

/// Reads UTF-8, or what a byte-order mark says. `what` names the bytes in the error.
pub fn decode<'a>(what: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
    let (text, encoding, has_errors) = encoding_rs::UTF_8.decode(bytes);
    if has_errors {
        return Err(Error::invalid(format!(
            "{what} is not text in {}; if it is text in another encoding, convert it to UTF-8",
            encoding.name()
        )));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn a_byte_order_mark_is_followed_and_nothing_is_guessed() {
        assert_eq!(decode("a", "café".as_bytes()).ok().as_deref(), Some("café"));
        assert_eq!(decode("a", "\u{FEFF}café".as_bytes()).ok().as_deref(), Some("café"));
        assert_eq!(decode("a", b"\xff\xfeh\0i\0").ok().as_deref(), Some("hi"));
        assert!(
            decode("notes", b"caf\xe9")
                .is_err_and(|error| error.message.starts_with("notes is not text in UTF-8"))
        );
    }
}
