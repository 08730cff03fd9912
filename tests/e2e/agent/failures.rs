//! How the built-in agent handles failures of the model, and of the tool calls that the model makes.

use super::*;

#[tokio::test]
async fn bad_calls_and_huge_output_become_bounded_typed_results() {
    let (gateway, model, _agent) = with_agent(ALLOW_ALL);
    let raw = |name: &str, arguments: &str| Step::Calls(vec![(name.into(), arguments.into())]);
    let results = gateway.try_calls(
        &model,
        [
            raw("read_file", r#"{"path": "a"#),
            raw("read_file", "[1]"),
            raw("", "{}"),
            call("fly", json!({})),
            call("kanban_complete", json!({"summary": "A chat has no card"})),
            call("read_file", json!({"file": "a"})),
            call("tool_call", json!({"calls": []})),
            terminal("seq 1 3000000; head -c 100000 /dev/zero"),
            call("terminal", json!({"command": "echo begun; sleep 300", "timeout": "1"})),
        ],
    );
    let codes = [
        "malformed_arguments",
        "malformed_arguments",
        "unknown_tool",
        "unknown_tool",
        "unknown_tool",
        "invalid_argument",
        "invalid_argument",
        "ok",
        "timed_out",
    ];
    assert_eq!(model.outcomes(), codes);
    assert_contains(&results[5], "unknown argument `file`");
    assert!(
        results[7]["truncated"].is_string()
            && results[7].to_string().len() <= 64 * 1024
            && results[8]["output"] == "begun\n"
    );
    assert!(results.iter().all(|result| result["ok"] == true || result["next_action"].is_string()));
}

#[tokio::test]
async fn passing_failures_are_waited_out_and_others_are_named() {
    let (mut gateway, model, agent) = with_agent(&[]);
    model.will([
        Step::Refuse(429, "slow down"),
        Step::Cut("Half "),
        Step::Refuse(503, "busy"),
        say("Whole."),
    ]);
    assert_eq!(gateway.ask("Hello").reply(), "Whole.");
    assert_eq!(each(&gateway.transcript("s").into(), "status"), ["active", "rewound", "active"]);
    model.will(vec![Step::Refuse(500, "broken"); 8]);
    gateway.ask("Again").fails("failed (500: broken)");
    model.will([Step::Refuse(404, "The model does not exist")]);
    gateway.ask("Again").fails("has no model \"small\"");
    assert_eq!(model.requests().len(), 13);
    drop(agent);

    let closed =
        format!("http://{}/v1", std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    for (url, key, saying) in [
        (&*model.url, "wrong-key-1234", "refused the key in RUNSTEAD_MODEL_KEY"),
        (&*model.url, "", "wants a key"),
        (model.url.trim_end_matches("/v1"), KEY, "usually ends in /v1"),
        (&closed, KEY, "no model answers at"),
    ] {
        gateway.environment.push(("RUNSTEAD_MODEL_KEY", key.into()));
        let _agent = gateway.start_agent(url, &[]);
        assert!(key.is_empty() | !gateway.ask("Again").fails(saying).contains(key));
    }
    gateway.refuses(&["agent", "--base-url", "localhost:1", "--model", "m"], "is not like http://");
    gateway.refuses(&["agent", "--base-url", &model.url], "no model is named");
}

#[tokio::test]
async fn a_long_context_is_compacted_ahead_or_on_overflow_and_its_history_stays() {
    let (gateway, model, _agent) = with_agent(&["--context-tokens", "4000"]);
    gateway.run(&["toolset", "define", "chat", "todo"]);
    model.on("You summarise", vec![say("They counted."); 20]);
    for number in 0..8 {
        gateway.run(&[
            "session",
            "append",
            "s",
            "--role",
            ["user", "assistant"][number % 2],
            &format!("{number} ").repeat(900),
        ]);
    }
    gateway.try_calls(&model, []);
    assert_contains(&model.heard("user")[0], "They counted.");
    assert!(model.requests().iter().all(|request| request.to_string().len() < 4 * 4000));
    assert_eq!(gateway.transcript("s").iter().filter(|message| message["status"] == "compacted").count(), 6);

    let overflow = Step::Refuse(400, "This model's maximum context length is 100 tokens");
    gateway.try_calls(&model, [overflow.clone()]);
    assert_eq!(gateway.transcript("s").iter().filter(|message| message["summary"] == true).count(), 2);
    model.will(vec![overflow; 9]);
    gateway.ask(&"long ".repeat(5000)).fails("compacting cannot make it fit");
}

#[tokio::test]
async fn results_that_the_model_has_yet_to_see_are_not_compacted() {
    let (gateway, model, _agent) = with_agent(&["--context-tokens", "12000"]);
    gateway.run(&["toolset", "define", "chat", "read_file"]);
    gateway.file("work/long", "a line of it\n".repeat(2000));
    model.on("You summarise", vec![say("They read."); 20]);
    let results = gateway.try_calls(&model, vec![calls(&vec![("read_file", json!({"path": "long"})); 4]); 2]);
    assert_eq!((results.len(), model.heard("user")[0].contains("They read.")), (4, true));
}
