//! The tools for questions, todos, search, schedules, workflows and connections, and the manual as resources.

use super::*;
use crate::fleet::each;

#[tokio::test]
async fn over_http_questions_and_todos_outlast_a_restart() {
    let mut gateway = Gateway::started();
    let mut agent =
        gateway.http_agent(&gateway.run(&["token", "create", "bot", "--tier", "operate"]), "?tier=operate");
    agent.call("todo_list", json!({"todos": [{"id": "b", "content": "First"}, {"id": "a", "content": "Second", "parent": "b"}]})).await;
    let open = agent
        .call("clarify", json!({"question": "Unit?", "choices": ["Metres", "Feet"], "wait_seconds": 0}))
        .await;
    assert_eq!((&open["status"], &open["user_response"]), (&json!("open"), &json!("")));
    gateway.kill();
    gateway.start();
    gateway.run(&["answer", text(&open["prompt_id"]), "2"]);
    assert_eq!(agent.call("clarify", json!({"prompt_id": open["prompt_id"]})).await["user_response"], "Feet");
    let todos =
        agent.call("todo_list", json!({"todos": [{"id": "a", "status": "completed"}], "merge": true})).await;
    assert_eq!(
        (each(&todos["todos"], "content"), &todos["summary"]["completed"]),
        (vec!["First".into(), "Second".into()], &json!(1))
    );
    assert_eq!(gateway.operator().await.call("todo_list", json!({})).await["todos"], json!([]));

    let answer = async {
        crate::helpers::until(async || !gateway.json(&["inbox"]).is_empty()).await;
        gateway.run(&["answer", &gateway.column(&["inbox"], "id")[0], "1,2", "blue"]);
    };
    let batch = json!({"questions": [{"id": "x", "question": "Which?", "choices": ["A", "B"], "multi_select": true}, {"question": "Colour?"}]});
    let responses = tokio::join!(agent.call("clarify", batch), answer).0["responses"].take();
    assert_eq!(
        json!([responses[0]["id"], responses[0]["user_response"], responses[1]["user_response"]]),
        json!(["x", ["A", "B"], "blue"])
    );
}

#[tokio::test]
async fn search_takes_the_first_mode_that_fits_and_names_what_it_did_not_use() {
    let gateway = Gateway::started();
    gateway.run(&["session", "new", "--id", "past"]);
    for words in ["Open src/main.rs", "Done"] {
        gateway.run(&["session", "append", "past", "--role", "user", words]);
    }
    let mut agent = gateway.agent(&gateway.owner_token(), &[]).await;
    assert_eq!(
        each(
            &agent.call("session_search", json!({"query": "src/main.rs", "after": "24h"})).await["results"],
            "session_id"
        ),
        ["past"]
    );
    assert_eq!(agent.call("session_search", json!({"before": "2020-01-31"})).await["results"], json!([]));
    let read = agent.call("session_search", json!({"session_id": "past", "query": "x"})).await;
    assert_eq!(
        json!([read["mode"], read["messages"][1]["content"], read["unused_in_this_mode"]]),
        json!(["read", "Done", ["query"]])
    );
    assert_eq!(
        agent
            .call("session_search", json!({"session_id": "past", "around_message_id": 1, "window": 1}))
            .await["mode"],
        "scroll"
    );
    agent.is_refused("session_search", json!({"after": "lately"}), "`after`").await;
}

#[tokio::test]
async fn a_job_is_created_changed_run_and_removed() {
    let gateway = Gateway::started();
    let mut agent = gateway.operator().await;
    let job_id = agent.call("cronjob_manage", json!({"action": "create", "schedule": "every 2h", "prompt": "Check\nthe tides", "assignee": "default"})).await["job_id"].take();
    agent.call("cronjob_manage", json!({"action": "update", "job_id": job_id, "model": "small"})).await;
    for (action, status) in [("pause", json!("paused")), ("resume", json!("active")), ("run", Value::Null)] {
        assert_eq!(
            agent.call("cronjob_manage", json!({"action": action, "job_id": job_id})).await["status"],
            status
        );
    }
    crate::helpers::until(async || !gateway.json(&["task", "list"]).is_empty()).await;
    let task = gateway.show(&gateway.column(&["task", "list"], "id")[0]);
    assert_eq!(
        [&task["title"], &task["body"], &task["assignee"], &task["setup"]["model"]],
        ["Check", "Check\nthe tides", "default", "small"]
    );
    agent.call("cronjob_manage", json!({"action": "remove", "job_id": job_id})).await;
    assert_eq!(agent.call("cronjob_manage", json!({"action": "list"})).await["jobs"], json!([]));
}

