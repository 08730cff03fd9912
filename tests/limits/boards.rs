//! Limits of boards, tasks and what a worker offers.

use super::*;

const CREATE: &str = "Task/CreateTask";

fn task(key: &str, value: impl Into<Value>) -> Value {
    let mut spec = json!({"title": "A task"});
    spec[key] = value.into();
    json!({"board": "default", "spec": spec})
}

impl LimitTester {
    async fn tasks(&self, count: usize) -> Vec<Value> {
        let created = self.call_many(count, CREATE, |_| task("priority", 0)).await;
        created.into_iter().map(|mut created| created["task"]["id"].take()).collect()
    }

    /// Tries a key of a call about a new task.
    async fn check_limit_on_new_task(&mut self, limit: usize, method: &str, more: impl Fn(usize) -> Value) {
        let id = self.tasks(1).await.remove(0);
        let body = |size| {
            let mut body = more(size);
            body["board"] = "default".into();
            body["task_id"] = id.clone();
            body
        };
        self.check_limit(limit, method, body).await;
    }
}

#[tokio::test]
async fn limits_of_tasks() {
    let mut tester = LimitTester::new();
    tester.check_limit(64, "Board/CreateBoard", |size| json!({"board": text(size)})).await;
    for (key, limit) in [
        ("max_attempts", 1000),
        ("max_returns", 1000),
        ("max_runtime_ms", 30 * DAY_MS),
        ("backoff_ms", 30 * DAY_MS),
    ] {
        tester
            .check_limit(
                limit,
                "Board/UpdateBoard",
                |most| json!({"board": "default", "changes": {key: most}}),
            )
            .await;
    }
    for (key, limit) in [("title", KIB), ("key", KIB), ("tenant", 200), ("body", 256 * KIB)] {
        tester.check_limit(limit, CREATE, |size| task(key, text(size))).await;
    }
    tester
        .check_limit_with_overhead(16 * KIB, CREATE, |size| task("setup", json!({"command": [text(size)]})))
        .await;
    let imported =
        |size| json!({"board": "default", "task": {"id": text(size), "title": "Old", "status": "done"}});
    tester.check_limit(64, "Task/ImportTask", imported).await;
    tester.check_limit_on_new_task(64 * KIB, "Task/CommentOnTask", |size| json!({"text": text(size)})).await;
    tester.check_limit_on_new_task(8 * KIB, "Task/BlockTask", |size| json!({"reason": text(size)})).await;
    for (key, limit) in [("result", 256 * KIB), ("summary", 64 * KIB)] {
        tester
            .check_limit_on_new_task(limit, "Task/CompleteTask", |size| json!({"handoff": {key: text(size)}}))
            .await;
    }
    let metadata = |size: usize| json!({"handoff": {"summary": "Done", "metadata_json": json!({"a": text(size - 8)}).to_string()}});
    tester.check_limit_on_new_task(64 * KIB, "Task/CompleteTask", metadata).await;
    let id = tester.call(CREATE, task("triage", true)).await["task"]["id"].take();
    let parts = |count| json!({"board": "default", "task_id": id, "subtasks": list(count, |_| json!({"title": "A part"}))});
    tester.check_limit(100, "Task/DecomposeTask", parts).await;
    let id = tester.tasks(1).await.remove(0);
    let claim = tester.call("Task/ClaimTask", json!({"board": "default", "task_id": id})).await;
    tester.token = claim["run_token"].as_str().unwrap().into();
    tester
        .check_limit(
            KIB,
            "Task/HeartbeatTask",
            |size| json!({"board": "default", "task_id": id, "note": text(size)}),
        )
        .await;
    tester.finish();
}

#[tokio::test]
async fn limits_of_workers() {
    let mut tester = LimitTester::new();
    let hello =
        |slots: usize, offer: Value| json!({"hello": {"worker_id": "w", "slots": slots, "offer": offer}});
    tester.check_limit(4096, "Worker/Work", |slots| hello(slots, json!({}))).await;
    for (key, entry) in
        [("profiles", "default"), ("programs", "sh"), ("roots", "/work"), ("boards", "default")]
    {
        tester.check_limit(256, "Worker/Work", |count| hello(0, json!({key: vec![entry; count]}))).await;
    }
    tester.finish();
}

#[tokio::test]
#[ignore = "slow unoptimised"]
async fn limits_of_links_attachments_and_boards() {
    let mut tester = LimitTester::new();
    let ids = tester.tasks(1025).await;
    tester.check_limit(1000, CREATE, |count| task("parent_ids", &ids[..count])).await;
    tester.fill_to_limit(10_000, 0, CREATE, |_| task("parent_ids", &ids[1024..])).await;
    let update =
        |count: usize| json!({"board": "default", "task_ids": ids[..count], "changes": {"priority": 1}});
    tester.check_limit(1024, "Task/UpdateTasks", update).await;
    let children = tester.call_many(1001, CREATE, |_| task("parent_ids", &ids[1023..1024])).await;
    let handoff = |count| {
        let created = list(count, |number| children[number]["task"]["id"].clone());
        json!({"board": "default", "task_id": ids[1023], "handoff": {"summary": "Done", "created_task_ids": created}})
    };
    tester.check_limit(1000, "Task/CompleteTask", handoff).await;

    let id = ids[0].as_str().unwrap();
    tester.gateway.file("over", text(25 * MIB + 1));
    tester.gateway.refuses(&["task", "attach", id, "over"], "25 MiB");
    for number in 0..=100 {
        let name = format!("file{number}");
        tester.gateway.file(&name, text(if number == 0 { 25 * MIB } else { 1 }));
        if number == 100 {
            tester.gateway.refuses(&["task", "attach", id, &name], "100");
        } else {
            tester.gateway.run(&["task", "attach", id, &name]);
        }
    }
    let present = tester.call("Board/ListBoards", json!({"include_system": true})).await["boards"]
        .as_array()
        .unwrap()
        .len();
    tester
        .fill_to_limit(1000, present, "Board/CreateBoard", |number| json!({"board": format!("b{number}")}))
        .await;
    tester.finish();
}

/// Filling a board takes an unoptimised build about half an hour, so `UNFINISHED_TASKS` can name a smaller
/// multiple of 100. A board that is not full must take one more task.
#[tokio::test]
#[ignore = "slow unoptimised"]
async fn limits_of_unfinished_tasks() {
    const LIMIT: usize = 1_000_000;
    const FULL_BOARD_CAP_MIB: usize = 6 * 1024;
    let task_count = crate::helpers::test_size("UNFINISHED_TASKS", LIMIT);
    let mut tester = LimitTester::new();
    let ideas = tester.call_many(task_count / 100, CREATE, |_| task("triage", true)).await;
    let decompose = |number: usize| {
        let subtasks = list(99, |_| json!({"title": "A part"}));
        json!({"board": "default", "task_id": ideas[number]["task"]["id"], "subtasks": subtasks})
    };
    tester.call_many(ideas.len(), "Task/DecomposeTask", decompose).await;
    if task_count == LIMIT {
        tester.refuses(LIMIT, CREATE, task("priority", 0)).await;
    } else {
        tester.call(CREATE, task("priority", 0)).await;
    }
    tester.finish_under(CAP_MIB.max((FULL_BOARD_CAP_MIB * task_count / LIMIT) as u64));
}
