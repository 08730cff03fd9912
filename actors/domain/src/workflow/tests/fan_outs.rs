//! Tests of fan-outs, their quorums and prechecks, and the nodes that consolidate them in batches.

use super::*;

fn fan(fan_out: Value) -> Value {
    agent("fan", &[], json!({"fanout": fan_out}))
}

#[test]
fn each_item_gets_its_goal_and_the_output_is_in_item_order() {
    let items = json!(["text", {"name": "N", "goal": "own {name}"}, {"item": "wins"}, 4]);
    let mut harness = Harness::new(
        json!({"item_concurrency": 3, "nodes": [fan(json!({"items": items, "goal": "{index}: {item}"}))]}),
    );
    let goal =
        |harness: &Harness, label| harness.prompt(label).split("\n\nYour current").next().unwrap().to_owned();
    assert_eq!(
        ["fan[0]", "fan[1]", "fan[2]"].map(|label| goal(&harness, label)),
        ["0: text", "do fan\n\nown N", "2: wins"]
    );
    assert_eq!(harness.live().len(), 3);
    harness.finish(&["fan[2]", "fan[3]", "fan[0]"]);
    harness.fail("fan[1]");
    let output = harness.output("fan");
    assert_eq!(output["items"], json!([{"from": "fan[0]"}, {"from": "fan[2]"}, {"from": "fan[3]"}]));
    assert_eq!(
        [&output["failed_items"], &output["cancelled_items"], &output["all_results"][1]["error_class"]],
        [&json!(1), &Value::Null, &json!("declared_failure")]
    );
}

#[test]
fn what_an_agent_wrote_is_never_a_template() {
    let mut harness = Harness::of(&[
        plain_agent("list", &[]),
        agent("fan", &["list"], json!({"goal": "{item.a}", "fanout": {"items_from": "list.all"}})),
    ]);
    harness.answer("list", json!({"all": [{"a": "{index}", "goal": "{a}"}]}));
    assert!(harness.prompt("fan[0]").starts_with("{index}\n\n{a}\n\n"));
}

#[test]
fn it_needs_a_majority_of_the_items_that_count() {
    let mut harness = Harness::of(&[fan(json!({"items": [0, 1]}))]);
    harness.finish(&["fan[0]"]);
    harness.fail("fan[1]");
    assert_eq!(
        (harness.nodes(), harness.output("fan")["items"].as_array().unwrap().len()),
        ("fan:failed(quorum)".into(), 1)
    );

    let mut harness =
        Harness::of(&[fan(json!({"items": [0, 1, 2], "precheck_argv": ["test", "-e", "{item}"]}))]);
    assert_eq!(harness.task("fan[0]").1.setup.as_ref().unwrap().command, ["test", "-e", "{item}"]);
    harness.end("fan[0]", ended(RunOutcome::Failed), "");
    harness.end("fan[1]", ended(RunOutcome::Completed), "");
    harness.end("fan[2]", ended(RunOutcome::SpawnFailed), "");
    assert_eq!(harness.task("fan[1]").1.kind(), TaskKind::Node);
    harness.finish(&["fan[1]"]);
    assert_eq!((harness.nodes(), &harness.output("fan")["skipped_items"]), ("fan:done".into(), &json!(2)));
}

#[test]
fn a_quorum_drains_and_then_cancels_the_rest() {
    let mut harness = Harness::new(
        json!({"item_concurrency": 3, "nodes": [fan(json!({"items": [0, 1, 2, 3, 4], "quorum": 1, "quorum_drain_s": 10}))]}),
    );
    harness.finish(&["fan[0]", "fan[2]"]);
    assert_eq!(harness.live(), ["fan[1]"]);
    harness.sleep(10.0);
    let output = harness.output("fan");
    let results = output["all_results"].as_array().unwrap();
    let statuses: Vec<_> = results.iter().map(|result| result["status"].as_str().unwrap()).collect();
    assert_eq!(
        (statuses.join(" "), harness.status()),
        ("done cancelled done cancelled cancelled".into(), WorkflowStatus::Done)
    );
}

