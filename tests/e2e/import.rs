//! Importing sessions from Hermes Agent's database, from JSON lines, and from our own exports.

use runstead_client::v1::{subscription::Start, *};
use rusqlite::{Connection, params};
use serde_json::{Value, json};

use crate::{gateway::Gateway, helpers::*};

fn counts(gateway: &Gateway, file: &str) -> [u64; 4] {
    let report = gateway.json(&["import", file]).remove(0);
    ["sessions", "new_sessions", "messages", "new_messages"].map(|key| report[key].as_u64().unwrap())
}

#[test]
fn a_live_database_with_compacted_and_rewound_messages_imports_whole_and_only_once() {
    let gateway = Gateway::started();
    let folder = gateway.scratch().join("hermes");
    std::fs::create_dir(&folder).unwrap();
    // It stays open, so its rows are still in the write-ahead log. It lacks many columns, and has an extra
    // one.
    let database = Connection::open(folder.join("state.db")).unwrap();
    let schema = "PRAGMA journal_mode = WAL;
        CREATE TABLE sessions (id TEXT, source TEXT, started_at REAL, profile_name TEXT, input_tokens INTEGER, mood TEXT);
        CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id TEXT, role TEXT, content TEXT, tool_calls TEXT,
                               timestamp REAL, platform_message_id TEXT, active INTEGER, compacted INTEGER);
        INSERT INTO sessions VALUES ('long', 'cli', 100.5, 'Night Shift', 7, 'calm'), ('empty', 'cli', 50, NULL, 0, NULL);";
    database.execute_batch(schema).unwrap();
    let insert = |id: i64, session_id: &str, content: &str, active: bool, compacted: bool| {
        let query = "INSERT INTO messages VALUES (?, ?, 'user', ?, NULL, ?, 'same', ?, ?)";
        // Times run backwards: order comes from the id.
        database.execute(query, params![id, session_id, content, 9000 - id, active, compacted]).unwrap();
    };
    for id in 1..=1500 {
        insert(id, "long", &format!("old {id}"), false, true);
    }
    insert(1501, "long", "the summary", true, false);
    insert(1502, "long", "taken back", false, false);
    insert(
        1503,
        "long",
        "\0json:[{\"type\":\"text\",\"text\":\"満潮\"},{\"type\":\"image_url\",\"image_url\":{\"url\":\"data:image/png;base64,AQID\"}}]",
        true,
        false,
    );
    insert(1504, "orphan", "its session's row is gone", true, false);
    database.execute(r#"UPDATE messages SET tool_calls = '[{"id":"c","function":{"name":"f","arguments":"{broken"}}]' WHERE id = 1501"#, []).unwrap();
    let source = files(&folder);

    assert_eq!(counts(&gateway, "hermes/state.db"), [3, 3, 1504, 1504]);
    let shown = gateway.json(&["session", "show", "long"]).remove(0);
    assert_eq!(
        ["active_count", "compacted_count", "rewound_count", "profile"].map(|key| shown[key].clone()),
        [json!(2), json!(1500), json!(1), json!("night-shift")]
    );
    let all = gateway.json(&["session", "replay", "long", "--all"]);
    assert_eq!(
        (all.len(), &all[1501]["text"], &all[1501]["source_id"]),
        (1503, &json!("taken back"), &json!("1502"))
    );
    assert_eq!(
        (&all[1500]["tool_calls"][0]["arguments"], &all[1502]["parts"][1]["data"]),
        (&json!("{broken"), &json!("AQID"))
    );
    assert_eq!(gateway.column(&["session", "search", "old 77"], "message_status"), ["compacted"]);
    assert_eq!(counts(&gateway, "hermes"), [3, 0, 1504, 0]);
    assert_eq!(gateway.json(&["session", "show", "long"]), [shown]);
    assert!(files(&folder) == source, "the source is untouched");

    insert(1505, "long", "a later summary", true, false);
    database.execute_batch("UPDATE messages SET active = 0, compacted = 1 WHERE id IN (1501, 1503); UPDATE sessions SET input_tokens = 9").unwrap();
    assert_eq!(counts(&gateway, "hermes/state.db"), [3, 0, 1505, 1]);
    assert_eq!(gateway.column(&["session", "replay", "long"], "text"), ["a later summary"]);
    assert_eq!(gateway.json(&["session", "show", "long"])[0]["usage"]["input_tokens"], 9);
    gateway.run(&["verify"]);
}

