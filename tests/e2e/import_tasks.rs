//! Importing a board from Hermes Agent's kanban database.

use rusqlite::Connection;
use serde_json::json;

use crate::{fleet::each, gateway::Gateway};

#[test]
fn rows_that_break_a_boards_rules_are_mended_and_named_and_nothing_is_lost() {
    let gateway = Gateway::started();
    let folder = gateway.scratch().join("hermes");
    std::fs::create_dir_all(folder.join("kanban/attachments/early")).unwrap();
    gateway.file("hermes/kanban/attachments/early/a.txt", "found");
    gateway.file("private.txt", "not an attachment");
    let rows = format!(
        "PRAGMA journal_mode = WAL;
        CREATE TABLE tasks (id TEXT, title TEXT, body TEXT, status TEXT, assignee TEXT, idempotency_key TEXT, created_at, mood TEXT);
        CREATE TABLE task_links (parent_id TEXT, child_id TEXT);
        CREATE TABLE task_runs (task_id TEXT, outcome TEXT, metadata TEXT);
        CREATE TABLE task_attachments (task_id TEXT, filename TEXT, stored_path TEXT);
        INSERT INTO tasks VALUES ('early', 'too early', printf('%.*c', 300000, 'x'), 'ready', 'Night Shift', 'k', 1, 'calm'),
            ('a', '', NULL, 'todo', NULL, 'k', 2, NULL), ('b', 'b', NULL, 'todo', NULL, NULL, 3, NULL),
            ('odd', 'odd', NULL, 'paused', NULL, NULL, '2026-07-02T10:00:00Z', NULL),
            ('../up', 'bad id', NULL, 'ready', NULL, NULL, 4, NULL), ('behind', 'behind it', NULL, 'todo', NULL, NULL, 5, NULL),
            ('timeless', 'bad time', NULL, 'ready', NULL, NULL, 'soon', NULL), ('later', 'later', NULL, 'todo', NULL, NULL, 6, NULL);
        INSERT INTO task_links VALUES ('a', 'early'), ('a', 'b'), ('b', 'a'), ('gone', 'odd'), ('../up', 'behind'), ('timeless', 'later');
        INSERT INTO task_runs VALUES ('odd', 'exploded', '[1]'), ('gone', 'completed', NULL);
        INSERT INTO task_attachments VALUES ('early', '../a.txt', '/other/host/attachments/early/a.txt'), ('early', 'b.txt', '{}');",
        gateway.scratch().join("private.txt").display()
    );
    let database = Connection::open(folder.join("kanban.db")).unwrap();
    database.execute_batch(&rows).unwrap();
    let output = gateway.output(&["import", "hermes", "--board", "old", "--json"], b"");
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let mut skipped = each(&report["problems"], "place");
    skipped.sort();
    assert_eq!(
        (output.status.success(), skipped.join(", ")),
        (false, "task ../up, task behind, task later, task timeless".into())
    );
    let notes = each(&report["notes"], "note").join("\n");
    for note in [
        "closes a cycle",
        "is missing",
        "was ready, and is now todo",
        "title was blank",
        "\"paused\"",
        "\"exploded\"",
        "night-shift",
        "are gone",
    ] {
        assert!(notes.contains(note), "{note} is not in:\n{notes}");
    }
    assert_eq!(report["ignored_fields"], json!(["mood"]));
    let listed = gateway.json(&["task", "list", "--board", "old"]).into();
    assert_eq!(
        (each(&listed, "id").join(" "), each(&listed, "status").join(" ")),
        ("odd early a b".into(), "triage todo todo ready".into())
    );
    let download = |name: &'static str| ["task", "download", "early", name, "-o", "-"];
    assert_eq!(
        (gateway.run(&download("a.txt")), gateway.run(&download("body.txt")).len()),
        ("found".into(), 300_000)
    );
    gateway.refuses(&download("b.txt"), "was missing");
    assert_eq!(gateway.show("odd")["runs"][0]["metadata_json"], r#"{"value":[1]}"#);
}
