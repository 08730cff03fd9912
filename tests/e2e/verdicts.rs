//! Work counts as approved or done only if it really was approved or completed.

use serde_json::json;

use crate::{fleet::each, gateway::Gateway, workflow_helpers::*};

#[tokio::test]
async fn a_review_with_no_verdict_goes_to_a_person_with_the_reviewers_words() {
    let gateway = Gateway::started();
    let script = r#"if [ -n "$RUNSTEAD_REVIEW" ]; then echo "This must not be merged"
        else runstead task request-review --summary ready; fi"#;
    let _worker = gateway.worker(&[], script);
    let id = gateway.task("change", &[]);
    gateway.refuses(&["task", "wait", &id], "its status is review");
    assert!(gateway.run(&["inbox"]).contains("This must not be merged"));
    assert_eq!(gateway.reaches(&id, "review").await["run_count"], 2);
    assert_eq!(gateway.column(&["answer", &id, "approve"], "status"), ["done"]);
}

#[test]
fn the_child_of_a_parent_that_was_dropped_unfinished_waits_for_a_person() {
    let gateway = Gateway::started();
    let status = |id: &str| gateway.show(id)["status"].clone();
    let family = || {
        let parent = gateway.task("parent", &[]);
        let child = gateway.task("child", &["--parent", &parent]);
        (parent, child)
    };
    for verb in ["archive", "delete"] {
        let (parent, child) = family();
        gateway.run(&["task", verb, &parent]);
        let items = gateway.json(&["inbox"]);
        assert_eq!((items.len(), status(&child)), (1, json!("blocked")));
        assert_eq!(items[0]["task"]["hold"]["kind"], "abandoned_parent");
        if verb == "archive" {
            gateway.run(&["task", "unlink", &parent, &child]);
        } else {
            gateway.run(&["task", "unblock", &child]);
        }
        assert_eq!(status(&child), "ready");
    }
    let (parent, child) = family();
    gateway.run(&["task", "complete", &parent, "--summary", "the groundwork"]);
    gateway.run(&["task", "archive", &parent]);
    assert_eq!([status(&child), status(&gateway.task("later", &["--parent", &parent]))], ["ready"; 2]);
    assert!(gateway.run(&["task", "prompt", &child]).contains("the groundwork"));
}

#[test]
fn the_child_of_an_abandoned_parent_takes_only_release_or_archive() {
    let gateway = Gateway::started();
    for (choice, status) in [("release", "ready"), ("archive", "archived")] {
        let parent = gateway.task("parent", &[]);
        let child = gateway.task("child", &["--parent", &parent]);
        gateway.run(&["task", "archive", &parent]);
        assert_eq!(gateway.json(&["inbox"])[0]["choices"], json!(["release", "archive"]));
        for refused in ["no", "--skip"] {
            gateway.refuses(&["answer", &child, refused], "answer this task with `release`");
            assert_eq!(gateway.show(&child)["status"], "blocked");
        }
        assert_eq!(gateway.column(&["answer", &child, choice, "--comment", "Checked"], "status"), [status]);
    }
}

#[test]
fn a_gate_takes_one_of_its_options_or_text_that_is_marked_as_other() {
    let gateway = Gateway::started();
    let gate = |id: &str| json!({"id": id, "type": "gate", "options": ["ship", "hold"]});
    let workflow = gateway.launch(&json!({"nodes": [gate("one"), gate("two")]}), &[]);
    for slip in ["shpi", "y", "3"] {
        gateway.refuses(&["workflow", "release", &workflow, "one", slip], "ship, hold");
    }
    gateway.run(&["workflow", "release", &workflow, "one", "SHIP"]);
    gateway.run(&["workflow", "release", &workflow, "two", "--other", "next week"]);
    assert_eq!(
        ["one", "two"].map(|node| gateway.node_output(&workflow, node)["answer"].clone()),
        ["ship", "next week"]
    );
}