fn line(id: &str) -> Value {
    let messages = [
        json!({ "id": 1, "role": "user", "content": "Crème 🍮\u{2028}here", "timestamp": 5.25 }),
        json!({ "id": 2, "role": "assistant", "content": null, "timestamp": 6 }),
    ];
    json!({ "id": id, "source": "cli", "started_at": 5.0, "title": "A title", "messages": messages })
}

#[test]
fn files_as_people_save_them_import_like_the_clean_one() {
    let gateway = Gateway::started();
    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    }
    type Save = fn(&str, &str) -> Vec<u8>;
    let variants: [(&str, Save); 12] = [
        ("clean", |a, b| format!("{a}\n{b}\n").into()),
        ("mark", |a, b| format!("\u{FEFF}{a}\n\u{FEFF}{b}\n").into()),
        ("capital", |a, b| format!("{a}\n{b}\n").replace("\"user\"", "\"User \"").into()),
        ("crlf", |a, b| format!("{a}\r\n{b}\r\n").into()),
        ("cr", |a, b| format!("{a}\r{b}\r").into()),
        ("blank", |a, b| format!("\n \n{a}\n\n\t\n{b}\n\n").into()),
        ("unended", |a, b| format!("{a}\n{b}").into()),
        ("utf16le", |a, b| utf16(&format!("\u{FEFF}{a}\r\n{b}\r\n"), u16::to_le_bytes)),
        ("utf16be", |a, b| utf16(&format!("\u{FEFF}{a}\n{b}\n"), u16::to_be_bytes)),
        ("pretty", |a, b| {
            format!("{:#}", serde_json::from_str::<Value>(&format!("[{a},{b}]")).unwrap()).into()
        }),
        ("extra", |a, b| {
            format!("{a}\n{b}\n")
                .replace("\"role\"", "\"novel\":[1],\"role\"")
                .replace("\"source\"", "\"x\":1,\"source\"")
                .into()
        }),
        ("iso", |a, b| format!("{a}\n{b}\n").replace("5.25", "\"1970-01-01T01:00:05.25+01:00\"").into()),
    ];
    for (name, save) in variants {
        gateway.file(
            "history",
            save(&line(&format!("{name}-a")).to_string(), &line(&format!("{name}-b")).to_string()),
        );
        assert_eq!(counts(&gateway, "history"), [2, 2, 4, 4], "{name}");
        assert_eq!(
            gateway.json(&["session", "replay", &format!("{name}-b")]),
            gateway.json(&["session", "replay", "clean-a"]),
            "{name}"
        );
    }
    assert_eq!(
        gateway.column(&["session", "replay", "clean-a"], "time"),
        ["1970-01-01T00:00:05.250Z", "1970-01-01T00:00:06Z"]
    );
    gateway.file(
        "history",
        r#"{"id":"cut","messages":[{"role":"user","content":"half \ud83c, whole \ud83c\udf6e, \\ud83c"}]}"#,
    );
    gateway.run(&["import", "history"]);
    assert_eq!(gateway.column(&["session", "replay", "cut"], "text"), ["half \u{FFFD}, whole 🍮, \\ud83c"]);
}

#[test]
fn broken_lines_are_named_and_the_rest_is_imported() {
    let gateway = Gateway::started();
    let lines = [
        r#"{"id": "cut", "messages": [{"role": "user","#,
        &line("a").to_string(),
        "",
        r#"{"id":"b","messages":[{"content":"who?"}]}"#,
        "42",
        &line("c").to_string(),
    ];
    gateway.file(
        "history",
        [lines.join("\n").as_bytes(), b"\n{\"role\":\"user\",\"content\":\"caf\xE9\"}"].concat(),
    );
    let output = gateway.output(&["import", "history", "--json"], b"");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(
        !output.status.success() && report["new_sessions"] == 2 && report["status"] == "partial",
        "{report}"
    );
    for problem in [
        "line 1: not valid JSON",
        "line 4: message 1: it has no role",
        "line 5: expected a session",
        "line 7: it is not text in UTF-8",
    ] {
        assert!(holds(&output.stderr, problem), "{problem} in {report}");
    }
    for (content, saying) in [
        ("", "is empty"),
        ("{\0}\0", "if it is text in UTF-16, convert it"),
        ("name,age\n", "line 1: not valid JSON"),
        ("[\n {\"role\": \"user\"},\n oops\n]", "line 3"),
        ("{\"a\":1}", "expected a session"),
    ] {
        gateway.file("other", content);
        gateway.refuses(&["import", "other"], saying);
    }
    gateway.file("other", "SQLite format 3\0 but nothing more");
    gateway.refuses(&["import", "other"], "database cannot be read");
    gateway.refuses(&["import", "absent"], "No such file");
    assert_eq!(gateway.json(&["session", "list"]).len(), 2);
}

