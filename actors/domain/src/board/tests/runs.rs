use runstead_proto::v1::{TaskStatus::*, *};

use super::*;
use crate::board::{Briefing, ParentWork};

const HOUR: Micros = 3600 * SECOND;

#[test]
fn tasks_go_out_by_priority_then_age_with_reviews_last_and_within_the_caps() {
    let mut bench = Bench::new();
    let mut create = |assignee: &str, priority| {
        bench.create(TaskSpec { assignee: assignee.into(), priority, ..spec(&[]) })
    };
    let [review, old, new, urgent, other, nobodys] =
        [("coder", 9), ("coder", 0), ("coder", 0), ("coder", 1), ("reviewer", -1), ("", 5)]
            .map(|(name, priority)| create(name, priority));
    bench.ok(&person(), reviewing(&review, ""));
    let dispatch = |bench: &mut Bench| {
        Vec::from_iter(
            bench.dispatch_to(worker(&["coder", "reviewer"]), 9).into_iter().map(|run| run.task.id),
        )
    };
    assert_eq!(dispatch(&mut bench.clone()), [&urgent, &old, &new, &other, &review].map(String::clone));
    assert_eq!(bench.why(&nobodys), [ObstacleKind::Unassigned]);
    bench.configure(BoardChanges { max_running_per_profile: Some(2), ..Default::default() });
    assert_eq!(dispatch(&mut bench.clone()), [&urgent, &old, &other].map(String::clone));
    bench.configure(BoardChanges {
        max_running: Some(1),
        default_assignee: Some("coder".into()),
        ..Default::default()
    });
    assert_eq!((dispatch(&mut bench), bench.why(&other)), (vec![nobodys], vec![ObstacleKind::Cap]));
}

#[test]
fn a_program_or_a_path_goes_only_to_a_worker_that_allows_it() {
    let mut bench = Bench::new();
    let folder = TaskSetup {
        workspace: WorkspaceKind::Dir.into(),
        workspace_path: "/srv/app".into(),
        ..TaskSetup::default()
    };
    let probe = TaskSetup { command: vec!["curl".into(), "-f".into()], ..TaskSetup::default() };
    let ids = [folder.clone(), probe].map(|setup| bench.create(TaskSpec { setup: Some(setup), ..spec(&[]) }));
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
    assert_eq!(ids.each_ref().map(|id| bench.why(id)), [[ObstacleKind::NoWorker]; 2]);
    assert_eq!(bench.dispatch_to(offering("/srv/ap", "cur"), 9).len(), 0);
    let elsewhere = Some(TaskSetup { workspace_path: "/opt".into(), ..folder.clone() });
    bench.create(TaskSpec { setup: elsewhere, priority: 1, ..spec(&[]) });
    assert_eq!(
        Vec::from_iter(bench.dispatch_to(offering("/srv", "curl"), 9).into_iter().map(|run| run.task.id)),
        ids
    );
    let escaping = Some(TaskSetup { workspace_path: "/srv/../etc".into(), ..folder });
    assert_eq!(
        reason(bench.create_as(&person(), TaskSpec { setup: escaping, ..spec(&[]) })),
        Some(Reason::InvalidArgument)
    );
}

#[test]
fn a_superseded_token_is_told_to_stop_and_no_token_finishes_nothing() {
    let mut bench = Bench::new();
    let id = bench.create(spec(&[]));
    let first = bench.dispatch().unwrap();
    bench.ok(&Caller::system(), Command::Expire { lease_id: first.lease_id });
    bench.pass(SECOND);
    let second = bench.dispatch().unwrap();
    let stale = Caller::of_run(first.clone());
    assert_eq!(reason(bench.run(&stale, completing(&id, false))), Some(Reason::RunOver));
    assert_eq!(reason(bench.create_as(&stale, spec(&[]))), Some(Reason::RunOver));
    assert_eq!(reason(bench.run(&person(), completing(&id, false))), Some(Reason::RunTokenRequired));
    assert_eq!(reason(bench.run(&agent(), completing(&id, true))), Some(Reason::PermissionDenied));
    // The first run's late verdict and expiry are no judgement on the second.
    bench.finish(&first, RunOutcome::Completed);
    bench.ok(&Caller::system(), Command::Expire { lease_id: first.lease_id });
    assert_eq!(bench.status(&id), Running);
    bench.ok(&Caller::of_run(second), completing(&id, false));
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
        let mut bench = Bench::new();
        let id = bench.create(spec(&[]));
        let run = bench.dispatch().unwrap();
        bench.ok(&person(), way_out(&id));
        assert!(bench.state.lease_by_id(run.lease_id).unwrap().revocation.contains("by tester"));
        bench.ok(&person(), dragging(&id, Ready));
        assert_eq!((bench.dispatch(), bench.why(&id)), (None, vec![ObstacleKind::Lease]));
        match way_to_let_go {
            0 => bench.finish(&run, RunOutcome::Completed),
            1 => bench.ok(&Caller::system(), Command::Expire { lease_id: run.lease_id }),
            2 => bench.ok(&Caller::system(), Command::Abandon { worker_id: "w/1".into() }),
            _ => bench.ok(&person(), moving(&id, TaskMove::Reclaim, true)),
        }
        assert_eq!(bench.dispatch().unwrap().task.id, id);
    }
}

