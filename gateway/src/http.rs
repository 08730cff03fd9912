//! The door, which every request passes on its way to a gRPC service or an HTTP route.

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
use runstead_proto::{Result, v1::Permission};
use tonic::{Code, Status, service::Routes};
use tonic_health::{ServingStatus, server::HealthReporter};
use tracing::Instrument;

use crate::{
    access::{Access, Doorkeeper},
    metrics::Metrics,
    permissions::{Requirement, requirement},
    status::status,
};

const HEALTH_CHECK_EVERY: Duration = Duration::from_secs(2);
/// A run that has given its verdict through a tool still has that call's result to record.
const APPEND: &str = "/runstead.v1.SessionService/AppendMessage";
/// Any run that has ended still has its turn to close.
const END_TURN: &str = "/runstead.v1.SessionService/EndTurn";

/// These answer while a shared store is away.
const ABOUT_THIS_NODE: [&str; 3] =
    ["/metrics", "/runstead.v1.AdminService/GetStatus", "/runstead.v1.AdminService/GetLogTail"];

struct Door {
    runtime: Runtime,
    doorkeeper: Arc<Doorkeeper>,
    metrics: Metrics,
}

pub fn router(routes: Routes, runtime: Runtime, doorkeeper: Arc<Doorkeeper>) -> Router {
    let door = Arc::new(Door { metrics: Metrics::new(&runtime), runtime, doorkeeper });
    routes
        .into_axum_router()
        .route("/healthz", get(health).with_state(door.clone()))
        .route(crate::CALLBACK_PATH, get(crate::callback::page).with_state(door.runtime.clone()))
        .route("/metrics", get(metrics).with_state(door.clone()))
        .layer(middleware::from_fn_with_state(door, pass))
        .with_state(())
}

async fn pass(State(door): State<Arc<Door>>, mut request: Request, next: Next) -> Response {
    let (started, uri) = (Instant::now(), request.uri().clone());
    let is_grpc = request
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
    let Some(requirement) = requirement(uri.path()) else {
        return refuse(
            Status::unimplemented("this is a Runstead gateway, and it has no such route"),
            is_grpc,
        );
    };
    let span = tracing::debug_span!("call", route = uri.path(), token = tracing::field::Empty);
    let (response, refused_as) = match admit(&door, requirement, &mut request, &span).await {
        Ok(()) => (next.run(request).instrument(span.clone()).await, None),
        Err(refusal) => {
            let refusal = status(refusal);
            (refuse(refusal.clone(), is_grpc), Some(refusal.code()))
        }
    };
    let in_headers = || response.headers().get("grpc-status").map(|code| Code::from_bytes(code.as_bytes()));
    let code = refused_as.or_else(in_headers).unwrap_or(Code::Ok);
    door.metrics.observe(uri.path(), code, started.elapsed());
    tracing::debug!(parent: &span, ?code, elapsed = ?started.elapsed(), "answered");
    response
}

async fn admit(
    door: &Door,
    requirement: Requirement,
    request: &mut Request,
    span: &tracing::Span,
) -> Result<()> {
    if requirement == Requirement::Nothing {
        return Ok(());
    }
    let access = door.doorkeeper.admit(request.headers())?;
    if !ABOUT_THIS_NODE.contains(&request.uri().path()) {
        door.runtime.require_store()?;
    }
    span.record("token", access.caller.author.name.as_str());
    if let Requirement::OneOf([first, others @ ..]) = requirement
        && !others.iter().any(|other| access.caller.permissions().contains(other))
    {
        access.caller.require(*first)?;
    }
    // A board checks this as it decides, after it has recognised a retry.
    let is_task_command = request.uri().path().starts_with("/runstead.v1.TaskService/")
        && requirement != Requirement::OneOf(&[Permission::Read]);
    match access.caller.run().filter(|_| !is_task_command) {
        Some(run) if [APPEND, END_TURN].contains(&request.uri().path()) => {
            door.runtime.require_leased(run, request.uri().path() == END_TURN).await?
        }
        Some(run) => door.runtime.require_running(run).await?,
        None => {}
    }
    request.extensions_mut().insert(access);
    Ok(())
}

fn refuse(refusal: Status, is_grpc: bool) -> Response {
    let code = match refusal.code() {
        _ if is_grpc => return refusal.into_http(),
        Code::Unauthenticated | Code::FailedPrecondition => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::NOT_FOUND,
    };
    (code, format!("{}\n", refusal.message())).into_response()
}

async fn health(State(door): State<Arc<Door>>) -> (StatusCode, &'static str) {
    match door.runtime.write_problem() {
        None => (StatusCode::OK, "ok\n"),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "refusing writes; `runstead status` says why\n"),
    }
}

async fn metrics(State(door): State<Arc<Door>>, Extension(access): Extension<Access>) -> Response {
    if let Err(refusal) = access.caller.require_unlimited("metrics") {
        return refuse(status(refusal), false);
    }
    door.runtime.sample_metrics();
    match door.metrics.render() {
        Ok(text) => ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
            .into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

/// Keeps the gRPC health service in step with the store.
pub async fn report_health(runtime: &Runtime, health: &HealthReporter) {
    let mut reported = ServingStatus::Serving;
    loop {
        let current = if runtime.write_problem().is_some() {
            ServingStatus::NotServing
        } else {
            ServingStatus::Serving
        };
        if std::mem::replace(&mut reported, current) != current {
            health.set_service_status("", current).await;
        }
        tokio::time::sleep(HEALTH_CHECK_EVERY).await;
    }
}
