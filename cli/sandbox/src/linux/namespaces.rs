//! A command in namespaces of its own, where Runstead's processes do not exist.
//!
//! That takes two more processes. A process cannot enter a new PID namespace itself, so the first
//! stays outside and ends as the command does. The second is the namespace's `init`.

use std::{
    fs,
    io::{self, PipeWriter, Read, Write},
    os::{fd::AsRawFd, unix::process::ExitStatusExt},
    process::{self, ExitStatus},
    thread,
};

use nix::{
    sched::{CloneFlags, unshare},
    sys::signal::{SigHandler, Signal},
};
use rustix::{
    io::Errno,
    net::{AddressFamily, SocketType},
    process::{DumpableBehavior, Pid, WaitOptions},
};

use super::{drop_privileges, landlock, mounts, seccomp};
use crate::{
    Level, Sandbox,
    spawn::{Start, fork, unblock_signals, unstartable},
};

pub fn run(sandbox: &Sandbox, start: Start) -> ! {
    let forked = leave_namespaces(sandbox).and_then(|()| Ok((io::pipe()?, fork()?)));
    match forked {
        Err(cause) => start.fail(&format!("the kernel grants no namespaces ({cause})")),
        Ok(((_, status_out), None)) => be_init(sandbox, start, status_out),
        Ok(((mut status_in, status_out), Some(_))) => {
            drop(start);
            drop(status_out);
            let mut status = [0; 4];
            match status_in.read_exact(&mut status) {
                Ok(()) => end_as(ExitStatus::from_raw(i32::from_ne_bytes(status))),
                Err(_) => end_as(ExitStatus::from_raw(libc::SIGKILL)),
            }
        }
    }
}

fn leave_namespaces(sandbox: &Sandbox) -> io::Result<()> {
    let mut kinds = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID;
    if sandbox.level == Level::Strict {
        kinds |= CloneFlags::CLONE_NEWIPC;
    }
    if !sandbox.has_network() {
        kinds |= CloneFlags::CLONE_NEWNET;
    }
    let user = rustix::process::geteuid();
    let group = rustix::process::getegid();
    // In a user namespace, root would lose its say over other users' files.
    if !user.is_root() || unshare(kinds).is_err() {
        unshare(kinds | CloneFlags::CLONE_NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{0} {0} 1", user.as_raw()))?;
        fs::write("/proc/self/gid_map", format!("{0} {0} 1", group.as_raw()))?;
    }
    // Both processes hold the supervisor's descriptors, which the command must not get at.
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

#[allow(unsafe_code)]
fn end_as(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal().and_then(|number| Signal::try_from(number).ok()) {
        // SAFETY: The default action runs none of this program's code.
        unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) }.ok();
        nix::sys::signal::SigSet::from(signal).thread_unblock().ok();
        nix::sys::signal::raise(signal).ok();
    }
    process::exit(status.code().unwrap_or(1))
}

/// When this ends, the kernel kills all else in the namespace. It stays for as long as anything does, so
/// that the supervisor can give what is left its time to stop.
fn be_init(sandbox: &Sandbox, mut start: Start, mut status_out: PipeWriter) -> ! {
    if let Err(cause) = confine(sandbox) {
        start.fail(&format!("its namespaces cannot be set up ({cause})"));
    }
    let Some(command) = start.command.take() else { process::exit(0) };
    // The kernel gives an init no signal that it has no handler for.
    unblock_signals();
    let command_pid = match command.spawn() {
        Ok(child) => Pid::from_child(&child),
        Err(cause) => start.fail(&unstartable(command, &cause)),
    };
    let Start { complaints, mut lifeline, .. } = start;
    drop(complaints);
    thread::spawn(move || {
        io::copy(&mut lifeline, &mut io::sink()).ok();
        process::exit(0)
    });
    loop {
        match rustix::process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == command_pid => {
                status_out.write_all(&status.as_raw().to_ne_bytes()).ok();
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => process::exit(0),
        }
    }
}

fn confine(sandbox: &Sandbox) -> io::Result<()> {
    // It leaves the user's terminal, and the process group of the process outside.
    rustix::process::setsid()?;
    mounts::arrange(sandbox)?;
    if !sandbox.has_network() {
        raise_loopback()?;
    }
    drop_privileges(sandbox)?;
    landlock::scope_if_offered()?;
    seccomp::apply(sandbox)
}

/// A project's tests often start servers of their own.
#[allow(unsafe_code)]
fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let mut name = [0; libc::IFNAMSIZ];
    name[0] = b'l' as libc::c_char;
    name[1] = b'o' as libc::c_char;
    let flags = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as libc::c_short };
    let request = libc::ifreq { ifr_name: name, ifr_ifru: flags };
    // SAFETY: This request reads one `ifreq`, which outlives the call.
    if unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}
