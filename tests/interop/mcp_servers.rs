//! Connections to real MCP servers: the protocol's reference servers, the TypeScript SDK's OAuth example, and
//! FastMCP.

use std::{
    net::{TcpListener, TcpStream},
    path::PathBuf,
    process::{Command, Stdio},
};

use runstead_client::v1::*;
use serde_json::json;

use super::{Peer, installed, interop_file};
use crate::{
    connections::{Operation, consent, visit},
    gateway::Gateway,
    helpers::until,
};

const QUIET: [(&str, &str); 1] = [("FASTMCP_CHECK_FOR_UPDATES", "off")];

impl Peer {
    async fn start(command: &mut Command, ports: &[u16]) -> Self {
        let mut peer =
            Self(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        until(async || {
            assert_eq!(peer.0.try_wait().unwrap(), None, "{command:?}");
            ports.iter().all(|port| TcpStream::connect(("127.0.0.1", *port)).is_ok())
        })
        .await;
        peer
    }
}

fn free_ports<const N: usize>() -> [u16; N] {
    [(); N]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .each_ref()
        .map(|listener| listener.local_addr().unwrap().port())
}

fn package(path: &str) -> PathBuf {
    installed(&format!("node_modules/@modelcontextprotocol/{path}"))
}

fn node(script: &str) -> Command {
    let mut command = Command::new("node");
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .arg("--require")
        .arg(interop_file("loopback.cjs"))
        .arg(package(script));
    command
}

#[tokio::test]
#[ignore = "needs what tests/interop/run installs"]
async fn servers_over_stdio_are_installed_and_called_in_both_protocols() {
    let gateway = Gateway::started();
    gateway.catalog(json!({
        "everything": {"command": "node", "args": [package("server-everything/dist/index.js"), "stdio"], "env": {"PROBE": "${PROBE}"}},
        "fast": {"command": installed("venv/bin/python"), "args": [interop_file("fastmcp_server.py")], "env": {QUIET[0].0: QUIET[0].1}},
        "memory": {"command": "node", "args": [package("server-memory/dist/index.js")], "env": {"MEMORY_FILE_PATH": gateway.scratch().join("memory.jsonl")}},
    }));
    gateway.file("values.env", "PROBE=kept-quiet");
    gateway.run(&["connect", "install", "everything", "fast", "memory", "--env-file", "values.env", "--yes"]);
    assert_eq!(gateway.column(&["connect", "list"], "tool_count"), ["13", "1", "9"]);
    assert_eq!(
        gateway.column(&["connect", "list"], "protocol_version"),
        ["2025-11-25", "2026-07-28", "2025-11-25"]
    );
    assert_eq!(
        gateway.run(&["tool", "call", "mcp__everything__echo", r#"{"message": "héllo"}"#]),
        "Echo: héllo"
    );
    let variables = gateway.run(&["tool", "call", "mcp__everything__get_env"]);
    assert!(variables.contains(r#""PROBE": "[secret]""#) && !variables.contains("RUNSTEAD_"), "{variables}");
    gateway.refuses(&["tool", "call", "mcp__everything__echo", "{}"], "message");
    assert_eq!(gateway.run(&["tool", "call", "mcp__fast__refreshes"]), "0");
    gateway.run(&[
        "tool",
        "call",
        "mcp__memory__create_entities",
        r#"{"entities": [{"name": "sled", "entityType": "log", "observations": []}]}"#,
    ]);
    assert!(gateway.run(&["tool", "call", "mcp__memory__read_graph"]).contains("sled"));
}

#[tokio::test]
#[ignore = "needs what tests/interop/run installs"]
async fn a_server_over_http_is_called_again_after_it_has_restarted() {
    let gateway = Gateway::started();
    let [port] = free_ports();
    let mut command = node("server-everything/dist/index.js");
    command.arg("streamableHttp").env("PORT", port.to_string());
    gateway.catalog(json!({"everything": {"type": "http", "url": format!("http://127.0.0.1:{port}/mcp")}}));
    for is_first in [true, false] {
        let _peer = Peer::start(&mut command, &[port]).await;
        if is_first {
            gateway.run(&["connect", "install", "everything", "--yes"]);
        }
        assert_eq!(
            gateway.run(&["tool", "call", "mcp__everything__echo", r#"{"message": "hi"}"#]),
            "Echo: hi"
        );
    }
}

#[tokio::test]
#[ignore = "needs what tests/interop/run installs"]
async fn the_typescript_oauth_example_is_logged_in_to() {
    let gateway = Gateway::started();
    let ports = free_ports::<2>();
    let mut command = node("sdk/dist/esm/examples/server/simpleStreamableHttp.js");
    command
        .args(["--oauth", "--oauth-strict"])
        .envs(["MCP_PORT", "MCP_AUTH_PORT"].into_iter().zip(ports.map(|port| port.to_string())));
    let _peer = Peer::start(&mut command, &ports).await;
    gateway.catalog(json!({"example": {"url": format!("http://localhost:{}/mcp", ports[0])}}));
    let operation = Operation::install(&gateway, &["example"], &[]).await;
    assert_eq!(operation.log_in("example").await.0, 200);
    assert_eq!(operation.ends("example", TargetState::Connected).await.tool_count, 7);
    assert_eq!(gateway.run(&["tool", "call", "mcp__example__greet", r#"{"name": "you"}"#]), "Hello, you!");
}

#[tokio::test]
#[ignore = "needs what tests/interop/run installs"]
async fn fastmcp_is_logged_in_to_across_a_kill_and_its_rotating_token_refreshed_twice_in_both_protocols() {
    let mut gateway = Gateway::started();
    let [port] = free_ports();
    let mut command = Command::new(installed("venv/bin/python"));
    let _peer = Peer::start(
        command.arg(interop_file("fastmcp_server.py")).arg(port.to_string()).envs(QUIET),
        &[port],
    )
    .await;
    for (protocol, version) in [("auto", "2026-07-28"), ("legacy", "2025-11-25")] {
        gateway
            .catalog(json!({"fast": {"url": format!("http://127.0.0.1:{port}/mcp"), "protocol": protocol}}));
        let operation = Operation::install(&gateway, &["fast"], &[]).await;
        let link = operation.link("fast").await;
        let deadline = operation.current().await.deadline;
        gateway.kill();
        gateway.start();
        assert_eq!(visit(&consent(&link).await).await.0, 200);
        operation.ends("fast", TargetState::Connected).await;
        assert_eq!(
            (operation.current().await.deadline, gateway.column(&["connect", "list"], "protocol_version")),
            (deadline, vec![version.into()])
        );
        let refresh_count = || gateway.run(&["tool", "call", "mcp__fast__refreshes"]).parse::<u32>().unwrap();
        let first = refresh_count();
        until(async || refresh_count() >= first + 2).await;
        gateway.run(&["connect", "disconnect", "fast"]);
    }
}
