//! Tests of the moves between statuses, of holds, and of edits and attachments.

use runstead_proto::{
    time::timestamp,
    v1::{TaskStatus::*, *},
};

use super::*;

/// A board with one task of this status.
fn with_one(status: TaskStatus) -> (Fixture, String) {
    let mut fixture = Fixture::new();
    let parent = (status == Todo).then(|| fixture.create(TaskSpec { blocked: true, ..spec(&[]) }));
    let start_at = (status == Scheduled).then(|| timestamp(100 * SECOND));
    let id = fixture.create(TaskSpec { start_at, ..spec(&Vec::from_iter(&parent)) });
    match status {
        Running => assert!(fixture.dispatch().is_some()),
        _ => fixture.ok(&person(), dragging(&id, status)),
    }
    assert_eq!(fixture.status(&id), status);
    (fixture, id)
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
            let (mut fixture, id) = with_one(from);
            match reason(fixture.run(&person(), make(&id))) {
                None => runstead_proto::word(fixture.status(&id)),
                Some(Reason::IllegalMove) => "-".to_owned(),
                Some(Reason::RunTokenRequired) => "?".to_owned(),
                Some(other) => format!("{other:?}"),
            }
        };
        assert_eq!(TaskStatus::ALL.map(outcome).join(" "), expected);
    }
}

#[test]
fn a_persons_hold_is_lifted_by_no_timer_parent_or_agent() {
    for status in [Blocked, Todo, Scheduled] {
        let mut fixture = Fixture::new();
        let parent = fixture.create(spec(&[]));
        let held = fixture
            .create_as(&agent(), TaskSpec { blocked: status == Blocked, ..spec(&[&parent]) })
            .unwrap()
            .task
            .unwrap()
            .id;
        let behind = fixture.create(spec(&[&held]));
        match status {
            Todo => fixture.ok(&person(), moving(&held, TaskMove::Hold, false)),
            _ => fixture.ok(&person(), dragging(&held, status)),
        }
        fixture.ok(&person(), completing(&parent, false));
        fixture.pass(1_000_000 * SECOND);
        let unlinking = Command::UnlinkTask(UnlinkTaskRequest {
            task_id: behind.clone(),
            parent_id: held.clone(),
            ..Default::default()
        });
        let deleting = Command::DeleteTask(DeleteTaskRequest { task_id: held.clone(), ..Default::default() });
        let moves = [TaskMove::Promote, TaskMove::Archive, TaskMove::Triage, TaskMove::Schedule]
            .map(|wanted| moving(&held, wanted, false));
        for command in moves.into_iter().chain([
            unblocking(&held),
            completing(&held, false),
            dragging(&held, Ready),
            unlinking,
            deleting,
        ]) {
            assert_eq!(reason(fixture.run(&agent(), command)), Some(Reason::PermissionDenied));
        }
        assert_eq!(
            (fixture.status(&held), fixture.dispatch(), fixture.why(&held)),
            (status, None, vec![ObstacleKind::Hold])
        );
        fixture.ok(&person(), unblocking(&held));
        assert_eq!(fixture.dispatch().unwrap().task.id, held);
    }
}

#[test]
fn a_refused_update_keeps_none_of_its_changes() {
    let (mut fixture, id) = with_one(Todo);
    let changes =
        TaskChanges { assignee: Some("writer".into()), status: Done.into(), ..TaskChanges::default() };
    assert_eq!(reason(fixture.run(&person(), updating(&id, changes))), Some(Reason::IllegalMove));
    assert_eq!(fixture.task(&id).assignee, "coder");

    let (mut fixture, id) = with_one(Running);
    let reassign = |reclaim| {
        updating(&id, TaskChanges { assignee: Some("writer".into()), reclaim, ..TaskChanges::default() })
    };
    assert_eq!(reason(fixture.run(&person(), reassign(false))), Some(Reason::IllegalMove));
    fixture.ok(&person(), reassign(true));
    assert_eq!((fixture.status(&id), fixture.task(&id).assignee), (Ready, "writer".into()));
}

#[test]
fn a_start_time_holds_through_an_unblock_and_prose_holds_nothing() {
    let mut fixture = Fixture::new();
    let id = fixture.create(TaskSpec { blocked: true, start_at: Some(timestamp(60 * SECOND)), ..spec(&[]) });
    let text = "quota exceeded, see https://github.com/a/b/pull/1".to_owned();
    fixture.ok(
        &person(),
        Command::CommentOnTask(CommentOnTaskRequest { task_id: id.clone(), text, ..Default::default() }),
    );
    fixture.ok(&person(), unblocking(&id));
    fixture.pass(58 * SECOND);
    assert_eq!((fixture.dispatch(), fixture.why(&id)), (None, vec![ObstacleKind::StartTime]));
    fixture.pass(SECOND);
    assert_eq!((fixture.why(&id), fixture.dispatch().is_some()), (vec![], true));
}

#[test]
fn an_answer_lands_only_on_the_question_that_it_was_for() {
    let (mut fixture, id) = with_one(Blocked);
    let hold_id = fixture.task(&id).hold.unwrap().id;
    let answering = Command::UnblockTask(UnblockTaskRequest {
        task_id: id.clone(),
        answer: "yes".into(),
        hold_id,
        ..Default::default()
    });
    fixture.ok(&person(), answering.clone());
    fixture.ok(&person(), blocking(&id, BlockKind::NeedsInput));
    assert_eq!(reason(fixture.run(&person(), answering)), Some(Reason::AlreadyAnswered));
    assert_eq!((fixture.status(&id), fixture.task(&id).comment_count), (Blocked, 1));
}

#[test]
fn an_attachment_loses_its_folders_and_a_clash_is_numbered() {
    let (mut fixture, id) = with_one(Done);
    let mut attach = |name: &str, size_bytes| {
        let blob = Some(BlobRef { sha256: "0".repeat(64), size_bytes, ..BlobRef::default() });
        let attachment = Some(Attachment { name: name.into(), blob, ..Attachment::default() });
        let reply = fixture.run(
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

#[test]
fn a_request_that_lacks_a_required_field_is_refused_by_its_name() {
    let mut fixture = Fixture::new();
    let error = fixture.run(&person(), Command::CreateTask(CreateTaskRequest::default())).unwrap_err();
    assert_eq!(error.message, "the request has no spec");
}

#[test]
fn a_finished_task_that_cannot_be_decoded_is_an_error_and_not_a_missing_task() {
    let (mut fixture, id) = with_one(Done);
    fixture.cold.insert(keys::task(&id), Bytes::from_static(b"\xff"));
    assert_eq!(reason(fixture.run(&person(), moving(&id, TaskMove::Reopen, false))), Some(Reason::Corrupt));
}
