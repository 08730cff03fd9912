//! Starts a command as this process's only child, and later ends it and all its descendants.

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

/// What the main thread of a supervisor or a tether waits for.
pub enum Event {
    /// The command may go on for this much longer.
    LeaseRenewed(Duration),
    /// The command must stop, with this long between SIGTERM and SIGKILL.
    Stop(Duration),
    /// The command itself has ended. Its descendants may not have.
    Exited(WaitStatus),
    /// No descendant is left.
    NoneLeft,
}

/// Starts the command, and the threads that send its events. `Err` says why it cannot be run. SIGTERM, SIGINT
/// or SIGHUP to this process becomes an [`Event::Stop`] with this grace period. It forks, so no other thread
/// may have been started yet.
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
    // These signals are blocked and handled, since dying of one would leave the command's processes running.
    let signals = SigSet::from_iter([signal::SIGTERM, signal::SIGINT, signal::SIGHUP]);
    signals.thread_block().map_err(|cause| format!("signals cannot be caught: {cause}"))?;
    let child = sandbox.spawn(command)?;
    let stops = events.clone();
    thread::spawn(move || while signals.wait().is_ok() && stops.send(Event::Stop(grace)).is_ok() {});
    let pid = child.pid;
    thread::spawn(move || reap(pid, &events));
    Ok(child)
}

/// Waits for every child, adopted ones too. A send fails only once nobody waits for events any more.
fn reap(command: Pid, events: &mpsc::Sender<Event>) {
    loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == command => {
                events.send(Event::Exited(status)).ok();
            }
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(_) => break,
        }
    }
    events.send(Event::NoneLeft).ok();
}

/// Sends SIGTERM once, and after the grace SIGKILL, until there is no child left to wait for.
pub fn end(command: Pid, grace: Duration, events: &mpsc::Receiver<Event>) {
    let mut kill_at = Instant::now() + grace;
    let mut has_sent_term = false;
    let mut search_at = Instant::now() + Duration::from_millis(1);
    loop {
        match events.recv_timeout(search_at.saturating_duration_since(Instant::now())) {
            Ok(Event::NoneLeft) | Err(RecvTimeoutError::Disconnected) => break,
            // A further stop, as when the worker dies during the grace period, can only bring SIGKILL
            // forward.
            Ok(Event::Stop(grace)) => kill_at = kill_at.min(Instant::now() + grace),
            Ok(_) => {}
            Err(RecvTimeoutError::Timeout) => {
                if Instant::now() >= kill_at {
                    signal_tree(command, Signal::KILL);
                } else if !has_sent_term {
                    has_sent_term = true;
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

/// Signals every descendant of this process. Without Linux's `/proc`, only the command's own process group
/// can be reached. A process may have ended meanwhile, so a signal that fails is no error.
fn signal_tree(command: Pid, signal: Signal) {
    let Ok(entries) = fs::read_dir("/proc") else {
        process::kill_process_group(command, signal).ok();
        return;
    };
    let mut children = HashMap::<Pid, Vec<Pid>>::new();
    for entry in entries.flatten() {
        if let Some(pid) = entry.file_name().to_str().and_then(parse_pid)
            && let Some(parent) = parent_of(pid)
        {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut unvisited = vec![process::getpid()];
    while let Some(parent) = unvisited.pop() {
        for pid in children.remove(&parent).unwrap_or_default() {
            process::kill_process(pid, signal).ok();
            unvisited.push(pid);
        }
    }
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}

fn parent_of(pid: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    // The file has `PID (NAME) STATE PARENT ...`, where the name can hold any bytes.
    let stat = String::from_utf8_lossy(&stat);
    let (_, after_name) = stat.rsplit_once(')')?;
    parse_pid(after_name.split_whitespace().nth(1)?)
}
