//! The gRPC services. The build script generates them from the `.proto` files. Each method makes one call:
//!
//! - A command with the option `target_stream` goes to that stream's actor, as the variant of the kind's
//!   `Command` that has the method's name.
//! - Any other method goes to the method of its name on the service's struct in `runstead-actors`.
//!
//! A command runs to its end. Any other call ends early if its token is revoked or the gateway stops.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use runstead_actors::Runtime;
use runstead_proto::{DESCRIPTORS, Result, limits::REQUEST_BYTES, v1::*};
use tonic::{Code, Request, Response, Status, Streaming, service::Routes};

use crate::{access::Access, status::status};

type Answer<T> = Result<Response<T>, Status>;
type Responses<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
struct Services {
    runtime: Arc<Runtime>,
}

include!(concat!(env!("OUT_DIR"), "/services.rs"));

pub fn routes(runtime: Arc<Runtime>) -> Result<Routes, tonic_reflection::server::Error> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = own_routes(&Services { runtime });
    Ok(routes.add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?))
}

/// The caller, who has been authenticated and authorised by now, and what they sent.
fn open<T>(request: Request<T>) -> Result<(Access, T), Status> {
    let (_, mut extensions, message) = request.into_parts();
    let access = extensions.remove().ok_or_else(|| Status::internal("a call was not authenticated"))?;
    Ok((access, message))
}

fn open_stream<T: Send + 'static>(
    request: Request<Streaming<T>>,
) -> Result<(Access, BoxStream<'static, Result<T>>), Status> {
    let (access, requests) = open(request)?;
    Ok((access, requests.map_err(unreadable).boxed()))
}

/// The error for a message of a client's stream that is too large, malformed or cut off.
fn unreadable(status: Status) -> Error {
    let reason = if status.code() == Code::OutOfRange { Reason::TooLarge } else { Reason::InvalidArgument };
    Error::new(reason, format!("the request cannot be read: {}", status.message()))
}

fn answer<T>(outcome: Result<T>) -> Answer<T> {
    outcome.map(Response::new).map_err(status)
}
