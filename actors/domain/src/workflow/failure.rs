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

    /// A stored row that cannot be decoded fails the node that reads it. Refusing the command would not
    /// do, since the board would send its result again for ever, and the other nodes would be held up.
    pub fn unreadable(error: Error) -> Self {
        Self::new(ErrorClass::Inputs, error.message)
    }
}
