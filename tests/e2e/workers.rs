//! `runstead worker`: its contract with a command.

use std::process::Command;

use runstead_client::v1::*;
use serde_json::json;

use crate::{fleet::each, gateway::Gateway, helpers::*};

#[tokio::test]
async fn the_prompt_arrives_as_text_in_each_of_three_ways() {
    let gateway = Gateway::started();
    let body = "$(touch pwned) `id` \"quoted\" {prompt_file}";
    for command in [&["cat"][..], &["printf", "%s", "{prompt}"], &["cat", "{prompt_file}", "-"]] {
        let mut worker = gateway.worker_with(&[&["--"], command].concat(), &gateway.owner_token());
        let id = gateway.task("a; rm -rf x", &["--body", body]);
        let result = gateway.run(&["task", "wait", &id]);
        assert_eq!(
            (result.matches(&format!("# Task {id}: ")).count(), result.contains(body)),
            (1, true),
            "{result}"
        );
        worker.signal(rustix::process::Signal::INT);
        assert!(worker.succeeds().await);
    }
}

#[tokio::test]
async fn a_command_gets_its_runs_token_and_no_other_and_neither_is_stored() {
    let mut gateway = Gateway::started();
    let token = gateway.run(&["token", "create", "fleet", "--holder", "worker", "--profile", "default"]);
    let script = "env > $OUT/env; echo $RUNSTEAD_TOKEN; echo $RUNSTEAD_TOKEN >&2; runstead task comment $RUNSTEAD_TASK hello; until runstead session show $RUNSTEAD_SESSION; do :; done; ! runstead session end $RUNSTEAD_SESSION";
    let _worker = gateway.worker_with(&["--", "sh", "-c", script], &token);
    let id = gateway
        .task("look around", &["--tenant", "acme", "--model", "small", "--skill", "a", "--skill", "b"]);
    let task = gateway.reaches(&id, "done").await;
    let environment = gateway.written("env").await;
    let variable =
        |name: &str| environment.lines().find_map(|line| line.strip_prefix(&format!("RUNSTEAD_{name}=")));
    let expected = [Some(&id[..]), Some("default"), Some("acme"), Some("small"), Some("a,b"), None];
    assert_eq!(["TASK", "BOARD", "TENANT", "MODEL", "SKILLS", "HOME"].map(variable), expected);
    assert!(!environment.contains(&token) && task["result"].as_str().unwrap().starts_with("[token]\n"));
    assert_eq!(each(&task["comments"], "author"), ["default"]);
    until(async || !std::path::Path::new(variable("WORKSPACE").unwrap()).exists()).await;

    let run_token = variable("TOKEN").unwrap();
    assert_eq!(
        reason(gateway.client_with(run_token).await.call(ListTasksRequest::default()).await),
        Some(Reason::RunOver)
    );
    assert_eq!(
        reason(gateway.client_with(&token).await.call(ListTasksRequest::default()).await),
        Some(Reason::PermissionDenied)
    );
    let forged = format!("{}AAAA{}", &run_token[..20], &run_token[24..]);
    assert_eq!(
        reason(gateway.client_with(&forged).await.call(ListTasksRequest::default()).await),
        Some(Reason::TokenInvalid)
    );
    gateway.stop();
    assert!(files(gateway.dumped_home()).values().all(|bytes| !holds(bytes, run_token)));
}

