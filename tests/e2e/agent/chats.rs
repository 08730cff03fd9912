//! Chats with the built-in agent: approvals, connections, steering, interrupts and the terminal.

use super::*;
use crate::terminal::Terminal;

#[tokio::test]
async fn an_approval_is_answered_from_a_second_client_and_covers_only_its_own_command() {
    let (gateway, model, _agent) = with_agent(&[]);
    let append = "echo ran >> log";
    let other = "echo other >> log";
    model.will([terminal(append), terminal(append), terminal(other), say("It ran twice.")]);
    let pending = gateway.ask("Run it");
    assert_eq!(gateway.inbox_item().await["approval"]["action"], append);
    assert!(!gateway.work_file("log").exists());
    gateway.answer(&["session"]).await;
    assert_eq!(gateway.answer(&["deny", "--comment", "not that"]).await["approval"]["action"], other);
    assert_eq!(pending.reply(), "It ran twice.");
    assert_eq!(
        (model.outcomes(), gateway.read("work/log")),
        (vec!["ok".into(), "ok".into(), "denied".into()], "ran\nran\n".into())
    );
    assert_contains(&model.results()[2], "not that");

    gateway.run(&["config", "set", "approval.timeout_ms", "100"]);
    assert_contains(&gateway.try_calls(&model, [terminal(other)])[3], "nobody approved it in time");
    assert_eq!(model.heard("user"), ["Run it", "Go"]);
    assert_eq!(gateway.json(&["session", "show", "s"])[0]["usage"]["output_tokens"], 6 * 7);
    let stats = &gateway.json(&["tool", "stats"])[0];
    assert_eq!([&stats["count"], &stats["success"], &stats["failures"]["denied"]], [4, 2, 2]);
    assert!(gateway.json(&["task", "list", "--all"]).is_empty());
    gateway.run(&["verify"]);
}

