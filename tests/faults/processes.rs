//! What becomes of a command's processes when its run ends, or when its worker or the gateway stops.

use std::sync::atomic::Ordering;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::{
    fleet::{WorkerProcess, each},
    gateway::Gateway,
    helpers::until,
    relay::Relay,
    survivors::MARK,
};

/// Returns a script that leaves a child, and a daemon that ignores SIGTERM. Once the file `enough` exists,
/// the script instead ends at once, and fails if a process of an earlier run is left.
///
/// On a busy host a short lease can run out before the first run has begun. So every run is stubborn until
/// the test has seen one begin, and none is known by its number.
fn stubborn() -> String {
    format!(
        r#"[ ! -e $OUT/enough ] || exec flock --nonblock $OUT/alive true
        {MARK}
        rm -f daemon; sleep 300 &
        (setsid sh -c 'trap "" TERM; echo > daemon; exec sleep 300' &)
        until [ -s daemon ]; do sleep 0.01; done
        echo > $OUT/began
        [ -z "$RUNSTEAD_MODEL" ] || exit 0
        wait"#
    )
}

impl Gateway {
    async fn has_stubborn_run(&self) {
        self.written("began").await;
        self.file("enough", "");
    }

    /// How the last two runs ended, once the task is done.
    async fn last_outcomes(&self, id: &str) -> Vec<String> {
        let mut outcomes = each(&self.reaches(id, "done").await["runs"], "outcome");
        outcomes.split_off(outcomes.len().saturating_sub(2))
    }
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
    let _worker = gateway.worker(&["--slots", "2"], &stubborn());
    gateway.has_stubborn_run().await;
    assert!(gateway.has_survivors());
    gateway.run(&["task", "block", &id, "stop"]);
    gateway.run(&["task", "unblock", &id]);
    assert_eq!(gateway.last_outcomes(&id).await, ["blocked", "completed"]);
}

#[tokio::test]
async fn a_timeout_or_an_exit_ends_the_whole_tree() {
    for (flags, outcomes) in
        [(["--max-runtime", "3s"], &["timed_out", "completed"][..]), (["--model", "exit"], &["completed"])]
    {
        let gateway = impatient_gateway("60000");
        let id = gateway.task("stubborn", &[&flags[..], &["--max-attempts", "20"]].concat());
        let _worker = gateway.worker(&[], &stubborn());
        gateway.has_stubborn_run().await;
        assert_eq!(gateway.last_outcomes(&id).await, outcomes);
        gateway.assert_no_survivors();
    }
}

#[tokio::test]
async fn a_worker_that_is_killed_frozen_or_stopped_leaves_no_process_and_another_takes_over() {
    let end = async |signal, lease_ms, outcome| {
        let gateway = impatient_gateway(lease_ms);
        let id = gateway.task("stubborn", &["--max-attempts", "20"]);
        let worker = gateway.worker(&[], &stubborn());
        gateway.has_stubborn_run().await;
        worker.signal(signal);
        let _other = gateway.worker(&[], &stubborn());
        assert_eq!(gateway.last_outcomes(&id).await, [outcome, "completed"]);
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
    let id = gateway.task("stubborn", &["--max-attempts", "20"]);
    let _worker = gateway.worker(&[], &stubborn());
    gateway.has_stubborn_run().await;
    gateway.signal(Signal::STOP);
    gateway.until_no_survivors().await;
    gateway.signal(Signal::CONT);
    assert_eq!(gateway.last_outcomes(&id).await.len(), 2);
}

#[tokio::test]
async fn a_worker_whose_link_is_cut_has_stopped_before_another_starts() {
    let gateway = impatient_gateway("10000");
    gateway.run(&["config", "set", "worker.grace_ms", "100"]);
    let id = gateway.task("stubborn", &["--max-attempts", "20"]);
    let (relay, address) = Relay::before(&gateway.address);
    let mut command = gateway.command(&["worker", "--", "sh", "-c", &stubborn()]);
    command.env("OUT", gateway.scratch()).env("RUNSTEAD_ADDR", address);
    command.env("RUNSTEAD_TOKEN", gateway.owner_token()).stdout(std::process::Stdio::null());
    let _cut_off = WorkerProcess(command.spawn().unwrap());
    gateway.has_stubborn_run().await;
    let _other = gateway.worker(&[], &stubborn());
    relay.is_cut.store(true, Ordering::SeqCst);
    assert_eq!(gateway.last_outcomes(&id).await, ["stale", "completed"]);
}

#[tokio::test]
async fn a_run_outlasts_its_lease_and_two_restarts_of_the_gateway() {
    let mut gateway = impatient_gateway("8000");
    gateway.run(&["config", "set", "worker.grace_ms", "100"]);
    let script = r#"step() { echo $1; echo > $OUT/at-$1; until [ -e $OUT/go-$1 ]; do sleep 0.02; done; }
        step 1; step 2; runstead task heartbeat --note "token still good" > /dev/null || exit 9; step 3; echo 4; echo > $OUT/at-4"#;
    let id = gateway.task("long", &[]);
    let _worker = gateway.worker(&[], script);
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
    let id = gateway.task("stubborn", &[]);
    let mut worker = gateway.worker_with(&["--", "sh", "-c", &stubborn()], &token);
    gateway.has_stubborn_run().await;
    gateway.run(&["token", "revoke", "fleet"]);
    assert!(!worker.succeeds().await);
    gateway.assert_no_survivors();
    assert_eq!(each(&gateway.reaches(&id, "ready").await["runs"], "outcome"), ["crashed"]);
}

fn only_child(worker: &WorkerProcess) -> Pid {
    let threads = std::fs::read_dir(format!("/proc/{}/task", worker.0.id())).unwrap();
    let children =
        threads.flat_map(|thread| std::fs::read_to_string(thread.unwrap().path().join("children")));
    Pid::from_raw(children.collect::<String>().trim().parse().unwrap()).unwrap()
}

#[tokio::test]
async fn a_run_ends_whole_when_its_supervisor_alone_is_signalled() {
    for (signal, outcome) in [(Signal::TERM, "released"), (Signal::KILL, "failed")] {
        let gateway = impatient_gateway("60000");
        let id = gateway.task("stubborn", &[]);
        let worker = gateway.worker(&[], &stubborn());
        gateway.has_stubborn_run().await;
        kill_process(only_child(&worker), signal).unwrap();
        assert_eq!(gateway.last_outcomes(&id).await, [outcome, "completed"]);
    }
}
