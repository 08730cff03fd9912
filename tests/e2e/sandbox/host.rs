//! Runs a test as another user, or as if the kernel lacked namespaces or Landlock. Both changes apply to one
//! thread, and to every process that it starts.

use std::process::Command;

use rustix::process::{Gid, Uid, geteuid};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::{
    gateway::{BINARY, Gateway, VAULT_KEY},
    skip::skip,
};

const NOBODY: u32 = 65_534;

#[derive(Clone, Copy, PartialEq)]
pub enum User {
    Root,
    Ordinary,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kernel {
    Namespaces,
    LandlockAlone,
    Neither,
}

fn refuse_system_calls(calls: &[i64]) {
    let rules = calls.iter().map(|call| (*call, Vec::new())).collect();
    let refusal = SeccompAction::Errno(libc::ENOSYS as u32);
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, architecture).unwrap();
    seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
}

fn become_nobody() {
    let group = Gid::from_raw(NOBODY);
    let user = Uid::from_raw(NOBODY);
    rustix::thread::set_thread_groups(&[]).unwrap();
    rustix::thread::set_thread_res_gid(group, group, group).unwrap();
    rustix::thread::set_thread_res_uid(user, user, user).unwrap();
}

/// Returns a gateway whose scratch folder is the user's home, with the data folder in its usual place there.
fn gateway_at_home(binary: &std::path::Path) -> Gateway {
    let mut gateway = Gateway::on_sled_in(tempfile::tempdir().unwrap());
    binary.clone_into(&mut gateway.binary);
    gateway.environment = vec![
        ("HOME", gateway.scratch().into()),
        ("RUNSTEAD_VAULT_KEY", VAULT_KEY.into()),
        ("PGPASSWORD", "the-password-of-the-store".into()),
    ];
    gateway
}

/// Runs a test with a gateway that has yet to start.
pub fn on(user: User, kernel: Kernel, test: impl AsyncFnOnce(Gateway) + Send) {
    if user == User::Root && !geteuid().is_root() {
        skip("this test needs root");
        return;
    }
    // Another user may have no way into the checkout.
    let binary_folder =
        tempfile::Builder::new().permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755)).tempdir();
    let binary_folder = binary_folder.unwrap();
    assert!(Command::new("cp").arg(BINARY).arg(binary_folder.path()).status().unwrap().success());
    let run = || {
        match kernel {
            Kernel::Namespaces => {}
            Kernel::LandlockAlone => refuse_system_calls(&[libc::SYS_unshare]),
            Kernel::Neither => refuse_system_calls(&[libc::SYS_unshare, libc::SYS_landlock_create_ruleset]),
        }
        if user == User::Ordinary && geteuid().is_root() {
            become_nobody();
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(test(gateway_at_home(&binary_folder.path().join("runstead"))));
    };
    std::thread::scope(|scope| scope.spawn(run).join().unwrap());
}
