//! Schedules: firing once for each slot, being changed, and staying within their token.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{gateway::Gateway, helpers::until};

fn show(gateway: &Gateway, id: &str) -> Value {
    gateway.json(&["schedule", "show", id]).remove(0)
}

#[tokio::test]
async fn each_slot_starts_one_task_across_kills_and_missed_slots_collapse() {
    let mut gateway = Gateway::started();
    let id = gateway.run(&["schedule", "create", "every 1s", "--task", "tick", "--repeat", "4"]);
    for (count, outage_ms) in [(1, 0), (2, 2500), (3, 0)] {
        until(async || show(&gateway, &id)["fired_count"].as_u64().unwrap() >= count).await;
        gateway.kill();
        tokio::time::sleep(Duration::from_millis(outage_ms)).await;
        gateway.start();
    }
    let records = |kind: &str| {
        let all = gateway.json(&["watch", &id, "--no-follow"]);
        Vec::from_iter(
            all.iter()
                .filter(|record| record["type"] == kind)
                .map(|record| record["event"]["schedule"][kind].clone()),
        )
    };
    until(async || records("carried_out").len() == 4).await;
    let second =
        |firing: &Value| firing["slot"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let gaps: Vec<_> = records("fired").windows(2).map(|pair| second(&pair[1]) - second(&pair[0])).collect();
    assert!(gaps.iter().all(|gap| *gap >= 1) && gaps.iter().any(|gap| *gap >= 2), "{gaps:?}");
    let started: Vec<_> = records("carried_out")
        .iter()
        .map(|firing| firing["started_id"].as_str().unwrap().to_owned())
        .collect();
    assert_eq!(
        (gateway.column(&["task", "list"], "id"), &show(&gateway, &id)["status"]),
        (started, &json!("completed"))
    );
}

#[tokio::test]
async fn a_schedule_is_updated_paused_run_and_removed() {
    let gateway = Gateway::started();
    gateway.file(
        "ask.json",
        json!({"name": "ask", "nodes": [{"id": "g", "type": "gate", "question": "{run.q}"}]}).to_string(),
    );
    gateway.run(&["workflow", "save", "ask.json"]);
    gateway.refuses(&["schedule", "create", "1h", "--workflow", "ask"], "--set q=");
    gateway.refuses(&["schedule", "create", "1h", "--task", " "], "title is blank");
    gateway.refuses(&["schedule", "create", "often", "--task", "x"], "is not a schedule");
    let id = gateway.run(&[
        "schedule",
        "create",
        "weekdays at 9am",
        "--tz",
        "Asia/Tokyo",
        "--workflow",
        "ask",
        "--set",
        "q=one",
    ]);
    assert!(show(&gateway, "ask")["next_at"].as_str().unwrap().ends_with("T00:00:00Z"));
    assert_eq!(gateway.column(&["schedule", "pause", &id], "status"), ["paused"]);
    gateway.run(&["schedule", "update", &id, "--set", "q=two", "--when", "every 1s", "--skip-overlap"]);
    let workflow = gateway.settles(&gateway.run(&["schedule", "run", &id]), "held");
    assert_eq!(
        (&workflow["nodes"][0]["gate"]["question"], &workflow["origin"]["schedule_id"]),
        (&json!("two"), &json!(id))
    );
    gateway.run(&["schedule", "resume", &id]);
    until(async || show(&gateway, &id)["last_firing"]["overlapped"] == true).await;
    assert_eq!(gateway.json(&["workflow", "list"]).len(), 1);
    gateway.run(&["workflow", "release", "ask", "g", "fine"]);
    until(async || gateway.json(&["workflow", "list"]).len() == 2).await;
    gateway.run(&["schedule", "remove", "ask"]);
    assert!(gateway.json(&["schedule", "list"]).is_empty());
    gateway.run(&["verify"]);
}

#[tokio::test]
async fn a_schedule_can_do_no_more_than_its_token() {
    let mut gateway = Gateway::started();
    gateway.run(&["profile", "create", "mine"]);
    let graph = |profile: &str| {
        json!({"name": "job", "nodes": [{"id": "a", "type": "agent", "goal": "x", "profile": profile}]})
            .to_string()
    };
    gateway.file("mine.json", graph("mine"));
    gateway.file("other.json", graph("default"));
    gateway.run(&["workflow", "save", "mine.json"]);
    let token = gateway.run(&["token", "create", "limited", "--tier", "operate", "--profile", "mine"]);
    gateway.environment.push(("RUNSTEAD_TOKEN", token.into()));
    gateway.refuses(&["workflow", "run", "other.json"], "can give work only to mine");
    let id = gateway.run(&["schedule", "create", "1h", "--workflow", "job"]);
    gateway.environment.clear();
    gateway.run(&["workflow", "save", "other.json"]);
    gateway.refuses(&["schedule", "run", &id], "can give work only to mine");
    gateway.run(&["token", "revoke", "limited"]);
    let owners = gateway.run(&["schedule", "create", "1h", "--workflow", "job", "--profile", "mine"]);
    let workflow = gateway.run(&["schedule", "run", &owners]);
    let namesake = gateway.run(&["token", "create", "limited", "--tier", "operate", "--profile", "mine"]);
    gateway.refuses(&["schedule", "run", &id], "is revoked");
    gateway.environment.push(("RUNSTEAD_TOKEN", namesake.into()));
    gateway.refuses(&["schedule", "run", &owners], "did not set the action");
    gateway.refuses(&["workflow", "steer", &workflow, "a", "do otherwise"], "can give work only to mine");
}

#[tokio::test]
async fn a_task_says_which_schedule_made_it_and_a_key_that_only_looks_so_does_not() {
    let gateway = Gateway::started();
    let schedule = gateway.run(&["schedule", "create", "1h", "--task", "timed"]);
    let scheduled = gateway.run(&["schedule", "run", &schedule]);
    let lookalike = gateway.task("by hand", &["--key", &format!("schedule/{schedule}@99")]);
    assert_eq!(gateway.json(&["task", "show", &scheduled])[0]["schedule_id"], schedule.as_str());

    for (task, may_schedule) in [(scheduled, false), (lookalike, true)] {
        let run_token = gateway.run(&["task", "claim", &task]);
        let mut create = gateway.command(&["schedule", "create", "1h", "--task", "another"]);
        let output = create.env("RUNSTEAD_TOKEN", run_token).output().unwrap();
        assert_eq!(output.status.success(), may_schedule, "{}", String::from_utf8_lossy(&output.stderr));
    }
}