#[tokio::test]
async fn the_exit_status_decides_unless_there_was_a_verdict() {
    let gateway = Gateway::started();
    gateway.run(&["board", "set", "--backoff", "100ms", "--rate-limit-pause", "1h"]);
    let script = r#"case $(head -1) in
        *fail) echo out; echo "no such model" >&2; exit 3;;
        *limit) exit 75;;
        *signal) kill -SEGV $$;;
        *own) runstead task complete --summary mine --metadata '{"n":1}'; echo later; exit 1;;
    esac"#;
    let _worker = gateway.worker(&["--slots", "5", "--require-verdict"], script);
    let [fail, limit, signal, own, silent] =
        ["fail", "limit", "signal", "own", "silent"].map(|title| gateway.task(title, &[]));
    let failed = gateway.reaches(&fail, "blocked").await;
    assert_eq!(each(&failed["runs"], "error"), ["it exited with 3: no such model"; 2]);
    assert_eq!((&failed["hold"]["kind"], &failed["runs"][0]["exit_code"]), (&json!("gave_up"), &json!(3)));
    assert_eq!(gateway.reaches(&signal, "blocked").await["last_error"], "it was killed by signal 11");
    assert_eq!(
        each(&gateway.reaches(&silent, "blocked").await["runs"], "outcome"),
        ["protocol_violation"; 2]
    );
    let done = gateway.reaches(&own, "done").await;
    assert_eq!(
        (each(&done["runs"], "summary"), &done["runs"][0]["metadata_json"]),
        (vec!["mine".into()], &json!(r#"{"n":1}"#))
    );
    assert!(gateway.run(&["task", "log", &own]).ends_with("later"));
    until(async || gateway.obstacles(&limit) == ["backoff"]).await;
    let limited = gateway.reaches(&limit, "ready").await;
    assert_eq!(
        (each(&limited["runs"], "outcome"), &limited["failure_count"]),
        (vec!["rate_limited".into()], &json!(0))
    );
}

#[tokio::test]
async fn a_question_waits_in_the_inbox_and_a_review_goes_round() {
    let gateway = Gateway::started();
    gateway.run(&["board", "set", "--backoff", "100ms"]);
    let coder = r#"prompt=$(cat); case $prompt in
        *"add units"*) cat notes; runstead task request-review --summary "with units" --result "3 m";;
        *Metres*) runstead task request-review --summary first --reviewer critic;;
        *) echo kept > notes; runstead task block "Which unit?" --kind needs_input;;
    esac"#;
    let critic = r#"grep -q "with units" && runstead task approve $RUNSTEAD_TASK --summary fine || runstead task request-changes $RUNSTEAD_TASK "add units""#;
    let _workers = (gateway.worker(&[], coder), gateway.worker(&["--profile", "critic"], critic));
    until(async || gateway.json(&["workers"]).len() == 2).await;
    let id = gateway.task("measure", &[]);
    gateway.reaches(&id, "blocked").await;
    let item = gateway.json(&["inbox"]).remove(0);
    assert_eq!((&item["kind"], &item["task"]["hold"]["reason"]), (&json!("block"), &json!("Which unit?")));
    gateway.run(&["answer", &id, "Metres"]);
    gateway.refuses(&["answer", item["id"].as_str().unwrap(), "Feet"], "nothing in the inbox");
    let done = gateway.reaches(&id, "done").await;
    assert_eq!(
        each(&done["runs"], "outcome"),
        ["blocked", "review_requested", "changes_requested", "review_requested", "completed"]
    );
    assert!(
        gateway.run(&["task", "log", &id, "--run", "4"]).starts_with("kept"),
        "its scratch folder lasts between runs"
    );
    let prompt = gateway.run(&["task", "prompt", &gateway.task("next", &["--parent", &id, "--blocked"])]);
    assert!(prompt.contains("with units\nReview: fine\nResult: 3 m"), "{prompt}");
}

#[tokio::test]
async fn steering_reaches_a_live_run_whose_output_can_be_watched() {
    let gateway = Gateway::started();
    let script = r#"printf 'caf\303'; sleep 0.1; printf '\251\n'; until [ -s $RUNSTEAD_STEERING_FILE ]; do sleep 0.02; done; cat $RUNSTEAD_STEERING_FILE"#;
    let _worker = gateway.worker(&[], script);
    let id = gateway.task("listen", &[]);
    let follower = gateway
        .command(&["task", "log", &id, "--follow"])
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let session_id = each(&gateway.reaches(&id, "running").await["runs"], "session_id").remove(0);
    until(async || gateway.run(&["task", "log", &id]) == "café").await;
    gateway.run(&["task", "comment", &id, "only a comment"]);
    gateway.run(&["task", "steer", &id, "turn left"]);
    assert_eq!(follower.wait_with_output().unwrap().stdout, "café\nowner: turn left\n".as_bytes());
    let transcript = texts(&gateway.client().await, &session_id).await;
    assert!(transcript[0].starts_with("# Task") && transcript[1..] == ["café\nowner: turn left\n"]);
    gateway.reaches(&id, "done").await;
    gateway.refuses(&["task", "steer", &id, "too late"], "only a run can be steered");
}

#[tokio::test]
async fn a_flood_of_output_is_kept_in_the_session_and_its_end_is_the_result() {
    let gateway = Gateway::started();
    let _worker = gateway.worker(&[], "seq 400000");
    let id = gateway.task("count", &[]);
    let result = gateway.run(&["task", "wait", &id]);
    assert!(
        result.starts_with("[This is the end")
            && result.ends_with("\n399999\n400000")
            && result.len() <= 256 * 1024
    );
    assert!(
        gateway.run(&["task", "log", &id]).lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=400_000)
    );
}

