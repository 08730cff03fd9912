//! Tests of dispatch, leases, back-off, reviews, artifacts and the prompt that a run gets.

use runstead_proto::v1::{TaskStatus::*, *};

use super::*;
use crate::board::{Briefing, ParentWork};

const HOUR: Micros = 3600 * SECOND;

#[test]
fn tasks_go_out_by_priority_then_age_with_reviews_last_and_within_the_caps() {
    let mut fixture = Fixture::new();
    let mut create = |assignee: &str, priority| {
        fixture.create(TaskSpec { assignee: assignee.into(), priority, ..spec(&[]) })
    };
    let [review, old, new, urgent, other, nobodys] =
        [("coder", 9), ("coder", 0), ("coder", 0), ("coder", 1), ("reviewer", -1), ("", 5)]
            .map(|(name, priority)| create(name, priority));
    fixture.ok(&person(), reviewing(&review, ""));
    let dispatch = |fixture: &mut Fixture| {
        Vec::from_iter(
            fixture.dispatch_to(worker(&["coder", "reviewer"]), 9).into_iter().map(|run| run.task.id),
        )
    };
    assert_eq!(dispatch(&mut fixture.clone()), [&urgent, &old, &new, &other, &review].map(String::clone));
    assert_eq!(fixture.why(&nobodys), [ObstacleKind::Unassigned]);
    fixture.configure(BoardChanges { max_running_per_profile: Some(2), ..Default::default() });
    assert_eq!(dispatch(&mut fixture.clone()), [&urgent, &old, &other].map(String::clone));
    fixture.configure(BoardChanges {
        max_running: Some(1),
        default_assignee: Some("coder".into()),
        ..Default::default()
    });
    assert_eq!((dispatch(&mut fixture), fixture.why(&other)), (vec![nobodys], vec![ObstacleKind::Cap]));
}

#[test]
fn a_program_or_a_path_goes_only_to_a_worker_that_allows_it() {
    let mut fixture = Fixture::new();
    let folder = TaskSetup {
        workspace: WorkspaceKind::Dir.into(),
        workspace_path: "/srv/app".into(),
        ..TaskSetup::default()
    };
    let probe = TaskSetup { command: vec!["curl".into(), "-f".into()], ..TaskSetup::default() };
    let ids =
        [folder.clone(), probe].map(|setup| fixture.create(TaskSpec { setup: Some(setup), ..spec(&[]) }));
    let offering = |root: &str, program: &str| {
        let kinds = vec![TaskKind::Card.into(), TaskKind::Probe.into()];
        let offer = Offer {
            profiles: vec!["coder".into()],
            kinds,
            roots: vec![root.into()],
            programs: vec![program.into()],
            boards: Vec::new(),
        };
        Worker { offer: Some(offer), ..worker(&[]) }
    };
    assert_eq!(ids.each_ref().map(|id| fixture.why(id)), [[ObstacleKind::NoWorker]; 2]);
    assert_eq!(fixture.dispatch_to(offering("/srv/ap", "cur"), 9).len(), 0);
    let elsewhere = Some(TaskSetup { workspace_path: "/opt".into(), ..folder.clone() });
    fixture.create(TaskSpec { setup: elsewhere, priority: 1, ..spec(&[]) });
    assert_eq!(
        Vec::from_iter(fixture.dispatch_to(offering("/srv", "curl"), 9).into_iter().map(|run| run.task.id)),
        ids
    );
    let escaping = Some(TaskSetup { workspace_path: "/srv/../etc".into(), ..folder });
    assert_eq!(
        reason(fixture.create_as(&person(), TaskSpec { setup: escaping, ..spec(&[]) })),
        Some(Reason::InvalidArgument)
    );
}

