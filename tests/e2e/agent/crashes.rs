//! The built-in agent is killed with SIGKILL, and another agent continues its work from the log.

use super::*;

const STUCK: &str = "echo second >> $OUT/ran; echo > $OUT/stuck; sleep 300";

#[tokio::test]
async fn a_finished_call_is_not_repeated_a_running_one_is_unknown_and_the_rest_are_made() {
    let (gateway, model, agent) = with_reporting_agent(ALLOW_ALL);
    let command = |text: &str| ("terminal", json!({"command": text}));
    model.will([
        calls(&[command("echo first >> $OUT/ran"), command(STUCK), command("echo third >> $OUT/ran")]),
        say("Finished."),
    ]);
    let pending = gateway.ask("Do three things");
    gateway.written("stuck").await;
    drop(agent);
    let _next = gateway.start_agent(&model.url, ALLOW_ALL);
    assert_eq!(pending.reply(), "Finished.");
    assert_eq!((gateway.read("ran"), model.requests().len()), ("first\nsecond\nthird\n".into(), 2));
    assert_eq!(model.outcomes(), ["ok", "outcome_unknown", "ok"]);
    assert_contains(gateway.run(&["session", "export", "s"]), "\"took_over\":true");
}

#[tokio::test]
async fn a_read_is_made_again_and_a_cut_reply_is_asked_for_again() {
    static VISITS: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let site = crate::helpers::serve_on_loopback(axum::Router::new().fallback(async || {
        if VISITS.fetch_add(1, std::sync::atomic::Ordering::SeqCst) == 0 {
            std::future::pending::<()>().await;
        }
        "the page"
    }));
    let flags = ["--allow-address", "127.0.0.1"];
    let (gateway, model, agent) = with_agent(&flags);
    model.will([call("web_extract", json!({"urls": [site]})), Step::Stall("It "), say("It says so.")]);
    let pending = gateway.ask("Read it");
    until(async || VISITS.load(std::sync::atomic::Ordering::SeqCst) == 1).await;
    drop(agent);
    let second = gateway.start_agent(&model.url, &flags);
    until(async || gateway.run(&["session", "export", "s"]).contains("reply_extended")).await;
    drop(second);
    let _third = gateway.start_agent(&model.url, &flags);
    assert_eq!(pending.reply(), "It says so.");
    assert_eq!(
        (&model.results()[0]["results"][0]["content"], model.heard("assistant").len()),
        (&json!("the page"), 1)
    );
    assert_eq!(
        each(&gateway.transcript("s").into(), "status"),
        ["active", "active", "active", "rewound", "active"]
    );
}

#[tokio::test]
async fn a_person_is_asked_once_even_if_they_answer_while_no_agent_lives() {
    let (mut gateway, model, agent) = with_reporting_agent(&[]);
    model.will([
        terminal("echo once >> $OUT/ran"),
        call("clarify", json!({"question": "More?"})),
        say("No more."),
    ]);
    let pending = gateway.ask("Ask me");
    let has_noted = |gateway: &Gateway, item: Value| {
        gateway.run(&["session", "export", "s"]).contains(&format!("\"awaited_id\":{}", item["id"]))
    };
    until(async || has_noted(&gateway, gateway.inbox_item().await)).await;
    drop(agent);
    until(async || gateway.column(&["task", "list", "--board", "_default"], "status") == ["ready"]).await;
    gateway.answer(&["once"]).await;
    // After a restart of the gateway, a lost run is taken back only when its lease is over.
    gateway.run(&["config", "set", "worker.lease_ms", "5000"]);
    let second = gateway.start_agent(&model.url, &[]);
    until(async || has_noted(&gateway, gateway.inbox_item().await)).await;
    drop(second);
    gateway.kill();
    gateway.start();
    let _third = gateway.start_agent(&model.url, &[]);
    assert_eq!(gateway.answer(&["no"]).await["kind"], "clarify");
    assert_eq!((pending.reply(), gateway.read("ran")), ("No more.".into(), "once\n".into()));
    assert_eq!(
        (model.outcomes(), &model.results()[1]["user_response"]),
        (vec!["ok".to_owned(); 2], &json!("no"))
    );
    assert_eq!(gateway.run(&["session", "export", "s"]).matches("prompt_opened").count(), 2);
}

#[tokio::test]
async fn a_card_and_its_subagents_go_on_where_they_were() {
    let (gateway, model, agent) = with_reporting_agent(ALLOW_ALL);
    let pieces = json!({"tasks": [{"goal": "Quick piece"}, {"goal": "Slow piece", "toolsets": ["terminal", "memory"]}]});
    model.on("Quick piece", [say("quick is done")]);
    model.on("Slow piece", [terminal(STUCK), say("slow is done")]);
    model.will([call("delegate_task", pieces), call("kanban_complete", json!({"summary": "Both"}))]);
    let id = gateway.task("Split it", &[]);
    gateway.written("stuck").await;
    until(async || !gateway.json(&["session", "search", "\"quick is done\""]).is_empty()).await;
    drop(agent);
    let _next = gateway.start_agent(&model.url, ALLOW_ALL);
    assert_eq!(each(&gateway.reaches(&id, "done").await["runs"], "outcome"), ["crashed", "completed"]);
    assert_eq!(each(&model.results()[0]["results"], "summary"), ["quick is done", "slow is done"]);
    assert_eq!((gateway.read("ran"), model.requests().len()), ("second\n".into(), 5));
    assert_eq!(tool_names(&model.requests()[3]), ["terminal", "process_manage"]);
    assert_contains(&model.heard("user")[1], "crashed");
}

#[tokio::test]
async fn an_agent_that_is_stopped_leaves_its_turn_to_the_next() {
    let (gateway, model, mut agent) = with_reporting_agent(ALLOW_ALL);
    model.will([terminal(STUCK), say("Checked.")]);
    let pending = gateway.ask("Go");
    gateway.written("stuck").await;
    agent.signal(rustix::process::Signal::TERM);
    assert!(agent.succeeds().await);
    let _next = gateway.start_agent(&model.url, ALLOW_ALL);
    assert_eq!((pending.reply(), model.outcomes()), ("Checked.".into(), vec!["outcome_unknown".into()]));
}
