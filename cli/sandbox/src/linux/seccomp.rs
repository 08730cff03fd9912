//! A seccomp filter that refuses the system calls with which a command could get round its sandbox.

use std::{collections::BTreeMap, io};

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::{Level, Mechanism, Sandbox};

/// x86-64 has a second table of calls, whose numbers have this bit.
const X32_CALL: i64 = 0x4000_0000;
/// That table has its own number for `ioctl`.
const X32_IOCTL: i64 = 514;
/// The bits of a socket's type that are not flags.
const SOCKET_TYPE_BITS: u64 = 0xf;

/// A call is refused if any of its rules holds, or always if it has none.
type Refusals = BTreeMap<i64, Vec<SeccompRule>>;

/// A condition on one argument of a system call.
fn argument(index: u8, comparison: SeccompCmpOp, value: i64) -> io::Result<SeccompCondition> {
    SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, value as u64).map_err(io::Error::other)
}

fn all_of(conditions: Vec<SeccompCondition>) -> io::Result<SeccompRule> {
    SeccompRule::new(conditions).map_err(io::Error::other)
}

/// Installs the filter on the calling process and all that it starts. A refused call fails with `EPERM`.
pub fn apply(sandbox: &Sandbox) -> io::Result<()> {
    let mut refusals = Refusals::new();
    if sandbox.mechanism != Mechanism::Namespaces {
        refuse_reaching_other_processes(&mut refusals)?;
    }
    if sandbox.level == Level::Strict {
        refuse_sockets(sandbox, &mut refusals)?;
        // io_uring opens sockets by itself, and the kernel's keyrings hold credentials.
        for call in [libc::SYS_io_uring_setup, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key] {
            refusals.insert(call, Vec::new());
        }
    }
    if refusals.is_empty() {
        return Ok(());
    }
    if cfg!(target_arch = "x86_64") {
        for (call, rules) in refusals.clone() {
            let number = if call == libc::SYS_ioctl { X32_IOCTL } else { call };
            refusals.insert(number | X32_CALL, rules);
        }
    }
    let architecture = std::env::consts::ARCH.try_into().map_err(io::Error::other)?;
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    let filter = SeccompFilter::new(refusals, SeccompAction::Allow, refusal, architecture);
    let program = filter.and_then(BpfProgram::try_from).map_err(io::Error::other)?;
    seccompiler::apply_filter(&program).map_err(io::Error::other)
}

/// With no namespaces, a command could type into the user's terminal or lower the gateway's limits.
fn refuse_reaching_other_processes(refusals: &mut Refusals) -> io::Result<()> {
    let mut terminal_input_rules = Vec::new();
    for request in [libc::TIOCSTI, libc::TIOCLINUX] {
        terminal_input_rules.push(all_of(vec![argument(1, SeccompCmpOp::Eq, request as i64)?])?);
    }
    refusals.insert(libc::SYS_ioctl, terminal_input_rules);
    refusals.insert(libc::SYS_prlimit64, vec![all_of(vec![argument(0, SeccompCmpOp::Ne, 0)?])?]);
    Ok(())
}

/// Refuses Unix sockets, since a read-only mount does not keep a command from connecting to ssh-agent or
/// Docker. Under Landlock, a command with no grant of the network can open no socket at all.
fn refuse_sockets(sandbox: &Sandbox, refusals: &mut Refusals) -> io::Result<()> {
    let mut rules = Vec::new();
    // In a namespace of its own, the network is only a loopback that nobody else is on.
    if sandbox.grants.network || sandbox.mechanism == Mechanism::Namespaces {
        let families = [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
        let is_another = families.map(|family| argument(0, SeccompCmpOp::Ne, family.into()));
        rules.push(all_of(is_another.into_iter().collect::<io::Result<_>>()?)?);
    }
    refusals.insert(libc::SYS_socket, rules);
    // One end of a pair of datagram sockets can send to any path. A raw Unix socket is one of those too.
    let mut datagrams = Vec::new();
    for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
        datagrams.push(all_of(vec![argument(1, SeccompCmpOp::MaskedEq(SOCKET_TYPE_BITS), kind.into())?])?);
    }
    refusals.insert(libc::SYS_socketpair, datagrams);
    Ok(())
}
