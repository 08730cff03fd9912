//! Tests of amending, stopping, resuming, steering, killing and retrying.

use super::*;

fn diamond() -> Harness {
    Harness::of(&[
        plain_agent("top", &[]),
        plain_agent("left", &["top"]),
        plain_agent("right", &["top"]),
        gate("ask", &["left"], json!({})),
        plain_agent("end", &["ask", "right"]),
    ])
}

#[test]
fn an_amendment_reruns_the_changed_node_and_its_descendants_only() {
    let mut harness = diamond();
    harness.finish(&["top", "left", "right"]);
    harness.release("ask", "yes").unwrap();
    harness.finish(&["end"]);
    assert_eq!(harness.patch("left", json!({"max_turns": 3, "timeout": 9})).unchanged.len(), 5);
    assert_eq!((harness.status(), harness.notices.len()), (WorkflowStatus::Done, 2));
    let diff = harness.patch("left", json!({"goal": "otherwise"}));
    assert_eq!(
        [diff.changed, diff.will_rerun, diff.unchanged],
        [vec!["left"], vec!["left", "ask", "end"], vec!["top", "right"]]
    );
    harness.finish(&["left"]);
    harness.release("ask", "again").unwrap();
    harness.finish(&["end"]);
    assert_eq!(harness.dispatched[4..], ["left", "end"]);
}

#[test]
fn an_amendment_leaves_unchanged_running_nodes_alone() {
    let mut harness = diamond();
    harness.finish(&["top"]);
    let right = harness.task("right").0;
    assert_eq!(harness.patch("left", json!({"model": "other"})).will_reset_running, ["left"]);
    let whole =
        json!({"nodes": [plain_agent("new", &[]), plain_agent("top", &[]), plain_agent("right", &["top"])]});
    let diff = harness.amend_with(amendment::Graph::GraphJson(whole.to_string())).unwrap();
    assert_eq!([diff.added, diff.removed], [vec!["new"], vec!["left", "ask", "end"]]);
    assert_eq!(
        (harness.task("right").0, harness.nodes()),
        (right, "new:running top:done right:running".into())
    );
    let stale = Command::Amend {
        graph: Arc::new(harness.source.compile(Purpose::Launch).accept().unwrap().0),
        revision: 1,
    };
    assert_eq!(reason(harness.run(stale)), Some(Reason::SeqMismatch));
}

#[test]
fn raising_a_failed_nodes_limit_tries_it_again() {
    let mut harness = Harness::of(&[agent("a", &[], json!({"timeout": 10})), plain_agent("b", &[])]);
    harness.end("a", ended(RunOutcome::TimedOut), "");
    harness.finish(&["b"]);
    harness.patch("a", json!({"timeout": 5}));
    assert_eq!(harness.status(), WorkflowStatus::Failed);
    harness.patch("a", json!({"timeout": 60}));
    assert_eq!(
        (harness.live(), harness.task("a").1.node.as_ref().unwrap().timeout_ms),
        (vec!["a".to_owned()], 60_000)
    );
}

#[test]
fn a_stopped_workflow_keeps_what_is_done_and_goes_on_when_resumed() {
    let mut harness = diamond();
    harness.finish(&["top", "left"]);
    harness.stop().unwrap();
    assert_eq!(
        (harness.nodes(), harness.status()),
        ("top:done left:done right:pending ask:pending end:pending".into(), WorkflowStatus::Stopped)
    );
    assert_eq!(reason(harness.release("ask", "yes")), Some(Reason::WrongState));
    harness.patch("end", json!({"goal": "otherwise"}));
    assert_eq!(harness.status(), WorkflowStatus::Stopped);
    harness.resume().unwrap();
    assert_eq!(harness.nodes(), "top:done left:done right:running ask:held end:pending");
}

