//! Starting a command as this process's only child, and ending all that descends from it.

use std::{
    collections::HashMap,
    fs,
    process::Command,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use nix::sys::signal::{self, SigSet};
use runstead_sandbox::{Child, Sandbox};
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

/// How often the tree is searched again while it is being ended.
const SEARCH_EVERY: Duration = Duration::from_millis(20);

pub enum Event {
    Allowed(Duration),
    Stop(Duration),
    Exited(WaitStatus),
    NoneLeft,
}

/// `Err` says why it cannot be run. A signal to this process comes as a stop with this grace. No other
/// thread may have been started yet.
pub fn start(
    sandbox: &Sandbox,
    command: &mut Command,
    grace: Duration,
    events: mpsc::Sender<Event>,
) -> Result<Child, String> {
    // Orphans are then handed to this process, so that a daemon cannot leave the tree.
    #[cfg(target_os = "linux")]
    process::set_child_subreaper(Some(process::getpid()))
        .map_err(|cause| format!("its processes cannot be followed: {cause}"))?;
    // Dying of a signal would leave the tree behind.
    let signals = SigSet::from_iter([signal::SIGTERM, signal::SIGINT, signal::SIGHUP]);
    signals.thread_block().map_err(|cause| format!("signals cannot be caught: {cause}"))?;
    let child = sandbox.spawn(command)?;
    let stops = events.clone();
    thread::spawn(move || while signals.wait().is_ok() && stops.send(Event::Stop(grace)).is_ok() {});
    let pid = child.pid;
    thread::spawn(move || reap(pid, &events));
    Ok(child)
}

fn reap(command: Pid, events: &mpsc::Sender<Event>) {
    loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == command => drop(events.send(Event::Exited(status))),
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(_) => return drop(events.send(Event::NoneLeft)),
        }
    }
}

/// SIGTERM, and after the grace SIGKILL, until there is no child left to wait for.
pub fn end(command: Pid, grace: Duration, events: &mpsc::Receiver<Event>) {
    let (mut kill_at, mut has_warned, mut search_at) =
        (Instant::now() + grace, false, Instant::now() + Duration::from_millis(1));
    loop {
        match events.recv_timeout(search_at.saturating_duration_since(Instant::now())) {
            Ok(Event::NoneLeft) | Err(RecvTimeoutError::Disconnected) => break,
            // The worker has died meanwhile, which leaves less time.
            Ok(Event::Stop(grace)) => kill_at = kill_at.min(Instant::now() + grace),
            Ok(_) => {}
            Err(RecvTimeoutError::Timeout) => {
                if Instant::now() >= kill_at {
                    signal_tree(command, Signal::KILL);
                } else if !std::mem::replace(&mut has_warned, true) {
                    signal_tree(command, Signal::TERM);
                }
                search_at = Instant::now() + SEARCH_EVERY;
            }
        }
    }
    if !cfg!(target_os = "linux") {
        signal_tree(command, Signal::KILL);
    }
}

/// Without Linux's `/proc`, only the command's own group can be reached.
fn signal_tree(command: Pid, signal: Signal) {
    let Ok(entries) = fs::read_dir("/proc") else {
        process::kill_process_group(command, signal).unwrap_or_default();
        return;
    };
    let mut children = HashMap::<i32, Vec<i32>>::new();
    for pid in entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        // `PID (NAME) STATE PARENT ...`, where the name can hold anything.
        let parent = String::from_utf8_lossy(&stat)
            .rsplit(')')
            .next()
            .and_then(|rest| rest.split_whitespace().nth(1)?.parse().ok());
        children.entry(parent.unwrap_or(0)).or_default().push(pid);
    }
    let mut unvisited = vec![process::getpid().as_raw_nonzero().get()];
    while let Some(parent) = unvisited.pop() {
        for pid in children.remove(&parent).unwrap_or_default() {
            Pid::from_raw(pid).map(|pid| process::kill_process(pid, signal));
            unvisited.push(pid);
        }
    }
}