#[tokio::test]
async fn attachments_go_in_and_declared_artifacts_come_out() {
    let gateway = Gateway::started();
    gateway.file("input.txt", "data\n");
    let script = r#"case $(head -1) in
        *copy) mkdir out; cp $RUNSTEAD_ATTACHMENTS/input.txt out/report.txt;;
        *early) echo run $RUNSTEAD_RUN > report.txt; runstead task complete;;
        *forgetful) runstead task complete;;
        *reviewed) [ -n "$RUNSTEAD_REVIEW" ] && runstead task approve $RUNSTEAD_TASK || { echo once > report.txt; runstead task request-review --summary s; rm report.txt; };;
        *link) ln -s $OUT/input.txt report.txt;;
    esac"#;
    let copy = gateway.task("copy", &["--artifact", "out/report.txt"]);
    gateway.run(&["task", "attach", &copy, "input.txt"]);
    let [early, reviewed, link, missing, forgetful] = ["early", "reviewed", "link", "missing", "forgetful"]
        .map(|title| gateway.task(title, &["--artifact", "report.txt", "--max-attempts", "1"]));
    let _worker = gateway.worker(&["--slots", "4"], script);
    gateway.reaches(&early, "done").await;
    gateway.run(&["task", "reopen", &early]);
    for (id, content) in [(&copy, "data"), (&early, "run 2"), (&reviewed, "once")] {
        let names = each(&gateway.reaches(id, "done").await["attachments"], "name");
        assert_eq!(names.iter().filter(|name| name.starts_with("report")).count(), 1);
        assert_eq!(gateway.run(&["task", "download", id, "report.txt", "-o", "-"]), content);
    }
    for (id, error) in [
        (&link, "is not a file within the workspace"),
        (&missing, "cannot be read"),
        (&forgetful, "cannot be read"),
    ] {
        let task = gateway.reaches(id, "blocked").await;
        assert!(
            task["last_error"].as_str().unwrap().contains(error) && task["attachments"] == json!([]),
            "{task}"
        );
    }
    gateway.refuses(&["task", "create", "x", "--artifact", "../x"], "within the workspace");
}

#[tokio::test]
async fn folders_worktrees_and_programs_are_used_only_where_the_worker_allows() {
    let gateway = Gateway::started();
    let scratch = gateway.scratch().canonicalize().unwrap();
    let path = |name: &str| scratch.join(name).display().to_string();
    let git = "git init -q root/repo && git -C root/repo -c user.name=t -c user.email=t@example.org commit -q --allow-empty -m one";
    let prepared = Command::new("sh")
        .args(["-c", &format!("mkdir root outside && ln -s ../outside root/link && {git}")])
        .current_dir(&scratch)
        .status();
    assert!(prepared.unwrap().success());
    let script = "pwd; [ -z \"$RUNSTEAD_BRANCH\" ] || git branch --show-current";
    let _worker = gateway.worker(&["--root", "root", "--allow-program", "echo", "--slots", "4"], script);
    assert_eq!(
        gateway.run(&["task", "wait", &gateway.task("dir", &["--dir", &path("root/new")])]),
        path("root/new")
    );
    let tree = gateway.task("tree", &["--worktree", &path("root/repo")]);
    assert!(gateway.run(&["task", "wait", &tree]).ends_with(&format!("worktrees/default/{tree}\nwt/{tree}")));
    let after =
        gateway.task("same branch", &["--worktree", &path("root/repo"), "--branch", &format!("wt/{tree}")]);
    assert_eq!(gateway.run(&["task", "wait", &after]), gateway.run(&["task", "wait", &tree]));
    assert_eq!(
        gateway.run(&["task", "wait", &gateway.task("probe", &["--", "echo", "$HOME", "a b"])]),
        "$HOME a b"
    );

    let escaping = gateway.task("link", &["--dir", &path("root/link/made"), "--max-attempts", "1"]);
    gateway.refuses(&["task", "wait", &escaping], "leads out of the roots");
    assert!(!scratch.join("outside/made").exists());
    for flags in [&["--dir", &path("outside")][..], &["--", "sh", "-c", "true"]] {
        assert_eq!(gateway.obstacles(&gateway.task("elsewhere", flags)), ["no_worker"]);
    }
    gateway.refuses(&["worker", "--", "no-such-agent -p"], "no program");
}