#[test]
fn resuming_tries_failures_again_but_not_a_killed_node() {
    let mut harness = Harness::of(&[
        plain_agent("a", &[]),
        plain_agent("killed", &[]),
        plain_agent("cut", &[]),
        plain_agent("after_cut", &["cut"]),
        agent("ordered", &["a"], json!({"order_only": ["a"]})),
    ]);
    harness.kill("killed").unwrap();
    harness.fail("a");
    harness.end("cut", ended(RunOutcome::TimedOut), &fenced(&json!({})));
    harness.finish(&["ordered"]);
    harness.resume().unwrap();
    harness.finish(&["a", "cut", "after_cut"]);
    assert_eq!(harness.nodes(), "a:done killed:failed(killed) cut:done after_cut:done ordered:done");
    assert!(harness.resume().unwrap_err().message.contains("retry"));
    harness.retry("killed").unwrap();
    harness.finish(&["killed"]);
    assert_eq!(harness.status(), WorkflowStatus::Done);
}

#[test]
fn steering_reaches_the_tasks_under_way_and_is_refused_where_nobody_would_read_it() {
    let mut harness = diamond();
    harness.finish(&["top"]);
    let mut steer = |id: &str| {
        harness.run(Command::SteerNode(SteerNodeRequest {
            node_id: id.into(),
            text: "hurry".into(),
            ..Default::default()
        }))
    };
    assert_eq!(
        ["top", "ask", "lfet", "left"].map(|id| reason(steer(id))),
        [Some(Reason::WrongState), Some(Reason::InvalidArgument), Some(Reason::NotFound), None]
    );
    let event = workflow_event(harness.events.last().unwrap()).unwrap();
    assert!(
        matches!(&event.kind, Some(EventKind::Steered(steered)) if steered.task_ids == [harness.task("left").1.id.clone()] && !event.tell.is_empty())
    );
}

#[test]
fn only_a_person_gets_a_workflow_past_a_gate() {
    let mut harness = Harness::of(&[gate("ask", &[], json!({})), plain_agent("end", &["ask"])]);
    harness.host.caller =
        Caller::of(&Token { name: "bot".into(), holder: Holder::Agent.into(), ..Token::default() });
    let without = amendment::Graph::GraphJson(json!({"nodes": [plain_agent("end", &[])]}).to_string());
    assert_eq!(
        [reason(harness.release("ask", "yes")), reason(harness.amend_with(without))],
        [Some(Reason::PermissionDenied); 2]
    );
    harness.kill("ask").unwrap();
    assert!(harness.dispatched.is_empty());
}

#[test]
fn killing_a_node_that_has_yet_to_start_lets_nothing_past_it_and_it_stays_killed() {
    let mid = agent("mid", &["ask", "flaky"], json!({"on_fail": "skip"}));
    let mut harness = Harness::of(&[
        plain_agent("flaky", &[]),
        plain_agent("fine", &[]),
        gate("ask", &[], json!({})),
        mid,
        plain_agent("last", &["mid", "fine"]),
    ]);
    harness.finish(&["fine"]);
    harness.kill("mid").unwrap();
    harness.release("ask", "yes").unwrap();
    harness.fail("flaky");
    harness.resume().unwrap();
    harness.finish(&["flaky"]);
    assert_eq!(harness.nodes(), "flaky:done fine:done ask:done mid:failed(killed) last:pending");
}

#[test]
fn a_retry_reaches_what_the_failure_held_up_or_what_read_it_and_nothing_else() {
    let join =
        |id: &str, after: &[&str]| json!({"id": id, "type": "join", "after": after, "keys": {"k": after[0]}});
    let ordered =
        |id: &str, extra: Value| agent(id, &["flaky"], with(json!({"order_only": ["flaky"]}), extra));
    for again in [|harness: &mut Harness| harness.retry("flaky"), Harness::resume] {
        let mut harness = Harness::of(&[
            plain_agent("flaky", &[]),
            plain_agent("part", &[]),
            agent("lenient", &["part"], json!({"after_partial": true})),
            plain_agent("next", &["flaky"]),
            join("all", &["next", "part"]),
            ordered("blind", json!({})),
            ordered("reader", json!({"when": "out.flaky.from"})),
        ]);
        harness.end("part", ended(RunOutcome::TimedOut), &fenced(&json!({})));
        harness.fail("flaky");
        harness.finish(&["lenient", "blind"]);
        again(&mut harness).unwrap();
        harness.finish(&["flaky", "next", "reader"]);
        assert_eq!((harness.status(), harness.dispatched.len()), (WorkflowStatus::Done, 7));
    }
}
