//! The tether: a small process that runs a command in a sandbox, and ties its life to a pipe.
//!
//! The command inherits the tether's standard input and output. When the other end of standard input
//! closes, for whatever reason, the command and all its descendants are ended. So an MCP server, or a
//! command of the built-in agent, cannot outlive the process that started it.

use std::{ffi::OsString, io, process::Command, sync::mpsc, thread, time::Duration};

use runstead_sandbox::Sandbox;
use rustix::event::{PollFd, PollFlags, poll};

use crate::process_tree::{self, Event};

/// How long the command has to notice the end of its input by itself, and then again to end after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);
/// A shell's exit status for a command that cannot be run.
const UNSTARTABLE: u8 = 127;
/// A shell's exit status for a command that a signal killed is this plus the signal's number.
const SIGNAL_STATUS_BASE: i32 = 128;

/// The tether's main function. Its arguments are a sandbox and a command, and it returns the status to exit
/// with.
pub fn tether(arguments: &[OsString]) -> u8 {
    let [sandbox, program, arguments @ ..] = arguments else { return UNSTARTABLE };
    let (sender, events) = mpsc::channel();
    let started = Sandbox::from_argument(sandbox).and_then(|sandbox| {
        process_tree::start(&sandbox, Command::new(program).args(arguments), GRACE, sender.clone())
    });
    let child = match started {
        Ok(child) => child,
        Err(why) => {
            eprintln!("{why}");
            return UNSTARTABLE;
        }
    };
    thread::spawn(move || {
        wait_for_input_to_close();
        thread::sleep(GRACE);
        sender.send(Event::Stop(GRACE))
    });
    let code = match events.recv() {
        Ok(Event::Exited(status)) => {
            status.exit_status().or(status.terminating_signal().map(|signal| SIGNAL_STATUS_BASE + signal))
        }
        _ => None,
    };
    process_tree::end(child.pid, GRACE, &events);
    code.unwrap_or(SIGNAL_STATUS_BASE) as u8
}

/// With no event asked for, `poll` returns only on a hang-up, and the input is left for the command to read.
fn wait_for_input_to_close() {
    let input = io::stdin();
    while poll(&mut [PollFd::new(&input, PollFlags::empty())], None) == Err(rustix::io::Errno::INTR) {}
}
