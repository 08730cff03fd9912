//! Why an agent ended with no answer.

use runstead_client::v1::{Error, ErrorClass, Reason};

#[derive(Debug)]
pub enum Stop {
    /// The turn is no longer its own, for this reason.
    TurnLost(String),
    /// Its run gave a verdict, or was revoked.
    RunOver,
    /// The worker is shutting the agent down, and a later run is to continue the work.
    Released,
    Failed(ErrorClass, String),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error.reason() {
            Reason::TurnLost => Self::TurnLost(error.message),
            Reason::RunOver => Self::RunOver,
            _ => Self::Failed(ErrorClass::Unknown, error.message),
        }
    }
}

impl Stop {
    pub fn message(&self) -> &str {
        match self {
            Self::TurnLost(message) | Self::Failed(_, message) => message,
            Self::RunOver | Self::Released => "its run is over",
        }
    }
}
