//! The supervisor: a small process between a worker and its command. A worker that is killed or frozen cannot
//! stop its command, so the supervisor does that: when it is told to, when the worker's socket closes, or
//! when the run's lease is not renewed in time.
//!
//! Its standard input is that socket, and each side sends lines. The worker sends `allow MS` and
//! `stop MS`. This sends `started PID`, then one of `exited CODE`, `killed SIGNAL`, `stopped WHY` and
//! `unstartable WHY` once no process is left.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    process::{Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use runstead_sandbox::Sandbox;
use rustix::time::{ClockId, clock_gettime};

use crate::process_tree::{self, Event};

/// The deadline is checked this often, since a timeout does not count the time for which the machine sleeps.
const CLOCK_CHECK_EVERY: Duration = Duration::from_secs(1);

/// The supervisor's main function. Its arguments are the milliseconds between SIGTERM and SIGKILL, the file
/// for standard input or an empty word, the sandbox, and the command.
pub fn supervise(arguments: &[OsString]) -> io::Result<()> {
    let [grace_ms, input, sandbox, program, arguments @ ..] = arguments else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let grace = milliseconds(&grace_ms.to_string_lossy()).ok_or(io::ErrorKind::InvalidInput)?;
    let sandbox = Sandbox::from_argument(sandbox).map_err(io::Error::other)?;
    let mut worker = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut orders =
        BufReader::new(worker.try_clone()?).lines().map_while(Result::ok).filter_map(parse_order);
    let Some(Event::LeaseRenewed(allowed)) = orders.next() else { return Ok(()) };
    let mut deadline = uptime() + allowed;
    let input = if input.is_empty() {
        Stdio::null()
    } else {
        match File::open(input) {
            Ok(file) => Stdio::from(file),
            Err(cause) => return writeln!(worker, "unstartable its prompt file cannot be opened: {cause}"),
        }
    };
    let (sender, events) = mpsc::channel();
    let mut command = Command::new(program);
    command.args(arguments).stdin(input);
    let child = match process_tree::start(&sandbox, &mut command, grace, sender.clone()) {
        Ok(child) => child,
        Err(why) => return writeln!(worker, "unstartable {why}"),
    };
    thread::spawn(move || {
        for order in orders {
            sender.send(order)?;
        }
        // The socket has closed, so the worker has gone.
        sender.send(Event::Stop(grace))
    });
    // If the worker has gone, the thread above sends a stop.
    writeln!(worker, "started {}", child.pid.as_raw_nonzero()).ok();
    let (report, grace) = loop {
        match events.recv_timeout(deadline.saturating_sub(uptime()).min(CLOCK_CHECK_EVERY)) {
            Ok(Event::LeaseRenewed(allowed)) => deadline = uptime() + allowed,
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
    process_tree::end(child.pid, grace, &events);
    drop(child);
    writeln!(worker, "{report}")
}

/// The time since boot. Unlike `Instant`, on Linux it counts the time that a laptop sleeps, during which
/// the lease runs out at the gateway.
fn uptime() -> Duration {
    #[cfg(target_os = "linux")]
    let now = clock_gettime(ClockId::Boottime);
    #[cfg(not(target_os = "linux"))]
    let now = clock_gettime(ClockId::Monotonic);
    // The conversion fails only for a negative time, which these clocks never give.
    now.try_into().unwrap_or(Duration::ZERO)
}

fn milliseconds(text: &str) -> Option<Duration> {
    text.parse::<u32>().ok().map(|count| Duration::from_millis(count.into()))
}

fn parse_order(line: String) -> Option<Event> {
    match line.split_once(' ')? {
        ("allow", time) => milliseconds(time).map(Event::LeaseRenewed),
        (_, time) => milliseconds(time).map(Event::Stop),
    }
}
