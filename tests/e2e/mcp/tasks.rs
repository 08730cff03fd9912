//! The `kanban_` tools, and how every tool checks its arguments.

use axum::{
    http::Uri,
    response::{IntoResponse, Redirect},
};

use super::*;
use crate::{fleet::each, helpers::serve_on_loopback};

#[tokio::test]
async fn unknown_and_mistyped_arguments_are_refused_by_name_and_nothing_is_done() {
    let gateway = Gateway::started();
    let mut agent = gateway.operator().await;
    let cases = [
        (
            "kanban_create",
            json!({"title": "x", "assignee": "a", "prority": 1}),
            "unknown argument `prority`, expected one of `title`",
        ),
        (
            "kanban_create",
            json!({"title": "x", "assignee": "a", "priority": "high"}),
            "`priority`: invalid type",
        ),
        ("kanban_create", json!({"title": "x", "assignee": "a", "parents": ["a", 2]}), "`parents[1]`"),
        ("kanban_create", json!({"title": "x"}), "missing argument `assignee`"),
        ("kanban_list", json!({"status": "open"}), "expected one of `triage`"),
        ("kanban_show", json!({}), "give `task_id`"),
        ("workflow", json!({"action": "release"}), "`action` must be one of validate, run"),
        ("workflow", json!({"action": "stop", "run_id": "x", "node": "a"}), "unknown argument `node`"),
        ("todo_list", json!({"todos": [{"id": "1", "text": "x"}]}), "`todos[0].text`"),
        (
            "cronjob_manage",
            json!({"action": "create", "schedule": "1h", "prompt": "x", "deliver": "sms"}),
            "`deliver`",
        ),
        ("kanban_delete", json!({}), "no tool"),
    ];
    for (name, arguments, saying) in cases {
        agent.is_refused(name, arguments, saying).await;
    }
    assert!(gateway.json(&["task", "list"]).is_empty() && gateway.json(&["schedule", "list"]).is_empty());
    for tool in agent.tools().await {
        let schema = &tool["inputSchema"];
        assert!(
            schema["type"] == "object"
                && schema["additionalProperties"] == false
                && schema["properties"].is_object(),
            "{tool}"
        );
        assert!(
            !text(&tool["description"]).is_empty()
                && !["$ref", "oneOf", "null"].iter().any(|word| schema.to_string().contains(word)),
            "{tool}"
        );
    }
}

#[tokio::test]
async fn within_a_run_the_tools_mean_its_task_and_reach_no_other() {
    let gateway = Gateway::started();
    let own = gateway.task("Own", &["--artifact", "report.md"]);
    let other = gateway.task("Other", &[]);
    std::fs::create_dir(gateway.scratch().join("work")).unwrap();
    for name in ["work/report.md", "work/extra.txt"] {
        gateway.file(name, name);
    }
    let mut agent = gateway.agent(&gateway.run(&["task", "claim", &own]), &["--workspace", "work"]).await;
    let create = json!({"title": "Next", "assignee": "editor", "body": null, "parents": [own], "project": "p", "goal_mode": true, "idempotency_key": "k"});
    let child = agent.call("kanban_create", create.clone()).await;
    assert_eq!(
        (&child["status"], &agent.call("kanban_create", create).await["existing"]),
        (&json!("todo"), &json!(true))
    );
    agent.call("kanban_link", json!({"parent_id": other, "child_id": child["task_id"]})).await;
    agent.call("kanban_heartbeat", json!({"note": "half way"})).await;
    agent.call("kanban_attach", json!({"filename": "../note.txt", "content_base64": "aG\nk="})).await;
    agent.call("kanban_comment", json!({"task_id": own, "body": "noted"})).await;
    agent.call("todo_list", json!({"todos": [{"id": "1", "content": "Write"}]})).await;
    let asking = json!({"questions": [{"question": "Why?", "choices": null}], "wait_seconds": 0});
    assert_eq!(agent.call("clarify", asking).await["status"], "open");
    gateway.run(&["task", "steer", &own, "north"]);
    assert_eq!(
        each(&agent.call("workflow", json!({"action": "inbox"})).await["messages"], "text"),
        ["north"]
    );
    let shown = agent.call("kanban_show", json!({})).await;
    assert_eq!(
        (&shown["children"][0], each(&shown["comments"], "text")),
        (&child["task_id"], vec!["noted".into(), "north".into()])
    );
    assert_eq!(each(&shown["events"], "kind")[..2], ["created", "claimed"]);

    agent.is_refused("kanban_complete", json!({"task_id": other, "summary": "x"}), "own").await;
    agent
        .is_refused(
            "kanban_complete",
            json!({"summary": "x", "artifacts": ["../home/owner.token"]}),
            "within the workspace",
        )
        .await;
    let handoff = json!({"summary": "Done", "metadata": {"n": 1}, "created_cards": [child["task_id"]], "artifacts": ["extra.txt", "./report.md"]});
    assert_eq!(agent.call("kanban_complete", handoff).await["status"], "done");
    assert!(
        text(&agent.try_call("kanban_show", json!({})).await["next_action"]).contains("Your run has ended")
    );
    let files = gateway.operator().await.call("kanban_attachments", json!({"task_id": own})).await;
    assert_eq!(each(&files["attachments"], "name"), ["extra.txt", "note.txt", "report.md"]);
}

