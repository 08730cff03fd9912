//! Why a node, an item or an attempt failed.

use runstead_proto::{
    prefix,
    v1::{Error, ErrorClass},
};

use super::limits::ERROR_BYTES;

/// The default has no class and no text, which is how a record says that nothing failed.
#[derive(Clone, Default, PartialEq, Debug)]
pub(super) struct Failure {
    /// It decides whether the work is tried again.
    pub class: ErrorClass,
    pub error: String,
}

impl Failure {
    /// Cuts the text to the limit for errors.
    pub fn new(class: ErrorClass, error: impl AsRef<str>) -> Self {
        Self { class, error: prefix(error.as_ref(), ERROR_BYTES).to_owned() }
    }

    /// The failure of a node that reads a stored row which is missing or cannot be decoded. The node fails,
    /// and the command is still accepted. That command is often the board's report of a task's result, which
    /// the board would resend for ever if it were refused, holding up the other nodes.
    pub fn unreadable(error: Error) -> Self {
        Self::new(ErrorClass::Inputs, error.message)
    }
}
