//! The small process between a worker and its command. A killed or frozen worker cannot stop
//! anything, so this does: when told to, when the worker's socket closes, or when the lease is not
//! renewed in time.
//!
//! Its standard input is that socket, and each side sends lines. The worker sends `allow MS` and
//! `stop MS`. This sends `started PID`, then one of `exited CODE`, `killed SIGNAL`, `stopped WHY` and
//! `unstartable WHY` once no process is left.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    os::{
        fd::AsFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use rustix::{
    process::{self, Pid, Signal, WaitOptions, WaitStatus},
    time::{ClockId, clock_gettime},
};
use tokio::signal::unix::{SignalKind, signal};

/// How often the tree is searched again while it is being ended.
const SEARCH_EVERY: Duration = Duration::from_millis(20);

const CLOCK_CHECK_EVERY: Duration = Duration::from_secs(1);

enum Event {
    Allowed(Duration),
    Stop(Duration),
    Exited(WaitStatus),
    NoneLeft,
}

/// Takes the grace in milliseconds, the file for standard input or an empty word, and the command.
pub fn supervise(arguments: &[OsString]) -> io::Result<()> {
    let [grace_ms, input, program, arguments @ ..] = arguments else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let grace = milliseconds(&grace_ms.to_string_lossy()).ok_or(io::ErrorKind::InvalidInput)?;
    let mut worker = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (sender, events) = mpsc::channel();
    listen(worker.try_clone()?, grace, sender.clone());
    let Ok(Event::Allowed(allowed)) = events.recv() else { return Ok(()) };
    // Orphans are then handed to this process, so that a daemon cannot leave the tree.
    #[cfg(target_os = "linux")]
    process::set_child_subreaper(Some(process::getpid()))?;
    catch_signals(grace, sender.clone())?;
    let input = if input.is_empty() { Stdio::null() } else { File::open(input)?.into() };
    let command = match Command::new(program).args(arguments).stdin(input).process_group(0).spawn() {
        Ok(child) => Pid::from_child(&child),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound && fs::metadata(program).is_ok() => {
            return writeln!(
                worker,
                "unstartable the first line of {program:?} names no program; does it end in CRLF?"
            );
        }
        Err(cause) => return writeln!(worker, "unstartable {program:?} cannot be run: {cause}"),
    };
    drop(writeln!(worker, "started {}", command.as_raw_nonzero()));
    thread::spawn(move || reap(command, &sender));
    let mut deadline = uptime() + allowed;
    let (report, grace) = loop {
        match events.recv_timeout(deadline.saturating_sub(uptime()).min(CLOCK_CHECK_EVERY)) {
            Ok(Event::Allowed(allowed)) => deadline = uptime() + allowed,
            Ok(Event::Stop(grace)) => break ("stopped its supervisor was told to stop".to_owned(), grace),
            Ok(Event::Exited(status)) => match status.exit_status() {
                Some(code) => break (format!("exited {code}"), grace),
                None => break (format!("killed {}", status.terminating_signal().unwrap_or(0)), grace),
            },
            Err(RecvTimeoutError::Timeout) if uptime() < deadline => {}
            Ok(Event::NoneLeft) | Err(_) => {
                break ("stopped its worker could not renew its lease".to_owned(), grace);
            }
        }
    };
    end_tree(command, grace, &events);
    writeln!(worker, "{report}")
}

/// Unlike `Instant`, on Linux it counts the time that a laptop sleeps, as the gateway does.
fn uptime() -> Duration {
    #[cfg(target_os = "linux")]
    let now = clock_gettime(ClockId::Boottime);
    #[cfg(not(target_os = "linux"))]
    let now = clock_gettime(ClockId::Monotonic);
    now.try_into().unwrap_or_default()
}

/// Dying of a signal would leave the tree behind.
fn catch_signals(grace: Duration, events: mpsc::Sender<Event>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
        let (mut caught, events) = (runtime.block_on(async { signal(kind) })?, events.clone());
        runtime.spawn(async move { caught.recv().await.map(|()| events.send(Event::Stop(grace)).is_ok()) });
    }
    thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok(())
}

fn milliseconds(text: &str) -> Option<Duration> {
    text.parse::<u32>().ok().map(|count| Duration::from_millis(count.into()))
}

fn listen(worker: UnixStream, grace: Duration, events: mpsc::Sender<Event>) {
    let parse = |line: String| match line.split_once(' ')? {
        ("allow", time) => milliseconds(time).map(Event::Allowed),
        (_, time) => milliseconds(time).map(Event::Stop),
    };
    let orders = BufReader::new(worker).lines().map_while(Result::ok).filter_map(parse);
    thread::spawn(move || orders.chain([Event::Stop(grace)]).try_for_each(|event| events.send(event)));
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
fn end_tree(command: Pid, grace: Duration, events: &mpsc::Receiver<Event>) {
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
