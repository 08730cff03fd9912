//! Workflows with real workers: amending, steering, gates, lanes and the library.

use futures::future::join_all;
use runstead_client::v1::*;
use serde_json::{Value, json};

use crate::{fleet::each, gateway::Gateway, helpers::until, workflow_helpers::*};

#[tokio::test]
async fn what_the_published_graphs_leave_out_runs_through_real_workers() {
    let gateway = Gateway::started();
    let part = json!({"name": "part", "nodes": [agent("look", &[], json!({"goal": "look at {run.what}"}))]});
    gateway.file("part.json", part.to_string());
    gateway.run(&["workflow", "save", "part.json"]);
    let schema = json!({"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}});
    let graph = json!({
        "params": {"topic": {"kind": "pin"}, "mode": {"kind": "tune", "domain": ["a", "b"], "default": "a"}},
        "include": [{"as": "p", "use": "part", "seeds": {"what": "{run.topic}"}, "exports": {"look": "looked"}}],
        "result": "all",
        "on_exit": {"id": "bye", "goal": "tidy up"},
        "nodes": [
            agent("count", &["looked"], json!({"schema": schema, "profile": "expert", "by": {"mode": {"b": {"model": "big"}}}})),
            agent("fan", &["count"], json!({"requires": {"count": ["n"]}, "fanout": {"items": [0, 1, 2], "precheck_argv": ["sh", "-c", "[ $RUNSTEAD_ITEM != 1 ]"]}})),
            agent("sum", &["fan"], json!({"consolidate": {"from": "fan", "batch": 2}})),
            agent("flaky", &[], json!({"on_fail": "spare"})),
            plain("spare", &[]),
            agent("cut", &[], json!({"timeout": 1})),
            agent("lenient", &["cut", "spare"], json!({"after_partial": true, "order_only": ["spare"]})),
            {"id": "ready", "type": "gate", "wait": {"until_argv": ["cat", "flag"], "every_s": 0.1}},
            {"id": "auto", "type": "gate", "options": ["go"], "default_option": "go", "hold_timeout": 0.2},
            {"id": "all", "type": "join", "after": ["sum", "lenient", "ready", "auto"],
             "keys": {"verdict": "sum.verdict", "flag": "ready.stdout_tail", "auto": "auto.answer"}},
        ],
    });
    gateway.script(
        "count",
        r#"echo "$RUNSTEAD_PROFILE $RUNSTEAD_MODEL $RUNSTEAD_MAX_TURNS $RUNSTEAD_NODE_OPTIONS" > "$OUT/env"
        if [ -e kept ]; then answer '{"n": 2}'; else touch kept; answer '{"n": "two"}'; fi"#,
    );
    gateway.script(
        "flaky",
        r#"echo '{"error_class": "fatal_quota", "tokens": 70000}' > "$RUNSTEAD_REPORT_FILE"; exit 1"#,
    );
    gateway.script("spare", r#"printf up > "$RUNSTEAD_WORKFLOW_DIR/f"; mv "$HERMES_WF_RUN_DIR/f" "$HERMES_WF_RUN_DIR/flag"; echo fine"#);
    gateway.script("cut", "answer '{}'; sleep 600");
    let _agents = gateway.agents(&["--profile", "default", "--profile", "expert"]);
    let id = gateway.launch(&graph, &["--set", "topic=tides", "--set", "mode=b"]);
    let cause = || gateway.status(&id)["obstacles"].to_string();
    until(async || {
        cause().contains(r#"allows the program \"cat\""#) && cause().contains(r#"allows the program \"sh\""#)
    })
    .await;
    let _probes =
        gateway.worker_with(&["--allow-program", "sh", "--allow-program", "cat"], &gateway.owner_token());
    gateway.run(&["workflow", "wait", &id, "--through-gates"]);
    let workflow = gateway.settles(&id, "done");
    assert_eq!(workflow["result"], json!({"auto": "go", "flag": "up", "verdict": "consolidated_partial"}));
    assert_eq!(
        gateway.starts(),
        ["bye", "count", "count", "cut", "fan.0", "fan.2", "flaky", "lenient", "p__look", "spare", "sum.0"]
    );
    assert!(
        nodes(&workflow).contains("flaky:skipped(fatal_quota) spare:done cut:partial(timeout)"),
        "{}",
        nodes(&workflow)
    );
    assert!(workflow["totals"]["tokens"].as_u64().unwrap() > 70_000);
    assert_eq!(gateway.read("env"), "expert big 65 {\"model\":\"big\"}\n");
    assert!(
        gateway.read("p__look.prompt").starts_with("look at tides")
            && gateway.read("bye.prompt").contains(r#""run_status":"done""#)
    );
    assert_eq!(gateway.column(&["workflow", "items", &id, "fan"], "status"), ["done", "skipped", "done"]);
    assert!(
        gateway.json(&["task", "list"]).is_empty() && gateway.column(&["board", "list"], "id") == ["default"]
    );
    gateway.run(&["verify"]);
}

#[tokio::test]
async fn amending_one_goal_reruns_exactly_that_node_and_its_descendants() {
    let gateway = Gateway::started();
    let _agents = gateway.agents(&[]);
    let fan = agent("fan", &["top"], json!({"fanout": {"items": [1, 2]}}));
    let id = gateway.launch(&json!({"nodes": [plain("top", &[]), plain("mid", &["top"]), fan, plain("low", &["mid"]), plain("end", &["low", "fan"])]}), &[]);
    gateway.settles(&id, "done");
    gateway.file("started", "");
    let patch = r#"{"nodes": {"mid": {"goal": "something else"}}}"#;
    assert_eq!(
        gateway.json(&["workflow", "diff", &id, "--patch", patch])[0]["will_rerun"],
        json!(["mid", "low", "end"])
    );
    assert_eq!(gateway.status(&id)["revision"], 1);
    gateway.run(&["workflow", "amend", &id, "--patch", patch]);
    gateway.settles(&id, "done");
    assert_eq!(gateway.starts(), ["end", "low", "mid"]);
    assert!(gateway.read("mid.prompt").starts_with("something else"));
    gateway.file("same.json", gateway.run(&["workflow", "export", &id]));
    assert_eq!(gateway.json(&["workflow", "amend", &id, "same.json"])[0]["diff"]["will_rerun"], json!([]));
    gateway.refuses(
        &["workflow", "amend", &id, "--patch", r#"{"nodes": {"mid": {"gaol": "x"}}}"#],
        "did you mean goal?",
    );
}

#[tokio::test]
async fn steering_reaches_a_live_agent_and_stop_and_kill_end_its_process() {
    let gateway = Gateway::started();
    let _agents = gateway.agents(&[]);
    gateway.script("a", r#"until [ -s "$RUNSTEAD_STEERING_FILE" ]; do sleep 0.02; done; runstead workflow inbox; runstead workflow inbox"#);
    gateway.script(
        "b",
        r#"trap 'echo ended >> "$OUT/b.ended"; exit' TERM; echo up >> "$OUT/b.up"; sleep 600 & wait"#,
    );
    let id = gateway.launch(&json!({"nodes": [plain("a", &[]), plain("b", &[])]}), &[]);
    gateway.has_started("a").await;
    gateway.run(&["workflow", "steer", &id, "a", "look", "left"]);
    until(async || nodes(&gateway.status(&id)).starts_with("a:done")).await;
    assert_eq!(gateway.node_output(&id, "a"), json!({"result": "owner: look left"}));
    gateway.written("b.up").await;
    gateway.refuses(&["purge", &format!("workflow/{id}")], "under way");
    gateway.run(&["workflow", "stop", &id]);
    gateway.written("b.ended").await;
    gateway.run(&["workflow", "resume", &id]);
    until(async || gateway.read("b.up").lines().count() == 2).await;
    gateway.run(&["workflow", "kill", &id, "b"]);
    until(async || gateway.read("b.ended").lines().count() == 2).await;
    assert_eq!(nodes(&gateway.settles(&id, "failed")), "a:done b:failed(killed)");
    gateway.script("b", "echo at last");
    gateway.run(&["workflow", "retry", &id, "b"]);
    let task = gateway.settles(&id, "done")["nodes"][1]["task_id"].as_str().unwrap().to_owned();
    assert!(gateway.run(&["task", "log", &task]).contains("at last"));
    gateway.refuses(&["task", "reopen", &task], "is an attempt at node b");
    until(async || gateway.output(&["purge", &format!("workflow/{id}")], b"").status.success()).await;
    assert!(gateway.json(&["workflow", "list"]).is_empty());
}

#[tokio::test]
async fn an_agent_cannot_answer_its_gate_or_change_its_own_workflow() {
    let gateway = Gateway::started();
    let _agents = gateway.agents(&[]);
    gateway.run(&["schedule", "create", "1h", "--task", "theirs"]);
    gateway.script(
        "a",
        r#"w="runstead workflow"; r=$RUNSTEAD_WORKFLOW
        { $w release $r ask yes; $w stop $r; $w amend $r --patch '{"name": "x"}'; runstead schedule remove theirs; } 2> "$OUT/refusals"
        runstead schedule create 1h --task later
        runstead task create follow-up > "$OUT/card"
        runstead task complete --result '{"by": "verdict"}'"#);
    let id = gateway.launch(&json!({"nodes": [plain("a", &[]), {"id": "ask", "type": "gate"}]}), &[]);
    assert_eq!(nodes(&gateway.settles(&id, "held")), "a:done ask:held");
    assert_eq!(gateway.read("refusals").matches("error:").count(), 4, "{}", gateway.read("refusals"));
    assert_eq!(
        (gateway.node_output(&id, "a"), gateway.column(&["task", "list"], "title")),
        (json!({"by": "verdict"}), vec!["follow-up".to_owned()])
    );
    gateway.script("", "runstead schedule create 1h --task again 2>&1");
    let scheduled = gateway.run(&["schedule", "run", "later"]);
    gateway.reaches(&scheduled, "blocked").await;
    assert!(gateway.run(&["task", "log", &scheduled]).contains("a schedule started this work"));
}

#[tokio::test]
async fn every_open_gate_is_in_the_inbox_and_a_held_workflow_is_read_without_loading_it() {
    let mut gateway = Gateway::unstarted();
    gateway.configure("unload_after_ms = 50");
    gateway.start();
    let ask = |id: &str| json!({"id": id, "type": "gate", "question": format!("{id}?\u{1b}[2J"), "options": ["ship", "wait"]});
    let id = gateway.launch(&json!({"name": "asks", "nodes": [ask("one"), ask("two")]}), &[]);
    until(async || gateway.metric("runstead_loaded_actors") == 0.0).await;
    let items = Value::from(gateway.json(&["inbox"]));
    assert_eq!(
        (each(&items, "kind"), gateway.column(&["workflow", "list", "--status", "held"], "id")),
        (vec!["gate".to_owned(); 2], vec![id.clone()])
    );
    assert!(!(gateway.run(&["inbox"]) + &gateway.run(&["workflow", "status", "asks"])).contains('\u{1b}'));
    assert!(gateway.run(&["workflow", "graph", &id]).contains(":::held"));
    assert_eq!(gateway.metric("runstead_loaded_actors"), 0.0);
    gateway.run(&["answer", &each(&items, "id")[1], "2"]);
    gateway.run(&["workflow", "release", &id[3..9], "one", "--other", "in", "my", "own", "words"]);
    gateway.settles(&id, "done");
    assert_eq!(
        ["one", "two"].map(|node| gateway.node_output(&id, node)["answer"].clone()),
        ["in my own words", "wait"]
    );
    assert!(gateway.json(&["inbox"]).is_empty());
}

#[tokio::test]
async fn launches_that_race_for_a_lane_start_one_workflow_and_ending_it_frees_the_lane() {
    let gateway = Gateway::started();
    let client = gateway.client().await;
    let graph =
        Some(workflow_spec::Graph::GraphJson(json!({"nodes": [{"id": "g", "type": "gate"}]}).to_string()));
    let request = RunWorkflowRequest {
        spec: Some(WorkflowSpec { graph, ..Default::default() }),
        lane_key: "deploy".into(),
        ..Default::default()
    };
    let mut ids = Vec::new();
    for _ in 0..6 {
        let launches: Vec<_> = join_all((0..8).map(|_| client.call(request.clone())))
            .await
            .into_iter()
            .map(Result::unwrap)
            .collect();
        let id = launches[0].workflow.clone().unwrap().id;
        assert_eq!(launches.iter().filter(|launch| !launch.deduped).count(), 1);
        assert!(
            !ids.contains(&id) && launches.iter().all(|launch| launch.workflow.as_ref().unwrap().id == id)
        );
        gateway.run(&["workflow", "stop", &id]);
        ids.push(id);
    }
    gateway.refuses(&["workflow", "resume", &ids[0]], "a newer run has taken the lane");
    let options = Some(CommandOptions { command_id: "once".into(), expected_seq: None });
    let again = RunWorkflowRequest { options, lane_key: String::new(), ..request };
    assert_eq!(
        client.call(again.clone()).await.unwrap().workflow,
        client.call(again).await.unwrap().workflow
    );
    assert_eq!(gateway.json(&["workflow", "list"]).len(), 7);
}

#[tokio::test]
async fn the_library_has_starters_and_takes_graphs_by_name_and_tag() {
    let gateway = Gateway::started();
    let starters = gateway.column(&["workflow", "library"], "name");
    assert_eq!(starters.len(), 5);
    for name in &starters {
        assert_eq!(gateway.json(&["workflow", "simulate", name]).pop().unwrap()["status"], "done");
    }
    gateway.file(
        "mine.json",
        json!({"nodes": [{"id": "e", "type": "echo", "output": "hello {run.who}"}], "result": "e"})
            .to_string(),
    );
    gateway.run(&[
        "workflow",
        "save",
        "mine.json",
        "--name",
        "research",
        "--tag",
        "risk:low",
        "--tag",
        "mine",
    ]);
    assert_eq!(
        gateway.column(&["workflow", "library", "--tag", "mine", "--tag", "risk:low"], "name"),
        ["research"]
    );
    gateway.refuses(&["workflow", "run", "research"], "--set who=");
    assert_eq!(
        gateway.json(&["workflow", "run", "general/research", "--set", "who=you", "--wait"])[0]["result"],
        "hello you"
    );
    gateway.run(&["workflow", "unsave", "research"]);
    assert_eq!(gateway.column(&["workflow", "library"], "starter"), ["true"; 5]);
    gateway.run(&["verify"]);
}

#[tokio::test]
async fn an_attempts_task_is_no_way_round_its_workflow() {
    let mut gateway = Gateway::started();
    let id = gateway.launch(
        &json!({"nodes": [plain("a", &[]), {"id": "g", "type": "gate", "wait": {"until_argv": ["false"]}}]}),
        &[],
    );
    let [node, probe] = [1, 2].map(|number| format!("{id}-{number}"));
    until(async || gateway.json(&["task", "list", "--board", "_default"]).len() == 2).await;
    for line in 0..40 {
        gateway.run(&["workflow", "steer", &id, "a", &format!("line {line}")]);
    }
    until(async || gateway.run(&["task", "prompt", &node]).matches("- line ").count() == 40).await;
    gateway.refuses(&["board", "set", "_defualt", "--max-running", "4"], "no board");
    let tokens =
        [["--permission", "read", "--permission", "write_tasks"], ["--tier", "operate", "--holder", "agent"]];
    let [weak, agent] =
        [0, 1].map(|at| gateway.run(&[&["token", "create", &format!("t{at}")], &tokens[at][..]].concat()));
    gateway.environment = vec![("RUNSTEAD_TOKEN", weak.into())];
    gateway.refuses(&["task", "complete", &node], "write_workflows");
    gateway.refuses(&["task", "comment", &node, "do otherwise"], "is an attempt");
    gateway.environment = vec![("RUNSTEAD_TOKEN", agent.into())];
    gateway.refuses(&["task", "complete", &probe], "only a person");
}

#[tokio::test]
async fn a_wait_for_a_workflow_ends_at_its_timeout_at_a_gate_and_at_the_end() {
    let gateway = Gateway::started();
    let gate = json!({"id": "ask", "type": "gate", "question": "Go on?", "after": ["first"]});
    let id = gateway.launch(&json!({"nodes": [plain("first", &[]), gate]}), &[]);
    let client = gateway.client().await;
    let status = async |timeout_ms| {
        let request = AwaitWorkflowRequest { workflow_id: id.clone(), timeout_ms };
        client.call(request).await.unwrap().workflow.unwrap().status()
    };
    assert_eq!(status(50).await, WorkflowStatus::Running);
    let _agents = gateway.agents(&[]);
    assert_eq!(status(0).await, WorkflowStatus::Held);
    let release = ReleaseGateRequest {
        workflow_id: id.clone(),
        node_id: "ask".into(),
        answer: "yes".into(),
        ..Default::default()
    };
    client.call(release).await.unwrap();
    assert_eq!(status(0).await, WorkflowStatus::Done);
}
