//! `runstead trace`, which follows a record back to its causes, and `runstead completions`.

use crate::{gateway::Gateway, helpers::until};

#[tokio::test]
async fn a_notice_is_traced_to_the_person_who_began_it_and_stops_at_what_a_token_may_not_read() {
    let gateway = Gateway::started();
    gateway.run(&["session", "new", "--id", "s"]);
    let first = gateway.task("First", &[]);
    gateway.task("Second", &["--parent", &first, "--session", "s"]);
    let _worker = gateway.worker(&[], "echo done");
    until(async || !gateway.json(&["session", "replay", "s"]).is_empty()).await;
    let chain = gateway.column(&["trace", "session/s"], "type");
    assert_eq!(chain, ["message_added", "run_ended", "claimed", "moved", "run_ended", "claimed", "created"]);
    gateway.refuses(&["trace", "session/s", "99"], "99");

    let token = gateway.run(&["token", "create", "narrow", "--profile", "default"]);
    let limited =
        gateway.command(&["trace", "session/s", "--json"]).env("RUNSTEAD_TOKEN", token).output().unwrap();
    assert_eq!(String::from_utf8(limited.stdout).unwrap().lines().count(), 1);
    assert!(crate::helpers::holds(&limited.stderr, "cut short"));
}

#[test]
fn completions_are_a_script_that_bash_takes() {
    let gateway = Gateway::unstarted();
    gateway.file("completions", gateway.run(&["completions", "bash"]));
    let script = "source completions; COMP_WORDS=(runstead tra); COMP_CWORD=1; _runstead runstead tra runstead; echo $COMPREPLY";
    let completed = std::process::Command::new("bash")
        .args(["-c", script])
        .current_dir(gateway.scratch())
        .output()
        .unwrap();
    assert_eq!(completed.stdout, b"trace\n");
}
