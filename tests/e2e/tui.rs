//! The terminal UI on a pseudo-terminal, read as a terminal would show it.

use serde_json::json;

use crate::{gateway::Gateway, helpers::until, terminal::Terminal};

const HAZARD: &str = "\u{1b}]0;owned\u{7}";

async fn steps(tui: &mut Terminal, steps: &[(&str, &str)]) {
    for (keys, shown) in steps {
        tui.press(keys);
        until(async || tui.screen().contains(shown)).await;
    }
}

#[tokio::test]
async fn every_screen_draws_and_steers_across_a_kill_and_escape_codes_stay_text() {
    let mut gateway = Gateway::started();
    gateway.run(&["session", "new", "--id", "s", "--title", "Tides"]);
    gateway.run(&["session", "append", "s", "--role", "assistant", &format!("Hello {HAZARD}")]);
    let task = gateway.task("Paint", &["--body", HAZARD]);
    let gate = json!({"id": "ask", "type": "gate", "question": format!("Ship? {HAZARD}"), "options": ["ship", "hold"]});
    let workflow = gateway.launch(&json!({"name": "notice", "nodes": [gate]}), &[]);
    let mut tui = Terminal::run(gateway.command(&["tui"]));
    steps(
        &mut tui,
        &[
            ("", r"Ship? \x1b]0;owned"),
            ("4", "● ask"),
            ("\r", "Or choose other"),
            ("\r", "Choose with the arrows"),
            ("\x1b[B\x1b[B\r", "done"),
        ],
    )
    .await;
    assert_eq!(gateway.node_output(&workflow, "ask")["answer"], "hold");

    steps(
        &mut tui,
        &[
            ("3", "ready 1"),
            (" \x1b[C ", "only a claim"),
            (" \x1b[C\x1b[C ", "blocked 1"),
            ("cTwo coats\r", "Space pick up"),
            ("\r", "owner: Two coats"),
        ],
    )
    .await;
    steps(&mut tui, &[("1", "blocked    Paint"), ("\r", "Your answer"), ("Go on\r", "Nothing waits")]).await;
    assert_eq!(gateway.show(&task)["status"], "ready");

    gateway.run(&["task", "block", &task, "Which colour?"]);
    steps(&mut tui, &[("", "Which colour?"), ("\r", "Your answer")]).await;
    gateway.run(&["task", "unblock", &task]);
    steps(&mut tui, &[("", "answered elsewhere")]).await;

    steps(&mut tui, &[("2", "Tides"), ("\r", r"Hello \x1b]0;owned")]).await;
    steps(&mut tui, &[("Wh", "Wh"), ("\x1b", "n new chat"), ("\r", "Enter send")]).await;
    gateway.kill();
    steps(&mut tui, &[("en?\r", "Reconnecting")]).await;
    gateway.start();
    steps(&mut tui, &[("", "> When?"), ("", "waiting for an agent")]).await;
    let asking = gateway
        .command(&["session", "ask", "s", "Which unit?", "--choice", "Metres"])
        .stdout(std::process::Stdio::null())
        .spawn();
    steps(&mut tui, &[("", "question: Which unit?"), ("\r", "Your own words"), ("Fathoms\r", "Enter send")])
        .await;
    assert!(
        asking.unwrap().wait().unwrap().success()
            && gateway.run(&["session", "export", "s"]).contains("Fathoms")
    );
    tui.press("\x03");
    assert!(tui.succeeds().await && !tui.printed().contains(HAZARD));
    gateway.refuses(&["tui"], "needs a terminal");
}

#[tokio::test]
async fn a_held_task_needs_a_choice_and_a_finished_one_appears_without_a_key() {
    let gateway = Gateway::started();
    let parent = gateway.task("Prime", &[]);
    let child = gateway.task("Paint", &["--parent", &parent]);
    let mut tui = Terminal::run(gateway.command(&["tui"]));
    steps(&mut tui, &[("", "Nothing waits")]).await;

    gateway.run(&["task", "archive", &parent]);
    steps(&mut tui, &[("", "Paint"), ("\r", "A remark"), ("no\r", "Choose with the arrows")]).await;
    assert_eq!(gateway.show(&child)["status"], "blocked");
    steps(&mut tui, &[("\x1b[B\r", "Nothing waits"), ("3", "ready 1")]).await;

    gateway.run(&["task", "complete", &child, "--summary", "Two coats"]);
    steps(&mut tui, &[("", "done 1")]).await;
    tui.press("q");
    assert!(tui.succeeds().await);
}