#[test]
fn a_superseded_token_is_told_to_stop_and_no_token_finishes_nothing() {
    let mut fixture = Fixture::new();
    let id = fixture.create(spec(&[]));
    let first = fixture.dispatch().unwrap();
    fixture.ok(&Caller::system(), Command::Expire { lease_id: first.lease_id });
    fixture.pass(SECOND);
    let second = fixture.dispatch().unwrap();
    let stale = Caller::of_run(first.clone());
    assert_eq!(reason(fixture.run(&stale, completing(&id, false))), Some(Reason::RunOver));
    assert_eq!(reason(fixture.create_as(&stale, spec(&[]))), Some(Reason::RunOver));
    assert_eq!(reason(fixture.run(&person(), completing(&id, false))), Some(Reason::RunTokenRequired));
    assert_eq!(reason(fixture.run(&agent(), completing(&id, true))), Some(Reason::PermissionDenied));
    // The first run's late verdict and expiry must not affect the second run.
    fixture.finish(&first, RunOutcome::Completed);
    fixture.ok(&Caller::system(), Command::Expire { lease_id: first.lease_id });
    assert_eq!(fixture.status(&id), Running);
    fixture.ok(&Caller::of_run(second), completing(&id, false));
}

#[test]
fn no_run_starts_until_the_last_holder_has_let_go() {
    type Make = fn(&str) -> Command;
    let ways_out: [Make; 4] = [
        |id| blocking(id, BlockKind::Unspecified),
        |id| moving(id, TaskMove::Schedule, false),
        |id| moving(id, TaskMove::Archive, false),
        |id| completing(id, true),
    ];
    for (way_out, way_to_let_go) in ways_out.into_iter().zip(0..) {
        let mut fixture = Fixture::new();
        let id = fixture.create(spec(&[]));
        let run = fixture.dispatch().unwrap();
        fixture.ok(&person(), way_out(&id));
        assert!(fixture.state.lease_by_id(run.lease_id).unwrap().revocation.contains("by tester"));
        fixture.ok(&person(), dragging(&id, Ready));
        assert_eq!((fixture.dispatch(), fixture.why(&id)), (None, vec![ObstacleKind::Lease]));
        match way_to_let_go {
            0 => fixture.finish(&run, RunOutcome::Completed),
            1 => fixture.ok(&Caller::system(), Command::Expire { lease_id: run.lease_id }),
            2 => fixture.ok(&Caller::system(), Command::Abandon { worker_id: "w/1".into() }),
            _ => fixture.ok(&person(), moving(&id, TaskMove::Reclaim, true)),
        }
        assert_eq!(fixture.dispatch().unwrap().task.id, id);
    }
}

#[test]
fn every_route_back_to_the_queue_backs_off_and_runs_out() {
    type Route = fn(&mut Fixture, &RunScope);
    let routes: [(Route, usize); 9] = [
        (|fixture, run| fixture.finish(run, RunOutcome::Failed), 2),
        (|fixture, _| fixture.pass(4 * HOUR), 2),
        (|fixture, run| fixture.finish(run, RunOutcome::RateLimited), 21),
        (|fixture, run| fixture.finish(run, RunOutcome::Released), 21),
        (|fixture, run| fixture.ok(&Caller::system(), Command::Expire { lease_id: run.lease_id }), 21),
        (|fixture, _| fixture.ok(&Caller::system(), Command::Abandon { worker_id: "w/1".into() }), 21),
        (|fixture, run| fixture.ok(&agent(), moving(&run.task.id, TaskMove::Reclaim, false)), 21),
        (
            |fixture, run| {
                fixture.finish(run, RunOutcome::Completed);
                fixture.ok(&agent(), moving(&run.task.id, TaskMove::Reopen, false));
            },
            21,
        ),
        (
            |fixture, run| {
                let parent = fixture.create(TaskSpec { assignee: "nobody".into(), ..spec(&[]) });
                fixture.ok(&Caller::of_run(run.clone()), linking(&parent, &run.task.id));
                fixture.ok(&Caller::of_run(run.clone()), blocking(&run.task.id, BlockKind::Dependency));
                fixture.ok(&agent(), completing(&parent, false));
            },
            21,
        ),
    ];
    for (route, expected_runs) in routes {
        let mut fixture = Fixture::new();
        let mut run_count = 0;
        let id = fixture.create(spec(&[]));
        while let Some(run) = fixture.dispatch() {
            run_count += 1;
            route(&mut fixture, &run);
            fixture.finish(&run, RunOutcome::Released);
            assert_eq!(fixture.dispatch(), None, "it backs off");
            fixture.pass(HOUR);
        }
        assert_eq!((run_count, fixture.task(&id).hold.unwrap().kind()), (expected_runs, BlockKind::GaveUp));
        assert_eq!(reason(fixture.run(&agent(), unblocking(&id))), Some(Reason::PermissionDenied));
        fixture.ok(&person(), unblocking(&id));
        assert!(fixture.dispatch().is_some());
    }
}

