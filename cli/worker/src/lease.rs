//! Follows the gateway's notices about one run, to know when the run must stop and how long its lease lasts.
//! The lease is this worker's right to the task, which lapses unless it is renewed.

use std::time::Duration;

use runstead_client::{Notice, Notices};
use tokio::{sync::watch, time::Instant};

use crate::{process::Control, run_folder::RunFolder};

/// How long a command may go on after it has given its own verdict.
const TIME_TO_FINISH: Duration = Duration::from_secs(30);

/// What is known so far of one run's lease.
pub struct LeaseWatch {
    notices: Notices,
    /// Becomes true when the whole worker is asked to stop.
    is_stopping: watch::Receiver<bool>,
    leased_until: Option<Instant>,
    /// Set once the command has given its own verdict.
    finish_by: Option<Instant>,
}

impl LeaseWatch {
    pub fn new(notices: Notices, is_stopping: watch::Receiver<bool>) -> Self {
        Self { notices, is_stopping, leased_until: None, finish_by: None }
    }

    /// Waits for one notice, and acts on it. `Err` says why the run must stop.
    async fn take_notice(&mut self, folder: &RunFolder) -> Result<(), String> {
        let notice = tokio::select! {
            biased;
            notice = self.notices.next() => notice,
            _ = self.is_stopping.wait_for(|is_stopping| *is_stopping) => {
                return Err("its worker was stopped".to_owned());
            }
            () = sleep_until_set(self.finish_by) => return Err("it went on after its verdict".to_owned()),
        };
        match notice.ok_or("its worker lost its place at the gateway")? {
            Notice::LeasedUntil(time) => self.leased_until = self.leased_until.max(Some(time)),
            Notice::Steered(comment) => {
                // The comment stays on the task, so failing to write it here loses nothing.
                folder.steer(&comment).ok();
            }
            Notice::Settled => {
                self.finish_by.get_or_insert(Instant::now() + TIME_TO_FINISH);
            }
            Notice::Revoked(reason) => return Err(reason),
            _ => {}
        }
        Ok(())
    }

    /// Waits until the lease is known to be current, and returns when it expires. `Err` says why the run must
    /// stop.
    pub async fn confirm(&mut self, folder: &RunFolder) -> Result<Instant, String> {
        loop {
            if let Some(time) = self.leased_until
                && time > Instant::now()
            {
                return Ok(time);
            }
            self.take_notice(folder).await?;
        }
    }

    /// Waits until the run must stop, and says why. Meanwhile it passes each renewal on to the command's
    /// supervisor, which is what stops the command if the lease runs out.
    pub async fn wait_for_stop(
        &mut self,
        folder: &RunFolder,
        mut supervisor: Option<&mut Control>,
    ) -> String {
        loop {
            if let Err(reason) = self.take_notice(folder).await {
                return reason;
            }
            if let Some(supervisor) = &mut supervisor
                && let Some(time) = self.leased_until
            {
                supervisor.allow_until(time).await;
            }
        }
    }
}

/// With no deadline, it never wakes.
async fn sleep_until_set(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
