//! Runstead's MCP server, tested with the official Python MCP client and with Hermes Agent.

use axum::{http::Uri, response::IntoResponse};
use serde_json::{Value, json};

use super::{installed, interop_file, printed_by, python};
use crate::{
    fleet::each,
    gateway::{BINARY, Gateway},
    helpers::serve_on_loopback,
};

#[test]
#[ignore = "needs what tests/interop/run installs"]
fn the_official_client_takes_a_task_through_review_and_runs_a_workflow_over_both_transports() {
    let gateway = Gateway::started();
    let _worker = gateway.worker(&[], r#"echo '{"name": "neap"}'"#);
    let url = format!("{}/mcp?tier=operate", gateway.address);
    let token = gateway.run(&["token", "create", "agent", "--tier", "operate"]);
    for (mode, version) in [("auto", "2026-07-28"), ("legacy", "2025-11-25")] {
        for target in [&[BINARY][..], &[&url, &token]] {
            let printed =
                printed_by(python(&gateway, "venv", &interop_file("mcp_client.py")).arg(mode).args(target));
            let (task_id, spoken) = printed.trim().split_once(' ').unwrap();
            assert_eq!(spoken, version);
            assert_eq!(
                each(&gateway.show(task_id)["runs"], "outcome"),
                ["review_requested", "changes_requested", "review_requested", "completed"]
            );
        }
    }
}

/// A model that reads its card, completes it with the word that it found there, and says so.
async fn scripted_model(uri: Uri, body: String) -> axum::response::Response {
    let request: Value = serde_json::from_str(&body).unwrap_or_default();
    if !uri.path().ends_with("/chat/completions") {
        return axum::http::StatusCode::NOT_FOUND.into_response();
    }
    let names = || {
        request["tools"].as_array().into_iter().flatten().filter_map(|tool| tool["function"]["name"].as_str())
    };
    let results: Vec<_> =
        request["messages"].as_array().unwrap().iter().filter(|message| message["role"] == "tool").collect();
    let has_read =
        results.first().is_some_and(|result| result["content"].to_string().contains("worker_context"));
    let step = match results.len() {
        0 => Some(("runstead__kanban_show", json!({}))),
        1 => Some((
            "runstead__kanban_complete",
            json!({"summary": format!("read it: {has_read}; can list: {}", names().any(|name| name.ends_with("kanban_list")))}),
        )),
        _ => None,
    };
    let call = step.and_then(|(end, arguments)| {
        Some(json!({"name": names().find(|name| name.ends_with(end))?, "arguments": arguments.to_string()}))
    });
    let (message, finish_reason) = match call {
        Some(call) => (
            json!({"role": "assistant", "tool_calls": [{"index": 0, "id": format!("call{}", results.len()), "type": "function", "function": call}]}),
            "tool_calls",
        ),
        None => (json!({"role": "assistant", "content": "That is all."}), "stop"),
    };
    let reply = json!({"id": "1", "model": "scripted", "created": 1, "choices": [{"index": 0, "delta": message, "message": message, "finish_reason": finish_reason}]});
    if request["stream"] == true {
        ([("content-type", "text/event-stream")], format!("data: {reply}\n\ndata: [DONE]\n\n"))
            .into_response()
    } else {
        ([("content-type", "application/json")], reply.to_string()).into_response()
    }
}

#[tokio::test]
#[ignore = "needs what tests/interop/run installs"]
async fn hermes_agent_completes_a_card_through_runstead_mcp() {
    let mut gateway = Gateway::started();
    let model = serve_on_loopback(axum::Router::new().fallback(scripted_model));
    let run_variables =
        ["RUNSTEAD_ADDR", "RUNSTEAD_TOKEN", "RUNSTEAD_WORKSPACE"].map(|name| (name, format!("${{{name}}}")));
    let config = json!({
        "model": {"provider": "custom", "default": "scripted", "base_url": format!("{model}/v1"), "api_key": "none", "context_length": 200_000},
        "mcp_servers": {"runstead": {"command": "runstead", "args": ["mcp"], "env": Value::from_iter(run_variables)}},
        "mcp_discovery_timeout": 60,
    });
    gateway.file("config.yaml", config.to_string());
    // With the model as its proxy, its checks for updates go no further than that.
    let settings = [
        ("HTTPS_PROXY", &*model),
        ("HTTP_PROXY", &model),
        ("NO_PROXY", "127.0.0.1"),
        ("TIRITH_ENABLED", "false"),
        ("HERMES_DISABLE_LAZY_INSTALLS", "1"),
    ];
    gateway.environment.extend(settings.map(|(name, value)| (name, value.into())));
    let scratch = gateway.scratch().to_owned();
    gateway.environment.extend(["HERMES_HOME", "HOME"].map(|name| (name, scratch.clone().into())));
    let id = gateway.task("Say the word", &["--max-attempts", "1"]);
    let hermes = installed("hermes/bin/hermes");
    let _worker = gateway.worker_with(
        &["--require-verdict", "--", hermes.to_str().unwrap(), "chat", "-Q", "-q", "{prompt}"],
        &gateway.owner_token(),
    );
    crate::helpers::until(async || {
        ["done", "blocked"].contains(&gateway.show(&id)["status"].as_str().unwrap())
    })
    .await;
    let run = gateway.show(&id)["runs"][0].clone();
    assert_eq!(
        [&run["outcome"], &run["summary"]],
        ["completed", "read it: true; can list: false"],
        "{run} {}",
        gateway.run(&["task", "log", &id])
    );
}
