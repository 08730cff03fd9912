use serde_json::Value;

use crate::{gateway::Gateway, helpers::files};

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
            keys.iter().for_each(|(own, theirs)| assert_eq!(shown[own], expected[theirs], "{own} of {id}"));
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
