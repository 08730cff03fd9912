//! Tests of each type of node, and of conditions, joins, fallbacks and budgets.

use super::*;

#[test]
fn a_prompt_has_its_parts_in_order() {
    let schema = json!({"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}});
    let mut harness = Harness::of(&[
        gate("ask", &[], json!({})),
        json!({"id": "far", "type": "echo", "after": ["ask"], "output": {"x": null, "long": "é".repeat(13_000)}}),
        json!({"id": "near", "type": "echo", "after": ["far"], "output": "```"}),
        json!({"id": "silent", "type": "echo", "output": "unseen"}),
        agent("gone", &["far"], json!({"when": "false"})),
        agent(
            "a",
            &["near", "silent", "gone"],
            json!({"order_only": ["silent"], "inputs": ["far.x", "far.long", "gone"], "context": "CONTEXT", "schema": schema}),
        ),
    ]);
    harness
        .run(Command::SteerNode(SteerNodeRequest {
            node_id: "a".into(),
            text: "STEER".into(),
            ..Default::default()
        }))
        .unwrap();
    harness.release("ask", "sure").unwrap();
    harness.answer("a", json!({"n": "1"}));
    let parts = [
        "do a\n\nCONTEXT\n\nYour current directory",
        "## Inputs\n\n### near\n```json\n\"```\"\n```",
        "### ask\n```json\n{\"answer\":\"sure\"}",
        "### far.x\n```json\nnull",
        "[cut short: 1002 more characters]",
        "### gone\n```json\n{\"skipped\":\"gone\"",
        "## Steering\n\n- STEER",
        "## Required answer shape",
        "Required keys: n (integer).",
        "End your reply",
        "## Correction",
    ];
    let places = parts.map(|part| harness.prompt("a").find(part).unwrap_or_else(|| panic!("{part}")));
    assert!(places.is_sorted() && !harness.prompt("a").contains("unseen"));
}

#[test]
fn missing_values_fail_a_node_before_it_is_paid_for() {
    let mut harness = Harness::of(&[
        json!({"id": "a", "type": "echo", "output": {"x": null, "list": [1]}}),
        agent("input", &["a"], json!({"inputs": ["a.y"]})),
        agent("null", &["a"], json!({"requires": {"a": ["x"]}})),
        agent("fine", &["a"], json!({"requires": {"a": ["list.0"]}})),
        agent("unsure", &["a"], json!({"when": "out.a.x > 1"})),
        gate("timer", &["a"], json!({"when": "out.a.x > 1", "wait": {"wait_s": 1}})),
        gate(
            "person",
            &["a"],
            json!({"when": "out.a.x > 1", "options": ["go"], "default_option": "go", "hold_timeout": 1}),
        ),
    ]);
    harness.sleep(5.0);
    let failed = "input:failed(inputs) null:failed(precondition) fine:running unsure:failed(precondition) timer:failed(precondition)";
    assert_eq!(harness.nodes(), format!("a:done {failed} person:held"));
    assert!(harness.state().gates().next().unwrap().error.contains("None > 1"));
}

#[test]
fn a_false_condition_prunes_or_passes_and_a_bare_one_holds_unless_told_otherwise() {
    let nodes = [
        gate("pruned", &[], json!({"when": "false"})),
        plain_agent("dead", &["pruned"]),
        gate("passed", &[], json!({"when": "false", "on_skip": "pass"})),
        agent("quiet", &[], json!({"when": "false", "on_skip": "pass"})),
        plain_agent("revived", &["dead", "passed"]),
        gate("bare", &[], json!({"when": "true"})),
    ];
    let harness = Harness::of(&nodes);
    assert_eq!(
        harness.nodes(),
        "pruned:skipped dead:skipped passed:done quiet:done revived:running bare:held"
    );
    assert_eq!(
        (harness.output("passed"), harness.output("quiet")),
        (json!({"gate": "skipped", "when": "false"}), json!({"agent": "skipped"}))
    );
    let source = harness.source.clone().bound(&WorkflowSpec { pass_when_gates: true, ..Default::default() });
    let simulation =
        simulate(source.compile(Purpose::Launch).accept().unwrap().0, &Script::default()).unwrap();
    assert!(
        simulation.nodes[5].status() == NodeStatus::Done
            && !simulation.steps.iter().any(|step| matches!(step, Step::Question(_)))
    );
}

#[test]
fn holds_expire_timers_ring_and_probes_repeat_until_their_timeout() {
    let mut harness = Harness::of(&[
        gate("auto", &[], json!({"options": ["a", "b"], "default_option": "b", "hold_timeout": 10})),
        gate("patient", &[], json!({"hold_timeout": 10})),
        gate("long", &[], json!({"wait": {"wait_s": 7200}})),
        gate("probe", &[], json!({"wait": {"wait_s": 5, "until_argv": ["check", "it"], "every_s": 30}})),
        gate("never", &[], json!({"wait": {"until_argv": ["no"], "timeout_s": 20}})),
    ]);
    assert_eq!(harness.live(), ["never"]);
    harness.sleep(5.0);
    assert_eq!(harness.task("probe").1.setup.as_ref().unwrap().command, ["check", "it"]);
    harness.end("probe", ended(RunOutcome::Failed), "");
    harness.sleep(29.0);
    assert!(harness.live().is_empty());
    harness.sleep(1.0);
    harness.end("probe", ended(RunOutcome::Completed), &"é".repeat(500));
    harness.sleep(7200.0);
    assert_eq!(harness.nodes(), "auto:done patient:held long:done probe:done never:failed(timeout)");
    assert_eq!(harness.output("auto"), json!({"answer": "b", "_machine": "auto_release"}));
    assert_eq!(harness.output("long"), json!({"answer": "timer", "waited_s": 7200.0}));
    assert_eq!(harness.output("never"), json!({"answer": null, "wait": "timeout"}));
    let checked = json!({"answer": "check", "attempt": 2, "waited_s": 35.0, "last_exit": 0, "stdout_tail": "é".repeat(400), "stderr_tail": ""});
    assert_eq!(harness.output("probe"), checked);
}

#[test]
fn joins_take_what_is_live() {
    let join = |id: &str, after: &[&str], wait: &str, keys: Value| json!({"id": id, "type": "join", "after": after, "wait": wait, "keys": keys});
    let mut harness = Harness::of(&[
        plain_agent("a", &[]),
        plain_agent("b", &[]),
        plain_agent("stranded", &["b"]),
        agent("off", &[], json!({"when": "false"})),
        join("first", &["a", "b"], "any", json!({"z": "a.from", "y": "b"})),
        join("all", &["a", "off"], "terminal", json!({"z": "a.from", "off": "off", "m": "a"})),
        join("lacking", &["a"], "terminal", json!({"x": "a.x"})),
        join("broken", &["a", "stranded"], "terminal", json!({"x": "a"})),
    ]);
    harness.finish(&["a"]);
    assert_eq!((harness.live(), harness.output("first")), (vec!["b".to_owned()], json!({"z": "a"})));
    assert_eq!(harness.output("all").to_string(), r#"{"m":{"from":"a"},"z":"a"}"#);
    harness.fail("b");
    assert!(harness.nodes().ends_with("lacking:failed(precondition) broken:failed(precondition)"));
}

#[test]
fn a_join_fails_rather_than_store_an_output_that_is_too_deep_to_read_back() {
    let join =
        json!({"id": "join", "type": "join", "after": ["a"], "wait": "terminal", "keys": {"all": "a"}});
    let mut harness = Harness::of(&[plain_agent("a", &[]), join]);
    let mut answer = json!({});
    for _ in 1..limits::OUTPUT_DEPTH {
        answer = json!({"inner": answer});
    }
    harness.answer("a", answer);
    assert_eq!(harness.nodes(), "a:done join:failed(item_record)");
}

#[test]
fn a_partial_parent_needs_leave_unless_it_only_read_and_left_nothing() {
    let mut harness = Harness::of(&[
        plain_agent("a", &[]),
        plain_agent("strict", &["a"]),
        agent("lenient", &["a"], json!({"after_partial": true})),
        agent("read", &[], json!({"shape": "recon"})),
        plain_agent("after_read", &["read"]),
        agent("half_read", &[], json!({"shape": "recon", "harvest_policy": "validate"})),
        plain_agent("after_half", &["half_read"]),
        agent("valid", &[], json!({"harvest_policy": "validate"})),
    ]);
    for (label, answer) in [
        ("valid", json!({})),
        ("half_read", json!({"remaining": ["more"]})),
        ("a", json!({})),
        ("read", json!({})),
    ] {
        harness.end(label, ended(RunOutcome::TimedOut), &fenced(&answer));
    }
    let expected = "a:partial(timeout) strict:failed(precondition) lenient:running read:partial(timeout) after_read:running \
                    half_read:partial(timeout) after_half:failed(precondition) valid:done";
    assert_eq!(harness.nodes(), expected);
}

#[test]
fn an_ordering_passes_through_a_failure_to_the_node_before_it() {
    let ordered = |id: &str, after: &[&str], on: &str| agent(id, after, json!({"order_only": [on]}));
    let mut harness = Harness::of(&[
        plain_agent("first", &[]),
        plain_agent("data", &[]),
        ordered("second", &["first", "data"], "first"),
        ordered("third", &["second"], "second"),
    ]);
    harness.fail("data");
    assert_eq!(harness.live(), ["first"]);
    harness.finish(&["first", "third"]);
    assert_eq!(
        (harness.nodes(), harness.status()),
        ("first:done data:failed(declared_failure) second:pending third:done".into(), WorkflowStatus::Failed)
    );
}

#[test]
fn a_fallback_runs_only_on_failure() {
    let nodes = [
        agent("a", &[], json!({"on_fail": "spare"})),
        plain_agent("spare", &[]),
        plain_agent("end", &["a", "spare"]),
    ];
    let mut lucky = Harness::of(&nodes);
    let mut unlucky = Harness::of(&nodes);
    lucky.finish(&["a", "end"]);
    assert_eq!(lucky.nodes(), "a:done spare:skipped end:done");
    unlucky.fail("a");
    assert!(
        unlucky
            .prompt("spare")
            .contains(r#""caught_error":"cannot","caught_error_class":"declared_failure""#)
    );
    unlucky.finish(&["spare", "end"]);
    assert_eq!(
        (unlucky.nodes(), unlucky.status()),
        ("a:skipped(declared_failure) spare:done end:done".into(), WorkflowStatus::Done)
    );
}

#[test]
fn an_abort_lets_live_work_finish_and_then_the_exit_node_hears_of_it() {
    let nodes = [
        agent("a", &[], json!({"on_fail": "abort"})),
        plain_agent("live", &[]),
        plain_agent("next", &["live"]),
        gate("g", &[], json!({})),
        plain_agent("bye", &[]),
    ];
    let mut harness = Harness::new(json!({"nodes": nodes, "on_exit": "bye"}));
    harness.fail("a");
    harness.finish(&["live"]);
    assert!(
        harness.prompt("bye").contains(
            r#"{"run_status":"failed","failed_node_ids":["a"],"error_classes":["declared_failure"]}"#
        )
    );
    assert_eq!(harness.status(), WorkflowStatus::Running);
    harness.end("bye", ended(RunOutcome::Failed), "");
    assert_eq!(
        harness.nodes(),
        "a:failed(declared_failure) live:done next:pending g:pending bye:failed(unknown)"
    );
    assert_eq!(harness.state().workflow().error, "a (declared_failure) failed, which aborted the run");
}

#[test]
fn concurrency_and_budgets_bound_what_starts() {
    let costly = || Run {
        report: Some(RunReport { tokens: Some(40), ..Default::default() }),
        ..ended(RunOutcome::Completed)
    };
    let mut harness = Harness::new(
        json!({"concurrency": 1, "budget": {"tokens": 100}, "nodes": [plain_agent("a", &[]), plain_agent("b", &[]), plain_agent("c", &[])]}),
    );
    assert_eq!(harness.live(), ["a"]);
    harness.end("a", costly(), "ok");
    harness.end("b", costly(), "ok");
    assert_eq!(
        (harness.nodes(), harness.status()),
        ("a:done b:done c:pending".into(), WorkflowStatus::Partial)
    );
    assert_eq!(reason(harness.resume()), Some(Reason::WrongState));
    harness.amend_with(amendment::Graph::PatchJson(r#"{"budget": {"tokens": 200}}"#.into())).unwrap();
    harness.finish(&["c"]);
    assert_eq!((harness.status(), harness.dispatched.len()), (WorkflowStatus::Done, 3));

    let fan = agent("fan", &[], json!({"budget": {"tokens": 100}, "fanout": {"items": [0, 1, 2, 3]}}));
    let mut harness = Harness::new(json!({"item_concurrency": 1, "nodes": [fan]}));
    harness.end("fan[0]", costly(), "ok");
    harness.end("fan[1]", costly(), "ok");
    assert_eq!(harness.nodes(), "fan:failed(budget_exhausted)");
    harness.patch("fan", json!({"budget": null}));
    assert_eq!(harness.live(), ["fan[2]"]);
}

#[test]
fn an_output_that_cannot_be_decoded_fails_the_node_that_reads_it() {
    let mut harness = Harness::of(&[
        plain_agent("a", &[]),
        plain_agent("slow", &[]),
        plain_agent("reader", &["a", "slow"]),
    ]);
    harness.finish(&["a"]);
    harness.host.found.rows.insert(keys::output("a"), "{broken".into());
    assert!(harness.host.output("a").is_err());
    harness.finish(&["slow"]);
    assert_eq!(harness.nodes(), "a:done slow:done reader:failed(inputs)");
}

#[test]
fn an_output_that_is_missing_from_the_store_fails_the_node_that_reads_it() {
    let mut harness = Harness::of(&[
        plain_agent("a", &[]),
        plain_agent("slow", &[]),
        plain_agent("reader", &["a", "slow"]),
    ]);
    harness.finish(&["a"]);
    harness.host.found.rows.remove(&keys::output("a"));
    harness.finish(&["slow"]);
    assert_eq!(harness.nodes(), "a:done slow:done reader:failed(inputs)");
}

#[test]
fn a_workflow_whose_graph_cannot_be_decoded_does_not_end_as_done() {
    let mut harness = Harness::of(&[plain_agent("a", &[])]);
    let mut rows = harness.state().rows();
    rows.iter_mut().find(|row| row.key == "graph").unwrap().text = "{broken".into();
    harness.host.state = WorkflowState::from_rows(rows);
    assert_eq!(reason(harness.host.execute(Command::Wake)), Some(Reason::Corrupt));
}
