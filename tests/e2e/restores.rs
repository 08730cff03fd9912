//! After a restore, work that may already have run since the backup waits for a person, and is not repeated.

use std::time::Duration;

use serde_json::json;

use crate::{gateway::Gateway, helpers::until, workflow_helpers::*};

#[tokio::test]
async fn work_from_before_the_backup_is_listed_and_held_and_new_work_is_not() {
    let mut source = Gateway::started();
    source.run(&["board", "set", "--default-assignee", "default"]);
    let running = source.task("running", &[]);
    source.run(&["task", "claim", &running]);
    let queued = source.task("queued", &[]);
    let later = source.task("later", &["--at", "1h"]);
    let workflow = source.launch(&json!({"nodes": [plain("a", &[])]}), &[]);
    let schedule = source.run(&["schedule", "create", "in 3s", "--task", "timed"]);
    source.stop();
    source.run(&["backup", "backup"]);
    tokio::time::sleep(Duration::from_secs(3)).await;

    let (restored, listed) = source.restored("backup");
    let inbox = restored.run(&["inbox"]);
    for id in [&running, &queued, &workflow] {
        assert!(listed.contains(id) && inbox.contains(id), "{id}\n{listed}\n{inbox}");
    }
    // On a busy host the slot may have fired before the backup, and then its task is what is held.
    assert!(listed.contains("timed") && !listed.contains(&later), "{listed}");

    let script = r#"echo "$RUNSTEAD_TASK" >> $OUT/started; echo '{}'"#;
    let _worker = restored.worker(&[], script);
    let new = restored.task("new", &[]);
    restored.reaches(&new, "done").await;
    assert_eq!(restored.starts(), [new]);

    assert!(listed.contains("`runstead answer ID release`") && inbox.contains("release | archive"));
    for refused in ["no", "--skip"] {
        restored.refuses(&["answer", &queued, refused], "answer this task with `release`");
        assert_eq!(restored.show(&queued)["status"], "blocked");
    }

    for item in restored.json(&["inbox"]) {
        let id = item["id"].as_str().unwrap();
        let answer = match item["kind"].as_str().unwrap() {
            "workflow" => "resume",
            "schedule" => "run",
            _ => "release",
        };
        restored.run(&["answer", id, answer]);
    }
    restored.settles(&workflow, "done");
    until(async || restored.json(&["task", "list", "--status", "done"]).len() == 4).await;
    assert_eq!(restored.starts().len(), 5);
    assert_eq!(restored.json(&["schedule", "show", &schedule])[0]["fired_count"], 1);
    restored.run(&["verify"]);
}

#[tokio::test]
async fn a_task_made_after_a_restore_does_not_get_the_id_of_one_that_was_lost() {
    let source = Gateway::started();
    source.task("kept", &[]);
    source.run(&["backup", "backup"]);
    let lost = source.task("lost", &[]);

    let (restored, _) = source.restored("backup");
    assert_ne!(restored.task("new", &[]), lost);
}
