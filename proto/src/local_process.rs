//! Identifying this process, so that a gateway on the same host can check whether it is still alive.

use std::fs;

use crate::v1::LocalProcess;

/// Names the kernel and the namespace within which this process's ids mean something. `None` off Linux.
pub fn host() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::read_link("/proc/self/ns/pid").ok()?;
    Some(format!("{} {}", boot.trim(), namespace.display()))
}

/// This process's host and id. `None` off Linux.
pub fn own() -> Option<LocalProcess> {
    Some(LocalProcess { host: host()?, id: std::process::id() })
}
