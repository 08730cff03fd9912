use runstead_proto::v1::{TaskStatus::*, *};

use super::*;

#[test]
fn a_parent_counts_by_the_same_rule_at_creation_linking_and_unblocking() {
    let done: fn(&str) -> Command = |id| completing(id, false);
    let archived: fn(&str) -> Command = |id| moving(id, TaskMove::Archive, false);
    for (commands, status) in [(&[done][..], Ready), (&[done, archived], Ready), (&[archived], Blocked)] {
        let mut bench = Bench::new();
        let parent = bench.create(spec(&[]));
        let waiting = bench.create(spec(&[&parent]));
        let blocked = bench.create(TaskSpec { blocked: true, ..spec(&[&parent]) });
        assert_eq!((bench.status(&waiting), bench.why(&waiting)), (Todo, vec![ObstacleKind::Parents]));
        for command in commands {
            bench.ok(&person(), command(&parent));
        }
        let created = bench.create(spec(&[&parent]));
        let linked = bench.create(spec(&[]));
        bench.ok(&person(), linking(&parent, &linked));
        assert_eq!(bench.status(&blocked), Blocked);
        bench.ok(&person(), unblocking(&blocked));
        assert_eq!([&waiting, &created, &linked, &blocked].map(|id| bench.status(id)), [status; 4]);
        bench.ok(&person(), moving(&parent, TaskMove::Reopen, false));
        assert_eq!([&waiting, &created, &linked, &blocked].map(|id| bench.status(id)), [Todo; 4]);
    }
}

#[test]
fn only_a_person_lets_a_task_go_on_without_an_abandoned_parent() {
    let mut bench = Bench::new();
    let parent = bench.create(spec(&[]));
    let child = bench.create(spec(&[&parent]));
    bench.ok(&agent(), moving(&parent, TaskMove::Archive, false));
    let unlinking = Command::UnlinkTask(UnlinkTaskRequest {
        task_id: child.clone(),
        parent_id: parent,
        ..Default::default()
    });
    for command in [unlinking, unblocking(&child), dragging(&child, Ready), completing(&child, false)] {
        assert!(bench.run(&agent(), command).is_err());
    }
    assert!(bench.dispatch().is_none());
    bench.ok(&person(), unblocking(&child));
    assert!(bench.dispatch().is_some());
}

#[test]
fn a_cycle_is_refused_with_its_path_even_through_finished_tasks() {
    let mut bench = Bench::new();
    let a = bench.create(spec(&[]));
    let b = bench.create(spec(&[&a]));
    let c = bench.create(spec(&[&b]));
    bench.ok(&person(), moving(&b, TaskMove::Archive, false));
    let error = bench.run(&person(), linking(&c, &a)).unwrap_err();
    assert_eq!((error.reason(), error.value), (Reason::Cycle, format!("{a} -> {c} -> {b} -> {a}")));
    assert_eq!(bench.run(&person(), linking(&a, &a)).unwrap_err().value, format!("{a} -> {a}"));
    assert_eq!(reason(bench.run(&person(), linking("t_nobody", &a))), Some(Reason::UnknownParent));
    let count = bench.events.len();
    bench.ok(&person(), linking(&b, &c));
    assert_eq!(bench.events.len(), count, "a link that is there already changes nothing");
}

#[test]
fn a_cycle_beyond_the_search_cannot_be_reopened_into_a_deadlock() {
    let mut bench = Bench::new();
    let mut chain = vec![bench.create(spec(&[]))];
    for _ in 0..110 {
        let next = bench.create(spec(&[chain.last().unwrap()]));
        bench.ok(&person(), moving(&next, TaskMove::Archive, false));
        chain.push(next);
    }
    bench.ok(&person(), linking(&chain[110], &chain[0]));
    chain[1..110].iter().for_each(|id| bench.ok(&person(), moving(id, TaskMove::Reopen, false)));
    assert_eq!(
        reason(bench.run(&person(), moving(&chain[110], TaskMove::Reopen, false))),
        Some(Reason::Cycle)
    );
}

#[test]
fn a_forced_promotion_survives_its_claim() {
    let mut bench = Bench::new();
    let parent = bench.create(TaskSpec { blocked: true, ..spec(&[]) });
    let child = bench.create(spec(&[&parent]));
    assert_eq!(
        reason(bench.run(&person(), moving(&child, TaskMove::Promote, false))),
        Some(Reason::ParentsOpen)
    );
    assert_eq!(
        reason(bench.run(&agent(), moving(&child, TaskMove::Promote, true))),
        Some(Reason::PermissionDenied)
    );
    bench.ok(&person(), moving(&child, TaskMove::Promote, true));
    let run = bench.dispatch().unwrap();
    bench.finish(&run, RunOutcome::Completed);
    assert_eq!(bench.status(&child), Done);
}