#[test]
fn a_wait_with_nothing_to_wait_for_becomes_a_question() {
    let mut fixture = Fixture::new();
    let id = fixture.create(spec(&[]));
    let run = fixture.dispatch().unwrap();
    fixture.ok(&Caller::of_run(run), blocking(&id, BlockKind::Dependency));
    assert_eq!(
        (fixture.status(&id), fixture.task(&id).hold.unwrap().kind()),
        (Blocked, BlockKind::NeedsInput)
    );
}

#[test]
fn blocks_of_any_kind_escalate_unless_a_person_answers_and_triage_can_be_left() {
    for (answerer, expected) in [(person(), Blocked), (agent(), Triage)] {
        let mut fixture = Fixture::new();
        let id = fixture.create(spec(&[]));
        for round in 0..5 {
            if round > 0 {
                fixture.ok(&answerer, unblocking(&id));
                fixture.pass(HOUR);
            }
            let run = fixture.dispatch().unwrap();
            fixture.ok(
                &Caller::of_run(run.clone()),
                blocking(&id, [BlockKind::Transient, BlockKind::NeedsInput][round % 2]),
            );
            fixture.finish(&run, RunOutcome::Completed);
        }
        assert_eq!((fixture.status(&id), fixture.state.inbox((0, "".into())).count()), (expected, 1));
        fixture.clone().ok(&person(), completing(&id, false));
        fixture.ok(&person(), unblocking(&id));
    }
}

#[test]
fn an_answer_to_one_review_does_not_settle_the_next() {
    let mut fixture = Fixture::new();
    let id = fixture.create(spec(&[]));
    let [earlier, later] = [true, false].map(|is_sent_back| {
        fixture.ok(&person(), reviewing(&id, ""));
        let review_id = fixture.task(&id).records.unwrap().run;
        if is_sent_back {
            fixture.ok(&person(), sending_back(&id));
        }
        Command::CompleteTask(CompleteTaskRequest { task_id: id.clone(), review_id, ..Default::default() })
    });
    assert_eq!(fixture.run(&person(), earlier).unwrap_err().reason(), Reason::AlreadyAnswered);
    fixture.ok(&person(), later);
    assert_eq!(fixture.status(&id), Done);
}

#[test]
fn a_review_goes_round_remembers_its_people_and_survives_a_block() {
    let mut fixture = Fixture::new();
    let id = fixture.create(spec(&[]));
    let mut step = |command: Command| {
        fixture.pass(HOUR);
        let run = fixture.dispatch().unwrap();
        fixture.ok(&Caller::of_run(run.clone()), command);
        fixture.finish(&run, RunOutcome::Completed);
        if fixture.status(&id) == Blocked {
            fixture.ok(&person(), unblocking(&id));
        }
        format!("{} -> {:?} {}", run.profile, fixture.status(&id), fixture.task(&id).assignee)
    };
    assert_eq!(step(reviewing(&id, "reviewer")), "coder -> Review reviewer");
    assert_eq!(step(blocking(&id, BlockKind::NeedsInput)), "reviewer -> Review reviewer");
    assert_eq!(step(sending_back(&id)), "reviewer -> Ready coder");
    assert_eq!(step(reviewing(&id, "")), "coder -> Review reviewer");
    assert_eq!(step(completing(&id, false)), "reviewer -> Done reviewer");

    fixture.configure(BoardChanges { manual_review: Some(true), ..Default::default() });
    let other = fixture.create(spec(&[]));
    fixture.ok(&person(), reviewing(&other, ""));
    assert_eq!((fixture.dispatch(), fixture.why(&other)), (None, vec![ObstacleKind::ManualReview]));
    assert_eq!(fixture.state.inbox((0, "".into())).count(), 1);
    let claiming = Command::ClaimTask(ClaimTaskRequest { task_id: other.clone(), ..Default::default() });
    let changes = Some(BoardChanges { manual_review: Some(false), ..Default::default() });
    for command in [
        completing(&other, false),
        claiming,
        Command::UpdateBoard(UpdateBoardRequest { changes, ..Default::default() }),
    ] {
        assert_eq!(reason(fixture.run(&agent(), command)), Some(Reason::PermissionDenied));
    }
}