#[test]
fn no_items_abort_the_workflow_unless_an_agent_stands_in() {
    for (on_fail, expected) in [
        ("skip", "fan:failed(fanout_empty) spare:pending"),
        ("spare", "fan:skipped(fanout_empty) spare:running"),
    ] {
        let fan = agent("fan", &["list"], json!({"on_fail": on_fail, "fanout": {"items_from": "list.all"}}));
        let harness = Harness::of(&[
            json!({"id": "list", "type": "echo", "output": {"all": []}}),
            fan,
            plain_agent("spare", &["list"]),
        ]);
        assert_eq!(harness.nodes(), format!("list:done {expected}"));
    }
}

#[test]
fn batches_are_consolidated_as_their_items_arrive() {
    let mut harness = Harness::of(&[
        fan(json!({"items": ["a", "b", "c", "d"]})),
        agent("sum", &["fan"], json!({"consolidate": {"from": "fan", "batch": 2}})),
    ]);
    harness.finish(&["fan[3]", "fan[1]"]);
    let prompt = harness.prompt("sum[0]");
    assert!(
        prompt.contains(r#"{"item":"d","output":{"from":"fan[3]"}}"#)
            && prompt.contains("### fan item 1")
            && !prompt.contains("item 0")
    );
    harness.finish(&["sum[0]", "fan[0]"]);
    assert_eq!(harness.live(), ["fan[2]"]);
    harness.fail("fan[2]");
    harness.finish(&["sum[1]"]);
    let output = harness.output("sum");
    assert_eq!(
        ["dispatched", "consolidated", "missing", "verdict"].map(|key| output[key].to_string()),
        ["4", "3", "[2]", "\"consolidated_partial\""]
    );
}

#[test]
fn finished_items_outlast_an_amendment_a_retry_and_a_stop() {
    let mut harness = Harness::of(&[fan(json!({"items": ["a", "b", "c"], "goal": "see {item}"}))]);
    harness.finish(&["fan[1]"]);
    harness.patch("fan", json!({"fanout": {"items": ["new", "a", "b", "c"], "goal": "see {item}"}}));
    assert_eq!(harness.live(), ["fan[0]", "fan[1]", "fan[3]"]);
    harness.finish(&["fan[0]"]);
    harness.stop().unwrap();
    harness.resume().unwrap();
    harness.finish(&["fan[1]"]);
    harness.fail("fan[3]");
    harness.retry("fan").unwrap();
    assert_eq!(harness.live(), ["fan[3]"]);
    harness.finish(&["fan[3]"]);
    assert_eq!(
        harness.output("fan")["items"],
        json!([{"from": "fan[0]"}, {"from": "fan[1]"}, {"from": "fan[1]"}, {"from": "fan[3]"}])
    );
    harness.patch("fan", json!({"context": "now with care"}));
    assert_eq!(harness.live().len(), 4);
}

#[test]
fn a_wide_fan_out_keeps_its_records_and_its_state_small() {
    let mut harness = Harness::of(&[
        plain_agent("list", &[]),
        agent("fan", &["list"], json!({"fanout": {"items_from": "list"}})),
    ]);
    harness.answer("list", json!(vec![0; 50_000]));
    assert_eq!((harness.live().len(), harness.state().attempts().count()), (8, 8));
    harness.retry("list").unwrap();
    harness.answer("list", json!(vec![0; 50_001]));
    assert_eq!(harness.nodes(), "list:done fan:failed(item_record)");
}

#[test]
fn a_failed_fan_out_fails_its_consolidator_and_one_that_met_its_quorum_can_run_again() {
    let sum = agent("sum", &["fan"], json!({"consolidate": {"from": "fan"}}));
    let mut harness = Harness::of(&[fan(json!({"items": [0, 1]})), sum, plain_agent("publish", &["sum"])]);
    harness.finish(&["fan[0]", "sum[0]"]);
    harness.fail("fan[1]");
    assert_eq!(harness.nodes(), "fan:failed(quorum) sum:failed(precondition) publish:pending");

    let mut harness = Harness::of(&[fan(json!({"items": [0, 1], "quorum": 1}))]);
    harness.finish(&["fan[0]"]);
    harness.retry("fan").unwrap();
    assert_eq!(harness.live().len(), 2);
}

#[test]
fn a_workflow_has_a_bound_on_its_attempts_that_starves_no_fan_out() {
    let nodes = Vec::from_iter(
        (0..4).map(|at| agent(&format!("n{at}"), &[], json!({"fanout": {"items": vec![0; 256]}}))),
    );
    assert_eq!(Harness::new(json!({"item_concurrency": 256, "nodes": nodes})).live().len(), 514);
}
