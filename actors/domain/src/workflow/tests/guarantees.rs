//! Tests of guarantees that users of other workflow engines have reported missing. Two more need a store, and
//! are in the end-to-end tests: that only what is logged is shown, and that recovery survives a crash.

use super::*;

#[test]
fn a_node_does_not_wait_for_an_unrelated_sibling() {
    let mut harness = Harness::of(&[
        plain_agent("slow", &[]),
        plain_agent("fast", &[]),
        plain_agent("next", &["fast"]),
        gate("ask", &["fast"], json!({})),
    ]);
    harness.finish(&["fast"]);
    assert_eq!(harness.nodes(), "slow:running fast:done next:running ask:held");
}

#[test]
fn gates_that_hold_together_are_answered_apart_and_a_late_answer_misses_the_next_hold() {
    let mut harness = Harness::of(&[gate("a", &[], json!({})), gate("b", &[], json!({}))]);
    let holds: Vec<_> = harness.state().gates().map(|gate| gate.hold_id).collect();
    assert!(holds.len() == 2 && holds[0] != holds[1] && harness.notices.len() == 2);
    harness.release("b", "two").unwrap();
    assert_eq!((harness.nodes(), harness.status()), ("a:held b:done".into(), WorkflowStatus::Held));
    assert_eq!(reason(harness.release("b", "again")), Some(Reason::AlreadyAnswered));
    harness.patch("a", json!({"question": "Another?"}));
    let late = ReleaseGateRequest {
        node_id: "a".into(),
        answer: "one".into(),
        hold_id: holds[0],
        ..Default::default()
    };
    assert_eq!(reason(harness.run(Command::ReleaseGate(late))), Some(Reason::AlreadyAnswered));
}

#[test]
fn a_node_after_uneven_branches_fires_once_when_all_have_settled() {
    let untaken = agent("untaken", &["a"], json!({"when": "out.a.go"}));
    let mut harness = Harness::of(&[
        plain_agent("a", &[]),
        untaken,
        plain_agent("beyond", &["untaken"]),
        plain_agent("b", &["a"]),
        plain_agent("c", &["b"]),
        plain_agent("end", &["a", "beyond", "c"]),
    ]);
    harness.finish(&["a", "b", "c", "end"]);
    assert_eq!(harness.dispatched, ["a", "b", "c", "end"]);
    assert_eq!(harness.nodes(), "a:done untaken:skipped beyond:skipped b:done c:done end:done");
}

#[test]
fn replaying_needs_no_rule_clock_or_cold_row() {
    let mut harness = Harness::of(&[
        agent("fan", &[], json!({"fanout": {"items": [1, 2]}})),
        gate("t", &["fan"], json!({"wait": {"wait_s": 9}})),
    ]);
    harness.finish(&["fan[1]", "fan[0]"]);
    let mut replayed = WorkflowState::default();
    for (event, seq) in harness.events.iter().zip(1..) {
        replayed.apply(
            event,
            &Stamp { seq, time: 987_654_321, author: &Author::default() },
            &mut Changes::default(),
        );
    }
    assert_eq!((&replayed, replayed.timer().unwrap().0), (harness.state(), 9_000_000));
}

#[test]
fn an_answer_that_comes_before_its_gate_is_refused_visibly() {
    let mut harness = Harness::of(&[plain_agent("a", &[]), gate("g", &["a"], json!({}))]);
    assert!(harness.release("g", "yes").unwrap_err().message.contains("has yet to open"));
}

#[test]
fn work_that_is_claimed_is_not_handed_out_again() {
    let mut harness =
        Harness::of(&[agent("fan", &[], json!({"fanout": {"items": [1, 2]}})), plain_agent("other", &[])]);
    let number = harness.task("fan[0]").0;
    harness.finish(&["fan[0]"]);
    harness.run(Command::Wake).unwrap();
    harness.resume().unwrap();
    harness.patch("other", json!({"timeout": 9999}));
    harness.run(Command::Ended { number, run: ended(RunOutcome::Crashed), output: String::new() }).unwrap();
    assert_eq!(harness.dispatched, ["fan[0]", "fan[1]", "other"]);
}

#[test]
fn settling_a_wait_a_race_or_a_workflow_settles_what_it_had_under_way() {
    let probing = gate("g", &[], json!({"wait": {"until_argv": ["ready"]}}));
    let mut harness =
        Harness::of(&[probing, agent("race", &[], json!({"fanout": {"items": [1, 2, 3], "quorum": 1}}))]);
    harness.release("g", "go").unwrap();
    harness.finish(&["race[1]"]);
    assert_eq!(
        (harness.status(), harness.live().len(), harness.state().timer().is_none()),
        (WorkflowStatus::Done, 0, true)
    );
}

#[test]
fn stopping_and_killing_work_during_a_back_off_and_retries_are_finite() {
    for halt in [|harness: &mut Harness| harness.stop(), |harness: &mut Harness| harness.kill("a")] {
        let mut harness = Harness::of(&[plain_agent("a", &[])]);
        harness.end("a", ended(RunOutcome::Failed), "");
        halt(&mut harness).unwrap();
        harness.sleep(1e6);
        assert!(harness.status().is_finished() && harness.dispatched.len() == 1);
    }
    for outcome in [
        RunOutcome::Failed,
        RunOutcome::Crashed,
        RunOutcome::RateLimited,
        RunOutcome::TimedOut,
        RunOutcome::Completed,
    ] {
        let mut harness = Harness::of(&[plain_agent("a", &[])]);
        for _ in 0..10 {
            for label in harness.live() {
                harness.end(&label, ended(outcome), "");
            }
            harness.sleep(300.0);
        }
        assert_eq!(harness.status(), WorkflowStatus::Failed, "{outcome:?}");
    }
}

/// This is one half of never hanging. `Harness::check` tests the other: a running workflow has a task or
/// a timer.
#[test]
fn every_task_has_a_cap_so_that_a_hung_attempt_comes_back() {
    let harness = Harness::of(&[
        agent("a", &[], json!({"timeout": 10})),
        gate("g", &[], json!({"wait": {"until_argv": ["x"], "every_s": 2}})),
    ]);
    let cap_ms = |label| harness.task(label).1.setup.as_ref().unwrap().max_runtime_ms;
    assert_eq!((cap_ms("a"), cap_ms("g")), (75_000, 63_000));
}

#[test]
fn an_agent_that_says_it_failed_has_failed_and_gaps_show() {
    let mut harness = Harness::of(&[
        plain_agent("a", &[]),
        plain_agent("b", &["a"]),
        agent("fan", &[], json!({"fanout": {"items": [1, 2, 3]}})),
    ]);
    harness.fail("a");
    harness.fail("fan[1]");
    harness.finish(&["fan[0]", "fan[2]"]);
    assert_eq!(
        (harness.nodes(), harness.status()),
        ("a:failed(declared_failure) b:pending fan:done".into(), WorkflowStatus::Failed)
    );
    assert_eq!(
        (&*harness.state().node("fan").unwrap().error, &harness.output("fan")["failed_items"]),
        ("1 of 3 items failed", &json!(1))
    );
    assert!(harness.notices[0].contains("ended as failed: a (declared_failure) failed"));
}
