//! The agent as a worker: on kanban cards, on workflow nodes and on ideas in triage.

use super::*;
use crate::workflow_helpers::nodes;

#[tokio::test]
async fn a_card_is_worked_steered_reviewed_and_completed() {
    let (gateway, model, _agent) = with_reporting_agent(ALLOW_ALL);
    model.on(
        "review the work",
        [say("Looks odd."), call("kanban_complete", json!({"summary": "Fine after all"}))],
    );
    model.will([
        call("write_file", json!({"path": "report.md", "content": "findings"})),
        terminal("echo > $OUT/started; until grep -qs . $OUT/steered; do sleep 0.02; done"),
        call("kanban_request_review", json!({"summary": "Written"})),
    ]);
    let id = gateway.task("Write a report", &["--artifact", "report.md", "--model", "large"]);
    gateway.written("started").await;
    gateway.run(&["task", "steer", &id, "Keep it short"]);
    let is_passed_on = |text: &Vec<u8>| crate::helpers::holds(text, "Keep it short");
    until(async || crate::helpers::files(&gateway.home.join("workspaces/runs")).values().any(is_passed_on))
        .await;
    gateway.file("steered", "yes");
    let task = gateway.reaches(&id, "done").await;
    assert_eq!(
        (each(&task["runs"], "summary"), each(&task["attachments"], "name")),
        (vec!["Written".into(), "Fine after all".into()], vec!["report.md".into()])
    );
    let requests = model.requests();
    assert_contains(&requests[2]["messages"], "Keep it short");
    assert_eq!((requests.len(), &requests[0]["model"]), (5, &json!("large")));
    for session_id in gateway.column(&["session", "list", "--source", "agent"], "id") {
        assert_eq!(gateway.transcript(&session_id).pop().unwrap()["attributes"]["outcome"], "ok");
        assert_eq!(gateway.json(&["session", "show", &session_id])[0]["turn"]["status"], "completed");
    }

    model.will([say("Forty-two.")]);
    assert_eq!(gateway.reaches(&gateway.task("Just answer", &[]), "done").await["result"], "Forty-two.");
    model.will([Step::Refuse(400, "no such parameter")]);
    let failed = gateway.reaches(&gateway.task("Fail", &["--max-attempts", "1"]), "blocked").await;
    assert_eq!(
        failed["last_error"],
        format!("the model at {} refused the request (400: no such parameter)", model.url)
    );
}

#[tokio::test]
async fn a_workflow_runs_with_each_nodes_model_tier_toolsets_and_cap() {
    let (gateway, model, _agent) = with_agent(&["--tier", "manager=large"]);
    let shared = "$RUNSTEAD_WORKFLOW_DIR/notes";
    let answer = |value: Value| say(format!("```json\n{value}\n```"));
    let schema =
        json!({"type": "object", "required": ["count"], "properties": {"count": {"type": "integer"}}});
    model.on(
        "GOAL-plan",
        [
            call("write_file", json!({"path": shared, "content": "three"})),
            answer(json!({"wrong": 1})),
            answer(json!({"count": 3})),
        ],
    );
    model.on("GOAL-use", [call("read_file", json!({"path": shared})), answer(json!({"used": true}))]);
    model.on("GOAL-loop", vec![call("todo_list", json!({})); 9]);
    let graph = json!({"name": "g", "nodes": [
        {"id": "plan", "type": "agent", "goal": "GOAL-plan", "tier": "manager", "schema": schema},
        {"id": "use", "type": "agent", "goal": "GOAL-use", "after": ["plan"], "model": "named", "toolsets": "file, vision"},
    ]});
    let workflow = gateway.launch(&graph, &[]);
    let done = gateway.settles(&workflow, "done");
    assert_eq!(
        (gateway.node_output(&workflow, "plan"), &model.results()[0]["content"]),
        (json!({"count": 3}), &json!("1|three"))
    );
    let requests = model.requests();
    assert_eq!(
        each(&requests.clone().into(), "model"),
        ["large", "large", "large", "named", "named"],
        "{}",
        nodes(&done)
    );
    assert_contains(&requests[2]["messages"][5], "not accepted");
    assert_eq!(tool_names(&requests[3]), ["read_file", "write_file", "patch", "search_files"]);
    let reported: u64 = gateway
        .json(&["session", "list", "--source", "agent"])
        .iter()
        .map(|own| own["usage"]["input_tokens"].as_u64().unwrap())
        .sum();
    assert_eq!(done["totals"]["tokens"], reported + 5 * 7);

    let capped = json!({"name": "c", "nodes": [{"id": "loop", "type": "agent", "goal": "GOAL-loop", "max_turns": 2, "retry": {"bounded": 0}}]});
    assert_eq!(
        gateway.settles(&gateway.launch(&capped, &[]), "failed")["nodes"][0]["error_class"],
        "cap_exhausted"
    );
    assert_eq!(model.requests().len(), 7);
}

