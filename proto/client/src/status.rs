//! Turning a gRPC status into the API's typed `Error`.

use runstead_proto::v1::{Error, Reason};
use tonic::{Code, Status};
use tonic_types::StatusExt;

/// The domain of the `google.rpc.ErrorInfo` that the gateway's errors carry.
pub const ERROR_DOMAIN: &str = "runstead";

/// The typed error in a status. One that the gateway did not write is classed by its code.
pub fn error_of(status: Status) -> Error {
    if let Some(mut info) = status.get_details_error_info().filter(|info| info.domain == ERROR_DOMAIN) {
        let reason = Reason::from_str_name(&format!("REASON_{}", info.reason)).unwrap_or_default();
        return Error::new(reason, status.message())
            .with_value(info.metadata.remove("value").unwrap_or_default());
    }
    match status.code() {
        Code::OutOfRange => Error::new(Reason::TooLarge, status.message()),
        Code::Unimplemented => {
            Error::new(Reason::Internal, "the server does not know this call; is it a Runstead gateway?")
        }
        // This is how the HTTP/2 library reports a TLS alert or an HTTP/1 response.
        _ if root_cause(&status).contains("frame with invalid size") => Error::invalid(
            "the server does not speak plain gRPC; if it serves TLS, begin its address with https://",
        ),
        _ => Error::new(
            Reason::Unavailable,
            format!("the connection to the gateway failed: {}", root_cause(&status)),
        ),
    }
}

/// The message of the innermost error, because the outer layers of a transport error say nothing.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    root.downcast_ref::<Status>().map_or_else(|| root.to_string(), |status| status.message().to_owned())
}
