//! The ways in that are not gRPC. Each makes gRPC calls within the process, through the door, so
//! they have no permissions, limits or errors of their own.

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
use runstead_proto::{
    json::{Defaults, to_json},
    v1::Error,
};
use serde_json::{Value, json};
use tonic::{Code, service::Routes};

use crate::{access::Doorkeeper, status::code};

struct Porch {
    doorkeeper: Arc<Doorkeeper>,
    hosts: Hosts,
}

pub fn around(door: Router, doorkeeper: Arc<Doorkeeper>, hosts: Hosts) -> Router {
    let adapters = Router::new()
        .route("/v1/{*method}", any(json::call))
        .route("/mcp", any(mcp::serve))
        .route_layer(middleware::from_fn_with_state(Arc::new(Porch { doorkeeper, hosts }), screen))
        .with_state(Routes::from(door.clone()));
    door.merge(adapters)
}

/// No body is read for a stranger.
async fn screen(State(porch): State<Arc<Porch>>, request: Request, next: Next) -> Response {
    match porch
        .hosts
        .check(request.uri(), request.headers())
        .and_then(|()| porch.doorkeeper.admit(request.headers()))
    {
        Ok(_) => next.run(request).await,
        Err(refusal) => refuse(refusal),
    }
}

fn error_json(error: &Error) -> Value {
    json!({ "error": to_json(error, Defaults::Keep) })
}

fn reply(status: StatusCode, body: &Value) -> Response {
    let headers = [
        (header::CONTENT_TYPE, "application/json"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (status, headers, format!("{body}\n")).into_response()
}

/// With the status that Google's APIs give each gRPC code.
fn refuse(error: Error) -> Response {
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
