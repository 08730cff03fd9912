//! Runs a command in namespaces of its own, where Runstead's processes do not exist.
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
    spawn::{Startup, fork, unblock_signals, unstartable},
};

/// Runs in the first process. It forks `init`, which sends back the command's exit status through a pipe.
pub fn run(sandbox: &Sandbox, startup: Startup) -> ! {
    let (mut status_reader, status_writer) = match unshare_namespaces(sandbox).and_then(|()| io::pipe()) {
        Ok(pipe) => pipe,
        Err(cause) => fail_without_namespaces(startup, &cause),
    };
    match fork() {
        Ok(Some(_init)) => {}
        Ok(None) => run_as_init(sandbox, startup, status_writer),
        Err(cause) => fail_without_namespaces(startup, &cause),
    }
    // Only `init` may hold these pipes open, or their readers would never see them close.
    drop(startup);
    drop(status_writer);
    let mut status = [0; 4];
    match status_reader.read_exact(&mut status) {
        Ok(()) => exit_like(ExitStatus::from_raw(i32::from_ne_bytes(status))),
        Err(_) => exit_like(ExitStatus::from_raw(libc::SIGKILL)),
    }
}

fn fail_without_namespaces(startup: Startup, cause: &io::Error) -> ! {
    startup.fail(&format!("the kernel grants no namespaces ({cause})"))
}

fn unshare_namespaces(sandbox: &Sandbox) -> io::Result<()> {
    let mut kinds = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID;
    if sandbox.level == Level::Strict {
        kinds |= CloneFlags::CLONE_NEWIPC;
    }
    if !sandbox.has_network() {
        kinds |= CloneFlags::CLONE_NEWNET;
    }
    let user = rustix::process::geteuid();
    let group = rustix::process::getegid();
    // Root first tries without a user namespace, in which it would lose its access to other users' files.
    if !user.is_root() || unshare(kinds).is_err() {
        unshare(kinds | CloneFlags::CLONE_NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{0} {0} 1", user.as_raw()))?;
        fs::write("/proc/self/gid_map", format!("{0} {0} 1", group.as_raw()))?;
    }
    // This process and `init` hold the supervisor's file descriptors. Making them non-dumpable keeps the
    // command from reaching those through ptrace or `/proc`.
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// Ends this process with the same exit code, or by the same signal.
#[allow(unsafe_code)]
fn exit_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal().and_then(|number| Signal::try_from(number).ok()) {
        // SAFETY: The default action runs none of this program's code.
        unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) }.ok();
        nix::sys::signal::SigSet::from(signal).thread_unblock().ok();
        nix::sys::signal::raise(signal).ok();
    }
    process::exit(status.code().unwrap_or(1))
}

/// Confines itself, starts the command, and reaps every process in the namespace. When `init` exits, the
/// kernel kills all of those. So it stays until the last has ended, which lets the supervisor give them time
/// to stop.
fn run_as_init(sandbox: &Sandbox, mut startup: Startup, mut status_writer: PipeWriter) -> ! {
    if let Err(cause) = confine(sandbox) {
        startup.fail(&format!("its namespaces cannot be set up ({cause})"));
    }
    let Some(command) = startup.command.take() else {
        // This is only a trial. With no status sent, the first process would take `init` for killed.
        status_writer.write_all(&0_i32.to_ne_bytes()).ok();
        process::exit(0)
    };
    // Unblocking is for the command's sake, and does not endanger `init`: the kernel does not deliver SIGTERM
    // or the like to an init that has no handler for it.
    unblock_signals();
    let command_pid = match command.spawn() {
        Ok(child) => Pid::from_child(&child),
        Err(cause) => startup.fail(&unstartable(command, &cause)),
    };
    let Startup { error_writer, mut keep_alive_reader, .. } = startup;
    drop(error_writer);
    thread::spawn(move || {
        // Nothing is written to this pipe. It closes when the process that started the sandbox has gone.
        io::copy(&mut keep_alive_reader, &mut io::sink()).ok();
        process::exit(0)
    });
    loop {
        match rustix::process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == command_pid => {
                status_writer.write_all(&status.as_raw().to_ne_bytes()).ok();
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => process::exit(0),
        }
    }
}

fn confine(sandbox: &Sandbox) -> io::Result<()> {
    // A new session detaches `init` from the user's terminal, and from the first process's group.
    rustix::process::setsid()?;
    mounts::arrange(sandbox)?;
    if !sandbox.has_network() {
        bring_up_loopback()?;
    }
    drop_privileges(sandbox)?;
    landlock::scope_if_offered()?;
    seccomp::apply(sandbox)
}

/// Turns on the loopback interface of a new network namespace, since a project's tests often start servers.
#[allow(unsafe_code)]
fn bring_up_loopback() -> io::Result<()> {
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
