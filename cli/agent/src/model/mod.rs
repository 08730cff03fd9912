//! A client of streaming, OpenAI-compatible chat completions.

mod failure;
mod reply;
pub mod wire;

use std::time::Duration;

pub use failure::{Backoff, Failure, FailureKind};
use futures::{StreamExt, TryStreamExt};
pub use reply::{CUT_AT_LIMIT, Delta};
use reply::{Ending, Reply};
use reqwest::{RequestBuilder, Response, header::HeaderValue};
use runstead_client::v1::Message;
use runstead_proto::{limits::MIB, text::decode};
use serde_json::{Map, Value, json};
use url::Url;

use crate::{KEY_VARIABLE, Settings};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// A local model can take minutes to read a long prompt.
const READ_TIMEOUT: Duration = Duration::from_secs(600);
const BODY_BYTES: usize = 16 * MIB;
/// The limit on a streamed reply. It is far above that on its text, since each token comes wrapped in a few
/// hundred bytes.
const STREAM_BYTES: usize = 256 * MIB;

/// A client of one model server. Each request names the model to use.
pub struct Model {
    web: reqwest::Client,
    base: Url,
    key: String,
    /// Further keys for each request, from the settings.
    extra: Map<String, Value>,
}

/// Checks the base URL. It also takes one that ends in `/chat/completions`.
pub(crate) fn endpoint(base_url: &str) -> Result<Url, String> {
    let url = Url::parse(base_url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let mut url = url.ok_or("the base URL is not like http://localhost:11434/v1 or https://HOST/v1")?;
    if url.password().is_some() || !url.username().is_empty() {
        return Err(format!("the base URL has a login in it; put the key in {KEY_VARIABLE}"));
    }
    let path = url.path().trim_end_matches('/').trim_end_matches("/chat/completions").to_owned();
    url.set_path(&path);
    Ok(url)
}

async fn read_body(mut response: Response) -> Result<Vec<u8>, reqwest::Error> {
    let mut bytes = Vec::new();
    while bytes.len() < BODY_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        bytes.extend(chunk);
    }
    Ok(bytes)
}

/// The model's context size in tokens, from a server's list of models. Each server has its own key for it.
fn context_tokens(list: &Value, model: &str) -> Option<u32> {
    let entry = match list["data"].as_array()?.as_slice() {
        // A server with one model answers to any name.
        [only] => only,
        entries => entries.iter().find(|entry| entry["id"] == model)?,
    };
    let pointers = ["/max_model_len", "/context_length", "/context_window", "/meta/n_ctx"];
    let tokens = pointers.into_iter().find_map(|pointer| entry.pointer(pointer)?.as_u64())?;
    u32::try_from(tokens).ok().filter(|tokens| *tokens >= 1024)
}

