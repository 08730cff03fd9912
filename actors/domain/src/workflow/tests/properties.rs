//! Any graph under any commands keeps what `Rig::check` asks, and can be brought to an end.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn node(position: usize, (parents, kind): (u8, u8)) -> Value {
    let id = format!("n{position}");
    let after: Vec<_> =
        (0..position).filter(|at| parents >> at & 1 == 1).map(|at| format!("n{at}")).collect();
    let (first, after) = (after.first().cloned(), &Vec::from_iter(after.iter().map(String::as_str)));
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
        _ => plain(&id, after),
    }
}

fn take(rig: &mut Rig, (action, choice): (u8, usize)) {
    let ids: Vec<_> = rig.state().plan.ids().map(str::to_owned).collect();
    let (id, live) = (&ids[choice % ids.len()], rig.live());
    let outcomes = [RunOutcome::Failed, RunOutcome::TimedOut, RunOutcome::Crashed, RunOutcome::RateLimited];
    match (action % 20, live.get(choice % live.len().max(1))) {
        (0, _) => drop(rig.stop()),
        (1 | 2, _) => drop(rig.resume()),
        (3, _) => drop(rig.kill(id)),
        (4, _) => drop(rig.retry(id)),
        (5, _) => drop(rig.release(id, "a")),
        (6, _) => {
            let fields = [json!({"context": choice.to_string()}), json!({"timeout": 2000 + choice % 999})];
            drop(rig.amend_with(amendment::Graph::PatchJson(
                json!({"nodes": {id: fields[choice / 64 % 2]}}).to_string(),
            )));
        }
        (7, Some(label)) => rig.fail(label),
        (8 | 9, Some(label)) => {
            rig.end(label, ended(outcomes[choice / 7 % 4]), ["", "busy", "```json\n{}\n```"][choice / 31 % 3])
        }
        (10.., Some(label)) => rig.answer(label, json!({"go": choice % 3 > 0, "list": vec![0; choice % 4]})),
        _ => rig.sleep((choice % 30) as f64),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_commands_strand_a_run(
        shapes in proptest::collection::vec(any::<(u8, u8)>(), 1..7),
        (concurrency, tokens) in (1..4, 300..6000),
        steps in proptest::collection::vec(any::<(u8, usize)>(), 0..40),
    ) {
        let fixed = [agent("source", &[], json!({"fanout": {"items": [1, 2, 3]}})), plain("spare", &[]), plain("bye", &[])];
        let nodes: Vec<_> = shapes.into_iter().enumerate().map(|(position, shape)| node(position, shape)).chain(fixed).collect();
        let budget = json!({"tokens": tokens});
        let mut rig = Rig::new(json!({"nodes": nodes, "on_exit": "bye", "concurrency": concurrency, "item_concurrency": 2, "budget": budget}));
        steps.into_iter().for_each(|step| take(&mut rig, step));
        for _ in 0..200 {
            match rig.live().first() {
                Some(label) => rig.answer(label, json!({"go": true, "list": [0]})),
                None => rig.sleep(301.0),
            }
        }
        prop_assert!(rig.status().is_finished(), "{}", rig.nodes());
        let is_through = |node: &Node| node.id == "bye" || node.status().is_success() || node.status() == NodeStatus::Skipped;
        prop_assert!(rig.status() != WorkflowStatus::Done || rig.state().nodes().all(is_through), "{}", rig.nodes());
    }
}
