//! Boards and tasks, without workers.

use futures::{TryStreamExt, future::join_all};
use runstead_client::{Client, Replica, v1::*};
use serde_json::json;

use crate::{fleet::each, gateway::Gateway, helpers::*};

async fn create_task(client: &Client, spec: TaskSpec) -> CreateTaskResponse {
    client
        .call(CreateTaskRequest { spec: Some(TaskSpec { title: "t".into(), ..spec }), ..Default::default() })
        .await
        .unwrap()
}

#[tokio::test]
async fn each_kind_of_bad_input_has_its_own_error_and_changes_nothing() {
    let gateway = Gateway::started();
    let a = gateway.task("a", &[]);
    let b = gateway.task("b", &["--parent", &a]);
    let stale = gateway.run(&["task", "claim", &a]);
    gateway.run(&["task", "reclaim", &a, "--force"]);
    gateway.file("large.bin", vec![0; 25 * 1024 * 1024 + 1]);
    let before = gateway.json(&["board", "list"]);
    gateway.refuses(&["task", "link", &b, &a], &format!("{a} -> {b} -> {a}"));
    gateway
        .refuses(&["task", "create", "c", "--parent", "t_nobody"], "the parent \"t_nobody\" is not a task");
    gateway.refuses(&["task", "create", " \t\u{7}"], "the title is blank");
    gateway.refuses(&["task", "unblock", &a], "can be unblocked only from scheduled, blocked");
    gateway.refuses(&["task", "attach", &a, "large.bin"], "25 MiB");
    gateway.refuses(&["task", "block", &a, &b], "is a task's id");
    gateway.refuses(&["task", "block", &a], "is a task's id");
    let unset = gateway.command(&["task", "archive", &a]).env("RUNSTEAD_TOKEN", "").output().unwrap();
    assert!(String::from_utf8(unset.stderr).unwrap().contains("RUNSTEAD_TOKEN is empty"));
    gateway.refuses(&["task", "comment", &a, " "], "the comment is blank");
    gateway.refuses(&["task", "complete", &a, "--metadata", "[1]"], "not a JSON object");
    gateway.refuses(&["task", "create", "c", "--start", "1h"], "unexpected argument");
    gateway.refuses(&["task", "create", "c", "--board", "nowhere"], "no board \"nowhere\"");
    gateway.refuses(&["board", "create", "../up"], "cannot name a board");
    let client = gateway.client().await;
    let task = TaskRef { id: a.clone(), ..TaskRef::default() };
    assert_eq!(
        reason(client.put_blob(blob_scope::Kind::Task(task), vec![0; 26 << 20].into()).await),
        Some(Reason::TooLarge)
    );
    let late = client
        .with_token(&stale)
        .unwrap()
        .call(CompleteTaskRequest { task_id: a, ..Default::default() })
        .await;
    assert_eq!((reason(late), gateway.json(&["board", "list"])), (Some(Reason::RunOver), before));
}

#[tokio::test]
async fn racing_creates_with_one_key_make_one_task_and_say_which_was_first() {
    let gateway = Gateway::started();
    let client = gateway.client().await;
    for round in 0..10 {
        let created = join_all(
            (0..8).map(|_| create_task(&client, TaskSpec { key: round.to_string(), ..TaskSpec::default() })),
        )
        .await;
        assert!(created.iter().all(|each| each.task == created[0].task));
        assert_eq!(created.iter().filter(|each| !each.existing).count(), 1);
    }
    assert_eq!(gateway.json(&["task", "list"]).len(), 10);
}