impl Model {
    pub fn new(settings: &Settings, key: &str) -> Result<Self, String> {
        // This fails only if a provider is installed already.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds with only a C compiler"
        )]
        let _ = tokio_rustls::rustls::crypto::ring::default_provider().install_default();
        let base = endpoint(&settings.base_url)?;
        let key = key.trim().to_owned();
        HeaderValue::from_str(&key)
            .map_err(|_| format!("the key in {KEY_VARIABLE} has characters that no key has"))?;
        let host = base.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost"
            || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback());
        let builder = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .user_agent(concat!("runstead/", env!("CARGO_PKG_VERSION")));
        let web = if is_local { builder.no_proxy() } else { builder }
            .build()
            .map_err(|cause| failure::root_cause(&cause))?;
        Ok(Self { web, base, key, extra: settings.request.clone() })
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{path}", self.base.path().trim_end_matches('/')));
        url
    }

    async fn send(&self, request: RequestBuilder, model: &str) -> Result<Response, Failure> {
        let request = if self.key.is_empty() { request } else { request.bearer_auth(&self.key) };
        let response = request.send().await.map_err(|cause| self.unreachable(cause))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let status = response.status().as_u16();
        let retry_after = response.headers().get("retry-after").and_then(|value| {
            let seconds = value.to_str().ok()?.parse().ok()?;
            Duration::try_from_secs_f64(seconds).ok()
        });
        // The body is only quoted, so the status alone serves if it cannot be read.
        let body = read_body(response).await.unwrap_or_default();
        Err(Failure { retry_after, ..self.refused(status, &String::from_utf8_lossy(&body), model) })
    }

    /// Checks the address and the key by asking for the list of models, which is free. It gives the model's
    /// context size if the server says it. Many servers have no such list, so that is no error.
    pub async fn probe(&self, model: &str) -> Result<Option<u32>, String> {
        let response = match self.send(self.web.get(self.url("models")).timeout(PROBE_TIMEOUT), model).await {
            Ok(response) => response,
            Err(Failure { kind: FailureKind::Key | FailureKind::Unreachable, message, .. }) => {
                return Err(message);
            }
            Err(_) => return Ok(None),
        };
        let Ok(body) = read_body(response).await else { return Ok(None) };
        let Ok(list) = serde_json::from_slice(&body) else { return Ok(None) };
        Ok(context_tokens(&list, model))
    }

    /// Makes one request, with no retry, and returns the whole reply. `on_delta` gets the text as it arrives.
    pub(crate) async fn complete(
        &self,
        model: &str,
        messages: Vec<Value>,
        tools: &[Value],
        mut on_delta: impl FnMut(Delta),
    ) -> Result<Message, Failure> {
        let mut request = json!({
            "model": model,
            "messages": messages,
            "stream": true,
            "stream_options": {"include_usage": true},
        });
        if !tools.is_empty() {
            request["tools"] = tools.into();
        }
        for (key, value) in &self.extra {
            request[key] = value.clone();
        }
        let response = self.send(self.web.post(self.url("chat/completions")).json(&request), model).await?;
        let content_type =
            response.headers().get("content-type").and_then(|value| value.to_str().ok()).unwrap_or("");
        if content_type.contains("html") {
            return Err(self.not_a_model("it answered with a web page"));
        }
        let mut reply = Reply::default();
        let mut take = |text: &str| {
            on_delta(reply.take(&self.parse_chunk(text, model)?)?);
            Ok(())
        };
        let has_ended = if content_type.starts_with("application/json") {
            // This server does not stream, and gives the whole reply at once.
            let body = read_body(response).await.map_err(|cause| self.cut(&failure::root_cause(&cause)))?;
            take(&decode("its answer", &body).map_err(|error| self.cut(&error.message))?)?;
            true
        } else {
            self.read_events(response, take).await?
        };
        if has_ended && !reply.has_choices() {
            return Err(self.not_a_model("its answer has no `choices`"));
        }
        match (reply.ending(), reply.finish_reason()) {
            (Ending::Whole | Ending::AtLimit, _) => Ok(reply.into_message(model)),
            (Ending::Filtered, reason) => Err(Failure::new(
                FailureKind::Refused,
                format!("the reply of {model} was stopped by a filter ({reason})"),
            )),
            (Ending::BrokenOff, "") => Err(self.cut("it ended before the model had finished")),
            (Ending::BrokenOff, reason) => {
                Err(self.cut(&format!("the server ended it with the reason {reason:?}")))
            }
        }
    }

    /// A server can send an error in place of a chunk, after it has answered with a good status.
    fn parse_chunk(&self, text: &str, model: &str) -> Result<Value, Failure> {
        let chunk: Value = serde_json::from_str(text)
            .map_err(|cause| self.cut(&format!("a piece of it is not JSON: {cause}")))?;
        if chunk["error"].is_null() {
            return Ok(chunk);
        }
        let status = match chunk["error"]["code"].as_u64() {
            Some(code @ 400..600) => code as u16,
            _ => 500,
        };
        Err(self.refused(status, text, model))
    }

    /// Passes the data of each server-sent event to `take`. Returns whether the stream ended with `[DONE]`.
    async fn read_events(
        &self,
        response: Response,
        mut take: impl FnMut(&str) -> Result<(), Failure>,
    ) -> Result<bool, Failure> {
        let mut size_bytes = 0;
        let bounded = response.bytes_stream().try_take_while(move |chunk| {
            size_bytes += chunk.len();
            std::future::ready(Ok(size_bytes <= STREAM_BYTES))
        });
        let mut events = std::pin::pin!(sse_stream::SseStream::from_bytes_stream(bounded));
        while let Some(event) = events.next().await {
            let event = event.map_err(|cause| self.cut(&failure::root_cause(&cause)))?;
            match event.data.as_deref().map(str::trim) {
                Some("[DONE]") => return Ok(true),
                None | Some("") => {}
                Some(data) => take(data)?,
            }
        }
        Ok(false)
    }

    /// An answer to one question, with no tools.
    pub(crate) async fn ask(
        &self,
        model: &str,
        instructions: &str,
        question: &str,
    ) -> Result<Message, Failure> {
        let messages = vec![
            json!({"role": "system", "content": instructions}),
            json!({"role": "user", "content": question}),
        ];
        let mut backoff = Backoff::default();
        loop {
            match self.complete(model, messages.clone(), &[], |_| {}).await {
                Err(failure) => {
                    backoff.wait_to_retry(failure, async |note| crate::print_progress(note)).await?
                }
                done => return done,
            }
        }
    }
}
