use super::*;

fn diamond() -> Rig {
    Rig::of(&[
        plain("top", &[]),
        plain("left", &["top"]),
        plain("right", &["top"]),
        gate("ask", &["left"], json!({})),
        plain("end", &["ask", "right"]),
    ])
}

#[test]
fn an_amendment_reruns_the_changed_node_and_its_descendants_only() {
    let mut rig = diamond();
    rig.finish(&["top", "left", "right"]);
    rig.release("ask", "yes").unwrap();
    rig.finish(&["end"]);
    assert_eq!(rig.patch("left", json!({"max_turns": 3, "timeout": 9})).unchanged.len(), 5);
    assert_eq!((rig.status(), rig.notices.len()), (WorkflowStatus::Done, 2));
    let diff = rig.patch("left", json!({"goal": "otherwise"}));
    assert_eq!(
        [diff.changed, diff.will_rerun, diff.unchanged],
        [vec!["left"], vec!["left", "ask", "end"], vec!["top", "right"]]
    );
    rig.finish(&["left"]);
    rig.release("ask", "again").unwrap();
    rig.finish(&["end"]);
    assert_eq!(rig.dispatched[4..], ["left", "end"]);
}

#[test]
fn an_amendment_leaves_unchanged_running_nodes_alone() {
    let mut rig = diamond();
    rig.finish(&["top"]);
    let right = rig.task("right").0;
    assert_eq!(rig.patch("left", json!({"model": "other"})).will_reset_running, ["left"]);
    let whole = json!({"nodes": [plain("new", &[]), plain("top", &[]), plain("right", &["top"])]});
    let diff = rig.amend_with(amendment::Graph::GraphJson(whole.to_string())).unwrap();
    assert_eq!([diff.added, diff.removed], [vec!["new"], vec!["left", "ask", "end"]]);
    assert_eq!((rig.task("right").0, rig.nodes()), (right, "new:running top:done right:running".into()));
    let stale = Command::Amend {
        graph: Arc::new(rig.source.compile(Purpose::Launch).accept().unwrap().0),
        revision: 1,
    };
    assert_eq!(reason(rig.run(stale)), Some(Reason::SeqMismatch));
}

#[test]
fn raising_a_failed_nodes_limit_tries_it_again() {
    let mut rig = Rig::of(&[agent("a", &[], json!({"timeout": 10})), plain("b", &[])]);
    rig.end("a", ended(RunOutcome::TimedOut), "");
    rig.finish(&["b"]);
    rig.patch("a", json!({"timeout": 5}));
    assert_eq!(rig.status(), WorkflowStatus::Failed);
    rig.patch("a", json!({"timeout": 60}));
    assert_eq!(
        (rig.live(), rig.task("a").1.node.as_ref().unwrap().timeout_ms),
        (vec!["a".to_owned()], 60_000)
    );
}

#[test]
fn a_stopped_run_keeps_what_is_done_and_goes_on_when_resumed() {
    let mut rig = diamond();
    rig.finish(&["top", "left"]);
    rig.stop().unwrap();
    assert_eq!(
        (rig.nodes(), rig.status()),
        ("top:done left:done right:pending ask:pending end:pending".into(), WorkflowStatus::Stopped)
    );
    assert_eq!(reason(rig.release("ask", "yes")), Some(Reason::WrongState));
    rig.patch("end", json!({"goal": "otherwise"}));
    assert_eq!(rig.status(), WorkflowStatus::Stopped);
    rig.resume().unwrap();
    assert_eq!(rig.nodes(), "top:done left:done right:running ask:held end:pending");
}

