//! MCP servers that run as child processes: installing, crashing, restarting and stopping them.

use TargetState::{Connected, Failed};

use super::*;

fn installed(mode: &str, keys: Value) -> Gateway {
    let mut gateway = Gateway::unstarted();
    gateway.environment.push(("PRIVATE", "the gateway's own".into()));
    gateway.start();
    let mut entry = gateway.scripted_server(mode);
    entry.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    gateway.catalog(json!({"app": entry}));
    gateway.file("app.env", format!("\u{FEFF}OTHER=unused\r\nKEY={MARKER}-right\r\n"));
    gateway.run(&["connect", "install", "app", "--env-file", "app.env", "--yes"]);
    gateway
}

#[tokio::test]
async fn a_bad_server_fails_only_its_own_target_and_no_secret_shows_anywhere() {
    let (gateway, mock) = with_mock(json!({"headers": {"Authorization": "Bearer ${KEY}"}}));
    let modes = ["hang", "exit", "flood", "line", "noise"];
    let mut servers: Value = modes.iter().map(|mode| (*mode, gateway.scripted_server(mode))).collect();
    servers["hang"]["connect_timeout"] = 3.into();
    servers["absent"] = json!({"command": "no-such-program", "args": ["${KEY}"]});
    servers["refusing"] =
        json!({"url": format!("{}/mcp?key=${{KEY}}", mock.url()), "headers": {"Authorization": "${KEY}"}});
    gateway.catalog(servers);
    gateway.run(&["session", "new", "--id", "chat"]);
    let names = [&modes[..], &["absent", "refusing", "app"]].concat();
    let operation = Operation::open(
        &gateway,
        OpenConnectionRequest {
            session_id: "chat".into(),
            ..open_request(ConnectionAction::Install, &names)
        },
    )
    .await;
    mock.state().tokens.insert("right".into());
    for name in names {
        operation.answer(name, false, &[("KEY", MARKER)]).await;
    }
    let reasons = [
        ("hang", "within 3 s; it printed: waiting with [secret]"),
        ("exit", "exited with 3; it printed: [secret] is not a key"),
        ("flood", "floods its output"),
        ("line", "a line of over 8 MiB"),
        ("absent", "\"no-such-program\" cannot be run"),
        ("refusing", "did not accept the credentials"),
        ("app", "did not accept the credentials"),
    ];
    for (name, reason) in reasons {
        let detail = operation.ends(name, Failed).await.detail;
        assert!(detail.contains(reason), "{name}: {detail}");
    }
    assert_eq!(operation.ends("noise", Connected).await.tool_count, 4);
    assert!(gateway.run(&["tool", "call", "mcp__noise__env"]).contains("KEY=[secret] "));
    gateway.refuses(&["tool", "call", "mcp__noise__crash"], "crashed with [secret]");
    let export = gateway.run(&["session", "export", "chat"]);
    assert!(export.contains("is not a key") && !export.contains(MARKER), "{export}");
    gateway.assert_no_secret_leaked(&[&operation]).await;
    gateway.until_no_survivors().await;
}

#[tokio::test]
async fn edits_at_the_same_time_all_survive() {
    let gateway = Gateway::started();
    let client = gateway.client().await;
    let names = ["a", "b", "c", "d"];
    let install = async |name: &str| {
        let text = json!({"mcpServers": {name: gateway.scripted_server("plain")}}).to_string();
        client.call(AddToCatalogRequest { text, ..Default::default() }).await.unwrap();
        Operation::install(&gateway, &[name], &[("KEY", MARKER)]).await.ends(name, Connected).await
    };
    futures::future::join_all(names.map(install)).await;
    assert_eq!(gateway.column(&["connect", "list"], "name"), names);
}

#[tokio::test]
async fn an_install_is_saved_only_after_success_and_a_failed_one_keeps_the_old() {
    let mut gateway = installed("picky", json!({}));
    let before = gateway.json(&["connect", "list"]);
    gateway.catalog(json!({"other": gateway.scripted_server("picky")}));
    gateway.refuses(&["connect", "install", "other", "--yes"], "it needs KEY; give that in --env-file");
    gateway.file("wrong.env", format!("KEY={MARKER}"));
    for name in ["app", "other"] {
        gateway
            .refuses(&["connect", "install", name, "--env-file", "wrong.env", "--yes"], "wrong key [secret]");
    }
    assert_eq!((gateway.json(&["connect", "list"]), gateway.json(&["inbox"])), (before, Vec::new()));
    gateway.kill();
    gateway.start();
    gateway.run(&["tool", "call", "mcp__app__env"]);
}

