//! Mistakes that users of other workflow engines have reported. Those that need a store are in the
//! end-to-end tests: showing only what is logged, and crashes during recovery.

use super::*;

#[test]
fn a_node_does_not_wait_for_an_unrelated_sibling() {
    let mut rig = Rig::of(&[
        plain("slow", &[]),
        plain("fast", &[]),
        plain("next", &["fast"]),
        gate("ask", &["fast"], json!({})),
    ]);
    rig.finish(&["fast"]);
    assert_eq!(rig.nodes(), "slow:running fast:done next:running ask:held");
}

#[test]
fn gates_that_hold_together_are_answered_apart_and_a_late_answer_misses_the_next_hold() {
    let mut rig = Rig::of(&[gate("a", &[], json!({})), gate("b", &[], json!({}))]);
    let holds: Vec<_> = rig.state().gates().map(|gate| gate.hold_id).collect();
    assert!(holds.len() == 2 && holds[0] != holds[1] && rig.notices.len() == 2);
    rig.release("b", "two").unwrap();
    assert_eq!((rig.nodes(), rig.status()), ("a:held b:done".into(), WorkflowStatus::Held));
    assert_eq!(reason(rig.release("b", "again")), Some(Reason::AlreadyAnswered));
    rig.patch("a", json!({"question": "Another?"}));
    let late = ReleaseGateRequest {
        node_id: "a".into(),
        answer: "one".into(),
        hold_id: holds[0],
        ..Default::default()
    };
    assert_eq!(reason(rig.run(Command::Release(late))), Some(Reason::AlreadyAnswered));
}

#[test]
fn a_node_after_uneven_branches_fires_once_when_all_have_settled() {
    let untaken = agent("untaken", &["a"], json!({"when": "out.a.go"}));
    let mut rig = Rig::of(&[
        plain("a", &[]),
        untaken,
        plain("beyond", &["untaken"]),
        plain("b", &["a"]),
        plain("c", &["b"]),
        plain("end", &["a", "beyond", "c"]),
    ]);
    rig.finish(&["a", "b", "c", "end"]);
    assert_eq!(rig.dispatched, ["a", "b", "c", "end"]);
    assert_eq!(rig.nodes(), "a:done untaken:skipped beyond:skipped b:done c:done end:done");
}

#[test]
fn replaying_needs_no_rule_clock_or_cold_row() {
    let mut rig = Rig::of(&[
        agent("fan", &[], json!({"fanout": {"items": [1, 2]}})),
        gate("t", &["fan"], json!({"wait": {"wait_s": 9}})),
    ]);
    rig.finish(&["fan[1]", "fan[0]"]);
    let mut replayed = WorkflowState::default();
    for (event, seq) in rig.events.iter().zip(1..) {
        replayed.apply(
            event,
            &Stamp { seq, time: 987_654_321, author: &Author::default() },
            &mut Changes::default(),
        );
    }
    assert_eq!((&replayed, replayed.timer().unwrap().0), (rig.state(), 9_000_000));
}

#[test]
fn an_answer_that_comes_before_its_gate_is_refused_visibly() {
    let mut rig = Rig::of(&[plain("a", &[]), gate("g", &["a"], json!({}))]);
    assert!(rig.release("g", "yes").unwrap_err().message.contains("has yet to open"));
}

#[test]
fn work_that_is_claimed_is_not_handed_out_again() {
    let mut rig = Rig::of(&[agent("fan", &[], json!({"fanout": {"items": [1, 2]}})), plain("other", &[])]);
    let number = rig.task("fan[0]").0;
    rig.finish(&["fan[0]"]);
    rig.run(Command::Wake).and_then(|()| rig.resume()).unwrap();
    rig.patch("other", json!({"timeout": 9999}));
    rig.run(Command::Ended { number, run: ended(RunOutcome::Crashed), output: String::new() }).unwrap();
    assert_eq!(rig.dispatched, ["fan[0]", "fan[1]", "other"]);
}

#[test]
fn settling_a_wait_a_race_or_a_run_settles_what_it_had_under_way() {
    let probing = gate("g", &[], json!({"wait": {"until_argv": ["ready"]}}));
    let mut rig =
        Rig::of(&[probing, agent("race", &[], json!({"fanout": {"items": [1, 2, 3], "quorum": 1}}))]);
    rig.release("g", "go").unwrap();
    rig.finish(&["race[1]"]);
    assert_eq!(
        (rig.status(), rig.live().len(), rig.state().timer().is_none()),
        (WorkflowStatus::Done, 0, true)
    );
}

#[test]
fn stopping_and_killing_work_during_a_back_off_and_retries_are_finite() {
    for halt in [|rig: &mut Rig| rig.stop(), |rig: &mut Rig| rig.kill("a")] {
        let mut rig = Rig::of(&[plain("a", &[])]);
        rig.end("a", ended(RunOutcome::Failed), "");
        halt(&mut rig).unwrap();
        rig.sleep(1e6);
        assert!(rig.status().is_finished() && rig.dispatched.len() == 1);
    }
    for outcome in [
        RunOutcome::Failed,
        RunOutcome::Crashed,
        RunOutcome::RateLimited,
        RunOutcome::TimedOut,
        RunOutcome::Completed,
    ] {
        let mut rig = Rig::of(&[plain("a", &[])]);
        for _ in 0..10 {
            rig.live().iter().for_each(|label| rig.end(label, ended(outcome), ""));
            rig.sleep(300.0);
        }
        assert_eq!(rig.status(), WorkflowStatus::Failed, "{outcome:?}");
    }
}

/// `Rig::check` holds every state of every test to the rest of this rule.
#[test]
fn every_task_has_a_cap_so_that_a_hung_attempt_comes_back() {
    let rig = Rig::of(&[
        agent("a", &[], json!({"timeout": 10})),
        gate("g", &[], json!({"wait": {"until_argv": ["x"], "every_s": 2}})),
    ]);
    let cap_ms = |label| rig.task(label).1.setup.as_ref().unwrap().max_runtime_ms;
    assert_eq!((cap_ms("a"), cap_ms("g")), (75_000, 63_000));
}

#[test]
fn an_agent_that_says_it_failed_has_failed_and_gaps_show() {
    let mut rig = Rig::of(&[
        plain("a", &[]),
        plain("b", &["a"]),
        agent("fan", &[], json!({"fanout": {"items": [1, 2, 3]}})),
    ]);
    rig.fail("a");
    rig.fail("fan[1]");
    rig.finish(&["fan[0]", "fan[2]"]);
    assert_eq!(
        (rig.nodes(), rig.status()),
        ("a:failed(declared_failure) b:pending fan:done".into(), WorkflowStatus::Failed)
    );
    assert_eq!(
        (&*rig.state().node("fan").unwrap().error, &rig.output("fan")["failed_items"]),
        ("1 of 3 items failed", &json!(1))
    );
    assert!(rig.notices[0].contains("ended as failed: a (declared_failure) failed"));
}
