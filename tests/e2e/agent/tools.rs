//! The tools that work on the agent's host.

use std::{fs, os::unix::fs::symlink};

use super::*;

fn read(path: &str) -> Step {
    call("read_file", json!({"path": path}))
}

fn write(path: &str) -> Step {
    call("write_file", json!({"path": path, "content": "new\n"}))
}

fn patch(path: &str, old: &str, new: &str) -> Step {
    call("patch", json!({"path": path, "old_string": old, "new_string": new}))
}

#[tokio::test]
async fn file_tools_stay_in_the_workspace_and_out_of_the_data_folder() {
    let (gateway, model, agent) = with_agent(&[]);
    gateway.file("outside", "needle");
    gateway.file("work/inside", "needle");
    for (target, link) in
        [("../outside", "file"), ("..", "folder"), ("../absent", "dangling"), ("inside", "fine")]
    {
        symlink(target, gateway.work_file(link)).unwrap();
    }
    let absolute = gateway.scratch().join("outside");
    let escapes = [
        read("../outside"),
        read(absolute.to_str().unwrap()),
        read("file"),
        patch("folder/outside", "needle", "x"),
        write("folder/absent"),
        write("dangling"),
        write(".git/hooks/pre-commit"),
        call("search_files", json!({"pattern": "needle", "path": "folder"})),
        call("terminal", json!({"command": "true", "workdir": "folder"})),
    ];
    let results = gateway.try_calls(
        &model,
        escapes.into_iter().chain([
            write("new/../../absent"),
            read("fine"),
            call("search_files", json!({"pattern": "needle"})),
        ]),
    );
    assert_eq!(model.outcomes(), [&["permission_denied"; 9][..], &["invalid_argument", "ok", "ok"]].concat());
    assert!(
        results[11]["matches"] == json!(["inside:1:needle"]) && !gateway.scratch().join("absent").exists()
    );

    drop(agent);
    let _wide = WorkerProcess(
        gateway
            .command(&["agent", "--base-url", &model.url, "--model", "m", "--workdir", "."])
            .stdout(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let results = gateway.try_calls(
        &model,
        [read("home/secret.key"), call("search_files", json!({"pattern": "*.key", "target": "files"}))],
    );
    assert_contains(&results[12], "own data folder");
    assert_eq!(results[13]["matches"], json!([]));
}

#[tokio::test]
async fn only_what_was_read_whole_and_is_unchanged_can_be_overwritten() {
    let (gateway, model, _agent) = with_agent(&[]);
    gateway.file("work/a", "one\ntwo\n");
    let part = |offset: u32| call("read_file", json!({"path": "a", "offset": offset, "limit": 1}));
    let results = gateway.try_calls(
        &model,
        [write("a"), part(1), write("a"), part(2), patch("a", "o", "0"), patch("a", "two", "2")],
    );
    assert_contains(&results[0], "have not read it");
    assert_contains(&results[2], "lines that you have not read");
    assert_contains(&results[4], "in 2 places");
    gateway.try_calls(&model, [write("./a"), write("deep/b")]);
    assert_eq!([gateway.read("work/a"), gateway.read("work/deep/b")], ["new\n", "new\n"]);
    gateway.file("work/a", "a person's edit");
    assert_contains(&gateway.try_calls(&model, [write("a")])[8], "has changed since");
    assert_eq!(gateway.read("work/a"), "a person's edit");
}

#[tokio::test]
async fn files_read_alike_however_they_were_saved_and_an_edit_keeps_their_form() {
    let (gateway, model, _agent) = with_agent(&[]);
    type Saving = fn(&str) -> Vec<u8>;
    let forms: [Saving; 4] = [
        |text| text.into(),
        |text| format!("\u{FEFF}{}", text.replace('\n', "\r\n")).into(),
        |text| format!("\u{FEFF}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.replacen('\n', "\r\n", 1).into(),
    ];
    for (number, save) in forms.iter().enumerate() {
        let name = number.to_string();
        gateway.file(&format!("work/{name}"), save("café\nend\n"));
        let search = call("search_files", json!({"pattern": "^end$", "path": name}));
        let results = gateway
            .try_calls(&model, [read(&name), search, patch(&name, "é\nend", "é\nmore")])
            .split_off(3 * number);
        assert_eq!(
            (&results[0]["content"], &results[1]["matches"]),
            (&json!("1|café\n2|end"), &json!([format!("{name}:2:end")]))
        );
        assert_eq!(fs::read(gateway.work_file(&name)).unwrap(), save("café\nmore\n"));
    }
    gateway.file("work/binary", b"\x89PNG\0");
    gateway.file("work/long", "a line\n".repeat(50_000));
    let results = gateway
        .try_calls(
            &model,
            [
                read("binary"),
                read("."),
                read("long"),
                call("search_files", json!({"pattern": "line", "offset": 5})),
            ],
        )
        .split_off(12);
    assert_contains(&results[0], "is not text");
    assert_contains(&results[1], "is not a file");
    assert_eq!([&results[2]["next_offset"], &results[3]["next_offset"]], [2001, 55]);
}

#[tokio::test]
async fn a_file_in_an_encoding_that_would_have_to_be_guessed_is_named_and_never_rewritten() {
    let (gateway, model, _agent) = with_agent(&[]);
    // This is "你好 world" in GBK.
    let saved = b"\xc4\xe3\xba\xc3 world\n";
    gateway.file("work/notes", saved);
    for result in gateway.try_calls(&model, [read("notes"), patch("notes", "world", "wörld"), write("notes")])
    {
        assert_contains(result, "notes is not text in UTF-8");
    }
    assert_eq!(fs::read(gateway.work_file("notes")).unwrap(), saved);
}

#[tokio::test]
async fn a_background_command_takes_approved_input_and_ends_with_its_turn() {
    let (gateway, model, _agent) = with_reporting_agent(&["--allow", "sh"]);
    model.will([
        call("terminal", json!({"command": "sh", "background": true})),
        call("clarify", json!({"question": "Ready?"})),
    ]);
    let pending = gateway.ask("Start a shell");
    gateway.inbox_item().await;
    let id = model.results()[0]["session_id"].clone();
    let manage = |action: &str| call("process_manage", json!({"action": action, "session_id": id}));
    let submit = call(
        "process_manage",
        json!({"action": "submit", "session_id": id, "data": format!("{MARK}; sleep 300 & exit 4")}),
    );
    model.will([
        submit,
        manage("wait"),
        manage("kill"),
        call("terminal", json!({"command": "sh -c 'sleep 300'", "background": true})),
        call("process_manage", json!({"action": "list"})),
        say("Done."),
    ]);
    gateway.answer(&["yes"]).await;
    assert_contains(&gateway.answer(&["once"]).await["approval"]["action"], "exit 4");
    pending.reply();
    let results = model.results();
    assert!(results[3]["exit_code"] == 4 && results[6]["processes"][1]["exit_code"].is_null(), "{results:?}");
    gateway.assert_no_survivors();
    assert_contains(&gateway.try_calls(&model, [manage("poll")])[7], "ends with the turn");
}

#[tokio::test]
async fn memory_and_skills_outlast_a_session_and_stay_with_their_tenant() {
    let (gateway, model, _agent) = with_agent(&[]);
    fs::create_dir_all(gateway.home.join("profiles/default/skills/ops/by-hand")).unwrap();
    gateway.file(
        "home/profiles/default/skills/ops/by-hand/SKILL.md",
        "\u{FEFF}---\r\ndescription: Use when: in doubt\r\n---\r\nAsk.\r\n",
    );
    let memory = |arguments| call("memory", arguments);
    let skill = |arguments| call("skill_manage", arguments);
    let results = gateway.try_calls(
        &model,
        [
            memory(json!({"action": "add", "target": "user", "content": "Likes tea"})),
            memory(json!({"action": "replace", "target": "user", "old_text": "tea", "content": "Likes cocoa"})),
            memory(json!({"action": "add", "content": "x".repeat(5000)})),
            skill(json!({"action": "create", "name": "deploy", "content": "---\ndescription: Ships it\n---\nPush."})),
            skill(json!({"action": "patch", "name": "deploy", "old_string": "Push", "new_string": "Test, then push"})),
            skill(json!({"action": "write_file", "name": "deploy", "file_path": "../../../../config.toml", "file_content": ""})),
            skill(json!({"action": "create", "name": "../up", "content": "x"})),
            call("skill_view", json!({"name": "deploy"})),
            call("skills_list", json!({})),
        ],
    );
    assert_eq!(
        model.outcomes(),
        ["ok", "ok", "too_large", "ok", "ok", "permission_denied", "invalid_argument", "ok", "ok"]
    );
    assert_contains(&results[7], "Test, then push");
    assert_eq!(each(&results[8]["skills"], "description"), ["Ships it", "Use when: in doubt"]);
    for (flags, knows_user) in [(&[][..], true), (&["--tenant", "other"], false)] {
        model.will([say("Shipped.")]);
        gateway.reaches(&gateway.task("Ship", &[&["--skill", "deploy"], flags].concat()), "done").await;
        assert_contains(&model.heard("system")[0], "Test, then push");
        assert_eq!(model.heard("system")[0].contains("Likes cocoa"), knows_user);
    }
}

#[tokio::test]
async fn a_page_is_read_as_text_and_only_from_an_allowed_address() {
    let page = (
        [("content-type", "text/html; charset=iso-8859-1")],
        &b"<h1>Caf\xe9</h1><script>hidden()</script><p>Open &amp; warm"[..],
    );
    let site = crate::helpers::serve_on_loopback(axum::Router::new().fallback(move || async move { page }));
    let (gateway, model, agent) = with_agent(&[]);
    let extract = || [call("web_extract", json!({"urls": site}))];
    assert_contains(&gateway.try_calls(&model, extract())[0], "not a public address");
    drop(agent);
    let _allowed = gateway.start_agent(&model.url, &["--allow-address", "127.0.0.1"]);
    assert_eq!(gateway.try_calls(&model, extract())[1]["results"][0]["content"], "# Café\n\nOpen & warm\n");
}

#[tokio::test]
async fn no_folder_becomes_gits_own_in_any_order_of_writes() {
    let (gateway, model, _agent) = with_agent(&[]);
    gateway.try_calls(
        &model,
        ["a/HEAD", "a/refs/x", "a/objects/x", "b/objects/x", "b/refs/x", "b/HEAD", "a/commondir"].map(write),
    );
    assert_eq!(
        Vec::from_iter(model.outcomes().iter().map(|outcome| outcome == "ok")),
        [true, true, false, true, true, false, false]
    );
}
