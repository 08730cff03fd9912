use super::*;

fn fan(fan_out: Value) -> Value {
    agent("fan", &[], json!({"fanout": fan_out}))
}

#[test]
fn each_item_gets_its_goal_and_the_output_is_in_item_order() {
    let items = json!(["text", {"name": "N", "goal": "own {name}"}, {"item": "wins"}, 4]);
    let mut rig = Rig::new(
        json!({"item_concurrency": 3, "nodes": [fan(json!({"items": items, "goal": "{index}: {item}"}))]}),
    );
    let goal = |rig: &Rig, label| rig.prompt(label).split("\n\nYour current").next().unwrap().to_owned();
    assert_eq!(
        ["fan[0]", "fan[1]", "fan[2]"].map(|label| goal(&rig, label)),
        ["0: text", "do fan\n\nown N", "2: wins"]
    );
    assert_eq!(rig.live().len(), 3);
    rig.finish(&["fan[2]", "fan[3]", "fan[0]"]);
    rig.fail("fan[1]");
    let output = rig.output("fan");
    assert_eq!(output["items"], json!([{"from": "fan[0]"}, {"from": "fan[2]"}, {"from": "fan[3]"}]));
    assert_eq!(
        [&output["failed_items"], &output["cancelled_items"], &output["all_results"][1]["error_class"]],
        [&json!(1), &Value::Null, &json!("declared_failure")]
    );
}

#[test]
fn what_an_agent_wrote_is_never_a_template() {
    let mut rig = Rig::of(&[
        plain("list", &[]),
        agent("fan", &["list"], json!({"goal": "{item.a}", "fanout": {"items_from": "list.all"}})),
    ]);
    rig.answer("list", json!({"all": [{"a": "{index}", "goal": "{a}"}]}));
    assert!(rig.prompt("fan[0]").starts_with("{index}\n\n{a}\n\n"));
}

#[test]
fn it_needs_a_majority_of_the_items_that_count() {
    let mut rig = Rig::of(&[fan(json!({"items": [0, 1]}))]);
    rig.finish(&["fan[0]"]);
    rig.fail("fan[1]");
    assert_eq!(
        (rig.nodes(), rig.output("fan")["items"].as_array().unwrap().len()),
        ("fan:failed(quorum)".into(), 1)
    );

    let mut rig = Rig::of(&[fan(json!({"items": [0, 1, 2], "precheck_argv": ["test", "-e", "{item}"]}))]);
    assert_eq!(rig.task("fan[0]").1.setup.as_ref().unwrap().command, ["test", "-e", "{item}"]);
    [RunOutcome::Failed, RunOutcome::Completed, RunOutcome::SpawnFailed]
        .iter()
        .zip(0..)
        .for_each(|(outcome, at)| rig.end(&format!("fan[{at}]"), ended(*outcome), ""));
    assert_eq!(rig.task("fan[1]").1.kind(), TaskKind::Node);
    rig.finish(&["fan[1]"]);
    assert_eq!((rig.nodes(), &rig.output("fan")["skipped_items"]), ("fan:done".into(), &json!(2)));
}

#[test]
fn a_quorum_drains_and_then_cancels_the_rest() {
    let mut rig = Rig::new(
        json!({"item_concurrency": 3, "nodes": [fan(json!({"items": [0, 1, 2, 3, 4], "quorum": 1, "quorum_drain_s": 10}))]}),
    );
    rig.finish(&["fan[0]", "fan[2]"]);
    assert_eq!(rig.live(), ["fan[1]"]);
    rig.sleep(10.0);
    let statuses = Vec::from_iter(
        rig.output("fan")["all_results"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["status"].as_str().unwrap().to_owned()),
    );
    assert_eq!(
        (statuses.join(" "), rig.status()),
        ("done cancelled done cancelled cancelled".into(), WorkflowStatus::Done)
    );
}

#[test]
fn no_items_abort_the_run_unless_an_agent_stands_in() {
    for (on_fail, expected) in [
        ("skip", "fan:failed(fanout_empty) spare:pending"),
        ("spare", "fan:skipped(fanout_empty) spare:running"),
    ] {
        let fan = agent("fan", &["list"], json!({"on_fail": on_fail, "fanout": {"items_from": "list.all"}}));
        let rig = Rig::of(&[
            json!({"id": "list", "type": "echo", "output": {"all": []}}),
            fan,
            plain("spare", &["list"]),
        ]);
        assert_eq!(rig.nodes(), format!("list:done {expected}"));
    }
}