#[tokio::test]
async fn a_workflow_is_amended_and_waited_for_up_to_its_gate() {
    let gateway = Gateway::started();
    let mut agent = gateway.operator().await;
    let graph = json!({"nodes": [{"id": "a", "type": "agent", "goal": "x"}, {"id": "g", "type": "gate", "question": "Go?", "after": ["a"]}]});
    let checked = agent
        .call("workflow", json!({"action": "validate", "graph": graph.to_string().replace("goal", "gaol")}))
        .await;
    assert!(
        checked["valid"] == false && checked["defects"].to_string().contains(r#""suggestion":"goal""#),
        "{checked}"
    );
    let workflow_id = agent.call("workflow", json!({"action": "run", "graph": graph})).await["run_id"].take();
    assert_eq!(
        agent.call("workflow", json!({"action": "wait", "run_id": workflow_id, "wait_seconds": 0})).await["timed_out"],
        true
    );
    let amended = agent
        .call(
            "workflow",
            json!({"action": "amend", "run_id": workflow_id, "patch": {"nodes": {"a": {"goal": "y"}}}}),
        )
        .await;
    assert_eq!(amended["diff"]["changed"], json!(["a"]));
    let _worker = gateway.worker(&[], r#"echo '{"n": 1}'"#);
    let held = agent.call("workflow", json!({"action": "wait", "run_id": workflow_id})).await;
    assert_eq!([&held["status"], &held["nodes"][1]["gate"]["question"]], ["held", "Go?"]);
    assert_eq!(
        agent.call("workflow", json!({"action": "output", "run_id": workflow_id, "node": "a"})).await["output"],
        json!({"n": 1})
    );
    assert_eq!(
        agent.call("workflow", json!({"action": "stop", "run_id": workflow_id})).await["status"],
        "stopped"
    );
}

#[tokio::test]
async fn a_library_graph_that_was_saved_with_a_byte_order_mark_can_be_read() {
    let gateway = Gateway::started();
    let graph = json!({"nodes": [{"id": "g", "type": "gate"}]});
    let graph_json = format!("\u{FEFF}{graph}");
    let save =
        runstead_client::v1::SaveGraphRequest { name: "marked".into(), graph_json, ..Default::default() };
    gateway.client().await.call(save).await.unwrap();
    let read =
        gateway.operator().await.call("workflow", json!({"action": "library", "from": "marked"})).await;
    assert_eq!(read["graph"], graph);
}

#[tokio::test]
async fn a_connection_waits_for_a_person_and_its_result_has_nothing_that_is_theirs() {
    let gateway = Gateway::started();
    gateway.catalog(json!({"app": gateway.scripted_server("plain")}));
    let mut agent = gateway.operator().await;
    let open = agent
        .call(
            "manage_connections",
            json!({"action": "install", "connectors": [{"name": "app", "mcp": true}], "wait_seconds": 0}),
        )
        .await;
    assert_eq!(
        (&open["settled"], &open["targets"]),
        (&json!(false), &json!([{"name": "app", "kind": "mcp", "action": "install", "state": "pending"}]))
    );
    gateway.file("app.env", "KEY=value");
    gateway.run(&["connect", "open", text(&open["operation_id"]), "--yes", "--env-file", "app.env"]);
    let settled = agent
        .call("manage_connections", json!({"action": "status", "operation_id": open["operation_id"]}))
        .await;
    assert_eq!(
        [&settled["settled_by"], &settled["targets"][0]["tools"][1]],
        ["all_resolved", "mcp__app__env"]
    );
    assert_eq!(
        each(&agent.call("manage_connections", json!({"action": "status"})).await["installed"], "status"),
        ["enabled"]
    );
}

#[tokio::test]
async fn the_resources_are_the_whole_manual() {
    let gateway = Gateway::started();
    let mut agent = gateway.http_agent(&gateway.owner_token(), "");
    let mut pages = std::collections::BTreeMap::<String, Vec<u8>>::new();
    for uri in each(&agent.ask("resources/list", json!({})).await["resources"], "uri") {
        let part = agent.ask("resources/read", json!({"uri": uri})).await["contents"][0]["text"].take();
        assert!(text(&part).len() <= 32 << 10);
        pages
            .entry(format!("{}.md", uri.split('/').nth(3).unwrap()))
            .or_default()
            .extend(text(&part).as_bytes());
    }
    let files = crate::helpers::files(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs").as_ref()).into_iter();
    let files =
        files.map(|(path, content)| (path.file_name().unwrap().to_str().unwrap().to_owned(), content));
    assert!(
        pages == files.filter(|(name, _)| name.ends_with(".md")).collect(),
        "list every page in proto/tools/src/manual.rs"
    );
}
