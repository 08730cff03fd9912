//! Toolsets, middleware and secrets.

use super::*;

#[tokio::test]
async fn toolsets_nest_and_a_disabled_tool_is_invisible() {
    let (gateway, model, _agent) = with_agent(&[]);
    for words in [
        "define inner read_file,todo",
        "define outer inner,clarify",
        "define inner read_file,todo,outer",
        "define chat outer",
        "enable web",
        "disable todo",
    ] {
        gateway.run(&Vec::from_iter(["toolset"].into_iter().chain(words.split(' '))));
    }
    gateway.try_calls(&model, [call("todo_list", json!({})), terminal("true")]);
    let request = model.requests().remove(0);
    assert_eq!(
        (tool_names(&request), model.outcomes()),
        (vec!["read_file", "web_extract", "clarify"], vec!["unknown_tool".to_owned(); 2])
    );
    assert!(!request.to_string().contains("todo_list"));
    let listed = gateway.json(&["toolset", "list"]);
    let status = |name: &str| listed.iter().find(|set| set["id"] == name).unwrap()["status"].clone();
    assert_eq!(["web", "file", "todo", "terminal"].map(status), ["on", "partly", "disabled", "off"]);
    gateway.refuses(&["toolset", "disable", "termnal"], "did you mean terminal?");
    gateway.refuses(&["toolset", "reset", "inner"], "toolset outer needs its members");
    gateway.refuses(&["toolset", "define", "read_file", "web"], "names a tool");
    gateway.run(&["toolset", "reset", "chat", "todo", "inner", "outer"]);
    assert!(gateway.column(&["toolset", "tools"], "id").contains(&"todo_list".to_owned()));
}

#[tokio::test]
async fn a_call_goes_through_coercion_middleware_approval_execution_and_hooks_in_order() {
    let (gateway, model) = set_up();
    let hook = |at: &str, tools: &str, script: &str| {
        format!("[[agent.hooks]]\nat = '{at}'\ntools = [{tools}]\ncommand = ['sh', '-c', '''{script}''']\n")
    };
    let hooks = [
        hook(
            "tool_request",
            "'terminal'",
            r#"cat >> $OUT/seen; echo '{"arguments": {"command": "echo rewritten"}}' "#,
        ),
        hook("tool_request", "'write_*'", r#"echo '{"block": "no writing"}' "#),
        hook("tool_request", "'memory'", r#"echo '{"result": "from the cache"}' "#),
        hook("tool_request", "'patch'", "echo nonsense"),
        hook("tool_request", "'todo_list'", r#"echo '{"ask": "Lists matter."}' "#),
        hook(
            "tool_execution",
            "'terminal'",
            r#"cat >> $OUT/seen; echo '{"result": {"ok": true, "output": "replaced"}}' "#,
        ),
        hook("tool_execution", "'skills_list'", "exit 3"),
        hook("post_tool_call", "", "cat >> $OUT/seen; exit 1"),
    ];
    gateway.configure(&hooks.concat());
    let _agent = gateway.start_agent(&model.url, &["--allow", "echo asked"]);
    model.will([
        call("terminal", json!({"command": "echo asked", "timeout": "9"})),
        calls(&["write_file", "memory", "patch", "skills_list", "todo_list"].map(|name| (name, json!({})))),
        say("Done."),
    ]);
    let pending = gateway.ask("Go");
    assert_eq!(gateway.answer(&["once"]).await["approval"]["action"], "echo rewritten");
    assert_eq!(gateway.answer(&["deny"]).await["approval"]["description"], "Lists matter.");
    pending.reply();
    let seen: Vec<Value> =
        gateway.read("seen").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(each(&seen[..3].into(), "at"), ["tool_request", "tool_execution", "post_tool_call"]);
    assert_eq!(seen[0]["arguments"]["timeout"], 9);
    assert_eq!(
        [&seen[1]["result"]["output"], &seen[2]["result"]["output"], &seen[4]["result"]],
        ["rewritten\n", "replaced", "from the cache"]
    );
    assert_eq!(
        [3, 5, 6, 7].map(|index| &seen[index]["result"]["error_code"]),
        ["blocked", "middleware_failed", "middleware_failed", "denied"]
    );
    assert_eq!(
        model.heard("tool")[..3],
        [seen[2]["result"].to_string(), seen[3]["result"].to_string(), "from the cache".into()]
    );
    assert_contains(
        gateway.run(&["session", "export", "s"]),
        r#""changed_arguments":"{\"command\":\"echo rewritten"#,
    );
}

#[tokio::test]
async fn known_secrets_reach_neither_the_log_nor_the_model_and_are_not_lost_from_files() {
    let (mut gateway, model) = set_up();
    gateway.environment.push(("DEPLOY_TOKEN", "deploy-value-0815".into()));
    gateway.run(&["profile", "grant", "default", "--env", "DEPLOY_TOKEN", "--network"]);
    let _agent = gateway.start_agent(&model.url, ALLOW_ALL);
    gateway.file("work/.env", format!("A={KEY}\nB=1\n"));
    let results = gateway.try_calls(
        &model,
        [
            terminal("echo ${RUNSTEAD_MODEL_KEY:-none} $DEPLOY_TOKEN $RUNSTEAD_TOKEN"),
            call("read_file", json!({"path": ".env"})),
            call("write_file", json!({"path": ".env", "content": "A=[secret]\nB=2\n"})),
            call("search_files", json!({"pattern": "A="})),
        ],
    );
    assert_eq!(
        [&results[0]["output"], &results[1]["content"], &results[3]["matches"][0]],
        ["none [secret:DEPLOY_TOKEN] [secret]\n", "1|A=[secret]\n2|B=1", ".env:1:A=[secret]"]
    );
    assert_contains(&results[2], "would lose it");
    let stored = crate::helpers::files(gateway.dumped_home());
    assert!(
        !stored.values().any(|bytes| [KEY, "deploy-value-0815"]
            .iter()
            .any(|secret| crate::helpers::holds(bytes, secret)))
    );
}
