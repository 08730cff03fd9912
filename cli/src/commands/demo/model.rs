//! The demo's model: an OpenAI-compatible endpoint that streams scripted replies to the real built-in agent.

use std::{cmp::Ordering, convert::Infallible, time::Duration};

use axum::{
    Router,
    body::Body,
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::post,
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

pub const OPENING: &str = "We draw 1.8 m. When can we cross the bar on Saturday?";
const WORD_EVERY: Duration = Duration::from_millis(25);
const TABLE: &str = "time,height_m\n05:40,4.9\n11:55,0.8\n18:05,5.1\n";
const WINDOWS: &str = "With half a metre to spare you need **2.3 m** over the bar, which gives two windows on Saturday:\n\n\
    | Window | High water | Daylight |\n|---|---|---|\n| 02:10 to 09:15 | 4.9 m at 05:40 | From 06:50 |\n| 14:30 to 21:45 | 5.1 m at 18:05 | Until 19:20 |\n\n\
    I would leave at **16:30**, on the rising tide. Last, I will check the table that I saved as `tides.csv`.";
const CLOSING: &str = "That is the plan. *These replies are scripted;* the turn, the tools and the approval were real, and **History** below goes back through them.";
const OTHERWISE: &str = "This is the demo's scripted model, so it cannot read what you wrote. For a real one, run `runstead serve --base-url URL --model NAME`.";

/// A call of the tool that writes the todo list, with this many items done.
fn todos(done_count: usize) -> (&'static str, Value) {
    let mut todos = Vec::new();
    for (index, content) in
        ["Save Saturday's tides", "Work out the windows", "Check the table"].iter().enumerate()
    {
        let status = match index.cmp(&done_count) {
            Ordering::Less => "completed",
            Ordering::Equal => "in_progress",
            Ordering::Greater => "pending",
        };
        todos.push(json!({"id": index.to_string(), "content": content, "status": status}));
    }
    ("todo_list", json!({"todos": todos}))
}

/// The next reply of the script: its text, and its tool calls as names with arguments.
fn step(messages: &[Value]) -> (&'static str, Vec<(&'static str, Value)>) {
    let is_opening = messages
        .iter()
        .rfind(|message| message["role"] == "user")
        .is_some_and(|last| last["content"] == OPENING);
    match messages.iter().filter(|message| message["role"] == "assistant").count() {
        0 if is_opening => (
            "I will start from Saturday's tide table.",
            vec![todos(0), ("write_file", json!({"path": "tides.csv", "content": TABLE}))],
        ),
        1 if is_opening => {
            (WINDOWS, vec![todos(2), ("terminal", json!({"command": "sort -t, -k2 -n tides.csv"}))])
        }
        2 if is_opening => ("", vec![todos(3)]),
        3 if is_opening => (CLOSING, Vec::new()),
        _ => (OTHERWISE, Vec::new()),
    }
}

async fn complete(body: String) -> Response {
    let Ok(request) = serde_json::from_str::<Value>(&body) else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    let (text, calls) = step(request["messages"].as_array().map_or(&[], Vec::as_slice));
    let mut deltas: Vec<_> = text.split_inclusive(' ').map(|word| json!({"content": word})).collect();
    for (index, (name, arguments)) in calls.into_iter().enumerate() {
        let function = json!({"name": name, "arguments": arguments.to_string()});
        deltas.push(json!({"tool_calls": [{"index": index, "function": function}]}));
    }
    let mut chunks: Vec<_> = deltas.into_iter().map(|delta| json!({"choices": [{"delta": delta}]})).collect();
    chunks.push(json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}));
    let mut events: Vec<_> = chunks.iter().map(|chunk| format!("data: {chunk}\n\n")).collect();
    events.push("data: [DONE]\n\n".to_owned());
    let paced = stream::iter(events).then(async |event| {
        tokio::time::sleep(WORD_EVERY).await;
        Ok::<_, Infallible>(event)
    });
    ([("content-type", "text/event-stream")], Body::from_stream(paced)).into_response()
}

pub fn router() -> Router {
    Router::new().route("/v1/chat/completions", post(complete))
}
