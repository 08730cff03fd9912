//! This program in the roles that it starts itself in.

use std::{ffi::OsString, io};

use runstead_sandbox::Sandbox;

/// The first argument with which a worker runs a command's supervisor.
pub const SUPERVISE: &str = "--supervise";
/// The first argument with which the gateway runs an MCP server, and an agent a command.
pub const TETHER: &str = "--tether";
/// The only argument with which a process finds out what can confine a command.
pub const FIND_SANDBOX: &str = "--find-sandbox";
/// The first argument with which `agent` runs one card, node or turn.
pub const AGENT: &str = "--agent";

/// On Linux this still works after an upgrade has replaced the file.
const OWN_FILE: &str = "/proc/self/exe";

pub fn command_line(role: &str) -> io::Result<Vec<OsString>> {
    let program = std::fs::exists(OWN_FILE)
        .is_ok_and(|exists| exists)
        .then(|| OWN_FILE.into())
        .map_or_else(std::env::current_exe, Ok)?;
    Ok(vec![program.into(), role.into()])
}

/// The command line that runs the program after it in this sandbox, and ends it when its input closes.
pub fn tether(sandbox: &Sandbox) -> io::Result<Vec<OsString>> {
    let mut words = command_line(TETHER)?;
    words.push(sandbox.to_argument().map_err(io::Error::other)?);
    Ok(words)
}
