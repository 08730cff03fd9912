//! Detecting that a worker's process has ended, if it runs on the gateway's machine.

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

    /// Whether the process has certainly ended. It is false if another process has taken the same id.
    #[cfg(target_os = "linux")]
    pub fn has_ended(self) -> bool {
        use rustix::{
            event::{PollFd, PollFlags, Timespec, poll},
            process::{PidfdFlags, pidfd_open},
        };
        match pidfd_open(self.0, PidfdFlags::empty()) {
            // A process that has ended can still be opened until its parent reaps it, so it is polled.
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