#[tokio::test]
async fn ideas_are_specified_or_decomposed_and_a_card_that_waits_for_a_person_is_left() {
    let (gateway, model) = set_up();
    gateway.run(&["profile", "create", "writer"]);
    let escalated = gateway.task("Escalated", &[]);
    while gateway.show(&escalated)["status"] != "triage" {
        let token = gateway.run(&["task", "claim", &escalated]);
        assert!(
            gateway
                .command(&["task", "block", &escalated, "Stuck", "--kind", "transient"])
                .env("RUNSTEAD_TOKEN", token)
                .output()
                .unwrap()
                .status
                .success()
        );
        if gateway.show(&escalated)["status"] == "blocked" {
            let agent = gateway.client().await.as_agent();
            agent
                .call(runstead_client::v1::UnblockTaskRequest {
                    task_id: escalated.clone(),
                    ..Default::default()
                })
                .await
                .unwrap();
        }
    }
    let [small, large, vague] = ["Small idea", "Large idea", "Vague idea"]
        .map(|title| gateway.run(&["task", "create", title, "--triage"]));
    let parts = json!([{"title": "Draft", "assignee": "writer"}, {"title": "Edit", "assignee": "nobody", "after": [0]}]);
    model.on(
        "Small idea",
        [say(format!("Here: {}", json!({"title": "Write it", "body": "Two pages.", "assignee": "writer"})))],
    );
    model.on("Large idea", [say(json!({"subtasks": parts}).to_string())]);
    model.on("Vague idea", [say("No idea.")]);
    gateway.run(&["profile", "triage", "default", "on"]);
    let _agent = gateway.start_agent(&model.url, &[]);
    until(async || gateway.show(&vague)["comment_count"] == 1).await;
    let specified = gateway.reaches(&small, "ready").await;
    assert_eq!([&specified["title"], &specified["assignee"]], ["Write it", "writer"]);
    assert_contains(&specified["body"], "Small idea");
    let parents = gateway.reaches(&large, "todo").await["parent_ids"].clone();
    assert_eq!(
        [0, 1].map(|index| gateway.show(parents[index].as_str().unwrap())["assignee"].clone()),
        ["writer", "default"]
    );

    model.on("Later idea", [say(json!({"body": "Clear.", "assignee": "writer"}).to_string())]);
    gateway.reaches(&gateway.run(&["task", "create", "Later idea", "--triage"]), "ready").await;
    assert_eq!((model.requests().len(), &gateway.show(&escalated)["status"]), (4, &json!("triage")));
}

#[tokio::test]
async fn a_card_at_its_cap_is_not_done_and_a_revoked_one_leaves_no_approval_open() {
    let (gateway, model, _agent) = with_agent(&["--max-turns", "2"]);
    model.will([call("todo_list", json!({})), say("It is not finished."), terminal("true")]);
    assert_contains(
        &gateway.reaches(&gateway.task("Long", &["--max-attempts", "1"]), "blocked").await["last_error"],
        "cap of 2",
    );
    let id = gateway.task("Asks", &["--dir", gateway.work_file("").to_str().unwrap()]);
    until(async || gateway.column(&["inbox"], "kind") == ["block", "approval"]).await;
    gateway.run(&["task", "archive", &id]);
    until(async || gateway.column(&["inbox"], "kind") == ["block"]).await;
}

#[tokio::test]
async fn a_resumed_node_goes_on_and_one_that_is_run_again_starts_afresh() {
    let (gateway, model, _agent) = with_agent(&[]);
    model.will([
        call("todo_list", json!({})),
        Step::Refuse(400, "no"),
        say("```json\n{}\n```"),
        say("```json\n{}\n```"),
    ]);
    let workflow =
        gateway.launch(&json!({"name": "g", "nodes": [crate::workflow_helpers::plain("only", &[])]}), &[]);
    gateway.settles(&workflow, "failed");
    for (words, result_count) in [(&["resume", &workflow][..], 1), (&["retry", &workflow, "only"], 0)] {
        gateway.run(&[&["workflow"], words].concat());
        gateway.settles(&workflow, "done");
        assert_eq!(model.results().len(), result_count);
    }
}
