//! What the gateway does when the system's clock is a year ahead for a while. See `clock_shim.rs`.
//!
//! Creating the file `ahead` makes the gateway's clock jump ahead, and removing the file makes it jump back.

use crate::{fleet::each, gateway::Gateway, helpers::until};

fn with_ticking_schedule() -> Gateway {
    let mut gateway = Gateway::unstarted();
    gateway.preload("clock_shim.rs");
    gateway.environment.push(("SHIM_AHEAD", gateway.scratch().join("ahead").into()));
    gateway.start();
    gateway.run(&["schedule", "create", "every 1s", "--task", "tick"]);
    gateway
}

async fn ticks_twice(gateway: &Gateway) {
    let fired_count = || gateway.json(&["schedule", "show", "tick"])[0]["fired_count"].as_u64().unwrap();
    let before = fired_count();
    until(async || fired_count() >= before + 2).await;
}

#[tokio::test]
async fn a_jump_ahead_and_back_ends_no_lease_or_wait_and_stalls_no_schedule() {
    let gateway = with_ticking_schedule();
    let _worker = gateway.worker(&[], "until [ -e $OUT/go ]; do sleep 0.02; done");
    let running = gateway.task("running", &["--max-runtime", "1h"]);
    let waiting = gateway.task("waiting", &["--at", "1h"]);
    gateway.reaches(&running, "running").await;
    // The clock jumps a year ahead, far past both tasks' deadlines of one hour.
    gateway.file("ahead", "");
    ticks_twice(&gateway).await;
    // The comment makes the board handle a command, and so read the time, while the clock is wrong.
    gateway.run(&["task", "comment", &running, "the board is awake"]);
    std::fs::remove_file(gateway.scratch().join("ahead")).unwrap();
    gateway.file("go", "");
    assert_eq!(each(&gateway.reaches(&running, "done").await["runs"], "outcome"), ["completed"]);
    assert_eq!(gateway.show(&waiting)["status"], "scheduled");
    ticks_twice(&gateway).await;
}

#[tokio::test]
async fn a_schedule_that_fired_by_a_wrong_clock_recovers_under_the_right_one() {
    let mut gateway = with_ticking_schedule();
    gateway.stop();
    gateway.file("ahead", "");
    gateway.start();
    ticks_twice(&gateway).await;
    gateway.stop();
    std::fs::remove_file(gateway.scratch().join("ahead")).unwrap();
    gateway.start();
    ticks_twice(&gateway).await;
}