#[test]
fn batches_are_consolidated_as_their_items_arrive() {
    let mut rig = Rig::of(&[
        fan(json!({"items": ["a", "b", "c", "d"]})),
        agent("sum", &["fan"], json!({"consolidate": {"from": "fan", "batch": 2}})),
    ]);
    rig.finish(&["fan[3]", "fan[1]"]);
    let prompt = rig.prompt("sum[0]");
    assert!(
        prompt.contains(r#"{"item":"d","output":{"from":"fan[3]"}}"#)
            && prompt.contains("### fan item 1")
            && !prompt.contains("item 0")
    );
    rig.finish(&["sum[0]", "fan[0]"]);
    assert_eq!(rig.live(), ["fan[2]"]);
    rig.fail("fan[2]");
    rig.finish(&["sum[1]"]);
    let output = rig.output("sum");
    assert_eq!(
        ["dispatched", "consolidated", "missing", "verdict"].map(|key| output[key].to_string()),
        ["4", "3", "[2]", "\"consolidated_partial\""]
    );
}

#[test]
fn finished_items_outlast_an_amendment_a_retry_and_a_stop() {
    let mut rig = Rig::of(&[fan(json!({"items": ["a", "b", "c"], "goal": "see {item}"}))]);
    rig.finish(&["fan[1]"]);
    rig.patch("fan", json!({"fanout": {"items": ["new", "a", "b", "c"], "goal": "see {item}"}}));
    assert_eq!(rig.live(), ["fan[0]", "fan[1]", "fan[3]"]);
    rig.finish(&["fan[0]"]);
    rig.stop().and_then(|()| rig.resume()).unwrap();
    rig.finish(&["fan[1]"]);
    rig.fail("fan[3]");
    rig.retry("fan").unwrap();
    assert_eq!(rig.live(), ["fan[3]"]);
    rig.finish(&["fan[3]"]);
    assert_eq!(
        rig.output("fan")["items"],
        json!([{"from": "fan[0]"}, {"from": "fan[1]"}, {"from": "fan[1]"}, {"from": "fan[3]"}])
    );
    rig.patch("fan", json!({"context": "now with care"}));
    assert_eq!(rig.live().len(), 4);
}

#[test]
fn a_wide_fan_out_keeps_its_records_and_its_state_small() {
    let mut rig =
        Rig::of(&[plain("list", &[]), agent("fan", &["list"], json!({"fanout": {"items_from": "list"}}))]);
    rig.answer("list", json!(vec![0; 50_000]));
    assert_eq!((rig.live().len(), rig.state().attempts().count()), (8, 8));
    rig.retry("list").unwrap();
    rig.answer("list", json!(vec![0; 50_001]));
    assert_eq!(rig.nodes(), "list:done fan:failed(item_record)");
}

#[test]
fn a_failed_fan_out_fails_its_consolidator_and_one_that_met_its_quorum_can_run_again() {
    let sum = agent("sum", &["fan"], json!({"consolidate": {"from": "fan"}}));
    let mut rig = Rig::of(&[fan(json!({"items": [0, 1]})), sum, plain("publish", &["sum"])]);
    rig.finish(&["fan[0]", "sum[0]"]);
    rig.fail("fan[1]");
    assert_eq!(rig.nodes(), "fan:failed(quorum) sum:failed(precondition) publish:pending");

    let mut rig = Rig::of(&[fan(json!({"items": [0, 1], "quorum": 1}))]);
    rig.finish(&["fan[0]"]);
    rig.retry("fan").unwrap();
    assert_eq!(rig.live().len(), 2);
}

#[test]
fn a_run_has_a_bound_on_its_attempts_that_starves_no_fan_out() {
    let nodes = Vec::from_iter(
        (0..4).map(|at| agent(&format!("n{at}"), &[], json!({"fanout": {"items": vec![0; 256]}}))),
    );
    assert_eq!(Rig::new(json!({"item_concurrency": 256, "nodes": nodes})).live().len(), 514);
}