#[test]
fn openai_conversations_without_ids_are_recognised_as_they_grow() {
    let gateway = Gateway::started();
    let chat = |replies: &[&str]| {
        let replies = replies.iter().map(|reply| json!({ "role": "assistant", "content": reply }));
        [json!({ "role": "user", "content": "hi" })].into_iter().chain(replies).collect::<Vec<_>>()
    };
    gateway.file(
        "chats",
        format!("{}\n{}\n", json!({ "messages": chat(&["one"]) }), json!({ "messages": chat(&["two"]) })),
    );
    assert_eq!((counts(&gateway, "chats"), counts(&gateway, "chats")), ([2, 2, 4, 4], [2, 0, 4, 0]));
    gateway.file("array", format!("{:#}", json!(chat(&["two", "more", "more"]))));
    assert_eq!(counts(&gateway, "array"), [1, 0, 4, 2]);
    gateway.file("loose", chat(&["three"]).iter().map(|message| format!("{message}\n")).collect::<String>());
    assert_eq!((counts(&gateway, "loose"), counts(&gateway, "loose")), ([1, 1, 2, 2], [1, 0, 2, 0]));
}

#[tokio::test]
async fn an_export_imports_elsewhere_byte_for_byte() {
    let source = Gateway::started();
    let target = Gateway::started();
    let client = source.client().await;
    source.run(&["profile", "create", "work"]);
    source.run(&[
        "session",
        "new",
        "--id",
        "s",
        "--profile",
        "work",
        "--title",
        "*All* of it",
        "--system",
        &"rule ".repeat(2000),
    ]);
    let pipeline = client.pipeline();
    for number in 0..1100 {
        pipeline.send(append("s", "user", number.to_string())).await.unwrap();
    }
    let usage = Some(Usage { cost_usd: 0.1 + 0.2, ..Default::default() });
    let message = Some(Message { usage, ..Message::from_text("tool", "<b>\u{9b}```".repeat(20_000)) });
    pipeline.send(AppendMessageRequest { message, ..append("s", "", "") }).await.unwrap().await.unwrap();
    assert!(source.output(&["session", "stream", "s"], b"streamed <script>").status.success());
    source.file("picture.png", [0, 159, 146, 150]);
    source.run(&["session", "append", "s", "look", "--attach", "picture.png"]);
    source.run(&["session", "todos", "s", "--set", "a", "--content", "todo"]);
    source.run(&["session", "compact", "s", "summary", "--to", "500"]);
    let export = source.run(&["session", "export", "s"]);

    target.file("cut", export.lines().take(1050).collect::<Vec<_>>().join("\n"));
    target.refuses(&["import", "cut"], "lacks record 1049");
    target.file("whole", &export);
    assert_eq!((counts(&target, "whole"), counts(&target, "whole")), ([1, 0, 1104, 57], [1, 0, 1104, 0]));
    assert!(
        replay(&target.client().await, "s", Start::AfterSeq(0)).await
            == replay(&client, "s", Start::AfterSeq(0)).await
    );
    assert!(target.run(&["session", "export", "s"]) == export);
    target.run(&["verify"]);

    for (gateway, text) in [(&source, "here"), (&target, "there")] {
        gateway.run(&["session", "append", "s", text]);
    }
    target.file("later", source.run(&["session", "export", "s"]));
    target.refuses(&["import", "later"], "gone separate ways");
    let markdown = source.run(&["session", "export", "s", "--format", "markdown"]);
    assert!(
        ["# \\*All\\* of it\n", ", compacted)\n\n> 0\n", "````\n<b>\\x9b```", "> streamed &lt;script>"]
            .iter()
            .all(|piece| markdown.contains(piece))
    );
}
