//! The one place where errors become gRPC statuses.

use std::collections::HashMap;

use runstead_client::ERROR_DOMAIN;
use runstead_proto::v1::{Error, Reason};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

pub fn code(reason: Reason) -> Code {
    match reason {
        Reason::InvalidArgument | Reason::InvalidGraph | Reason::TooLarge | Reason::CursorInvalid => {
            Code::InvalidArgument
        }
        Reason::NotFound | Reason::Purged | Reason::UnknownParent => Code::NotFound,
        Reason::AlreadyExists | Reason::CommandIdReused => Code::AlreadyExists,
        Reason::TokenMissing | Reason::TokenInvalid => Code::Unauthenticated,
        Reason::PermissionDenied | Reason::RunTokenRequired => Code::PermissionDenied,
        Reason::SeqMismatch => Code::Aborted,
        Reason::ServerTimedOut => Code::DeadlineExceeded,
        Reason::CursorPastHead | Reason::CursorExpired => Code::OutOfRange,
        Reason::LimitReached
        | Reason::CursorForeign
        | Reason::CursorDiverged
        | Reason::SessionEnded
        | Reason::TurnHeld
        | Reason::TurnLost
        | Reason::AlreadyAnswered
        | Reason::IllegalMove
        | Reason::Cycle
        | Reason::ParentsOpen
        | Reason::RunOver
        | Reason::ServerFailed
        | Reason::LoginRequired
        | Reason::WrongState => Code::FailedPrecondition,
        Reason::Overloaded | Reason::DiskFull => Code::ResourceExhausted,
        Reason::Unavailable => Code::Unavailable,
        Reason::Corrupt => Code::DataLoss,
        Reason::Internal | Reason::Unspecified => Code::Internal,
    }
}

/// Converts an error, and puts its reason and value in a `google.rpc.ErrorInfo`. It logs internal errors and
/// corruption.
pub fn status(error: Error) -> Status {
    let reason = error.reason();
    if matches!(reason, Reason::Internal | Reason::Corrupt) {
        tracing::error!(%error, "a call failed");
    }
    let mut metadata = HashMap::new();
    if !error.value.is_empty() {
        metadata.insert("value".to_owned(), error.value);
    }
    let details = ErrorDetails::with_error_info(
        reason.as_str_name().trim_start_matches("REASON_"),
        ERROR_DOMAIN,
        metadata,
    );
    Status::with_error_details(code(reason), error.message, details)
}
