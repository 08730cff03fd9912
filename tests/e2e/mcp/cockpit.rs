//! The `cockpit_` tools, with which an agent inspects and configures the gateway.

use super::*;
use crate::fleet::each;

#[tokio::test]
async fn a_setting_changes_only_under_the_seq_of_its_dry_run() {
    let gateway = Gateway::started();
    let mut agent = gateway.agent(&gateway.owner_token(), &["--tier", "owner"]).await;
    let change = |seq: &Value| json!({"key": "turn.lease_ms", "value": 5000, "expected_seq": seq});
    agent
        .is_refused(
            "cockpit_change_setting",
            json!({"key": "turn.lease_ms", "value": "soon"}),
            "milliseconds",
        )
        .await;
    let stale = agent.call("cockpit_change_setting", change(&Value::Null)).await["data"].take();
    assert_eq!(stale["diff"], json!({"key": "turn.lease_ms", "from": "30000", "to": "5000"}));
    gateway.run(&["profile", "create", "other"]);
    assert_eq!(
        agent.try_call("cockpit_change_setting", change(&stale["seq"])).await["error_code"],
        "seq_mismatch"
    );
    assert_eq!(gateway.run(&["config", "get", "turn.lease_ms"]), "30000");
    let seq = agent.call("cockpit_change_setting", change(&Value::Null)).await["data"]["seq"].take();
    let receipt = agent.call("cockpit_change_setting", change(&seq)).await["data"]["receipt"].take();
    let record =
        gateway.json(&["watch", "settings/main", "--after", &seq.to_string(), "--no-follow"]).remove(0);
    assert_eq!(
        ["seq", "time", "event"].map(|key| &receipt[key]),
        ["seq", "time", "event"].map(|key| &record[key])
    );
    assert_eq!(
        [&receipt["author"]["holder"], &receipt["event"]["settings"]["config_set"]["value"]],
        ["agent", "5000"]
    );
}

#[tokio::test]
async fn results_share_an_envelope_and_are_redacted_and_paged_within_their_budget() {
    let mut gateway = Gateway::unstarted();
    gateway.environment.push(("RUNSTEAD_LOG", "debug".into()));
    gateway.start();
    let secret = "ghp_abcdefghijklmnopqrstuv";
    let client = gateway.client().await;
    let id = gateway.task("Leaky", &["--max-attempts", "1"]);
    for number in 0..60 {
        let name = format!("p{number:02}");
        let description = format!("{secret} {}", "x".repeat(900));
        client
            .call(runstead_client::v1::CreateProfileRequest { name, description, options: None })
            .await
            .unwrap();
    }
    let _worker = gateway.worker(&[], &format!("echo using {secret} >&2; exit 3"));
    gateway.reaches(&id, "blocked").await;
    let mut agent = gateway.operator().await;
    let mut names = Vec::new();
    let mut offset = json!(0);
    while !offset.is_null() {
        let mut page = agent.call("cockpit_profiles", json!({"limit": 1000, "offset": offset})).await;
        assert!(
            page.to_string().len() <= 32 << 10
                && page["data"]["byte_limited"] == page["data"]["truncated"]
                && page["redactions_applied"] != 0
        );
        names.extend(each(&page["data"]["items"], "name"));
        offset = page["data"]["next_offset"].take();
    }
    assert_eq!(names, gateway.column(&["profile", "list"], "name"));
    let calls = [
        ("cockpit_status", json!({}), "/data/boards/default/blocked", json!(1)),
        ("cockpit_config", json!({}), "/data/settings/0/key", json!("approval.timeout_ms")),
        ("cockpit_workers", json!({}), "/data/items/0/slots", json!(1)),
        ("cockpit_inspect_run", json!({"task_id": id}), "/data/output_tail", json!("using [secret]\n")),
        ("cockpit_inspect_run", json!({"task_id": secret}), "/error_code", json!("not_found")),
        (
            "cockpit_log_tail",
            json!({"contains": "CreateProfile", "limit": 3}),
            "/data/returned_count",
            json!(3),
        ),
        ("cockpit_smoke", json!({"write": true}), "/verdict", json!("pass")),
        ("cockpit_doctor", json!({}), "/data/items/0/id", json!(id)),
    ];
    for (name, arguments, pointer, expected) in calls {
        let result = agent.try_call(name, arguments).await;
        assert_eq!(result.pointer(pointer), Some(&expected), "{result}");
        assert!(
            ["ok", "verdict", "data", "tier", "duration_ms"].iter().all(|key| result.get(key).is_some())
                && !result.to_string().contains(secret),
            "{result}"
        );
    }
    gateway
        .agent(&gateway.owner_token(), &[])
        .await
        .is_refused("cockpit_smoke", json!({"write": true}), "--tier operate")
        .await;
}

#[tokio::test]
async fn the_doctor_finds_what_no_worker_takes_until_one_does() {
    let gateway = Gateway::started();
    gateway.task("Held for a person", &["--blocked"]);
    assert!(gateway.json(&["doctor"]).is_empty());
    let ids = [
        gateway.task("One", &[]),
        gateway.task("Two", &[]),
        gateway.launch(&json!({"nodes": [{"id": "a", "type": "agent", "goal": "x"}]}), &[]),
    ];
    let found = || String::from_utf8(gateway.output(&["doctor"], b"").stdout).unwrap();
    crate::helpers::until(async || found().contains(&ids[2])).await;
    assert!(
        found().contains(&ids[0]) && found().contains("as for 1 more") && found().contains("runstead worker"),
        "{}",
        found()
    );
    assert_eq!(gateway.output(&["doctor"], b"").status.code(), Some(1));
    let _worker = gateway.worker(&[], "sleep 100");
    gateway.reaches(&ids[0], "running").await;
    assert!(gateway.json(&["doctor"]).is_empty());
}
