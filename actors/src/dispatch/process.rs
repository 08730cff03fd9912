//! The process of a worker on the gateway's own host.

use runstead_proto::{local_process, v1::LocalProcess};
use rustix::process::Pid;

#[derive(Clone, Copy)]
pub struct WorkerProcess(Pid);

impl WorkerProcess {
    /// `None` if it is elsewhere, where this gateway cannot look.
    pub fn find(named: &LocalProcess) -> Option<Self> {
        let process = Self(Pid::from_raw(named.id.try_into().ok()?)?);
        if local_process::host()? != named.host || process.has_ended() {
            return None;
        }
        Some(process)
    }

    /// In any doubt it has not, as when another process has taken its id.
    #[cfg(target_os = "linux")]
    pub fn has_ended(self) -> bool {
        use rustix::{
            event::{PollFd, PollFlags, Timespec, poll},
            process::{PidfdFlags, pidfd_open},
        };
        match pidfd_open(self.0, PidfdFlags::empty()) {
            // Its parent may not have waited for it yet.
            Ok(handle) => {
                poll(&mut [PollFd::new(&handle, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
            }
            Err(cause) => cause == rustix::io::Errno::SRCH,
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn has_ended(self) -> bool {
        false
    }
}
