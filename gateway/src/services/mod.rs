//! The gRPC services. Each method unwraps a request, asks the runtime, and wraps the answer.

mod admin;
mod blobs;
mod boards;
mod connections;
mod pipeline;
mod search;
mod sessions;
mod settings;
mod streams;
mod workflows;

use std::sync::Arc;

use futures::stream::BoxStream;
use runstead_actors::Runtime;
use runstead_client::stubs::{
    admin_service_server::AdminServiceServer, blob_service_server::BlobServiceServer,
    board_service_server::BoardServiceServer, connection_service_server::ConnectionServiceServer,
    inbox_service_server::InboxServiceServer, library_service_server::LibraryServiceServer,
    schedule_service_server::ScheduleServiceServer, search_service_server::SearchServiceServer,
    session_service_server::SessionServiceServer, settings_service_server::SettingsServiceServer,
    stream_service_server::StreamServiceServer, task_service_server::TaskServiceServer,
    tool_service_server::ToolServiceServer, worker_service_server::WorkerServiceServer,
    workflow_service_server::WorkflowServiceServer,
};
use runstead_proto::{
    DESCRIPTORS, Result,
    limits::REQUEST_BYTES,
    time::{Timestamp, timestamp},
    v1::{Error, Reason},
};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status, service::Routes};

use crate::{LogTail, access::Access, status::status};

type Answer<T> = Result<Response<T>, Status>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
struct Services {
    runtime: Runtime,
    started_at: Timestamp,
    uploads: Arc<Semaphore>,
    log_tail: LogTail,
}

pub fn routes(runtime: &Runtime, log_tail: LogTail) -> Result<Routes, tonic_reflection::server::Error> {
    let started_micros = std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64);
    let services = Services {
        runtime: runtime.clone(),
        started_at: timestamp(started_micros),
        uploads: Arc::new(Semaphore::new(blobs::UPLOADS)),
        log_tail,
    };
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Routes::new(SessionServiceServer::new(services.clone()).max_decoding_message_size(REQUEST_BYTES))
        .add_service(AdminServiceServer::new(services.clone()).max_decoding_message_size(REQUEST_BYTES))
        .add_service(BlobServiceServer::new(services.clone()).max_decoding_message_size(REQUEST_BYTES))
        .add_service(TaskServiceServer::new(services.clone()).max_decoding_message_size(REQUEST_BYTES))
        .add_service(WorkerServiceServer::new(services.clone()).max_decoding_message_size(REQUEST_BYTES))
        .add_service(WorkflowServiceServer::new(services.clone()).max_decoding_message_size(REQUEST_BYTES))
        .add_service(LibraryServiceServer::new(services.clone()).max_decoding_message_size(REQUEST_BYTES))
        .add_service(ScheduleServiceServer::new(services.clone()).max_decoding_message_size(REQUEST_BYTES))
        .add_service(ToolServiceServer::new(services.clone()).max_decoding_message_size(REQUEST_BYTES))
        .add_service(ConnectionServiceServer::new(services.clone()))
        .add_service(BoardServiceServer::new(services.clone()))
        .add_service(StreamServiceServer::new(services.clone()))
        .add_service(InboxServiceServer::new(services.clone()))
        .add_service(SearchServiceServer::new(services.clone()))
        .add_service(SettingsServiceServer::new(services))
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?))
}

/// The caller, whom the door has checked, and what they sent.
fn open<T>(request: Request<T>) -> Result<(Access, T), Status> {
    let (_, mut extensions, message) = request.into_parts();
    Ok((extensions.remove().ok_or_else(unchecked)?, message))
}

fn unchecked() -> Status {
    Status::internal("a call got past the door unchecked")
}

fn answer<T>(outcome: Result<T>) -> Answer<T> {
    outcome.map(Response::new).map_err(status)
}

/// For a request of a client's stream that did not arrive whole.
fn unreadable(status: &Status) -> Error {
    let reason =
        if status.code() == tonic::Code::OutOfRange { Reason::TooLarge } else { Reason::InvalidArgument };
    Error::new(reason, format!("the request cannot be read: {}", status.message()))
}

/// Implements a service whose plain methods pass a command to an actor, or an operation or a query
/// to the runtime.
/// `$tell` is the method that sends a command, and `$field` names its stream.
macro_rules! service {
    (
        $service:ident
        $(commands by $tell:ident($field:ident) { $($command:ident: $request:ident as $order:expr,)* })?
        $(operations { $($operation:ident: $ordered:ident,)* })?
        queries { $($query:ident: $asked:ident => $answered:ident,)* }
        $($other:tt)*
    ) => {
        #[tonic::async_trait]
        impl $service for Services {
            $($(async fn $command(&self, request: Request<$request>) -> Answer<<$request as Command>::Response> {
                self.$tell(request, |request| &request.$field, $order).await
            })*)?

            $(async fn $query(&self, request: Request<$asked>) -> Answer<$answered> {
                let (access, request) = open(request)?;
                answer(access.during(self.runtime.$query(&access.caller, request)).await)
            })*

            $($(async fn $operation(&self, request: Request<$ordered>) -> Answer<<$ordered as Command>::Response> {
                let (access, request) = open(request)?;
                answer(self.runtime.$operation(access.caller, request).await)
            })*)?

            $($other)*
        }
    };
}
use service;
