//! What every request passes on its way to a gRPC service or an HTTP route: it is authenticated,
//! authorised and counted. The routes for health and metrics are here too.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Extension, Router,
    extract::{Request, State},
    http::{StatusCode, header::CONTENT_TYPE},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use runstead_actors::Runtime;
use runstead_proto::Result;
use tonic::{Code, Status, service::Routes};
use tonic_health::{ServingStatus, server::HealthReporter};
use tracing::Instrument;

use crate::{
    access::{Access, Authenticator},
    metrics::Metrics,
    routes::{Requirement, requirement},
    status::status,
};

const HEALTH_CHECK_EVERY: Duration = Duration::from_secs(2);

struct HttpState {
    runtime: Arc<Runtime>,
    authenticator: Arc<Authenticator>,
    metrics: Metrics,
}

pub fn router(routes: Routes, runtime: Arc<Runtime>, authenticator: Arc<Authenticator>) -> Router {
    let state = Arc::new(HttpState { metrics: Metrics::new(&runtime), runtime, authenticator });
    routes
        .into_axum_router()
        .route("/healthz", get(health).with_state(state.clone()))
        .route(crate::CALLBACK_PATH, get(crate::callback::page).with_state(state.runtime.clone()))
        .route("/metrics", get(metrics).with_state(state.clone()))
        .layer(middleware::from_fn_with_state(state, check_and_count))
        .with_state(())
}

async fn check_and_count(State(state): State<Arc<HttpState>>, mut request: Request, next: Next) -> Response {
    let started = Instant::now();
    let uri = request.uri().clone();
    let content_type = request.headers().get(CONTENT_TYPE);
    let is_grpc = content_type.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
    let Some(requirement) = requirement(uri.path()) else {
        return refuse(
            Status::unimplemented("this is a Runstead gateway, and it has no such route"),
            is_grpc,
        );
    };
    let span = tracing::debug_span!("call", route = uri.path(), token = tracing::field::Empty);
    let (code, response) = match admit(&state, requirement, &mut request, &span).await {
        Ok(()) => {
            let response = next.run(request).instrument(span.clone()).await;
            (code_in_headers(&response), response)
        }
        Err(refusal) => {
            let refusal = status(refusal);
            (refusal.code(), refuse(refusal, is_grpc))
        }
    };
    state.metrics.observe(uri.path(), code, started.elapsed());
    tracing::debug!(parent: &span, ?code, elapsed = ?started.elapsed(), "answered");
    response
}

/// The gRPC code with which a call began. Only a call that fails at once has its status in the headers.
fn code_in_headers(response: &Response) -> Code {
    response.headers().get("grpc-status").map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()))
}

/// Authenticates and authorises a request, and adds the caller's [`Access`] to its extensions.
async fn admit(
    state: &HttpState,
    requirement: Requirement,
    request: &mut Request,
    span: &tracing::Span,
) -> Result<()> {
    let Requirement::Token(method) = requirement else { return Ok(()) };
    let access = state.authenticator.authenticate(request.headers())?;
    span.record("token", access.caller.author.name.as_str());
    state.runtime.authorizer.authorize(&access.caller, method).await?;
    request.extensions_mut().insert(access);
    Ok(())
}

/// The response for a refused request: a gRPC status for a gRPC client, and otherwise plain text.
fn refuse(refusal: Status, is_grpc: bool) -> Response {
    let code = match refusal.code() {
        _ if is_grpc => return refusal.into_http(),
        Code::Unauthenticated | Code::FailedPrecondition => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::Unimplemented | Code::NotFound => StatusCode::NOT_FOUND,
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (code, format!("{}\n", refusal.message())).into_response()
}

async fn health(State(state): State<Arc<HttpState>>) -> (StatusCode, &'static str) {
    match state.runtime.admin.write_problem() {
        None => (StatusCode::OK, "ok\n"),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "refusing writes; `runstead status` says why\n"),
    }
}

async fn metrics(State(state): State<Arc<HttpState>>, Extension(access): Extension<Access>) -> Response {
    if let Err(refusal) = access.caller.require_unlimited("metrics") {
        return refuse(status(refusal), false);
    }
    state.runtime.admin.sample_metrics();
    match state.metrics.render() {
        Ok(text) => ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
            .into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

/// Keeps the gRPC health service in step with the store.
pub async fn report_health(runtime: &Runtime, health: &HealthReporter) {
    let mut reported = ServingStatus::Serving;
    loop {
        let current = if runtime.admin.write_problem().is_some() {
            ServingStatus::NotServing
        } else {
            ServingStatus::Serving
        };
        if current != reported {
            reported = current;
            health.set_service_status("", current).await;
        }
        tokio::time::sleep(HEALTH_CHECK_EVERY).await;
    }
}
