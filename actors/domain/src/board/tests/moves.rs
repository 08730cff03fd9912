use runstead_proto::{
    time::timestamp,
    v1::{TaskStatus::*, *},
};

use super::*;

/// A board with one task of this status.
fn with_one(status: TaskStatus) -> (Bench, String) {
    let mut bench = Bench::new();
    let parent = (status == Todo).then(|| bench.create(TaskSpec { blocked: true, ..spec(&[]) }));
    let start_at = (status == Scheduled).then(|| timestamp(100 * SECOND));
    let id = bench.create(TaskSpec { start_at, ..spec(&Vec::from_iter(&parent)) });
    match status {
        Running => drop(bench.dispatch()),
        _ => bench.ok(&person(), dragging(&id, status)),
    }
    assert_eq!(bench.status(&id), status);
    (bench, id)
}

#[test]
fn each_move_is_made_from_exactly_its_statuses() {
    type Make = fn(&str) -> Command;
    let specifying: Make =
        |id| Command::SpecifyTask(SpecifyTaskRequest { task_id: id.into(), ..Default::default() });
    let claiming: Make =
        |id| Command::ClaimTask(ClaimTaskRequest { task_id: id.into(), ..Default::default() });
    // Columns: triage, todo, scheduled, ready, running, blocked, review, done, archived.
    let table: [(Make, &str); 12] = [
        (specifying, "ready - - - - - - - -"),
        (claiming, "- - - running - - running - -"),
        (unblocking, "- - ready - - ready - - -"),
        (sending_back, "- - - - ? - ready - -"),
        (|id| reviewing(id, ""), "- - - review ? - - - -"),
        (|id| completing(id, true), "- - - done done done done - -"),
        (|id| blocking(id, BlockKind::Capability), "- blocked blocked blocked blocked - blocked - -"),
        (|id| moving(id, TaskMove::Promote, true), "- ready - - - ready - - -"),
        (
            |id| moving(id, TaskMove::Schedule, false),
            "- scheduled scheduled scheduled scheduled scheduled - - -",
        ),
        (|id| moving(id, TaskMove::Reclaim, false), "- - - - ready - - - -"),
        (|id| moving(id, TaskMove::Reopen, false), "- - - - - - ready ready ready"),
        (
            |id| moving(id, TaskMove::Archive, false),
            "archived archived archived archived archived archived archived archived -",
        ),
    ];
    for (make, expected) in table {
        let outcome = |from| {
            let (mut bench, id) = with_one(from);
            match reason(bench.run(&person(), make(&id))) {
                None => runstead_proto::word(bench.status(&id)),
                Some(Reason::IllegalMove) => "-".to_owned(),
                Some(Reason::RunTokenRequired) => "?".to_owned(),
                Some(other) => format!("{other:?}"),
            }
        };
        assert_eq!(TaskStatus::ALL.map(outcome).join(" "), expected);
    }
}

#[test]
fn a_human_gate_opens_for_no_timer_parent_or_agent() {
    for status in [Blocked, Todo, Scheduled] {
        let mut bench = Bench::new();
        let parent = bench.create(spec(&[]));
        let gate = bench
            .create_as(&agent(), TaskSpec { blocked: status == Blocked, ..spec(&[&parent]) })
            .unwrap()
            .task
            .unwrap()
            .id;
        let behind = bench.create(spec(&[&gate]));
        match status {
            Todo => bench.ok(&person(), moving(&gate, TaskMove::Hold, false)),
            _ => bench.ok(&person(), dragging(&gate, status)),
        }
        bench.ok(&person(), completing(&parent, false));
        bench.pass(1_000_000 * SECOND);
        let unlinking = Command::UnlinkTask(UnlinkTaskRequest {
            task_id: behind.clone(),
            parent_id: gate.clone(),
            ..Default::default()
        });
        let deleting = Command::DeleteTask(DeleteTaskRequest { task_id: gate.clone(), ..Default::default() });
        let moves = [TaskMove::Promote, TaskMove::Archive, TaskMove::Triage, TaskMove::Schedule]
            .map(|wanted| moving(&gate, wanted, false));
        for command in moves.into_iter().chain([
            unblocking(&gate),
            completing(&gate, false),
            dragging(&gate, Ready),
            unlinking,
            deleting,
        ]) {
            assert_eq!(reason(bench.run(&agent(), command)), Some(Reason::PermissionDenied));
        }
        assert_eq!(
            (bench.status(&gate), bench.dispatch(), bench.why(&gate)),
            (status, None, vec![ObstacleKind::Hold])
        );
        bench.ok(&person(), unblocking(&gate));
        assert_eq!(bench.dispatch().unwrap().task.id, gate);
    }
}

