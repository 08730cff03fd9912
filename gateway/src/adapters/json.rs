//! Serves `/v1/SERVICE/METHOD`, which offers every gRPC method as JSON over HTTP. Messages are converted by
//! the method's protobuf descriptor, and a stream of responses becomes server-sent events.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Body,
    extract::{Request, State},
    http::{Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::{
    FutureExt, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor, MethodDescriptor};
use runstead_client::{ACTING_HEADER, error_of};
use runstead_proto::{
    Result,
    json::{Defaults, POOL, object, parse_message},
    limits::{MIB, REQUEST_BYTES},
    v1::{Error, Reason},
};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};
use tonic::{client::Grpc, metadata::MetadataMap, service::Routes};

use super::{error_event, raw::Raw, refuse, reply, resume::Cursors};

/// The limit on a body. Base64 makes the largest request a third larger, and the rest allows for JSON's
/// syntax.
pub const BODY_BYTES: usize = REQUEST_BYTES * 3 / 2;
/// The limit on the number of JSON values in a request. A parsed value takes far more memory than its text.
const VALUES: usize = MIB;
const BODY_WITHIN: Duration = Duration::from_secs(300);
/// A quiet event stream gets a comment line this often, so that proxies do not close it.
const KEEPALIVE: Duration = Duration::from_secs(15);

type Messages<T> = BoxStream<'static, Result<T>>;

pub async fn call(State(routes): State<Routes>, request: Request) -> Response {
    answer(routes, request).await.unwrap_or_else(refuse)
}

fn method_of(head: &Parts) -> Result<MethodDescriptor> {
    let named = head.uri.path().trim_start_matches("/v1/");
    let method = named.split_once('/').and_then(|(service, name)| {
        POOL.get_service_by_name(&format!("runstead.v1.{service}"))?
            .methods()
            .find(|method| method.name() == name)
    });
    let message = format!(
        "there is no method {named:?}; a path is like /v1/SessionService/CreateSession, and docs/api.md lists them"
    );
    match method.ok_or_else(|| Error::new(Reason::NotFound, message).with_value(named))? {
        method if head.method == Method::POST => Ok(method),
        // Browsers open event streams only with GET.
        method
            if head.method == Method::GET
                && method.is_server_streaming()
                && !method.is_client_streaming() =>
        {
            Ok(method)
        }
        _ => Err(Error::invalid(format!("{named} takes POST, with its request as the body"))),
    }
}

/// About how many values the JSON text has, found without parsing it.
fn value_count(text: &[u8]) -> usize {
    let mut count = 0;
    let mut is_in_string = false;
    let mut is_escaped = false;
    for byte in text {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_in_string = !is_in_string,
            b',' | b'[' | b'{' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}

fn parse(bytes: &[u8]) -> Result<Value> {
    let text = runstead_proto::text::decode("the request", bytes)?;
    if value_count(text.as_bytes()) > VALUES {
        return Err(Error::new(Reason::TooLarge, format!("the request has over {VALUES} values; split it")));
    }
    if text.trim().is_empty() {
        return Ok(json!({}));
    }
    serde_json::from_str(&text).map_err(|cause| Error::invalid(format!("the request is not JSON: {cause}")))
}

fn encode(input: &MessageDescriptor, request: &Value) -> Result<Vec<u8>> {
    Ok(parse_message(input, request).map_err(Error::invalid)?.encode_to_vec())
}

/// The error for a body that is too large, too slow or cut off. Only the cause in its message tells which.
fn unread(cause: impl std::fmt::Display) -> Error {
    Error::new(
        Reason::TooLarge,
        format!("the request did not arrive whole, or is over the limit of {BODY_BYTES} bytes: {cause}"),
    )
}

/// Reads the single request of a call, from the body or from the query of a GET.
async fn only_request(head: &Parts, body: Body) -> Result<Value> {
    let query = head.uri.query().unwrap_or_default();
    let parameters: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).collect();
    match &parameters[..] {
        [] => {
            let read = tokio::time::timeout(BODY_WITHIN, axum::body::to_bytes(body, BODY_BYTES)).await;
            parse(&read.map_err(unread)?.map_err(unread)?)
        }
        [(name, request)] if name == "request" && head.method == Method::GET => parse(request.as_bytes()),
        _ => Err(Error::invalid("the request is the body of a POST, or for GET the one parameter `request`")),
    }
}

/// Reads the requests of a client-streaming method, one from each line of the body.
fn requests(input: MessageDescriptor, body: Body) -> Messages<Vec<u8>> {
    let reader = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
    let lines = FramedRead::new(reader, LinesCodec::new_with_max_length(BODY_BYTES)).map_err(unread);
    lines
        .try_filter(|line| std::future::ready(!line.trim().is_empty()))
        .map(move |line| encode(&input, &parse(line?.as_bytes())?))
        .boxed()
}