#[test]
fn only_its_own_run_gives_a_running_task_a_parent_and_then_it_cannot_complete() {
    let mut bench = Bench::new();
    let task = bench.create(spec(&[]));
    let run = bench.dispatch().unwrap();
    let (own, parent) = (Caller::of_run(run.clone()), bench.create(spec(&[])));
    assert_eq!(reason(bench.run(&person(), linking(&parent, &task))), Some(Reason::IllegalMove));
    bench.ok(&own, linking(&parent, &task));
    assert_eq!(reason(bench.run(&own, completing(&task, false))), Some(Reason::ParentsOpen));
    bench.finish(&run, RunOutcome::Completed);
    assert_eq!((bench.status(&task), bench.task(&task).failure_count), (Todo, 0));
}

#[test]
fn decomposing_adds_every_subtask_or_none_and_the_idea_wakes_last() {
    let mut bench = Bench::new();
    let idea = bench.create(TaskSpec { triage: true, tenant: "harbour".into(), ..spec(&[]) });
    let split = |parts: &[(&str, &[u32])]| {
        let subtasks = parts.iter().map(|(title, after)| Subtask {
            title: title.to_string(),
            after: after.to_vec(),
            ..Subtask::default()
        });
        Command::DecomposeTask(DecomposeTaskRequest {
            task_id: idea.clone(),
            subtasks: subtasks.collect(),
            ..Default::default()
        })
    };
    assert_eq!(reason(bench.run(&person(), split(&[("a", &[]), (" ", &[])]))), Some(Reason::InvalidArgument));
    assert_eq!(reason(bench.run(&person(), split(&[("a", &[2]), ("b", &[])]))), Some(Reason::UnknownParent));
    assert_eq!(
        bench.run(&person(), split(&[("a", &[1]), ("b", &[0])])).unwrap_err().value,
        "subtask 0 -> subtask 1 -> subtask 0"
    );
    let ids = DecomposeTaskResponse::decode(bench.run(&agent(), split(&[("a", &[1]), ("b", &[])])).unwrap())
        .unwrap()
        .subtask_ids;
    assert_eq!((bench.task(&idea).parent_ids, bench.task(&ids[0]).tenant), (ids.clone(), "harbour".into()));
    for expected in [&ids[1], &ids[0], &idea] {
        let runs = bench.dispatch_to(worker(&["coder"]), 9);
        assert_eq!(Vec::from_iter(runs.iter().map(|run| &run.task.id)), [expected]);
        bench.finish(&runs[0], RunOutcome::Completed);
    }
}

#[test]
fn a_key_finds_its_task_within_a_tenant_until_that_is_archived() {
    let mut bench = Bench::new();
    let keyed = |tenant: &str| TaskSpec { key: "k".into(), tenant: tenant.into(), ..spec(&[]) };
    let first = bench.create(keyed("a"));
    assert_ne!(bench.create(keyed("b")), first);
    bench.ok(&person(), completing(&first, false));
    let again = bench.create_as(&person(), TaskSpec { title: "other".into(), ..keyed("a") }).unwrap();
    assert_eq!((again.existing, again.task.unwrap()), (true, bench.task(&first)));
    bench.ok(&person(), moving(&first, TaskMove::Archive, false));
    let second = bench.create(keyed("a"));
    assert_ne!(second, first);
    bench.ok(&person(), moving(&second, TaskMove::Archive, false));
    bench.ok(&person(), moving(&first, TaskMove::Reopen, false));
    assert_eq!(bench.create(keyed("a")), first);
}

#[test]
fn a_run_acts_within_its_tenant_and_finishes_only_its_own_task() {
    let mut bench = Bench::new();
    let tenant = |name: &str, priority| TaskSpec { tenant: name.into(), priority, ..spec(&[]) };
    let (own, sibling, foreign) =
        (bench.create(tenant("a", 1)), bench.create(tenant("a", 0)), bench.create(tenant("b", 0)));
    let run = Caller::of_run(bench.dispatch().unwrap());
    assert_eq!(reason(bench.run(&run, completing(&sibling, false))), Some(Reason::PermissionDenied));
    assert_eq!(reason(bench.run(&run, completing(&foreign, false))), Some(Reason::NotFound));
    assert_eq!(reason(bench.run(&run, linking(&foreign, &own))), Some(Reason::UnknownParent));
    assert_eq!(reason(bench.create_as(&run, tenant("b", 0))), Some(Reason::PermissionDenied));
    let made =
        bench.create_as(&run, TaskSpec { assignee: "Writer".into(), ..spec(&[]) }).unwrap().task.unwrap();
    assert_eq!((&made.tenant[..], &made.assignee[..], &made.created_by_task_id), ("a", "writer", &own));
    let claiming = |id: &String| {
        let handoff = Some(Handoff { created_task_ids: vec![id.clone()], ..Handoff::default() });
        Command::CompleteTask(CompleteTaskRequest { task_id: own.clone(), handoff, ..Default::default() })
    };
    assert_eq!(bench.run(&run, claiming(&sibling)).unwrap_err().value, sibling);
    bench.ok(&run, claiming(&made.id));
}
