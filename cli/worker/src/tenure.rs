//! Whether a run may go on: its lease, its revocation, and its worker's own stop.

use std::time::Duration;

use runstead_client::{Notice, Notices};
use tokio::{sync::watch, time::Instant};

use crate::{files::RunFolder, process::Control};

/// How long a command may go on after it has given its own verdict.
const TIME_TO_FINISH: Duration = Duration::from_secs(30);

pub struct Tenure {
    notices: Notices,
    is_stopping: watch::Receiver<bool>,
    leased_until: Option<Instant>,
    finish_by: Option<Instant>,
}

impl Tenure {
    pub fn new(notices: Notices, is_stopping: watch::Receiver<bool>) -> Self {
        Self { notices, is_stopping, leased_until: None, finish_by: None }
    }

    /// Takes one notice. `Err` says why the run must stop.
    async fn step(&mut self, folder: &RunFolder) -> Result<(), String> {
        let notice = tokio::select! {
            biased;
            notice = self.notices.next() => notice,
            _ = self.is_stopping.wait_for(|is_stopping| *is_stopping) => return Err("its worker was stopped".to_owned()),
            () = tokio::time::sleep_until(self.finish_by.unwrap_or_else(Instant::now)), if self.finish_by.is_some() => {
                return Err("it went on after its verdict".to_owned());
            }
        };
        match notice.ok_or("its worker lost its place at the gateway")? {
            Notice::LeasedUntil(time) => self.leased_until = self.leased_until.max(Some(time)),
            Notice::Steered(comment) => folder.steer(&comment),
            Notice::Settled => self.finish_by = self.finish_by.or(Some(Instant::now() + TIME_TO_FINISH)),
            Notice::Revoked(reason) => return Err(reason),
            _ => {}
        }
        Ok(())
    }

    /// Waits until the lease is known to be current, and says how long it lasts.
    pub async fn confirmed(&mut self, folder: &RunFolder) -> Result<Instant, String> {
        loop {
            match self.leased_until.filter(|time| *time > Instant::now()) {
                Some(time) => return Ok(time),
                None => self.step(folder).await?,
            }
        }
    }

    /// Waits until the run must stop, and says why. The end of the lease is the supervisor's to notice.
    pub async fn follow(&mut self, folder: &RunFolder, mut process: Option<&mut Control>) -> String {
        loop {
            if let Err(reason) = self.step(folder).await {
                return reason;
            }
            if let Some((process, time)) = process.as_mut().zip(self.leased_until) {
                process.allow_until(time).await;
            }
        }
    }
}