#[test]
fn every_route_back_to_the_queue_backs_off_and_runs_out() {
    type Route = fn(&mut Bench, &RunScope);
    let routes: [(Route, usize); 9] = [
        (|bench, run| bench.finish(run, RunOutcome::Failed), 2),
        (|bench, _| bench.pass(4 * HOUR), 2),
        (|bench, run| bench.finish(run, RunOutcome::RateLimited), 21),
        (|bench, run| bench.finish(run, RunOutcome::Released), 21),
        (|bench, run| bench.ok(&Caller::system(), Command::Expire { lease_id: run.lease_id }), 21),
        (|bench, _| bench.ok(&Caller::system(), Command::Abandon { worker_id: "w/1".into() }), 21),
        (|bench, run| bench.ok(&agent(), moving(&run.task.id, TaskMove::Reclaim, false)), 21),
        (
            |bench, run| {
                bench.finish(run, RunOutcome::Completed);
                bench.ok(&agent(), moving(&run.task.id, TaskMove::Reopen, false));
            },
            21,
        ),
        (
            |bench, run| {
                let parent = bench.create(TaskSpec { assignee: "nobody".into(), ..spec(&[]) });
                bench.ok(&Caller::of_run(run.clone()), linking(&parent, &run.task.id));
                bench.ok(&Caller::of_run(run.clone()), blocking(&run.task.id, BlockKind::Dependency));
                bench.ok(&agent(), completing(&parent, false));
            },
            21,
        ),
    ];
    for (route, expected_runs) in routes {
        let (mut bench, mut run_count) = (Bench::new(), 0);
        let id = bench.create(spec(&[]));
        while let Some(run) = bench.dispatch() {
            run_count += 1;
            route(&mut bench, &run);
            bench.finish(&run, RunOutcome::Released);
            assert_eq!(bench.dispatch(), None, "it backs off");
            bench.pass(HOUR);
        }
        assert_eq!((run_count, bench.task(&id).hold.unwrap().kind()), (expected_runs, BlockKind::GaveUp));
        assert_eq!(reason(bench.run(&agent(), unblocking(&id))), Some(Reason::PermissionDenied));
        bench.ok(&person(), unblocking(&id));
        assert!(bench.dispatch().is_some());
    }
}

#[test]
fn a_wait_with_nothing_to_wait_for_becomes_a_question() {
    let mut bench = Bench::new();
    let id = bench.create(spec(&[]));
    let run = bench.dispatch().unwrap();
    bench.ok(&Caller::of_run(run), blocking(&id, BlockKind::Dependency));
    assert_eq!((bench.status(&id), bench.task(&id).hold.unwrap().kind()), (Blocked, BlockKind::NeedsInput));
}

#[test]
fn blocks_of_any_kind_escalate_unless_a_person_answers_and_triage_can_be_left() {
    for (answerer, expected) in [(person(), Blocked), (agent(), Triage)] {
        let mut bench = Bench::new();
        let id = bench.create(spec(&[]));
        for round in 0..5 {
            if round > 0 {
                bench.ok(&answerer, unblocking(&id));
                bench.pass(HOUR);
            }
            let run = bench.dispatch().unwrap();
            bench.ok(
                &Caller::of_run(run.clone()),
                blocking(&id, [BlockKind::Transient, BlockKind::NeedsInput][round % 2]),
            );
            bench.finish(&run, RunOutcome::Completed);
        }
        assert_eq!((bench.status(&id), bench.state.inbox((0, "".into())).count()), (expected, 1));
        bench.clone().ok(&person(), completing(&id, false));
        bench.ok(&person(), unblocking(&id));
    }
}