#[tokio::test]
async fn a_server_is_connected_and_called_in_one_turn_with_the_same_tool_array() {
    let (gateway, model, _agent) = with_agent(&[]);
    let mut entry = gateway.scripted_server("plain");
    entry["trust"] = "untrusted".into();
    gateway.catalog(json!({"app": entry}));
    gateway.run(&["toolset", "disable", "mcp__app__hidden"]);
    gateway.file("app.env", "KEY=the-apps-own-secret");
    let inner = |name: &str| json!({"name": name, "arguments": {}});
    model.will([
        call("manage_connections", json!({"action": "install", "connectors": "app"})),
        call("tool_search", json!({"queries": ["env", "hidden"]})),
        call("tool_describe", json!({"names": ["mcp__app__env", "mcp__app__hidden"]})),
        call("tool_call", json!({"calls": [inner("mcp__app__env"), inner("mcp__app__hidden")]})),
        say("Connected."),
    ]);
    let pending = gateway.ask("Use the app");
    let operation = gateway.inbox_item().await;
    gateway.run(&["connect", "open", operation["id"].as_str().unwrap(), "--env-file", "app.env", "--yes"]);
    until(async || gateway.column(&["inbox"], "kind") == ["approval"]).await;
    assert_eq!(gateway.answer(&["once"]).await["approval"]["action"], "mcp__app__env {}");
    assert_eq!(pending.reply(), "Connected.");
    let results = model.results();
    let requests = model.requests();
    assert_eq!(model.outcomes(), ["ok", "ok", "ok", "ok", "unknown_tool"]);
    assert_eq!(
        (&results[1]["results"], &results[2]["not_found"]),
        (&json!({"env": ["mcp__app__env"], "hidden": []}), &json!(["mcp__app__hidden"]))
    );
    assert_contains(&results[3], "KEY=[secret]");
    assert!(requests.iter().all(|request| request["tools"] == requests[0]["tools"]
        && request["messages"][0] == requests[0]["messages"][0]));
    assert!(tool_names(&requests[0]).contains(&"tool_call"));

    // The gateway takes an approval only for the call that it shows.
    let client = gateway.client().await.as_agent();
    let approval_id = gateway
        .run(&["session", "export", "s"])
        .split("\"awaited_id\":\"")
        .filter_map(|rest| rest.split('"').next())
        .filter(|id| id.len() == 12)
        .last()
        .unwrap()
        .to_owned();
    for (arguments_json, is_allowed) in [("{}", true), (r#"{"more":1}"#, false)] {
        let name = "mcp__app__env".into();
        let session_id = "s".into();
        let approval_id = approval_id.clone();
        let request = runstead_client::v1::CallToolRequest {
            name,
            arguments_json: arguments_json.into(),
            session_id,
            approval_id,
            ..Default::default()
        };
        assert_eq!(client.call(request).await.is_ok(), is_allowed);
    }
}

#[tokio::test]
async fn input_steers_between_steps_and_an_interrupt_stops_a_stream_or_a_command() {
    let (gateway, model, _agent) = with_reporting_agent(ALLOW_ALL);
    model.will([
        terminal("echo > $OUT/started; until [ -e $OUT/go ]; do sleep 0.02; done"),
        Step::Stall("Half a "),
    ]);
    let pending = gateway.ask("Begin");
    gateway.written("started").await;
    gateway.run(&["session", "append", "s", "Go north"]);
    gateway.file("go", "");
    until(async || gateway.run(&["session", "export", "s"]).contains("a \"")).await;
    assert_eq!(model.heard("user"), ["Begin", "Go north"]);
    gateway.run(&["session", "interrupt", "s"]);
    pending.fails("interrupted by owner");

    let slow = json!({"command": format!("{MARK}; echo > $OUT/slow; sleep 300")});
    model.will([calls(&[("terminal", slow), ("write_file", json!({"path": "never", "content": ""}))])]);
    let pending = gateway.ask("Again");
    gateway.written("slow").await;
    gateway.run(&["session", "interrupt", "s"]);
    pending.fails("interrupted");
    gateway.until_no_survivors().await;
    gateway.try_calls(&model, []);
    assert_eq!(model.outcomes(), ["ok", "outcome_unknown", "not_run"]);
    assert!(model.heard("assistant").contains(&"Half a ".to_owned()) && !gateway.work_file("never").exists());
}

#[tokio::test]
async fn serve_starts_the_agent_and_a_terminal_answers_in_line_and_resumes() {
    let mut gateway = Gateway::unstarted();
    let model = Model::start();
    gateway.configure(&format!("[agent]\nbase_url = \"{}\"\nmodel = \"small\"\nkey_file = \"key\"\n[agent.request]\ntemperature = 0.5\n", model.url));
    gateway.file("home/key", format!("\u{FEFF}{KEY}\r\n"));
    gateway.start();
    gateway.catalog(json!({"app": gateway.scripted_server("plain")}));
    model.will([
        call("clarify", json!({"question": "Which?", "choices": ["red", "blue"]})),
        terminal("echo hi"),
        call("manage_connections", json!({"action": "install", "connectors": ["app"]})),
        say("Blue \u{1b}[2Jit is."),
        Step::Stall("Thinking aloud "),
    ]);
    let mut chat = Terminal::run(gateway.command(&["chat"]));
    for (shown, keys) in [
        ("Ctrl-D", "Pick one\r"),
        ("answer>", "2\r"),
        ("approve?", "yes but no\r"),
        ("answer once", "\x03y\r"),
        ("KEY", "a-secret-value\r"),
    ] {
        chat.shows(shown).await;
        chat.press(keys);
    }
    chat.shows(r"\x1b[2Jit is.").await;
    let results = model.results();
    assert_eq!(
        [&results[0]["user_response"], &results[1]["output"], &results[2]["targets"][0]["state"]],
        ["blue", "hi\n", "connected"]
    );
    assert_eq!(model.requests()[0]["temperature"], 0.5);
    for (keys, shown) in [
        ("\x1b[200~two\rlines\x1b[201~\r", "Thinking aloud"),
        ("\x03", "interrupted by owner"),
        ("\x04", "Resume with"),
    ] {
        chat.press(keys);
        chat.shows(shown).await;
    }
    assert!(chat.succeeds().await && model.heard("user")[1] == "two\nlines");
    Terminal::run(gateway.command(&["chat", "--continue"])).shows("> Pick one").await;

    model.will([call("clarify", json!({"question": "Name?"})), say("One."), say("Two.")]);
    assert_eq!(gateway.output(&["chat"], b"first\r\nAda\r\nsecond").stdout, b"One.\nTwo.\n");
    gateway.stop();
}

#[tokio::test]
async fn a_reply_waits_for_an_agent_and_can_be_called_off_before_one_comes() {
    let (gateway, model) = set_up();
    let turn_count = || gateway.json(&["task", "list", "--board", "_default"]).len();
    gateway.run(&["session", "append", "s", "Never mind", "--reply"]);
    until(async || gateway.output(&["task", "list", "--board", "_default"], b"").stdout.len() > 1).await;
    assert!(crate::helpers::holds(
        &gateway.output(&["doctor"], b"").stdout,
        "runstead agent --profile default"
    ));
    gateway.run(&["session", "interrupt", "s"]);
    until(async || turn_count() == 0).await;
    model.will([say("Here.")]);
    let pending = gateway.ask("Anyone?");
    until(async || turn_count() == 1).await;
    let _agent = gateway.start_agent(&model.url, &[]);
    assert_eq!((pending.reply(), model.requests().len()), ("Here.".into(), 1));
}
