use super::*;

#[test]
fn a_prompt_has_its_parts_in_order() {
    let schema = json!({"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}});
    let mut rig = Rig::of(&[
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
    rig.run(Command::Steer(SteerNodeRequest {
        node_id: "a".into(),
        text: "STEER".into(),
        ..Default::default()
    }))
    .unwrap();
    rig.release("ask", "sure").unwrap();
    rig.answer("a", json!({"n": "1"}));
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
    let places = parts.map(|part| rig.prompt("a").find(part).unwrap_or_else(|| panic!("{part}")));
    assert!(places.is_sorted() && !rig.prompt("a").contains("unseen"));
}

#[test]
fn missing_values_fail_a_node_before_it_is_paid_for() {
    let mut rig = Rig::of(&[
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
    rig.sleep(5.0);
    let failed = "input:failed(inputs) null:failed(precondition) fine:running unsure:failed(precondition) timer:failed(precondition)";
    assert_eq!(rig.nodes(), format!("a:done {failed} person:held"));
    assert!(rig.state().gates().next().unwrap().error.contains("None > 1"));
}

#[test]
fn a_false_condition_prunes_or_passes_and_a_bare_one_holds_unless_told_otherwise() {
    let nodes = [
        gate("pruned", &[], json!({"when": "false"})),
        plain("dead", &["pruned"]),
        gate("passed", &[], json!({"when": "false", "on_skip": "pass"})),
        agent("quiet", &[], json!({"when": "false", "on_skip": "pass"})),
        plain("revived", &["dead", "passed"]),
        gate("bare", &[], json!({"when": "true"})),
    ];
    let rig = Rig::of(&nodes);
    assert_eq!(rig.nodes(), "pruned:skipped dead:skipped passed:done quiet:done revived:running bare:held");
    assert_eq!(
        (rig.output("passed"), rig.output("quiet")),
        (json!({"gate": "skipped", "when": "false"}), json!({"agent": "skipped"}))
    );
    let source = rig.source.clone().bound(&WorkflowSpec { pass_when_gates: true, ..Default::default() });
    let walk = simulate(source.compile(Purpose::Launch).accept().unwrap().0, &Script::default()).unwrap();
    assert!(
        walk.nodes[5].status() == NodeStatus::Done
            && !walk.steps.iter().any(|step| matches!(step, Step::Question(_)))
    );
}

#[test]
fn holds_expire_timers_ring_and_probes_repeat_until_their_timeout() {
    let mut rig = Rig::of(&[
        gate("auto", &[], json!({"options": ["a", "b"], "default_option": "b", "hold_timeout": 10})),
        gate("patient", &[], json!({"hold_timeout": 10})),
        gate("long", &[], json!({"wait": {"wait_s": 7200}})),
        gate("probe", &[], json!({"wait": {"wait_s": 5, "until_argv": ["check", "it"], "every_s": 30}})),
        gate("never", &[], json!({"wait": {"until_argv": ["no"], "timeout_s": 20}})),
    ]);
    assert_eq!(rig.live(), ["never"]);
    rig.sleep(5.0);
    assert_eq!(rig.task("probe").1.setup.as_ref().unwrap().command, ["check", "it"]);
    rig.end("probe", ended(RunOutcome::Failed), "");
    rig.sleep(29.0);
    assert!(rig.live().is_empty());
    rig.sleep(1.0);
    rig.end("probe", ended(RunOutcome::Completed), &"é".repeat(500));
    rig.sleep(7200.0);
    assert_eq!(rig.nodes(), "auto:done patient:held long:done probe:done never:failed(timeout)");
    assert_eq!(rig.output("auto"), json!({"answer": "b", "_machine": "auto_release"}));
    assert_eq!(rig.output("long"), json!({"answer": "timer", "waited_s": 7200.0}));
    assert_eq!(rig.output("never"), json!({"answer": null, "wait": "timeout"}));
    let checked = json!({"answer": "check", "attempt": 2, "waited_s": 35.0, "last_exit": 0, "stdout_tail": "é".repeat(400), "stderr_tail": ""});
    assert_eq!(rig.output("probe"), checked);
}

#[test]
fn joins_take_what_is_live() {
    let join = |id: &str, after: &[&str], wait: &str, keys: Value| json!({"id": id, "type": "join", "after": after, "wait": wait, "keys": keys});
    let mut rig = Rig::of(&[
        plain("a", &[]),
        plain("b", &[]),
        plain("stranded", &["b"]),
        agent("off", &[], json!({"when": "false"})),
        join("first", &["a", "b"], "any", json!({"z": "a.from", "y": "b"})),
        join("all", &["a", "off"], "terminal", json!({"z": "a.from", "off": "off", "m": "a"})),
        join("lacking", &["a"], "terminal", json!({"x": "a.x"})),
        join("broken", &["a", "stranded"], "terminal", json!({"x": "a"})),
    ]);
    rig.finish(&["a"]);
    assert_eq!((rig.live(), rig.output("first")), (vec!["b".to_owned()], json!({"z": "a"})));
    assert_eq!(rig.output("all").to_string(), r#"{"m":{"from":"a"},"z":"a"}"#);
    rig.fail("b");
    assert!(rig.nodes().ends_with("lacking:failed(precondition) broken:failed(precondition)"));
}

#[test]
fn a_partial_parent_needs_leave_unless_it_only_read_and_left_nothing() {
    let mut rig = Rig::of(&[
        plain("a", &[]),
        plain("strict", &["a"]),
        agent("lenient", &["a"], json!({"after_partial": true})),
        agent("read", &[], json!({"shape": "recon"})),
        plain("after_read", &["read"]),
        agent("half_read", &[], json!({"shape": "recon", "harvest_policy": "validate"})),
        plain("after_half", &["half_read"]),
        agent("valid", &[], json!({"harvest_policy": "validate"})),
    ]);
    for (label, answer) in [
        ("valid", json!({})),
        ("half_read", json!({"remaining": ["more"]})),
        ("a", json!({})),
        ("read", json!({})),
    ] {
        rig.end(label, ended(RunOutcome::TimedOut), &fenced(&answer));
    }
    let expected = "a:partial(timeout) strict:failed(precondition) lenient:running read:partial(timeout) after_read:running \
                    half_read:partial(timeout) after_half:failed(precondition) valid:done";
    assert_eq!(rig.nodes(), expected);
}

#[test]
fn an_ordering_passes_through_a_failure_to_the_node_before_it() {
    let ordered = |id: &str, after: &[&str], on: &str| agent(id, after, json!({"order_only": [on]}));
    let mut rig = Rig::of(&[
        plain("first", &[]),
        plain("data", &[]),
        ordered("second", &["first", "data"], "first"),
        ordered("third", &["second"], "second"),
    ]);
    rig.fail("data");
    assert_eq!(rig.live(), ["first"]);
    rig.finish(&["first", "third"]);
    assert_eq!(
        (rig.nodes(), rig.status()),
        ("first:done data:failed(declared_failure) second:pending third:done".into(), WorkflowStatus::Failed)
    );
}

#[test]
fn a_fallback_runs_only_on_failure() {
    let nodes =
        [agent("a", &[], json!({"on_fail": "spare"})), plain("spare", &[]), plain("end", &["a", "spare"])];
    let (mut lucky, mut unlucky) = (Rig::of(&nodes), Rig::of(&nodes));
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
        plain("live", &[]),
        plain("next", &["live"]),
        gate("g", &[], json!({})),
        plain("bye", &[]),
    ];
    let mut rig = Rig::new(json!({"nodes": nodes, "on_exit": "bye"}));
    rig.fail("a");
    rig.finish(&["live"]);
    assert!(
        rig.prompt("bye").contains(
            r#"{"run_status":"failed","failed_node_ids":["a"],"error_classes":["declared_failure"]}"#
        )
    );
    assert_eq!(rig.status(), WorkflowStatus::Running);
    rig.end("bye", ended(RunOutcome::Failed), "");
    assert_eq!(
        rig.nodes(),
        "a:failed(declared_failure) live:done next:pending g:pending bye:failed(unknown)"
    );
    assert_eq!(rig.state().workflow().error, "a (declared_failure) failed, which aborted the run");
}

#[test]
fn concurrency_and_budgets_bound_what_starts() {
    let costly = || Run {
        report: Some(RunReport { tokens: Some(40), ..Default::default() }),
        ..ended(RunOutcome::Completed)
    };
    let mut rig = Rig::new(
        json!({"concurrency": 1, "budget": {"tokens": 100}, "nodes": [plain("a", &[]), plain("b", &[]), plain("c", &[])]}),
    );
    assert_eq!(rig.live(), ["a"]);
    ["a", "b"].iter().for_each(|label| rig.end(label, costly(), "ok"));
    assert_eq!((rig.nodes(), rig.status()), ("a:done b:done c:pending".into(), WorkflowStatus::Partial));
    assert_eq!(reason(rig.resume()), Some(Reason::WrongState));
    rig.amend_with(amendment::Graph::PatchJson(r#"{"budget": {"tokens": 200}}"#.into())).unwrap();
    rig.finish(&["c"]);
    assert_eq!((rig.status(), rig.dispatched.len()), (WorkflowStatus::Done, 3));

    let fan = agent("fan", &[], json!({"budget": {"tokens": 100}, "fanout": {"items": [0, 1, 2, 3]}}));
    let mut rig = Rig::new(json!({"item_concurrency": 1, "nodes": [fan]}));
    ["fan[0]", "fan[1]"].iter().for_each(|label| rig.end(label, costly(), "ok"));
    assert_eq!(rig.nodes(), "fan:failed(budget_exhausted)");
    rig.patch("fan", json!({"budget": null}));
    assert_eq!(rig.live(), ["fan[2]"]);
}
