//! Tests of parents and children, subtasks, idempotency keys and tenants.

use runstead_proto::v1::{TaskStatus::*, *};

use super::*;

#[test]
fn a_parent_counts_by_the_same_rule_at_creation_linking_and_unblocking() {
    let done: fn(&str) -> Command = |id| completing(id, false);
    let archived: fn(&str) -> Command = |id| moving(id, TaskMove::Archive, false);
    for (commands, status) in [(&[done][..], Ready), (&[done, archived], Ready), (&[archived], Blocked)] {
        let mut fixture = Fixture::new();
        let parent = fixture.create(spec(&[]));
        let waiting = fixture.create(spec(&[&parent]));
        let blocked = fixture.create(TaskSpec { blocked: true, ..spec(&[&parent]) });
        assert_eq!((fixture.status(&waiting), fixture.why(&waiting)), (Todo, vec![ObstacleKind::Parents]));
        for command in commands {
            fixture.ok(&person(), command(&parent));
        }
        let created = fixture.create(spec(&[&parent]));
        let linked = fixture.create(spec(&[]));
        fixture.ok(&person(), linking(&parent, &linked));
        assert_eq!(fixture.status(&blocked), Blocked);
        fixture.ok(&person(), unblocking(&blocked));
        assert_eq!([&waiting, &created, &linked, &blocked].map(|id| fixture.status(id)), [status; 4]);
        fixture.ok(&person(), moving(&parent, TaskMove::Reopen, false));
        assert_eq!([&waiting, &created, &linked, &blocked].map(|id| fixture.status(id)), [Todo; 4]);
    }
}

#[test]
fn only_a_person_lets_a_task_go_on_without_an_abandoned_parent() {
    let mut fixture = Fixture::new();
    let parent = fixture.create(spec(&[]));
    let child = fixture.create(spec(&[&parent]));
    fixture.ok(&agent(), moving(&parent, TaskMove::Archive, false));
    let unlinking = Command::UnlinkTask(UnlinkTaskRequest {
        task_id: child.clone(),
        parent_id: parent,
        ..Default::default()
    });
    for command in [unlinking, unblocking(&child), dragging(&child, Ready), completing(&child, false)] {
        assert!(fixture.run(&agent(), command).is_err());
    }
    assert!(fixture.dispatch().is_none());
    fixture.ok(&person(), unblocking(&child));
    assert!(fixture.dispatch().is_some());
}

#[test]
fn a_task_that_an_agent_reopens_still_lacks_its_deleted_parent() {
    let mut fixture = Fixture::new();
    let parent = fixture.create(spec(&[]));
    let child = fixture.create(spec(&[&parent]));
    fixture.ok(&person(), Command::DeleteTask(DeleteTaskRequest { task_id: parent, ..Default::default() }));
    fixture.ok(&person(), moving(&child, TaskMove::Archive, false));
    fixture.ok(&agent(), moving(&child, TaskMove::Reopen, false));
    assert_eq!(fixture.status(&child), Blocked);
}

#[test]
fn a_cycle_is_refused_with_its_path_even_through_finished_tasks() {
    let mut fixture = Fixture::new();
    let a = fixture.create(spec(&[]));
    let b = fixture.create(spec(&[&a]));
    let c = fixture.create(spec(&[&b]));
    fixture.ok(&person(), moving(&b, TaskMove::Archive, false));
    let error = fixture.run(&person(), linking(&c, &a)).unwrap_err();
    assert_eq!((error.reason(), error.value), (Reason::Cycle, format!("{a} -> {c} -> {b} -> {a}")));
    assert_eq!(fixture.run(&person(), linking(&a, &a)).unwrap_err().value, format!("{a} -> {a}"));
    assert_eq!(reason(fixture.run(&person(), linking("t_nobody", &a))), Some(Reason::UnknownParent));
    let count = fixture.events.len();
    fixture.ok(&person(), linking(&b, &c));
    assert_eq!(fixture.events.len(), count, "a link that is there already changes nothing");
}

#[test]
fn a_cycle_beyond_the_search_cannot_be_reopened_into_a_deadlock() {
    let mut fixture = Fixture::new();
    let mut chain = vec![fixture.create(spec(&[]))];
    for _ in 0..110 {
        let next = fixture.create(spec(&[chain.last().unwrap()]));
        fixture.ok(&person(), moving(&next, TaskMove::Archive, false));
        chain.push(next);
    }
    fixture.ok(&person(), linking(&chain[110], &chain[0]));
    for id in &chain[1..110] {
        fixture.ok(&person(), moving(id, TaskMove::Reopen, false));
    }
    assert_eq!(
        reason(fixture.run(&person(), moving(&chain[110], TaskMove::Reopen, false))),
        Some(Reason::Cycle)
    );
}

#[test]
fn a_forced_promotion_survives_its_claim() {
    let mut fixture = Fixture::new();
    let parent = fixture.create(TaskSpec { blocked: true, ..spec(&[]) });
    let child = fixture.create(spec(&[&parent]));
    assert_eq!(
        reason(fixture.run(&person(), moving(&child, TaskMove::Promote, false))),
        Some(Reason::ParentsOpen)
    );
    assert_eq!(
        reason(fixture.run(&agent(), moving(&child, TaskMove::Promote, true))),
        Some(Reason::PermissionDenied)
    );
    fixture.ok(&person(), moving(&child, TaskMove::Promote, true));
    let run = fixture.dispatch().unwrap();
    fixture.finish(&run, RunOutcome::Completed);
    assert_eq!(fixture.status(&child), Done);
}

