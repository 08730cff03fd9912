//! When a sandboxed command needs a person's approval, and how it is granted more access.

use super::*;

#[tokio::test]
async fn a_command_that_asks_for_more_needs_a_person_whatever_is_allowed_and_has_it_once() {
    let (gateway, model, _agent) = with_agent(ALLOW_ALL);
    std::fs::create_dir(gateway.scratch().join("shelf")).unwrap();
    let shelf = gateway.scratch().join("shelf").canonicalize().unwrap();
    let needing = |path: &std::path::Path| {
        call("terminal", json!({"command": "echo one >> ../shelf/list", "needs": {"write": [path]}}))
    };
    let data_folder = gateway.home.canonicalize().unwrap();
    model.will([
        needing(&shelf),
        terminal("echo two >> ../shelf/list"),
        needing(&data_folder),
        needing(&shelf.join("absent")),
        say("Done."),
    ]);
    let pending = gateway.ask("Go");
    let item = gateway.inbox_item().await;
    assert_contains(&item["approval"]["action"], "Beyond the sandbox: write");
    assert!(
        !item["approval"]["description"].to_string().contains("shelf"),
        "the request is stated twice: {item}"
    );
    gateway.refuses(&["answer", item["id"].as_str().unwrap(), "always"], "once");
    gateway.answer(&["once"]).await;
    pending.reply();
    assert_eq!(model.outcomes(), ["ok", "command_failed", "permission_denied", "invalid_argument"]);
    assert_eq!(gateway.read("shelf/list"), "one\n");
}

#[tokio::test]
async fn a_card_runs_commands_unasked_only_in_a_folder_of_its_own_inside_a_sandbox() {
    let (gateway, model, agent) = with_agent(&[]);
    model.will([terminal("echo unasked"), say("Ran.")]);
    gateway.reaches(&gateway.task("In scratch", &[]), "done").await;
    assert_eq!(model.results()[0]["output"], "unasked\n");

    model.will([terminal("echo asked"), say("Ran.")]);
    let in_folder = gateway.task("In a folder", &["--dir", gateway.work_file("").to_str().unwrap()]);
    assert_eq!(gateway.answer(&["once"]).await["approval"]["action"], "echo asked");
    gateway.reaches(&in_folder, "done").await;

    drop(agent);
    until(async || gateway.json(&["workers"]).is_empty()).await;
    let _unconfined = gateway.start_agent(&model.url, &["--no-sandbox"]);
    model.will([terminal("echo unconfined")]);
    gateway.task("In scratch again", &[]);
    assert_contains(&gateway.inbox_item().await["approval"]["description"], "There is no sandbox");
}
