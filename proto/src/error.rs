//! Building and classifying `Error`, the one error type of the API.

use std::fmt::{self, Display};

use crate::{
    prefix,
    v1::{Error, Reason},
};

/// Errors travel in HTTP/2 trailers, which clients cap at 8 KiB.
const MAX_MESSAGE_BYTES: usize = 640;
const MAX_VALUE_BYTES: usize = 256;

impl Error {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            message: shortened(message.into(), MAX_MESSAGE_BYTES),
            value: String::new(),
        }
    }

    /// Names the offending value.
    #[must_use]
    pub fn with_value(self, value: impl Display) -> Self {
        Self { value: shortened(value.to_string(), MAX_VALUE_BYTES), ..self }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Reason::InvalidArgument, message)
    }

    pub fn denied(message: impl Into<String>) -> Self {
        Self::new(Reason::PermissionDenied, message)
    }

    pub fn too_large(what: &str, size_bytes: usize, limit_bytes: usize) -> Self {
        let message =
            format!("{what} is {size_bytes} bytes, over the limit of {limit_bytes}; shorten or split it");
        Self::new(Reason::TooLarge, message).with_value(size_bytes)
    }

    /// `noun` is also the CLI's word for the thing, as in `runstead session list`.
    pub fn not_found(noun: &str, id: &str) -> Self {
        Self::new(Reason::NotFound, format!("no {noun} {id:?}; `runstead {noun} list` shows what there is"))
            .with_value(id)
    }

    /// For a reply that lacks a field which the gateway always sets.
    pub fn missing_from_reply(field: &str) -> Self {
        let message =
            format!("the gateway's reply has no `{field}`; check that its version suits this client");
        Self::new(Reason::Internal, message).with_value(field)
    }

    /// Whether the same call, under the same command id, may succeed shortly.
    pub fn is_transient(&self) -> bool {
        matches!(self.reason(), Reason::Unavailable | Reason::Overloaded)
    }

    /// Whether the system failed, as opposed to refusing the request.
    pub fn is_failure(&self) -> bool {
        self.is_transient() || matches!(self.reason(), Reason::DiskFull | Reason::Corrupt | Reason::Internal)
    }
}

/// Cuts out the middle of a long text, because a message ends with its advice on what to do.
fn shortened(text: String, limit_bytes: usize) -> String {
    if text.len() <= limit_bytes {
        return text;
    }
    let tail = text.ceil_char_boundary(text.len() - limit_bytes / 2);
    format!("{}…{}", prefix(&text, limit_bytes / 2), &text[tail..])
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
