//! The gRPC services. The build script generates a handler for each method of the `.proto` files, which
//! decodes the request and makes one call:
//!
//! - A command with the option `target_stream` goes to that stream's actor, as the variant of the kind's
//!   `Command` that has the method's name.
//! - Any other method goes to the method of its name on the service's struct in `runstead-actors`.
//!
//! A command runs to its end. Any other call ends early if its token is revoked or the gateway stops.

use std::sync::Arc;

use axum::routing::any;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future::BoxFuture, stream::BoxStream};
use prost::Message;
use runstead_actors::Runtime;
use runstead_client::codec::{AnyCodec, AnyMessage};
use runstead_domain::Caller;
use runstead_proto::{DESCRIPTORS, Result, limits::REQUEST_BYTES, rpc::Rpc, v1::*};
use tonic::{Code, Request, Response, Status, Streaming, body::Body, server::Grpc, service::Routes};
use tower::service_fn;

use crate::{access::Access, status::status};

type Many<T> = BoxStream<'static, Result<T>>;
type Call<In, Out> = for<'a> fn(&'a Runtime, &'a Arc<Caller>, In) -> BoxFuture<'a, Result<Out>>;

/// What a method does, by whether it takes and gives one message or many.
#[derive(Clone, Copy)]
enum Handler {
    Command(Call<Bytes, AnyMessage>),
    Unary(Call<Bytes, AnyMessage>),
    ServerStreaming(Call<Bytes, Many<AnyMessage>>),
    ClientStreaming(Call<Many<Bytes>, AnyMessage>),
    Streaming(Call<Many<Bytes>, Many<AnyMessage>>),
}

/// Each method's path and handler.
fn handlers() -> Vec<(&'static str, Handler)> {
    include!(concat!(env!("OUT_DIR"), "/handlers.rs"))
}

pub fn routes(runtime: Arc<Runtime>) -> Result<Routes, tonic_reflection::server::Error> {
    let mut routes = Routes::default().into_axum_router();
    for (path, handler) in handlers() {
        let runtime = runtime.clone();
        routes = routes.route(path, any(move |request| serve(runtime, handler, request)));
    }
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Routes::from(routes).add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?))
}

async fn serve(
    runtime: Arc<Runtime>,
    handler: Handler,
    mut request: axum::extract::Request,
) -> axum::http::Response<Body> {
    // The layer in `http.rs` has authenticated and authorised the caller by now.
    let Some(access) = request.extensions_mut().remove::<Access>() else {
        return Status::internal("a call was not authenticated").into_http();
    };
    let runtime = &*runtime;
    let access = &access;
    let caller = &access.caller;
    let guarded = |responses| access.clone().guard(responses);
    let mut grpc = Grpc::new(AnyCodec).max_decoding_message_size(REQUEST_BYTES);
    match handler {
        Handler::Command(call) => {
            let service =
                |one: Request<Bytes>| async move { answer(call(runtime, caller, one.into_inner()).await) };
            grpc.unary(service_fn(service), request).await
        }
        Handler::Unary(call) => {
            let service = |one: Request<Bytes>| async move {
                answer(access.during(call(runtime, caller, one.into_inner())).await)
            };
            grpc.unary(service_fn(service), request).await
        }
        Handler::ServerStreaming(call) => {
            let service = |one: Request<Bytes>| async move {
                answer(access.during(call(runtime, caller, one.into_inner())).await.map(guarded))
            };
            grpc.server_streaming(service_fn(service), request).await
        }
        Handler::ClientStreaming(call) => {
            let service =
                |many| async move { answer(access.during(call(runtime, caller, messages(many))).await) };
            grpc.client_streaming(service_fn(service), request).await
        }
        Handler::Streaming(call) => {
            let service = |many| async move {
                answer(access.during(call(runtime, caller, messages(many))).await.map(guarded))
            };
            grpc.streaming(service_fn(service), request).await
        }
    }
}

fn messages(request: Request<Streaming<Bytes>>) -> Many<Bytes> {
    request.into_inner().map_err(unreadable).boxed()
}

/// The error for a message of a client's stream that is too large or cut off.
fn unreadable(status: Status) -> Error {
    let reason = if status.code() == Code::OutOfRange { Reason::TooLarge } else { Reason::InvalidArgument };
    Error::new(reason, format!("the request cannot be read: {}", status.message()))
}

fn decode<M: Message + Default>(request: Bytes) -> Result<M> {
    M::decode(request).map_err(|cause| Error::invalid(format!("the request cannot be read: {cause}")))
}

fn decode_each<M: Message + Default + 'static>(requests: Many<Bytes>) -> Many<M> {
    requests.map(|request| decode(request?)).boxed()
}

fn erase(response: impl Message + 'static) -> AnyMessage {
    Arc::new(response)
}

fn erase_each<M: Message + 'static>(responses: Many<M>) -> Many<AnyMessage> {
    responses.map_ok(erase).boxed()
}

fn answer<T>(outcome: Result<T>) -> Result<Response<T>, Status> {
    outcome.map(Response::new).map_err(status)
}