#[tokio::test]
async fn new_tools_can_be_called_at_once_filtered_and_with_a_clean_environment() {
    let gateway = installed("plain", json!({"tools": {"exclude": ["hid*"]}}));
    let variables = gateway.run(&["tool", "call", "mcp__app__env", "{}"]);
    assert!(
        variables.contains("PATH=")
            && !["PRIVATE", "RUNSTEAD_", "OTHER", "CARGO_"].iter().any(|name| variables.contains(name)),
        "{variables}"
    );
    assert_eq!(
        gateway.column(&["tool", "list"], "name"),
        ["mcp__app__crash", "mcp__app__env", "mcp__app__stall"]
    );
    gateway.refuses(&["tool", "call", "mcp__app__hidden"], "mcp__app__hidden");
    gateway.refuses(&["tool", "call", "mcp__app__env", "[]"], "not a JSON object");
    gateway
        .refuses(&["tool", "call", "mcp__app__stall", "--timeout", "200ms"], "did not answer within 0.2 s");
    assert_eq!(gateway.read("starts").lines().count(), 1);
}

#[tokio::test]
async fn a_server_starts_again_after_a_crash_and_rests_after_three_until_it_is_enabled() {
    let gateway = installed("plain", json!({}));
    gateway.refuses(&["tool", "call", "mcp__app__crash"], "exited with 9");
    gateway.run(&["tool", "call", "mcp__app__env"]);
    for _ in 0..3 {
        gateway.refuses(&["tool", "call", "mcp__app__crash"], "exited with 9");
    }
    gateway.refuses(&["tool", "call", "mcp__app__env"], "it rests for");
    gateway.run(&["connect", "enable", "app", "--yes"]);
    gateway.run(&["tool", "call", "mcp__app__env"]);
}

#[tokio::test]
async fn no_process_outlasts_a_disable_a_killed_gateway_a_disconnect_or_idleness() {
    let mut gateway = installed("daemon", json!({}));
    gateway.run(&["connect", "disable", "app"]);
    gateway.until_no_survivors().await;
    gateway.refuses(&["tool", "call", "mcp__app__env"], "runstead connect enable app");
    gateway.run(&["connect", "enable", "app", "--yes"]);
    gateway.kill();
    gateway.until_no_survivors().await;
    gateway.start();
    gateway.run(&["tool", "call", "mcp__app__env"]);
    gateway.run(&["connect", "disconnect", "app"]);
    gateway.until_no_survivors().await;
    assert_eq!((gateway.read("starts").lines().count(), gateway.json(&["tool", "list"])), (6, Vec::new()));
    gateway.refuses(&["connect", "install", "app", "--yes"], "it needs KEY");

    let gateway = installed("plain", json!({"idle_timeout_seconds": 0.2}));
    gateway.until_no_survivors().await;
    gateway.run(&["tool", "call", "mcp__app__env"]);
}

#[tokio::test]
async fn the_newest_secret_outlasts_a_reinstall_and_a_short_one_does_not_rename_tools() {
    let gateway = Gateway::started();
    let mut entry = gateway.scripted_server("picky");
    entry["env"]["KEY"] = "old".into();
    entry["env"]["WORD"] = "${WORD}".into();
    entry["tools"] = json!({"exclude": ["hidden"]});
    entry["args"][0] = "./server.sh".into();
    entry["cwd"] = json!(gateway.scratch());
    gateway.catalog(json!({"app": entry}));
    gateway.file("app.env", "KEY=right\nWORD=hidden");
    gateway.run(&["connect", "install", "app", "--env-file", "app.env", "--yes"]);
    gateway.run(&["connect", "install", "app", "--yes"]);
    assert_eq!(gateway.column(&["tool", "list"], "own_name"), ["crash", "env", "stall"]);
    gateway.refuses(&["tool", "call", "env"], "did you mean mcp__app__env?");
}