#[test]
fn an_answer_to_one_review_does_not_settle_the_next() {
    let mut bench = Bench::new();
    let id = bench.create(spec(&[]));
    let [earlier, later] = [true, false].map(|is_sent_back| {
        bench.ok(&person(), reviewing(&id, ""));
        let review_id = bench.task(&id).records.unwrap().run;
        if is_sent_back {
            bench.ok(&person(), sending_back(&id));
        }
        Command::CompleteTask(CompleteTaskRequest { task_id: id.clone(), review_id, ..Default::default() })
    });
    assert_eq!(bench.run(&person(), earlier).unwrap_err().reason(), Reason::AlreadyAnswered);
    bench.ok(&person(), later);
    assert_eq!(bench.status(&id), Done);
}

#[test]
fn a_review_goes_round_remembers_its_people_and_survives_a_block() {
    let mut bench = Bench::new();
    let id = bench.create(spec(&[]));
    let mut step = |command: Command| {
        bench.pass(HOUR);
        let run = bench.dispatch().unwrap();
        bench.ok(&Caller::of_run(run.clone()), command);
        bench.finish(&run, RunOutcome::Completed);
        if bench.status(&id) == Blocked {
            bench.ok(&person(), unblocking(&id));
        }
        format!("{} -> {:?} {}", run.profile, bench.status(&id), bench.task(&id).assignee)
    };
    assert_eq!(step(reviewing(&id, "reviewer")), "coder -> Review reviewer");
    assert_eq!(step(blocking(&id, BlockKind::NeedsInput)), "reviewer -> Review reviewer");
    assert_eq!(step(sending_back(&id)), "reviewer -> Ready coder");
    assert_eq!(step(reviewing(&id, "")), "coder -> Review reviewer");
    assert_eq!(step(completing(&id, false)), "reviewer -> Done reviewer");

    bench.configure(BoardChanges { manual_review: Some(true), ..Default::default() });
    let other = bench.create(spec(&[]));
    bench.ok(&person(), reviewing(&other, ""));
    assert_eq!((bench.dispatch(), bench.why(&other)), (None, vec![ObstacleKind::ManualReview]));
    assert_eq!(bench.state.inbox((0, "".into())).count(), 1);
    let claiming = Command::ClaimTask(ClaimTaskRequest { task_id: other.clone(), ..Default::default() });
    let changes = Some(BoardChanges { manual_review: Some(false), ..Default::default() });
    for command in [
        completing(&other, false),
        claiming,
        Command::UpdateBoard(UpdateBoardRequest { changes, ..Default::default() }),
    ] {
        assert_eq!(reason(bench.run(&agent(), command)), Some(Reason::PermissionDenied));
    }
}

#[test]
fn a_run_cannot_deliver_without_its_declared_artifacts() {
    let mut bench = Bench::new();
    let setup = Some(TaskSetup { artifacts: vec!["out/report.md".into()], ..TaskSetup::default() });
    let id = bench.create(TaskSpec { setup, ..spec(&[]) });
    let run = bench.dispatch().unwrap();
    for command in [completing(&id, false), reviewing(&id, "")] {
        assert_eq!(bench.run(&Caller::of_run(run.clone()), command).unwrap_err().value, "out/report.md");
    }
    bench.finish(&run, RunOutcome::Completed);
    assert_eq!((bench.status(&id), bench.task(&id).failure_count), (Ready, 1));
}

#[test]
fn a_token_limited_to_a_profile_gets_no_other_to_work_for_it() {
    let token = Token {
        holder: Holder::Agent.into(),
        tier: Tier::Operate.into(),
        profiles: vec!["coder".into()],
        ..Token::default()
    };
    let (mut bench, limited) = (Bench::new(), Caller::of(&token));
    let id = bench
        .create_as(&limited, TaskSpec { assignee: String::new(), ..spec(&[]) })
        .unwrap()
        .task
        .unwrap()
        .id;
    let reassigning = updating(&id, TaskChanges { assignee: Some("admin".into()), ..TaskChanges::default() });
    for command in [reviewing(&id, "admin"), reassigning] {
        assert_eq!(reason(bench.run(&limited, command)), Some(Reason::PermissionDenied));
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