#[test]
fn a_run_cannot_deliver_without_its_declared_artifacts() {
    let mut fixture = Fixture::new();
    let setup = Some(TaskSetup { artifacts: vec!["out/report.md".into()], ..TaskSetup::default() });
    let id = fixture.create(TaskSpec { setup, ..spec(&[]) });
    let run = fixture.dispatch().unwrap();
    for command in [completing(&id, false), reviewing(&id, "")] {
        assert_eq!(fixture.run(&Caller::of_run(run.clone()), command).unwrap_err().value, "out/report.md");
    }
    fixture.finish(&run, RunOutcome::Completed);
    assert_eq!((fixture.status(&id), fixture.task(&id).failure_count), (Ready, 1));
}

#[test]
fn a_token_limited_to_a_profile_gets_no_other_to_work_for_it() {
    let token = Token {
        holder: Holder::Agent.into(),
        tier: Tier::Operate.into(),
        profiles: vec!["coder".into()],
        ..Token::default()
    };
    let mut fixture = Fixture::new();
    let limited = Caller::of(&token);
    let id = fixture
        .create_as(&limited, TaskSpec { assignee: String::new(), ..spec(&[]) })
        .unwrap()
        .task
        .unwrap()
        .id;
    let reassigning = updating(&id, TaskChanges { assignee: Some("admin".into()), ..TaskChanges::default() });
    for command in [reviewing(&id, "admin"), reassigning] {
        assert_eq!(reason(fixture.run(&limited, command)), Some(Reason::PermissionDenied));
    }
    assert_eq!(reason(limited.require(Permission::Work)), Some(Reason::PermissionDenied));
}

#[test]
fn the_longest_prompt_fits_in_one_argument_and_announces_its_cuts() {
    let long = "é\0".repeat(100_000);
    let short = || long[..1023].to_owned();
    let run = Run {
        summary: long.clone(),
        error: long.clone(),
        metadata_json: long.clone(),
        profile: short(),
        ..Run::default()
    };
    let setup = TaskSetup { skills: vec![short(); 8], artifacts: vec![short(); 8], ..TaskSetup::default() };
    let task = Task {
        title: short(),
        tenant: short(),
        run_count: 50,
        comment_count: 50,
        setup: Some(setup),
        ..Task::default()
    };
    let attachments = vec![Attachment { name: short(), ..Attachment::default() }; 100];
    let parent = || ParentWork {
        task: task.clone(),
        runs: vec![run.clone(); 2],
        result: long.clone(),
        attachments: attachments.clone(),
    };
    let briefing = Briefing {
        parents: std::iter::repeat_with(parent).take(9).collect(),
        completions: vec![keys::Completion { gist: short(), ..Default::default() }; Briefing::COMPLETIONS],
        comments: vec![
            Comment { text: long.clone(), ..Comment::default() };
            Briefing::comment_limit(&Task::default())
        ],
        runs: vec![run.clone(); Briefing::RUNS],
        body: long.clone(),
        task: task.clone(),
        attachments: attachments.clone(),
        ..Briefing::default()
    };
    let prompt = briefing.prompt();
    assert!(prompt.len() <= 120 * 1024 && !prompt.contains('\0'), "{}", prompt.len());
    assert!(prompt.contains("more bytes;") && prompt.contains("[49 more are left out;"));
}
