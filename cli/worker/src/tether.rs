//! The small process between the gateway and an MCP server. The server gets its pipes, and when the
//! gateway's end of standard input closes, for whatever reason, the server's whole tree is ended.

use std::{ffi::OsString, io, process::Command, sync::mpsc, thread, time::Duration};

use runstead_sandbox::Sandbox;
use rustix::event::{PollFd, PollFlags, poll};

use crate::tree::{self, Event};

/// For a server to notice the end of its input by itself, and then again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);
/// As a shell has them.
const UNSTARTABLE: u8 = 127;
const KILLED: i32 = 128;

/// Takes a sandbox and a command, and gives the status to exit with.
pub fn tether(arguments: &[OsString]) -> u8 {
    let [sandbox, program, arguments @ ..] = arguments else { return UNSTARTABLE };
    let (sender, events) = mpsc::channel();
    let started = Sandbox::from_argument(sandbox).and_then(|sandbox| {
        tree::start(&sandbox, Command::new(program).args(arguments), GRACE, sender.clone())
    });
    let server = match started {
        Ok(server) => server,
        Err(why) => {
            eprintln!("{why}");
            return UNSTARTABLE;
        }
    };
    thread::spawn(move || {
        // With no event asked for, only a hang-up ends the wait, and the input is left to the server.
        while poll(&mut [PollFd::new(&io::stdin(), PollFlags::empty())], None) == Err(rustix::io::Errno::INTR)
        {
        }
        thread::sleep(GRACE);
        sender.send(Event::Stop(GRACE))
    });
    let code = match events.recv() {
        Ok(Event::Exited(status)) => {
            status.exit_status().or(status.terminating_signal().map(|signal| KILLED + signal))
        }
        _ => None,
    };
    tree::end(server.pid, GRACE, &events);
    code.unwrap_or(KILLED) as u8
}