#[test]
fn only_its_own_run_gives_a_running_task_a_parent_and_then_it_cannot_complete() {
    let mut fixture = Fixture::new();
    let task = fixture.create(spec(&[]));
    let run = fixture.dispatch().unwrap();
    let own = Caller::of_run(run.clone());
    let parent = fixture.create(spec(&[]));
    assert_eq!(reason(fixture.run(&person(), linking(&parent, &task))), Some(Reason::IllegalMove));
    fixture.ok(&own, linking(&parent, &task));
    assert_eq!(reason(fixture.run(&own, completing(&task, false))), Some(Reason::ParentsOpen));
    fixture.finish(&run, RunOutcome::Completed);
    assert_eq!((fixture.status(&task), fixture.task(&task).failure_count), (Todo, 0));
}

#[test]
fn decomposing_adds_every_subtask_or_none_and_the_idea_wakes_last() {
    let mut fixture = Fixture::new();
    let idea = fixture.create(TaskSpec { triage: true, tenant: "harbour".into(), ..spec(&[]) });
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
    assert_eq!(
        reason(fixture.run(&person(), split(&[("a", &[]), (" ", &[])]))),
        Some(Reason::InvalidArgument)
    );
    assert_eq!(
        reason(fixture.run(&person(), split(&[("a", &[2]), ("b", &[])]))),
        Some(Reason::UnknownParent)
    );
    assert_eq!(
        fixture.run(&person(), split(&[("a", &[1]), ("b", &[0])])).unwrap_err().value,
        "subtask 0 -> subtask 1 -> subtask 0"
    );
    let ids =
        DecomposeTaskResponse::decode(fixture.run(&agent(), split(&[("a", &[1]), ("b", &[])])).unwrap())
            .unwrap()
            .subtask_ids;
    assert_eq!(
        (fixture.task(&idea).parent_ids, fixture.task(&ids[0]).tenant),
        (ids.clone(), "harbour".into())
    );
    for expected in [&ids[1], &ids[0], &idea] {
        let runs = fixture.dispatch_to(worker(&["coder"]), 9);
        assert_eq!(Vec::from_iter(runs.iter().map(|run| &run.task.id)), [expected]);
        fixture.finish(&runs[0], RunOutcome::Completed);
    }
}

#[test]
fn a_key_finds_its_task_within_a_tenant_until_that_is_archived() {
    let mut fixture = Fixture::new();
    let keyed = |tenant: &str| TaskSpec { key: "k".into(), tenant: tenant.into(), ..spec(&[]) };
    let first = fixture.create(keyed("a"));
    assert_ne!(fixture.create(keyed("b")), first);
    fixture.ok(&person(), completing(&first, false));
    let again = fixture.create_as(&person(), TaskSpec { title: "other".into(), ..keyed("a") }).unwrap();
    assert_eq!((again.existing, again.task.unwrap()), (true, fixture.task(&first)));
    fixture.ok(&person(), moving(&first, TaskMove::Archive, false));
    let second = fixture.create(keyed("a"));
    assert_ne!(second, first);
    fixture.ok(&person(), moving(&second, TaskMove::Archive, false));
    fixture.ok(&person(), moving(&first, TaskMove::Reopen, false));
    assert_eq!(fixture.create(keyed("a")), first);
}

#[test]
fn a_run_acts_within_its_tenant_and_finishes_only_its_own_task() {
    let mut fixture = Fixture::new();
    let tenant = |name: &str, priority| TaskSpec { tenant: name.into(), priority, ..spec(&[]) };
    let own = fixture.create(tenant("a", 1));
    let sibling = fixture.create(tenant("a", 0));
    let foreign = fixture.create(tenant("b", 0));
    let run = Caller::of_run(fixture.dispatch().unwrap());
    assert_eq!(reason(fixture.run(&run, completing(&sibling, false))), Some(Reason::PermissionDenied));
    assert_eq!(reason(fixture.run(&run, completing(&foreign, false))), Some(Reason::NotFound));
    assert_eq!(reason(fixture.run(&run, linking(&foreign, &own))), Some(Reason::UnknownParent));
    assert_eq!(reason(fixture.create_as(&run, tenant("b", 0))), Some(Reason::PermissionDenied));
    let made =
        fixture.create_as(&run, TaskSpec { assignee: "Writer".into(), ..spec(&[]) }).unwrap().task.unwrap();
    assert_eq!((&made.tenant[..], &made.assignee[..], &made.created_by_task_id), ("a", "writer", &own));
    let claiming = |id: &String| {
        let handoff = Some(Handoff { created_task_ids: vec![id.clone()], ..Handoff::default() });
        Command::CompleteTask(CompleteTaskRequest { task_id: own.clone(), handoff, ..Default::default() })
    };
    assert_eq!(fixture.run(&run, claiming(&sibling)).unwrap_err().value, sibling);
    fixture.ok(&run, claiming(&made.id));
}