#[tokio::test]
async fn with_the_owners_token_it_is_still_an_agent() {
    let gateway = Gateway::started();
    let held = gateway.task("Held", &["--blocked"]);
    let own = gateway.task("Own", &[]);
    for mut agent in [gateway.operator().await, gateway.http_agent(&gateway.owner_token(), "?tier=owner")] {
        agent.is_refused("kanban_unblock", json!({"task_id": held}), "person").await;
        agent.call("kanban_block", json!({"task_id": own, "reason": "Down", "kind": "transient"})).await;
        assert_eq!(gateway.show(&own)["hold"]["set_by"], json!({"name": "owner", "holder": "agent"}));
        let first = agent.call("kanban_list", json!({"status": "blocked", "limit": 1})).await;
        assert_eq!(
            agent
                .call("kanban_list", json!({"status": "blocked", "page_token": first["next_page_token"]}))
                .await["count"],
            1
        );
        agent.call("kanban_unblock", json!({"task_id": own})).await;
    }
}

#[tokio::test]
async fn a_url_is_fetched_only_from_allowed_addresses_after_redirects_too_and_within_the_cap() {
    let site = serve_on_loopback(axum::Router::new().fallback(async |uri: Uri| match uri.path() {
        "/moved" => Redirect::temporary(uri.query().unwrap()).into_response(),
        "/loop" => Redirect::temporary("/loop").into_response(),
        "/huge" => vec![0_u8; 26 << 20].into_response(),
        _ => "content".into_response(),
    }));
    let gateway = Gateway::started();
    let id = gateway.task("Own", &[]);
    let at = |url: String| json!({"task_id": id, "url": url});
    let mut careful = gateway.operator().await;
    for host in ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"] {
        careful
            .is_refused("kanban_attach_url", at(site.replace("127.0.0.1", host)), "not a public address")
            .await;
    }
    let mut agent =
        gateway.agent(&gateway.owner_token(), &["--tier", "operate", "--allow-address", "127.0.0.1"]).await;
    let refused = [
        (format!("moved?{}", site.replace("0.1", "0.2")), "not a public"),
        ("moved?file:///etc/hostname".into(), "http or https"),
        ("loop".into(), "5 times"),
        ("huge".into(), "limit"),
    ];
    for (path, saying) in refused {
        agent.is_refused("kanban_attach_url", at(format!("{site}/{path}")), saying).await;
    }
    let attached =
        agent.call("kanban_attach_url", at(format!("{site}/moved?/files/notes.txt"))).await["attachment"]
            .take();
    assert_eq!(
        json!([attached["name"], attached["media_type"], attached["blob"]["size_bytes"]]),
        json!(["notes.txt", "text/plain", 7])
    );
}