#[tokio::test]
async fn a_start_time_fires_on_an_unloaded_board_after_a_restart() {
    let mut gateway = Gateway::started();
    let id = gateway.task("later", &["--at", "1500ms"]);
    let client = gateway.client().await;
    let start_at =
        gateway.json(&["task", "history", &id]).remove(0)["event"]["board"]["task"]["start_at"].clone();
    gateway.kill();
    gateway.start();
    // Reading the stream loads no actor, so only the due index can have woken this one.
    let get = GetRequest { stream: "board/default".into(), at_seq: None };
    let is_ready =
        |row: &Row| matches!(&row.value, Some(row::Value::Task(task)) if task.status() == TaskStatus::Ready);
    until(async || client.get(get.clone()).await.unwrap().rows().values().any(is_ready)).await;
    let woke_at = gateway.json(&["task", "history", &id]).pop().unwrap()["time"].clone();
    let [start_at, woke_at] =
        [start_at, woke_at].map(|time| time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    assert!(woke_at >= start_at);
}

/// Moves several tasks in one command. A move to `review` gets a blank reason.
fn move_tasks(gateway: &Gateway, ids: &[String], status: &str) -> std::process::Output {
    let reason = if status == "review" { " " } else { "why" };
    let mut arguments = vec!["task", "edit", "--json", "--status", status, "--reason", reason];
    arguments.extend(ids.iter().map(String::as_str));
    gateway.output(&arguments, b"")
}

#[tokio::test]
async fn pages_give_each_task_once_in_order_and_a_subscriber_holds_what_get_gives() {
    let gateway = Gateway::started();
    let client = gateway.client().await;
    let mut replica = Replica::default();
    let mut frames = client.follow("board/default");
    let mut ids = Vec::new();
    replica.apply(frames.try_next().await.unwrap().unwrap()).unwrap();
    for number in 0..30 {
        let spec = TaskSpec {
            priority: number % 2,
            blocked: number >= 20,
            tenant: ["a", "b", ""][number as usize % 3].into(),
            ..TaskSpec::default()
        };
        ids.push(create_task(&client, spec).await.task.unwrap().id);
    }
    let edit = |range: std::ops::Range<usize>, status: &str| move_tasks(&gateway, &ids[range], status);
    assert!(
        edit(0..10, "done").status.success()
            && edit(0..2, "archived").status.success()
            && edit(9..10, "ready").status.success()
    );
    let partial = edit(8..11, "review");
    assert_eq!(
        (partial.status.success(), String::from_utf8(partial.stdout).unwrap().matches("\"refused\"").count()),
        (false, 3)
    );
    gateway.run(&["task", "delete", &ids[8]]);
    let list = async |request: ListTasksRequest| -> Vec<usize> {
        let tasks = client.list(ListTasksRequest { page_size: 4, ..request });
        tasks.map_ok(|task| ids.iter().position(|id| *id == task.id).unwrap()).try_collect().await.unwrap()
    };
    let expected = [
        9, 11, 13, 15, 17, 19, 10, 12, 14, 16, 18, 21, 23, 25, 27, 29, 20, 22, 24, 26, 28, 7, 6, 5, 4, 3, 2,
        1, 0,
    ];
    assert_eq!(list(ListTasksRequest { include_archived: true, ..Default::default() }).await, expected);
    assert_eq!(list(ListTasksRequest::default()).await, expected[..27]);
    let statuses = vec![TaskStatus::Done.into(), TaskStatus::Blocked.into()];
    assert_eq!(
        list(ListTasksRequest { statuses, tenant: Some(String::new()), ..Default::default() }).await,
        [23, 29, 20, 26, 5, 2]
    );
    let mut by_id = expected.to_vec();
    by_id.sort_by_key(|index| &ids[*index]);
    assert_eq!(
        list(ListTasksRequest { id_prefix: "t".into(), include_archived: true, ..Default::default() }).await,
        by_id
    );

    create(&client, "s").await;
    gateway.run(&["session", "ask", "s", "last?"]);
    let inbox: Vec<_> = client
        .list(ListInboxRequest { page_size: 3, ..Default::default() })
        .map_ok(|item| item.id)
        .try_collect()
        .await
        .unwrap();
    assert!(
        inbox.len() == 11 && ids[20..].iter().zip(&inbox).all(|(id, item)| item.starts_with(id)),
        "{inbox:?}"
    );
    let state = client.get(GetRequest { stream: "board/default".into(), at_seq: None }).await.unwrap();
    while replica.seq() < state.seq() {
        replica.apply(frames.try_next().await.unwrap().unwrap()).unwrap();
    }
    assert_eq!((replica.rows(), gateway.run(&["verify"]).ends_with("0 problems.")), (state.rows(), true));
}

#[tokio::test]
async fn a_bulk_update_goes_on_past_a_refusal_and_is_safe_to_send_again() {
    let gateway = Gateway::started();
    let client = gateway.client().await;
    let parent = gateway.task("parent", &["--blocked"]);
    let task_ids =
        vec![gateway.task("waits", &["--parent", &parent]), "t_nobody".into(), gateway.task("free", &[])];
    let changes =
        Some(TaskChanges { priority: Some(7), status: TaskStatus::Done.into(), ..TaskChanges::default() });
    let options = Some(CommandOptions { command_id: "bulk".into(), expected_seq: None });
    let request = UpdateTasksRequest { task_ids: task_ids.clone(), changes, options, ..Default::default() };
    let first = client.call(request.clone()).await.unwrap();
    let again = client.call(request).await.unwrap();
    let refusal = |result: &TaskResult| match &result.outcome {
        Some(task_result::Outcome::Error(error)) => Some(error.reason()),
        _ => None,
    };
    assert_eq!(
        Vec::from_iter(first.results.iter().map(refusal)),
        [Some(Reason::IllegalMove), Some(Reason::NotFound), None]
    );
    assert_eq!((first.results, again.receipt.unwrap().repeat), (again.results, true));
    assert_eq!([0, 2].map(|index| gateway.show(&task_ids[index])["priority"].clone()), [0, 7]);
}

#[tokio::test]
async fn an_attachment_of_25_mib_comes_back_whole_and_its_name_stays_in_its_folder() {
    let gateway = Gateway::started();
    let client = gateway.client().await;
    let id = gateway.task("files", &[]);
    let content = Vec::from_iter((0..25 << 20).map(|index: u32| (index % 251) as u8));
    let scope = blob_scope::Kind::Task(TaskRef { id: id.clone(), ..TaskRef::default() });
    let blob = Some(client.put_blob(scope, content.clone().into()).await.unwrap());
    let attachment = Some(Attachment { name: "../home/owner.token".into(), blob, ..Attachment::default() });
    client.call(AttachFileRequest { task_id: id.clone(), attachment, ..Default::default() }).await.unwrap();
    gateway.run(&["task", "download", &id, "owner.token"]);
    assert!(std::fs::read(gateway.scratch().join("owner.token")).unwrap() == content);
    gateway.refuses(&["task", "download", &id, "owner.token"], "exists");
    gateway.run(&["task", "attach", &id, "owner.token"]);
    gateway.run(&["task", "detach", &id, "owner.token"]);
    assert_eq!(each(&gateway.show(&id)["attachments"], "name"), ["owner (2).token"]);
    assert!(gateway.run(&["verify"]).ends_with("1 blob: 0 problems."));
}

#[test]
fn boards_are_apart_and_can_be_archived_and_purged() {
    let gateway = Gateway::started();
    assert_eq!(gateway.column(&["board", "list"], "id"), ["default"]);
    gateway.run(&["board", "create", "ops", "--default-assignee", "Night-Shift", "--manual-review"]);
    let created = gateway
        .output(&["task", "create", "\u{1b}[31mred", "--board", "ops", "--body", "\u{1b}]0;title\u{7}"], b"");
    assert!(String::from_utf8(created.stderr).unwrap().contains("runstead worker --profile night-shift"));
    let id = String::from_utf8(created.stdout).unwrap().trim().to_owned();
    gateway.refuses(&["task", "create", "x", "--parent", &id], "is on the board ops");
    assert!(
        [&["task", "show", &id[2..7]][..], &["board", "show", "ops"], &["task", "prompt", &id]]
            .map(|view| gateway.run(view))
            .iter()
            .all(|text| text.contains("red") && !text.contains('\u{1b}'))
    );

    gateway.run(&["task", "request-review", &id, "--summary", "look"]);
    gateway.refuses(&["task", "wait", &id], "its status is review");
    gateway.refuses(&["answer", &id, "yes"], "answer a review with");
    let token = gateway.run(&["token", "create", "one-board", "--board", "ops"]);
    assert!(
        gateway
            .command(&["task", "why", &id])
            .env("RUNSTEAD_TOKEN", token)
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(gateway.column(&["answer", &id, "changes", "add tests"], "status"), ["ready"]);
    gateway.run(&["task", "request-review", &id, "--summary", "again"]);
    gateway.run(&["board", "archive", "ops"]);
    gateway.refuses(&["task", "create", "x", "--board", "ops"], "is archived");
    assert_eq!((gateway.json(&["inbox"]), gateway.json(&["board", "list"]).len()), (vec![], 1));
    gateway.run(&["board", "archive", "ops", "--undo"]);
    assert_eq!(gateway.column(&["answer", &id, "approve"], "status"), ["done"]);
    assert_eq!(gateway.json(&["board", "list"])[1]["counts"]["done"], json!(1));

    gateway.refuses(&["purge", "board/default"], "cannot be purged");
    gateway.run(&["purge", "board/ops"]);
    gateway.refuses(&["task", "show", &id, "--board", "ops"], "purged");
    assert_eq!(gateway.column(&["board", "list", "--all"], "id"), ["default"]);
}

#[tokio::test]
async fn the_column_view_is_drawn_again_as_the_board_changes() {
    use std::io::BufRead;
    let gateway = Gateway::started();
    let mut view = gateway.command(&["board", "watch"]).stdout(std::process::Stdio::piped()).spawn().unwrap();
    let mut lines = std::io::BufReader::new(view.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("No tasks")));
    let id = gateway.task("idea", &["--triage"]);
    assert!(lines.any(|line| line == "TRIAGE 1"));
    gateway.file("parts.json", "\u{FEFF}[{\"title\": \"one\"},\r\n {\"title\": \"two\", \"after\": [0]}]");
    assert_eq!(gateway.run(&["task", "decompose", &id, "parts.json"]).lines().count(), 2);
    assert!(lines.any(|line| line.split_whitespace().eq(["TODO", "2", "READY", "1"])));
    kill_child(&mut view);
}