#[tokio::test]
async fn a_workflow_with_failed_items_is_partial_unless_its_author_allowed_for_them() {
    let gateway = Gateway::started();
    let _agents = gateway.agents(&[]);
    gateway.script(
        "fan",
        r#"case $RUNSTEAD_ITEM in 1|3) answer '{"node_outcome": "failure"}';; *) answer '{}';; esac"#,
    );
    let launch = |extra| {
        let graph = json!({"nodes": [agent("fan", &[], extra), plain("sum", &["fan"])]});
        gateway.launch(&graph, &[])
    };
    let items = ["a", "b", "c", "d", "e"];
    let id = launch(json!({"fanout": {"items": items}}));
    let workflow = gateway.settles(&id, "partial");
    assert_eq!(nodes(&workflow), "fan:done sum:done");
    for item in [r#"1 ("b")"#, r#"3 ("d")"#] {
        assert!(workflow["error"].as_str().unwrap().contains(item), "{}", workflow["error"]);
    }
    gateway.settles(&launch(json!({"fanout": {"items": items, "quorum": 3}})), "done");
    gateway.settles(&launch(json!({"fanout": {"items": items}, "on_fail": "skip"})), "done");

    gateway.script("fan", "answer '{}'");
    gateway.file("started", "");
    gateway.run(&["workflow", "resume", &id]);
    gateway.settles(&id, "done");
    assert_eq!(gateway.starts(), ["fan.1", "fan.3", "sum"]);
}

#[tokio::test]
async fn a_failed_workflow_is_in_the_inbox_and_in_doctor_until_it_is_resumed_or_dismissed() {
    let gateway = Gateway::started();
    let _agents = gateway.agents(&[]);
    gateway.script("a", r#"answer '{"node_outcome": "failure"}'"#);
    let [first, second] = [(); 2].map(|()| {
        let id = gateway.launch(&json!({"nodes": [plain("a", &[])]}), &[]);
        gateway.settles(&id, "failed");
        id
    });
    let diagnoses = || String::from_utf8(gateway.output(&["doctor"], b"").stdout).unwrap();
    assert_eq!(gateway.column(&["inbox"], "id"), [&*first, &second]);
    assert!(diagnoses().contains(&first) && diagnoses().contains(&second));
    gateway.script("a", "answer '{}'");
    gateway.run(&["answer", &first, "resume"]);
    gateway.settles(&first, "done");
    gateway.run(&["workflow", "dismiss", &second]);
    gateway.settles(&second, "failed");
    assert!(gateway.json(&["inbox"]).is_empty() && !diagnoses().contains(&second));
}

#[tokio::test]
async fn what_a_card_leaves_in_its_scratch_folder_stays_reachable_from_the_task() {
    let gateway = Gateway::started();
    let _worker = gateway.worker(&[], "echo findings > report.md; mkdir many; cd many; touch $(seq 50)");
    let id = gateway.task("write", &[]);
    let task = gateway.reaches(&id, "done").await;
    assert_eq!(each(&task["attachments"], "name"), ["report.md"]);
    assert_eq!(gateway.run(&["task", "download", &id, "report.md", "-o", "-"]), "findings");
    let folder = task["kept_folder"]["path"].as_str().unwrap();
    assert!(std::path::Path::new(folder).join("many/50").exists());
    assert!(gateway.run(&["task", "show", &id]).contains(folder));
}

#[tokio::test]
async fn an_old_folder_goes_only_once_its_work_is_over() {
    let gateway = Gateway::started();
    let waiting = gateway.task("waiting", &["--blocked"]);
    let held = gateway.launch(&json!({"nodes": [{"id": "ask", "type": "gate"}]}), &[]);
    let stopped = gateway.launch(&json!({"nodes": [{"id": "ask", "type": "gate"}]}), &[]);
    gateway.run(&["workflow", "stop", &stopped]);
    let places =
        [format!("scratch/default/{waiting}"), format!("workflows/{held}"), format!("workflows/{stopped}")];
    let folders = places.map(|place| gateway.home.join("workspaces").join(place));
    let long_ago = std::time::SystemTime::now() - std::time::Duration::from_secs(40 * 24 * 3600);
    for folder in &folders {
        std::fs::create_dir_all(folder).unwrap();
        std::fs::File::open(folder).unwrap().set_modified(long_ago).unwrap();
    }
    let mut worker = gateway.worker(&[], "true");
    crate::helpers::until(async || !folders[2].exists()).await;
    gateway.reaches(&gateway.task("next", &[]), "done").await;
    worker.signal(rustix::process::Signal::TERM);
    assert!(worker.succeeds().await && folders[0].exists() && folders[1].exists());
}