#[test]
fn resuming_tries_failures_again_but_not_a_killed_node() {
    let mut rig = Rig::of(&[
        plain("a", &[]),
        plain("killed", &[]),
        plain("cut", &[]),
        plain("after_cut", &["cut"]),
        agent("ordered", &["a"], json!({"order_only": ["a"]})),
    ]);
    rig.kill("killed").unwrap();
    rig.fail("a");
    rig.end("cut", ended(RunOutcome::TimedOut), &fenced(&json!({})));
    rig.finish(&["ordered"]);
    rig.resume().unwrap();
    rig.finish(&["a", "cut", "after_cut"]);
    assert_eq!(rig.nodes(), "a:done killed:failed(killed) cut:done after_cut:done ordered:done");
    assert!(rig.resume().unwrap_err().message.contains("retry"));
    rig.retry("killed").unwrap();
    rig.finish(&["killed"]);
    assert_eq!(rig.status(), WorkflowStatus::Done);
}

#[test]
fn steering_reaches_the_tasks_under_way_and_is_refused_where_nobody_would_read_it() {
    let mut rig = diamond();
    rig.finish(&["top"]);
    let mut steer = |id: &str| {
        rig.run(Command::Steer(SteerNodeRequest {
            node_id: id.into(),
            text: "hurry".into(),
            ..Default::default()
        }))
    };
    assert_eq!(
        ["top", "ask", "lfet", "left"].map(|id| reason(steer(id))),
        [Some(Reason::WrongState), Some(Reason::InvalidArgument), Some(Reason::NotFound), None]
    );
    let event = workflow_event(rig.events.last().unwrap()).unwrap();
    assert!(
        matches!(&event.kind, Some(Happened::Steered(steered)) if steered.task_ids == [rig.task("left").1.id.clone()] && !event.tell.is_empty())
    );
}

#[test]
fn only_a_person_gets_a_run_past_a_gate() {
    let mut rig = Rig::of(&[gate("ask", &[], json!({})), plain("end", &["ask"])]);
    rig.sandbox.caller =
        Caller::of(&Token { name: "bot".into(), holder: Holder::Agent.into(), ..Token::default() });
    let without = amendment::Graph::GraphJson(json!({"nodes": [plain("end", &[])]}).to_string());
    assert_eq!(
        [reason(rig.release("ask", "yes")), reason(rig.amend_with(without))],
        [Some(Reason::PermissionDenied); 2]
    );
    rig.kill("ask").unwrap();
    assert!(rig.dispatched.is_empty());
}

#[test]
fn killing_a_node_that_has_yet_to_start_lets_nothing_past_it_and_it_stays_killed() {
    let mid = agent("mid", &["ask", "flaky"], json!({"on_fail": "skip"}));
    let mut rig = Rig::of(&[
        plain("flaky", &[]),
        plain("fine", &[]),
        gate("ask", &[], json!({})),
        mid,
        plain("last", &["mid", "fine"]),
    ]);
    rig.finish(&["fine"]);
    rig.kill("mid").and_then(|()| rig.release("ask", "yes")).unwrap();
    rig.fail("flaky");
    rig.resume().unwrap();
    rig.finish(&["flaky"]);
    assert_eq!(rig.nodes(), "flaky:done fine:done ask:done mid:failed(killed) last:pending");
}

#[test]
fn a_retry_reaches_what_the_failure_held_up_or_what_read_it_and_nothing_else() {
    let join =
        |id: &str, after: &[&str]| json!({"id": id, "type": "join", "after": after, "keys": {"k": after[0]}});
    let ordered =
        |id: &str, extra: Value| agent(id, &["flaky"], with(json!({"order_only": ["flaky"]}), extra));
    for again in [|rig: &mut Rig| rig.retry("flaky"), Rig::resume] {
        let mut rig = Rig::of(&[
            plain("flaky", &[]),
            plain("part", &[]),
            agent("lenient", &["part"], json!({"after_partial": true})),
            plain("next", &["flaky"]),
            join("all", &["next", "part"]),
            ordered("blind", json!({})),
            ordered("reader", json!({"when": "out.flaky.from"})),
        ]);
        rig.end("part", ended(RunOutcome::TimedOut), &fenced(&json!({})));
        rig.fail("flaky");
        rig.finish(&["lenient", "blind"]);
        again(&mut rig).unwrap();
        rig.finish(&["flaky", "next", "reader"]);
        assert_eq!((rig.status(), rig.dispatched.len()), (WorkflowStatus::Done, 7));
    }
}
