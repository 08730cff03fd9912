//! A property test: under any commands, any graph keeps the invariants of `Harness::check`, and can be ended.

use proptest::prelude::*;

use super::*;

/// Makes a node from random numbers. Each bit of `parents` stands for one earlier node.
fn node(position: usize, (parents, kind): (u8, u8)) -> Value {
    let id = format!("n{position}");
    let after: Vec<_> =
        (0..position).filter(|at| parents >> at & 1 == 1).map(|at| format!("n{at}")).collect();
    let first = after.first().cloned();
    let after = &Vec::from_iter(after.iter().map(String::as_str));
    match (kind % 14, first) {
        (0, _) => gate(&id, after, json!({"options": ["a"], "default_option": "a", "hold_timeout": 40})),
        (1, _) => gate(&id, after, json!({"wait": {"wait_s": 7}})),
        (2, _) => gate(&id, after, json!({"wait": {"until_argv": ["x"], "every_s": 9, "timeout_s": 50}})),
        (3, _) => {
            agent(&id, after, json!({"fanout": {"items": [1, 2, 3], "quorum": 2, "quorum_drain_s": 3}}))
        }
        (4, _) => agent(
            &id,
            after,
            json!({"fanout": {"items": [1, 2, 3], "precheck_argv": ["x"]}, "budget": {"tokens": 300}}),
        ),
        (5, _) => agent(&id, after, json!({"on_fail": "abort"})),
        (6, _) => agent(&id, after, json!({"on_fail": "spare"})),
        (7, Some(first)) => agent(&id, after, json!({"when": format!("out.{first}.go"), "on_fail": "skip"})),
        (8, Some(first)) => agent(&id, after, json!({"order_only": [first]})),
        (9, Some(first)) => {
            json!({"id": id, "type": "join", "after": after, "wait": "any", "keys": {"k": first}})
        }
        (10, Some(first)) => agent(&id, after, json!({"fanout": {"items_from": format!("{first}.list")}})),
        (11, _) => agent(
            &id,
            &[&["source"], &after[..]].concat(),
            json!({"consolidate": {"from": "source", "batch": 2}}),
        ),
        _ => plain_agent(&id, after),
    }
}

/// Does one random thing to the workflow.
fn take_step(harness: &mut Harness, (action, choice): (u8, usize)) {
    let action = action % 20;
    if action <= 6 {
        // A random command is often refused, which is fine. The invariants are checked either way.
        send_command(harness, action, choice).ok();
        return;
    }
    let live = harness.live();
    if live.is_empty() {
        harness.sleep((choice % 30) as f64);
        return;
    }
    let label = &live[choice % live.len()];
    let outcomes = [RunOutcome::Failed, RunOutcome::TimedOut, RunOutcome::Crashed, RunOutcome::RateLimited];
    let outputs = ["", "busy", "```json\n{}\n```"];
    match action {
        7 => harness.fail(label),
        8 | 9 => harness.end(label, ended(outcomes[choice / 7 % 4]), outputs[choice / 31 % 3]),
        _ => harness.answer(label, json!({"go": choice % 3 > 0, "list": vec![0; choice % 4]})),
    }
}

fn send_command(harness: &mut Harness, action: u8, choice: usize) -> Result<()> {
    let ids: Vec<_> = harness.state().plan.ids().map(str::to_owned).collect();
    let id = &ids[choice % ids.len()];
    match action {
        0 => harness.stop(),
        1 | 2 => harness.resume(),
        3 => harness.kill(id),
        4 => harness.retry(id),
        5 => harness.release(id, "a"),
        _ => {
            let fields = [json!({"context": choice.to_string()}), json!({"timeout": 2000 + choice % 999})];
            let patch = json!({"nodes": {id: fields[choice / 64 % 2]}});
            harness.amend_with(amendment::Graph::PatchJson(patch.to_string()))?;
            Ok(())
        }
    }
}

proptest! {
    #![proptest_config(crate::properties::config(300))]

    #[test]
    fn no_commands_strand_a_workflow(
        shapes in proptest::collection::vec(any::<(u8, u8)>(), 1..7),
        (concurrency, tokens) in (1..4, 300..6000),
        steps in proptest::collection::vec(any::<(u8, usize)>(), 0..40),
    ) {
        let fixed = [agent("source", &[], json!({"fanout": {"items": [1, 2, 3]}})), plain_agent("spare", &[]), plain_agent("bye", &[])];
        let nodes: Vec<_> = shapes.into_iter().enumerate().map(|(position, shape)| node(position, shape)).chain(fixed).collect();
        let budget = json!({"tokens": tokens});
        let mut harness = Harness::new(json!({"nodes": nodes, "on_exit": "bye", "concurrency": concurrency, "item_concurrency": 2, "budget": budget}));
        for step in steps {
            take_step(&mut harness, step);
        }
        for _ in 0..200 {
            match harness.live().first() {
                Some(label) => harness.answer(label, json!({"go": true, "list": [0]})),
                None => harness.sleep(301.0),
            }
        }
        prop_assert!(harness.status().is_finished(), "{}", harness.nodes());
        let is_through = |node: &Node| node.id == "bye" || node.status().is_success() || node.status() == NodeStatus::Skipped;
        prop_assert!(harness.status() != WorkflowStatus::Done || harness.state().nodes().all(is_through), "{}", harness.nodes());
    }
}
