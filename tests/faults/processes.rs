//! What becomes of a command's processes when its run, its worker or the gateway goes.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::{fleet::each, gateway::Gateway, helpers::until};

/// A first run that leaves a child, and a daemon that ignores SIGTERM. Later runs end at once.
const STUBBORN: &str = r#"[ $RUNSTEAD_RUN = 1 ] || exit 0
    sleep 300 & child=$!
    (setsid sh -c 'trap "" TERM; echo $$ > daemon; exec sleep 300' &)
    until [ -s daemon ]; do sleep 0.01; done
    echo $$ $child $(cat daemon) > $OUT/pids
    [ -z "$RUNSTEAD_MODEL" ] || exit 0
    wait"#;

fn any_is_alive(pids: &str) -> bool {
    pids.split(' ').any(|pid| std::path::Path::new("/proc").join(pid).exists())
}

fn impatient_gateway(lease_ms: &str) -> Gateway {
    let gateway = Gateway::started();
    gateway.run(&["config", "set", "worker.lease_ms", lease_ms]);
    gateway.run(&["board", "set", "--backoff", "100ms"]);
    gateway
}

#[tokio::test]
async fn a_revoked_run_is_gone_whole_before_its_task_runs_again() {
    let gateway = impatient_gateway("60000");
    let id = gateway.task("stubborn", &[]);
    let _worker = gateway.worker(&["--slots", "2"], &format!("[ $RUNSTEAD_RUN = 1 ] || for pid in $(cat $OUT/pids); do [ ! -e /proc/$pid ] || exit 9; done\n{STUBBORN}"));
    gateway.written("pids").await;
    gateway.run(&["task", "block", &id, "stop"]);
    gateway.run(&["task", "unblock", &id]);
    assert_eq!(each(&gateway.reaches(&id, "done").await["runs"], "outcome"), ["blocked", "completed"]);
}

#[tokio::test]
async fn a_timeout_or_an_exit_ends_the_whole_tree() {
    for (flags, outcomes) in
        [(["--max-runtime", "3s"], &["timed_out", "completed"][..]), (["--model", "exit"], &["completed"])]
    {
        let gateway = impatient_gateway("60000");
        let (id, _worker) = (gateway.task("stubborn", &flags), gateway.worker(&[], STUBBORN));
        assert_eq!(each(&gateway.reaches(&id, "done").await["runs"], "outcome"), outcomes);
        assert!(!any_is_alive(&gateway.written("pids").await));
    }
}

#[tokio::test]
async fn a_worker_that_is_killed_frozen_or_stopped_leaves_no_process_and_another_takes_over() {
    let end = async |signal, lease_ms, outcome| {
        let gateway = impatient_gateway(lease_ms);
        let (id, worker) = (gateway.task("stubborn", &[]), gateway.worker(&[], STUBBORN));
        let pids = gateway.written("pids").await;
        worker.signal(signal);
        let _other = gateway.worker(&[], STUBBORN);
        assert_eq!(each(&gateway.reaches(&id, "done").await["runs"], "outcome"), [outcome, "completed"]);
        until(async || !any_is_alive(&pids)).await;
    };
    tokio::join!(
        end(Signal::KILL, "600000", "crashed"),
        end(Signal::STOP, "5000", "stale"),
        end(Signal::TERM, "600000", "released")
    );
}

#[tokio::test]
async fn a_worker_that_is_cut_off_for_a_lease_stops_its_processes() {
    let gateway = impatient_gateway("3000");
    let (id, _worker) = (gateway.task("stubborn", &[]), gateway.worker(&[], STUBBORN));
    let pids = gateway.written("pids").await;
    gateway.signal(Signal::STOP);
    until(async || !any_is_alive(&pids)).await;
    gateway.signal(Signal::CONT);
    assert_eq!(gateway.reaches(&id, "done").await["run_count"], 2);
}

#[tokio::test]
async fn a_run_outlasts_its_lease_and_two_restarts_of_the_gateway() {
    let mut gateway = impatient_gateway("8000");
    gateway.run(&["config", "set", "worker.grace_ms", "100"]);
    let script = r#"step() { echo $1; echo > $OUT/at-$1; until [ -e $OUT/go-$1 ]; do sleep 0.02; done; }
        step 1; step 2; runstead task heartbeat --note "token still good" > /dev/null || exit 9; step 3; echo 4; echo > $OUT/at-4"#;
    let (id, _worker) = (gateway.task("long", &[]), gateway.worker(&[], script));
    gateway.written("at-1").await;
    gateway.stop();
    gateway.file("go-1", "");
    gateway.written("at-2").await;
    gateway.start();
    let restarted = std::time::Instant::now();
    gateway.run(&["task", "steer", &id, "sent while it may be away"]);
    let steering = |path: &std::path::PathBuf| path.ends_with("steering.md");
    until(async || {
        crate::helpers::files(&gateway.home.join("workspaces"))
            .iter()
            .any(|(path, text)| steering(path) && !text.is_empty())
    })
    .await;
    until(async || restarted.elapsed().as_secs() >= 9).await;
    gateway.file("go-2", "");
    gateway.written("at-3").await;
    gateway.kill();
    gateway.file("go-3", "");
    gateway.written("at-4").await;
    gateway.start();
    let task = gateway.reaches(&id, "done").await;
    assert_eq!(
        (each(&task["runs"], "outcome"), &task["result"]),
        (vec!["completed".into()], &json!("1\n2\n3\n4"))
    );
    assert_eq!(gateway.run(&["task", "log", &id]), "1\n2\n3\n4");
}

#[tokio::test]
async fn revoking_a_workers_token_ends_it_and_its_processes() {
    let gateway = impatient_gateway("600000");
    let token = gateway.run(&["token", "create", "fleet", "--holder", "worker"]);
    let (id, mut worker) =
        (gateway.task("stubborn", &[]), gateway.worker_with(&["--", "sh", "-c", STUBBORN], &token));
    let pids = gateway.written("pids").await;
    gateway.run(&["token", "revoke", "fleet"]);
    assert!(!worker.succeeds().await && !any_is_alive(&pids));
    assert_eq!(each(&gateway.reaches(&id, "ready").await["runs"], "outcome"), ["crashed"]);
}

#[tokio::test]
async fn a_run_ends_when_its_supervisor_alone_is_signalled() {
    for (signal, outcome) in [(Signal::TERM, "released"), (Signal::KILL, "failed")] {
        let gateway = impatient_gateway("60000");
        let script = format!("echo $PPID > $OUT/supervisor-$RUNSTEAD_RUN\n{STUBBORN}");
        let (id, _worker) = (gateway.task("stubborn", &[]), gateway.worker(&[], &script));
        let (pids, pid) =
            (gateway.written("pids").await, |text: &str| Pid::from_raw(text.parse().unwrap()).unwrap());
        kill_process(pid(&gateway.written("supervisor-1").await), signal).unwrap();
        assert_eq!(each(&gateway.reaches(&id, "done").await["runs"], "outcome"), [outcome, "completed"]);
        match signal {
            // The daemon got away with its pipes, which must not keep the run from ending.
            Signal::KILL => kill_process(pid(pids.rsplit(' ').next().unwrap()), Signal::KILL).unwrap(),
            _ => assert!(!any_is_alive(&pids)),
        }
    }
}
