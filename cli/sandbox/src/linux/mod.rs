//! Confinement on Linux, by namespaces or by Landlock. With either, a command also loses its capabilities
//! and some system calls.

mod git_lock;
mod landlock;
mod mounts;
mod namespaces;
mod seccomp;

use std::{io, os::fd::OwnedFd, path::Path};

pub use namespaces::run as run_in_namespaces;
use rustix::{
    fs::{CWD, Mode, OFlags, ResolveFlags},
    thread::{CapabilitySet, CapabilitySets},
};

use crate::{Level, Sandbox};

/// Returns the kernel's Landlock ABI version, or why Landlock cannot be used. It confines the calling
/// process, since trying is the only way to know that confinement works.
pub fn landlock_abi() -> Result<u32, String> {
    let abi = landlock::probe().ok_or("the kernel has no Landlock")?;
    let strict = Sandbox { level: Level::Strict, ..Sandbox::default() };
    seccomp::apply(&strict).map_err(|cause| format!("seccomp is refused: {cause}"))?;
    Ok(abi)
}

pub fn confine_with_landlock(sandbox: &Sandbox) -> io::Result<()> {
    landlock::restrict(sandbox)?;
    drop_privileges(sandbox)?;
    seccomp::apply(sandbox)
}

/// Drops the process's capabilities. Root keeps those that override file permissions, so that it can work
/// in a folder that another user owns.
fn drop_privileges(sandbox: &Sandbox) -> io::Result<()> {
    let mut kept = CapabilitySet::empty();
    if rustix::process::geteuid().is_root() {
        kept = CapabilitySet::CHOWN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
        if sandbox.level == Level::Standard {
            // Root needs it to make a user namespace, as an agent with a sandbox of its own does.
            kept |= CapabilitySet::SETFCAP;
        }
    }
    kept &= rustix::thread::capabilities(None)?.permitted;
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    rustix::thread::set_capabilities(None, sets)?;
    // Without this, root would get the rest back with the next program that it runs.
    Ok(rustix::thread::set_no_new_privs(true)?)
}

/// Opens the path with `O_PATH`. No symbolic link is followed, since another command may be putting one in
/// the path's place at this moment.
fn open_path(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}
