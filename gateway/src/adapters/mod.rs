//! The HTTP interfaces beside gRPC: JSON and MCP. Each turns its requests into gRPC calls within the process.
//! Those are checked like any other call, so the adapters have no permission rules of their own.

mod hosts;
mod json;
mod mcp;
mod raw;
mod resume;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::any,
};
pub use hosts::Hosts;
pub use json::BODY_BYTES;
use runstead_proto::{
    json::{Defaults, to_json},
    v1::Error,
};
use serde_json::{Value, json};
use tonic::{Code, service::Routes};

use crate::{access::Authenticator, status::code};

/// Adds the routes of the adapters and of the dashboard to those of `grpc`.
pub fn around(
    grpc: Router,
    dashboard: Router<Routes>,
    authenticator: Arc<Authenticator>,
    hosts: Hosts,
) -> Router {
    let adapters = Router::new()
        .route("/v1/{*method}", any(json::call))
        .route("/mcp", any(mcp::serve))
        .route_layer(middleware::from_fn_with_state(authenticator, require_token))
        .merge(dashboard)
        .route_layer(middleware::from_fn_with_state(Arc::new(hosts), require_own_host))
        .with_state(Routes::from(grpc.clone()));
    grpc.merge(adapters)
}

async fn require_own_host(State(hosts): State<Arc<Hosts>>, request: Request, next: Next) -> Response {
    match hosts.check(request.uri(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refuse(refusal),
    }
}

/// Refuses a request without a valid token before any of its body is read.
async fn require_token(
    State(authenticator): State<Arc<Authenticator>>,
    request: Request,
    next: Next,
) -> Response {
    match authenticator.authenticate(request.headers()) {
        Ok(_) => next.run(request).await,
        Err(refusal) => refuse(refusal),
    }
}

fn error_json(error: &Error) -> Value {
    json!({ "error": to_json(error, Defaults::Keep) })
}

/// The last of a stream of server-sent events that has failed.
pub fn error_event(error: &Error) -> String {
    format!("event: error\ndata: {}\n\n", error_json(error))
}

/// A response with a JSON body.
pub fn reply(status: StatusCode, body: &Value) -> Response {
    let headers = [
        (header::CONTENT_TYPE, "application/json"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (status, headers, format!("{body}\n")).into_response()
}

/// The response for an error. Its HTTP status is the one that Google's APIs use for the error's gRPC code.
pub fn refuse(error: Error) -> Response {
    let status = match code(error.reason()) {
        Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::AlreadyExists | Code::Aborted => StatusCode::CONFLICT,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    reply(status, &error_json(&error))
}
