//! Importing sessions and a board from files that Hermes Agent itself wrote.

use serde_json::Value;

use crate::{fleet::each, gateway::Gateway, helpers::files};

#[test]
#[ignore = "needs HERMES_SAMPLES: a folder with state.db, sessions-export.jsonl and expected.json"]
fn files_written_by_hermes_agent_import_with_their_counts() {
    let folder = std::path::PathBuf::from(std::env::var_os("HERMES_SAMPLES").unwrap());
    let source = files(&folder);
    let expected =
        serde_json::from_slice::<Value>(&source[&folder.join("expected.json")]).unwrap()["state"].clone();
    let [database, export] =
        ["state.db", "sessions-export.jsonl"].map(|name| folder.join(name).display().to_string());
    let transcripts = [(&database, &export), (&export, &database)].map(|(first, second)| {
        let gateway = Gateway::started();
        let report = gateway.json(&["import", first]).remove(0);
        assert_eq!(
            (&report["new_sessions"], &report["new_messages"]),
            (&expected["sessions"], &expected["messages_all"])
        );
        assert_eq!(report["ignored_fields"], serde_json::json!([]));
        assert_eq!(gateway.column(&["import", second], "new_messages"), ["0"]);
        let mut transcripts = Vec::new();
        for (id, expected) in expected["per_session"].as_object().unwrap() {
            let shown = gateway.json(&["session", "show", id]).remove(0);
            let keys = [
                ("message_count", "messages_all"),
                ("active_count", "messages_active"),
                ("tool_call_count", "tool_calls"),
                ("archived", "archived"),
            ];
            for (own, theirs) in keys {
                assert_eq!(shown[own], expected[theirs], "{own} of {id}");
            }
            for (own, theirs) in [("title", "title"), ("parent_id", "parent")] {
                assert_eq!(shown[own], expected[theirs].as_str().unwrap_or_default());
            }
            let messages = gateway.json(&["session", "replay", id, "--all"]);
            assert_eq!(expected["messages_all"], messages.len());
            for text in
                messages.iter().filter_map(|message| message["text"].as_str()).filter(|text| !text.is_empty())
            {
                assert!(
                    gateway.column(&["session", "search", "--literal", text], "id").contains(id),
                    "{text}"
                );
            }
            transcripts.push((shown, messages));
        }
        transcripts
    });
    assert_eq!(transcripts[0], transcripts[1]);
    let relations = transcripts[0]
        .iter()
        .map(|(shown, _)| shown["relation"].as_str().unwrap())
        .filter(|relation| *relation != "unspecified");
    assert_eq!(relations.collect::<Vec<_>>(), ["continuation", "subagent", "fork"]);
    assert!(files(&folder) == source);
}

#[tokio::test]
#[ignore = "needs HERMES_SAMPLES: a folder with kanban.db and expected.json"]
async fn a_board_written_by_hermes_agent_imports_with_its_counts_and_workers_carry_on_with_it() {
    let gateway = Gateway::started();
    let folder = std::path::PathBuf::from(std::env::var_os("HERMES_SAMPLES").unwrap());
    let source = files(&folder);
    let database = folder.join("kanban.db").display().to_string();
    let mut expected =
        serde_json::from_slice::<Value>(&source[&folder.join("expected.json")]).unwrap()["kanban"].clone();
    let report = gateway.json(&["import", &database]).remove(0);
    let notes = each(&report["notes"], "note");
    let noted = |text: &str| Value::from(notes.iter().filter(|note| note.contains(text)).count());
    assert_eq!(noted("was running, and is now blocked"), expected["tasks_per_status"]["running"]);
    assert_eq!(
        (noted("sample-feed.csv is missing"), noted("notifications")),
        (1.into(), expected["notify_subs"].clone())
    );
    assert_eq!(
        (&report["ignored_fields"], gateway.column(&["import", &database], "new_tasks")),
        (&serde_json::json!([]), vec!["0".into()])
    );

    let ids = gateway.column(&["task", "list", "--all"], "id");
    let tasks: Vec<_> = ids.iter().map(|id| gateway.show(id)).collect();
    let all =
        |key: &str| Value::from_iter(tasks.iter().flat_map(|task| task[key].as_array().unwrap().clone()));
    let events = ids
        .iter()
        .flat_map(|id| gateway.json(&["task", "history", id]))
        .filter(|record| record["event"]["board"]["imported_event"].is_object());
    let counts = [
        ("links", "parent_ids"),
        ("links", "child_ids"),
        ("comments", "comments"),
        ("runs", "runs"),
        ("attachments", "attachments"),
    ];
    for (name, count) in counts
        .map(|(name, key)| (name, all(key).as_array().unwrap().len()))
        .into_iter()
        .chain([("tasks", ids.len()), ("events", events.count())])
    {
        assert_eq!((&expected[name], &report[name]), (&count.into(), &count.into()), "{name}");
    }
    let mut merge = |table: &str, from: &str, into: &str| {
        let counts = expected[table].as_object_mut().unwrap();
        let moved = counts.remove(from).unwrap().as_u64().unwrap();
        counts.insert(into.into(), (moved + counts.get(into).and_then(Value::as_u64).unwrap_or(0)).into());
        expected[table].clone()
    };
    let tally = |words: Vec<String>| {
        Value::from_iter(
            words.iter().map(|word| (word.clone(), words.iter().filter(|other| *other == word).count())),
        )
    };
    assert_eq!(tally(each(&tasks.clone().into(), "status")), merge("tasks_per_status", "running", "blocked"));
    assert_eq!(tally(each(&all("runs"), "outcome")), merge("runs_per_outcome", "open", "interrupted"));

    for item in gateway.json(&["inbox"]) {
        if item["task"]["hold"]["kind"] == "restored" {
            gateway.run(&["answer", item["id"].as_str().unwrap(), "release"]);
        }
    }
    let _workers = ["coder", "ops", "planner", "researcher", "reviewer", "tester", "writer"]
        .map(|name| gateway.worker(&["--profile", name], "head -1"));
    let finished = ["t_48aafc34", "t_049fe9a4", "t_e01a98b0", "t_0e6f1b75"];
    for id in finished {
        assert!(gateway.run(&["task", "wait", id]).starts_with(&format!("# Task {id}")));
    }
    // These two were in review. Their reviewer only prints a line, which is no verdict.
    for id in ["t_7338e516", "t_200aba17"] {
        gateway.refuses(&["task", "wait", id], "its status is review");
        gateway.run(&["task", "approve", id]);
    }
    crate::helpers::until(async || gateway.json(&["workers"]).len() == 7).await;
    let unfinished = gateway
        .column(&["task", "list", "--status", "triage,todo,scheduled,ready,running,blocked,review"], "id");
    let explained = unfinished.iter().map(|id| format!("{id} {}", gateway.obstacles(id).join("+")));
    assert_eq!(
        explained.collect::<Vec<_>>().join(", "),
        "t_f670ac12 triage+unassigned, t_963fcefb hold, t_97846ff5 parents, t_e862eea5 parents, t_eacb7854 parents, \
         t_a1585c51 hold, t_4b824793 hold, t_4d9b3539 no_worker, t_6975d6fb unassigned, t_9e445051 hold, t_d70442e5 hold, t_2e84f973 hold"
    );
    assert!(gateway.run(&["verify"]).ends_with("0 problems.") && files(&folder) == source);
}