#[test]
fn a_refused_update_keeps_none_of_its_changes() {
    let (mut bench, id) = with_one(Todo);
    let changes =
        TaskChanges { assignee: Some("writer".into()), status: Done.into(), ..TaskChanges::default() };
    assert_eq!(reason(bench.run(&person(), updating(&id, changes))), Some(Reason::IllegalMove));
    assert_eq!(bench.task(&id).assignee, "coder");

    let (mut bench, id) = with_one(Running);
    let reassign = |reclaim| {
        updating(&id, TaskChanges { assignee: Some("writer".into()), reclaim, ..TaskChanges::default() })
    };
    assert_eq!(reason(bench.run(&person(), reassign(false))), Some(Reason::IllegalMove));
    bench.ok(&person(), reassign(true));
    assert_eq!((bench.status(&id), bench.task(&id).assignee), (Ready, "writer".into()));
}

#[test]
fn a_start_time_holds_through_an_unblock_and_prose_holds_nothing() {
    let mut bench = Bench::new();
    let id = bench.create(TaskSpec { blocked: true, start_at: Some(timestamp(60 * SECOND)), ..spec(&[]) });
    let text = "quota exceeded, see https://github.com/a/b/pull/1".to_owned();
    bench.ok(
        &person(),
        Command::CommentOnTask(CommentOnTaskRequest { task_id: id.clone(), text, ..Default::default() }),
    );
    bench.ok(&person(), unblocking(&id));
    bench.pass(58 * SECOND);
    assert_eq!((bench.dispatch(), bench.why(&id)), (None, vec![ObstacleKind::StartTime]));
    bench.pass(SECOND);
    assert_eq!((bench.why(&id), bench.dispatch().is_some()), (vec![], true));
}

#[test]
fn an_answer_lands_only_on_the_question_that_it_was_for() {
    let (mut bench, id) = with_one(Blocked);
    let hold_id = bench.task(&id).hold.unwrap().id;
    let answering = Command::UnblockTask(UnblockTaskRequest {
        task_id: id.clone(),
        answer: "yes".into(),
        hold_id,
        ..Default::default()
    });
    bench.ok(&person(), answering.clone());
    bench.ok(&person(), blocking(&id, BlockKind::NeedsInput));
    assert_eq!(reason(bench.run(&person(), answering)), Some(Reason::AlreadyAnswered));
    assert_eq!((bench.status(&id), bench.task(&id).comment_count), (Blocked, 1));
}

#[test]
fn an_attachment_loses_its_folders_and_a_clash_is_numbered() {
    let (mut bench, id) = with_one(Done);
    let mut attach = |name: &str, size_bytes| {
        let blob = Some(BlobRef { sha256: "0".repeat(64), size_bytes, ..BlobRef::default() });
        let attachment = Some(Attachment { name: name.into(), blob, ..Attachment::default() });
        let reply = bench.run(
            &person(),
            Command::AttachFile(AttachFileRequest { task_id: id.clone(), attachment, ..Default::default() }),
        );
        reply
            .map(|reply| AttachFileResponse::decode(reply).unwrap().attachment.unwrap().name)
            .map_err(|error| error.reason())
    };
    let names = ["../../a.tar.gz", "C:\\x\\a.tar.gz", "a.tar.gz", "/.env", ".env", "x\0y\n"]
        .map(|name| attach(name, 3).unwrap());
    assert_eq!(names, ["a.tar.gz", "a.tar (2).gz", "a.tar (3).gz", ".env", ".env (2)", "xy"]);
    assert_eq!(
        ["..", "a/", "", "a/.\n."].map(|name| attach(name, 3)),
        [const { Err(Reason::InvalidArgument) }; 4]
    );
    assert_eq!(
        (attach("big", 25 * 1024 * 1024 + 1), attach("unsent", 4)),
        (Err(Reason::TooLarge), Err(Reason::NotFound))
    );
}
