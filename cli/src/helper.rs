//! Helper processes. Runstead starts its own executable for several jobs, and a special first argument
//! says which. This file has those arguments, and builds the command lines.

use std::{ffi::OsString, io};

use runstead_sandbox::Sandbox;
use rustix::process::{Pid, Signal, kill_process};

/// Runs a worker's command under its supervisor.
pub const SUPERVISE: &str = "--supervise";
/// Runs a program in a sandbox, and ends the program when its parent goes away, so that it is tethered to the
/// parent. The gateway starts MCP servers this way, and the built-in agent starts its commands this way.
pub const TETHER: &str = "--tether";
/// Finds out which sandbox mechanism works on this machine, and prints it.
pub const FIND_SANDBOX: &str = "--find-sandbox";
/// Runs the built-in agent on one card, node or turn.
pub const AGENT: &str = "--agent";

/// This program's executable. On Linux the path still works after an upgrade has replaced the file.
const OWN_FILE: &str = "/proc/self/exe";

/// This program's path, followed by one argument.
pub fn command_line(role: &str) -> io::Result<Vec<OsString>> {
    let program =
        if std::path::Path::new(OWN_FILE).exists() { OWN_FILE.into() } else { std::env::current_exe()? };
    Ok(vec![program.into(), role.into()])
}

/// The command line that runs the program after it in this sandbox, and ends it when its input closes.
pub fn tether(sandbox: &Sandbox) -> io::Result<Vec<OsString>> {
    let mut words = command_line(TETHER)?;
    words.push(sandbox.to_argument().map_err(io::Error::other)?);
    Ok(words)
}

/// Sends SIGTERM to a child process, unless it has already been waited for.
pub fn terminate(child: &tokio::process::Child) {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
        // This fails only if the child has ended already.
        kill_process(pid, Signal::TERM).ok();
    }
}
