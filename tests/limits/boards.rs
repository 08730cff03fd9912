use super::*;

const CREATE: &str = "Task/CreateTask";

fn task(key: &str, value: impl Into<Value>) -> Value {
    let mut spec = json!({"title": "A task"});
    spec[key] = value.into();
    json!({"board": "default", "spec": spec})
}

impl Trial {
    async fn tasks(&self, count: usize) -> Vec<Value> {
        let created = self.many(count, CREATE, |_| task("priority", 0)).await;
        created.into_iter().map(|mut created| created["task"]["id"].take()).collect()
    }

    /// Tries a key of a call about a new task.
    async fn edge_of_task(&mut self, limit: usize, method: &str, more: impl Fn(usize) -> Value) {
        let id = self.tasks(1).await.remove(0);
        let body = |size| {
            let mut body = more(size);
            (body["board"], body["task_id"]) = ("default".into(), id.clone());
            body
        };
        self.edge(limit, method, body).await;
    }
}

#[tokio::test]
async fn of_tasks() {
    let mut trial = Trial::new();
    trial.edge(64, "Board/CreateBoard", |size| json!({"board": text(size)})).await;
    for (key, limit) in [
        ("max_attempts", 1000),
        ("max_returns", 1000),
        ("max_runtime_ms", 30 * DAY_MS),
        ("backoff_ms", 30 * DAY_MS),
    ] {
        trial
            .edge(limit, "Board/UpdateBoard", |most| json!({"board": "default", "changes": {key: most}}))
            .await;
    }
    for (key, limit) in [("title", KIB), ("key", KIB), ("tenant", 200), ("body", 256 * KIB)] {
        trial.edge(limit, CREATE, |size| task(key, text(size))).await;
    }
    trial.near_edge(16 * KIB, CREATE, |size| task("setup", json!({"command": [text(size)]}))).await;
    let imported =
        |size| json!({"board": "default", "task": {"id": text(size), "title": "Old", "status": "done"}});
    trial.edge(64, "Task/ImportTask", imported).await;
    trial.edge_of_task(64 * KIB, "Task/CommentOnTask", |size| json!({"text": text(size)})).await;
    trial.edge_of_task(8 * KIB, "Task/BlockTask", |size| json!({"reason": text(size)})).await;
    for (key, limit) in [("result", 256 * KIB), ("summary", 64 * KIB)] {
        trial.edge_of_task(limit, "Task/CompleteTask", |size| json!({"handoff": {key: text(size)}})).await;
    }
    let metadata = |size: usize| json!({"handoff": {"summary": "Done", "metadata_json": json!({"a": text(size - 8)}).to_string()}});
    trial.edge_of_task(64 * KIB, "Task/CompleteTask", metadata).await;
    let id = trial.call(CREATE, task("triage", true)).await["task"]["id"].take();
    let parts = |count| json!({"board": "default", "task_id": id, "subtasks": list(count, |_| json!({"title": "A part"}))});
    trial.edge(100, "Task/DecomposeTask", parts).await;
    let id = trial.tasks(1).await.remove(0);
    let claim = trial.call("Task/ClaimTask", json!({"board": "default", "task_id": id})).await;
    trial.token = claim["run_token"].as_str().unwrap().into();
    trial
        .edge(
            KIB,
            "Task/HeartbeatTask",
            |size| json!({"board": "default", "task_id": id, "note": text(size)}),
        )
        .await;
    trial.end();
}

#[tokio::test]
async fn of_workers() {
    let mut trial = Trial::new();
    let hello =
        |slots: usize, offer: Value| json!({"hello": {"worker_id": "w", "slots": slots, "offer": offer}});
    trial.edge(4096, "Worker/Work", |slots| hello(slots, json!({}))).await;
    for (key, entry) in
        [("profiles", "default"), ("programs", "sh"), ("roots", "/work"), ("boards", "default")]
    {
        trial.edge(256, "Worker/Work", |count| hello(0, json!({key: vec![entry; count]}))).await;
    }
    trial.end();
}

#[tokio::test]
#[ignore = "slow unoptimised"]
async fn of_links_attachments_and_boards() {
    let mut trial = Trial::new();
    let ids = trial.tasks(1025).await;
    trial.edge(1000, CREATE, |count| task("parent_ids", &ids[..count])).await;
    trial.fills(10_000, 0, CREATE, |_| task("parent_ids", &ids[1024..])).await;
    let update =
        |count: usize| json!({"board": "default", "task_ids": ids[..count], "changes": {"priority": 1}});
    trial.edge(1024, "Task/UpdateTasks", update).await;
    let children = trial.many(1001, CREATE, |_| task("parent_ids", &ids[1023..1024])).await;
    let handoff = |count| {
        let created = list(count, |number| children[number]["task"]["id"].clone());
        json!({"board": "default", "task_id": ids[1023], "handoff": {"summary": "Done", "created_task_ids": created}})
    };
    trial.edge(1000, "Task/CompleteTask", handoff).await;

    let id = ids[0].as_str().unwrap();
    trial.gateway.file("over", text(25 * MIB + 1));
    trial.gateway.refuses(&["task", "attach", id, "over"], "25 MiB");
    for number in 0..=100 {
        let name = format!("file{number}");
        trial.gateway.file(&name, text(if number == 0 { 25 * MIB } else { 1 }));
        match number {
            100 => trial.gateway.refuses(&["task", "attach", id, &name], "100"),
            _ => drop(trial.gateway.run(&["task", "attach", id, &name])),
        }
    }
    let present = trial.call("Board/ListBoards", json!({"include_system": true})).await["boards"]
        .as_array()
        .unwrap()
        .len();
    trial.fills(1000, present, "Board/CreateBoard", |number| json!({"board": format!("b{number}")})).await;
    trial.end();
}

#[tokio::test]
#[ignore = "slow unoptimised"]
async fn of_a_million_unfinished_tasks() {
    let mut trial = Trial::new();
    let wholes = trial.many(10_000, CREATE, |_| task("triage", true)).await;
    let parts = |number: usize| json!({"board": "default", "task_id": wholes[number]["task"]["id"], "subtasks": list(99, |_| json!({"title": "A part"}))});
    trial.many(wholes.len(), "Task/DecomposeTask", parts).await;
    trial.refuses(1_000_000, CREATE, task("priority", 0)).await;
    trial.end_under(6 * 1024);
}
