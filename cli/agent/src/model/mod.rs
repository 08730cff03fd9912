//! A client of streaming, OpenAI-compatible chat completions.

mod failure;
mod reply;
pub mod wire;

use std::time::Duration;

pub use failure::{Failure, Patience, Trouble};
use futures::{StreamExt, TryStreamExt};
pub use reply::{CUT_AT_LIMIT, Delta};
use reply::{Ending, Reply};
use reqwest::{RequestBuilder, Response, header::HeaderValue};
use runstead_client::v1::Message;
use runstead_proto::limits::MIB;
use serde_json::{Map, Value, json};
use url::Url;

use crate::{KEY_VARIABLE, Settings};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// A local model can take minutes to read a long prompt.
const SILENCE: Duration = Duration::from_secs(600);
const BODY_BYTES: usize = 16 * MIB;
/// Each token comes wrapped in a few hundred bytes.
const STREAM_BYTES: usize = 256 * MIB;

pub struct Model {
    web: reqwest::Client,
    base: Url,
    key: String,
    extra: Map<String, Value>,
}

/// The base URL, also from the whole address of the completions.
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

async fn body(mut response: Response) -> Result<String, reqwest::Error> {
    let mut bytes = Vec::new();
    while bytes.len() < BODY_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        bytes.extend(chunk);
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl Model {
    pub fn new(settings: &Settings, key: &str) -> Result<Self, String> {
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds with only a C compiler"
        )]
        drop(tokio_rustls::rustls::crypto::ring::default_provider().install_default());
        let (base, key) = (endpoint(&settings.base_url)?, key.trim().to_owned());
        HeaderValue::from_str(&key)
            .map_err(|_| format!("the key in {KEY_VARIABLE} has characters that no key has"))?;
        let host = base.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost"
            || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback());
        let builder = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(SILENCE)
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
        let (status, headers) = (response.status().as_u16(), response.headers());
        let retry_after = headers
            .get("retry-after")
            .and_then(|value| Duration::try_from_secs_f64(value.to_str().ok()?.parse().ok()?).ok());
        Err(Failure { retry_after, ..self.refused(status, &body(response).await.unwrap_or_default(), model) })
    }

    /// Asks for the list of models, which is free. It gives the model's context size if the server says it,
    /// and `Err` for what is surely wrong: many servers have no such list.
    pub async fn probe(&self, model: &str) -> Result<Option<u32>, String> {
        let listed = match self.send(self.web.get(self.url("models")).timeout(PROBE_TIMEOUT), model).await {
            Ok(response) => {
                serde_json::from_str::<Value>(&body(response).await.unwrap_or_default()).unwrap_or_default()
            }
            Err(Failure { trouble: Trouble::Key | Trouble::Unreachable, message, .. }) => {
                return Err(message);
            }
            Err(_) => Value::Null,
        };
        let all = listed["data"].as_array().map_or(&[][..], Vec::as_slice);
        let own = all.iter().find(|entry| entry["id"] == model).or(all.first().filter(|_| all.len() == 1));
        let size = |entry: &Value| {
            ["/max_model_len", "/context_length", "/context_window", "/meta/n_ctx"]
                .into_iter()
                .find_map(|key| entry.pointer(key)?.as_u64())
        };
        Ok(own.and_then(size).and_then(|tokens| u32::try_from(tokens).ok()).filter(|tokens| *tokens >= 1024))
    }

    /// One attempt. The message that it gives has the whole reply, of which `on_delta` was shown the text.
    pub(crate) async fn complete(
        &self,
        model: &str,
        messages: Vec<Value>,
        tools: &[Value],
        mut on_delta: impl FnMut(Delta),
    ) -> Result<Message, Failure> {
        let mut request = json!({"model": model, "messages": messages, "stream": true, "stream_options": {"include_usage": true}});
        if !tools.is_empty() {
            request["tools"] = tools.into();
        }
        self.extra.iter().for_each(|(key, value)| request[key] = value.clone());
        let response = self.send(self.web.post(self.url("chat/completions")).json(&request), model).await?;
        let (mut reply, kind) =
            (Reply::default(), response.headers().get("content-type").and_then(|kind| kind.to_str().ok()));
        let mut take = |text: &str| {
            let chunk =
                serde_json::from_str::<Value>(text).map_err(|_| self.cut("a piece of it is not JSON"))?;
            if !chunk["error"].is_null() {
                let status = chunk["error"]["code"].as_u64().and_then(|code| u16::try_from(code).ok());
                return Err(self.refused(
                    status.filter(|code| (400..600).contains(code)).unwrap_or(500),
                    text,
                    model,
                ));
            }
            reply.take(&chunk).map(&mut on_delta)
        };
        let has_ended = match kind.unwrap_or_default() {
            kind if kind.contains("html") => return Err(self.not_a_model("it answered with a web page")),
            kind if kind.starts_with("application/json") => {
                take(&body(response).await.map_err(|cause| self.cut(&failure::root_cause(&cause)))?)
                    .map(|()| true)?
            }
            _ => self.read_events(response, take).await?,
        };
        if has_ended && !reply.has_choices() {
            return Err(self.not_a_model("its answer has no `choices`"));
        }
        match (reply.ending(), reply.finish_reason()) {
            (Ending::Whole | Ending::AtLimit, _) => Ok(reply.into_message(model)),
            (Ending::Filtered, reason) => Err(Failure::new(
                Trouble::Refused,
                format!("the reply of {model} was stopped by a filter ({reason})"),
            )),
            (Ending::BrokenOff, "") => Err(self.cut("it ended before the model had finished")),
            (Ending::BrokenOff, reason) => {
                Err(self.cut(&format!("the server ended it with the reason {reason:?}")))
            }
        }
    }

    /// Says whether the stream came to its marked end.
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
            match event
                .map_err(|cause| self.cut(&failure::root_cause(&cause)))?
                .data
                .as_deref()
                .map(str::trim)
            {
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
        let mut patience = Patience::default();
        loop {
            match self.complete(model, messages.clone(), &[], drop).await {
                Err(failure) => patience.bear(failure, async |note| crate::tell(note)).await?,
                done => return done,
            }
        }
    }
}
