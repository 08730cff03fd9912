//! A scripted model behind a real chat completions endpoint.

use std::{
    collections::VecDeque,
    convert::Infallible,
    sync::{Arc, Mutex},
};

use axum::{
    body::Body,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::helpers::serve_on_loopback;

pub const KEY: &str = "the-model-key-4711";

#[derive(Clone)]
pub enum Step {
    Say(String),
    /// This text, with this finish reason.
    End(&'static str, &'static str),
    /// Names, and arguments as text. Every reply reuses the same ids, as some servers do.
    Calls(Vec<(String, String)>),
    Refuse(u16, &'static str),
    /// This text, and then the stream ends.
    Cut(&'static str),
    /// This text, and then nothing.
    Stall(&'static str),
}

pub fn say(text: impl Into<String>) -> Step {
    Step::Say(text.into())
}

pub fn call(name: &str, arguments: Value) -> Step {
    calls(&[(name, arguments)])
}

pub fn calls(all: &[(&str, Value)]) -> Step {
    Step::Calls(all.iter().map(|(name, arguments)| (name.to_string(), arguments.to_string())).collect())
}

#[derive(Default)]
struct State {
    scripts: Vec<(&'static str, VecDeque<Step>)>,
    requests: Vec<Value>,
}

#[derive(Clone)]
pub struct Model {
    pub url: String,
    state: Arc<Mutex<State>>,
}

/// Why the strictest providers would refuse these messages, if they would.
fn protocol_violation(messages: &[Value]) -> Option<&'static str> {
    let mut open = VecDeque::new();
    let mut ids = Vec::new();
    let mut last_role = "";
    for message in messages {
        let role = message["role"].as_str().unwrap();
        let expected = open.pop_front();
        if expected != (role == "tool").then_some(&message["tool_call_id"])
            || (role == last_role && role != "tool")
        {
            return Some("the messages are out of order");
        }
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            if ids.contains(&&call["id"])
                || serde_json::from_str::<Value>(call["function"]["arguments"].as_str().unwrap()).is_err()
            {
                return Some("a call has a used id, or arguments that are not JSON");
            }
            ids.push(&call["id"]);
            open.push_back(&call["id"]);
        }
        last_role = role;
    }
    (last_role == "assistant" || !open.is_empty()).then_some("there is nothing to answer")
}

fn respond(step: Step, prompt_tokens: usize) -> Response {
    let event = |delta: Value, finish_reason: Value| {
        format!("data: {}\r\n\r\n", json!({"choices": [{"delta": delta, "finish_reason": finish_reason}]}))
    };
    let words = |text: &str| {
        Vec::from_iter(text.split_inclusive(' ').map(|word| event(json!({"content": word}), Value::Null)))
    };
    let end = |reason: &str| {
        let usage = json!({"choices": [], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 7}});
        [
            ": keep-alive\n\n".to_owned(),
            event(json!({}), reason.into()),
            format!("data: {usage}\n\ndata: [DONE]\n\n"),
        ]
    };
    let events = match &step {
        Step::Refuse(status, message) => {
            let body = json!({"error": {"message": message}}).to_string();
            return (StatusCode::from_u16(*status).unwrap(), [("retry-after", "0")], body).into_response();
        }
        Step::Say(text) => words(text).into_iter().chain(end("stop")).collect(),
        Step::End(text, reason) => words(text).into_iter().chain(end(reason)).collect(),
        Step::Cut(text) | Step::Stall(text) => words(text),
        Step::Calls(all) => {
            let pieces = all.iter().enumerate().flat_map(|(index, (name, arguments))| {
                let (first, rest) = arguments.split_at(arguments.floor_char_boundary(arguments.len() / 2));
                [json!({"index": index, "id": format!("call{index}"), "function": {"name": name, "arguments": first}}), json!({"index": index, "function": {"arguments": rest}})]
            });
            pieces
                .map(|piece| event(json!({"tool_calls": [piece]}), Value::Null))
                .chain(end("tool_calls"))
                .collect()
        }
    };
    let rest =
        if matches!(step, Step::Stall(_)) { stream::pending().boxed() } else { stream::empty().boxed() };
    (
        [("content-type", "text/event-stream")],
        Body::from_stream(stream::iter(events).chain(rest).map(Ok::<_, Infallible>)),
    )
        .into_response()
}

impl Model {
    pub fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let complete = move |headers: HeaderMap, body: String| async move {
            if headers.get("authorization").is_none_or(|given| *given != format!("Bearer {KEY}")) {
                return respond(Step::Refuse(401, "Incorrect API key provided: wrong-key-1234"), 0);
            }
            let request = serde_json::from_str::<Value>(&body).unwrap();
            let mut state = shared.lock().unwrap();
            let messages = request["messages"].as_array().unwrap();
            let opening = format!("{}{}", messages[0], messages[1]);
            let script =
                state.scripts.iter_mut().find(|(cue, steps)| opening.contains(cue) && !steps.is_empty());
            let step = script
                .and_then(|(_, steps)| steps.pop_front())
                .unwrap_or(Step::Refuse(400, "the script has run out"));
            let step = protocol_violation(messages)
                .map_or(step, |protocol_violation| Step::Refuse(400, protocol_violation));
            state.requests.push(request);
            respond(step, body.len() / 4)
        };
        let router = axum::Router::new().route("/v1/chat/completions", axum::routing::post(complete));
        Self { url: format!("{}/v1", serve_on_loopback(router)), state }
    }

    /// The next replies to conversations whose instructions or first message have this cue.
    pub fn on(&self, cue: &'static str, steps: impl IntoIterator<Item = Step>) {
        self.state.lock().unwrap().scripts.push((cue, steps.into_iter().collect()));
    }

    pub fn will(&self, steps: impl IntoIterator<Item = Step>) {
        self.on("", steps);
    }

    pub fn requests(&self) -> Vec<Value> {
        self.state.lock().unwrap().requests.clone()
    }

    /// The texts with this role that the latest request had.
    pub fn heard(&self, role: &str) -> Vec<String> {
        let request = self.requests().pop().unwrap();
        let own = request["messages"].as_array().unwrap().iter().filter(|message| message["role"] == role);
        own.map(|message| message["content"].as_str().unwrap().to_owned()).collect()
    }

    pub fn results(&self) -> Vec<Value> {
        self.heard("tool").iter().map(|text| serde_json::from_str(text).unwrap()).collect()
    }

    /// `ok`, or the error's code.
    pub fn outcomes(&self) -> Vec<String> {
        self.results().iter().map(|result| result["error_code"].as_str().unwrap_or("ok").to_owned()).collect()
    }
}

pub fn tool_names(request: &Value) -> Vec<&str> {
    request["tools"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|tool| tool["function"]["name"].as_str().unwrap())
        .collect()
}