/// Makes the gRPC call within the process, and returns its responses as JSON.
///
/// If a request cannot be parsed, the call is dropped and fails with that error. Ending the stream of
/// requests would not do, because the service would take that for a normal end.
async fn responses(
    routes: Routes,
    head: &Parts,
    method: &MethodDescriptor,
    mut requests: Messages<Vec<u8>>,
) -> Result<Messages<Value>> {
    let (fail, failed) = oneshot::channel();
    let requests = async_stream::stream! {
        while let Some(request) = requests.next().await {
            match request {
                Ok(request) => yield request,
                Err(error) => {
                    fail.send(error).ok();
                    return std::future::pending().await;
                }
            }
        }
    };
    let mut failed = async {
        match failed.await {
            Ok(error) => error,
            Err(_) => std::future::pending().await,
        }
    }
    .boxed();
    let headers =
        head.headers.iter().filter(|(name, _)| **name == header::AUTHORIZATION || *name == ACTING_HEADER);
    let metadata =
        MetadataMap::from_headers(headers.map(|(name, value)| (name.clone(), value.clone())).collect());
    let path = format!("/{}/{}", method.parent_service().full_name(), method.name())
        .parse()
        .map_err(|_| Error::invalid("no such method"))?;
    let mut grpc = Grpc::new(routes);
    let output = method.output();
    let call = tonic::Request::from_parts(metadata, Default::default(), requests.boxed());
    let responses = tokio::select! {
        opened = grpc.streaming(call, path, Raw) => opened.map_err(error_of)?.into_inner(),
        error = &mut failed => return Err(error),
    };
    // No step keeps a message once it has passed it on, since a reader may stall for a long time.
    let encoded = stream::try_unfold((responses, failed), async |(mut responses, mut failed)| {
        let next = tokio::select! {
            next = responses.message() => next.map_err(error_of)?,
            error = &mut failed => return Err(error),
        };
        Ok(next.map(|bytes| (bytes, (responses, failed))))
    });
    let decode = move |bytes: Result<Bytes>| match DynamicMessage::decode(output.clone(), bytes?) {
        Ok(message) => Ok(object(&message, Defaults::Keep).into()),
        Err(cause) => Err(Error::new(Reason::Corrupt, cause.to_string())),
    };
    Ok(encoded.map(decode).boxed())
}

async fn answer(routes: Routes, request: Request) -> Result<Response> {
    let (head, body) = request.into_parts();
    let method = method_of(&head)?;
    let (requests, cursors) = if method.is_client_streaming() {
        (requests(method.input(), body), Cursors::default())
    } else {
        let mut request = only_request(&head, body).await?;
        let last_id = head.headers.get("last-event-id").map(|id| id.to_str().unwrap_or("?"));
        let cursors = Cursors::resume(&method.input(), &mut request, last_id)?;
        (stream::iter([Ok(encode(&method.input(), &request)?)]).boxed(), cursors)
    };
    let mut responses = responses(routes, &head, &method, requests).await?;
    if method.is_server_streaming() {
        let headers = [
            ("content-type", "text/event-stream"),
            ("cache-control", "no-store"),
            ("x-accel-buffering", "no"),
        ];
        return Ok((
            headers,
            Body::from_stream(
                events(responses, cursors).map(|event| Ok::<_, Infallible>(Bytes::from(event))),
            ),
        )
            .into_response());
    }
    let response = responses
        .try_next()
        .await?
        .ok_or_else(|| Error::new(Reason::Internal, "the call gave no response"))?;
    Ok(reply(StatusCode::OK, &response))
}

/// Turns responses into server-sent events. The last is `end` or `error`, so that a client can tell a
/// finished stream from a lost connection.
fn events(responses: Messages<Value>, mut cursors: Cursors) -> BoxStream<'static, String> {
    let mut texts = responses.map_ok(move |response| {
        let id = cursors.advance(&response).map(|id| format!("id: {id}\n")).unwrap_or_default();
        format!("{id}data: {response}\n\n")
    });
    Box::pin(async_stream::stream! {
        let last = loop {
            match tokio::time::timeout(KEEPALIVE, texts.next()).await {
                Err(_) => yield ":\n\n".to_owned(),
                Ok(Some(Ok(text))) => yield text,
                Ok(Some(Err(error))) => break error_event(&error),
                Ok(None) => break "event: end\ndata: {}\n\n".to_owned(),
            }
        };
        yield last;
    })
}
