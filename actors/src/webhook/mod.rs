//! Announcing inbox items and finished workflows to one URL.
//!
//! It follows the journal from a checkpoint, so an announcement survives a restart and may come twice.

mod announcements;
mod sender;

use std::{convert::Infallible, sync::Arc, time::Duration};

pub use announcements::Announcements;
use prost::Message as _;
use runstead_domain::workflow::id_from;
use runstead_engine::{
    Cluster, Tasks,
    error::{corrupt, corrupt_record, stored},
};
use runstead_proto::{Result, StreamName, limits::KIB, v1::*};
use runstead_store::{Change, Commit, Log, Position, StoreError};
pub use sender::Webhook;

/// The stream that holds the checkpoint. In a cluster, only the node that owns it sends announcements.
const STREAM: &str = "projection/webhook-1";
const CHECKPOINT: &[u8] = b"c";
const CHANGES_PER_READ: usize = 1024;
const READ_BYTES: usize = 64 * KIB;
/// While there is nothing to announce, the checkpoint is saved once in this many commits.
const QUIET_COMMITS: u64 = 10_000;
/// How long changes gather once there is one.
const DELAY: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

pub struct Announcer {
    pub log: Arc<dyn Log>,
    pub cluster: Cluster,
    pub announcements: Announcements,
}

impl Announcer {
    /// What happens while no webhook is set is never announced.
    pub async fn start(self, webhook: Option<Webhook>, tasks: &Tasks) -> Result<()> {
        let is_owner = self.cluster.owns(STREAM);
        let Some(webhook) = webhook else {
            if is_owner && self.checkpoint().await?.is_some() {
                self.save(None).await?;
            }
            return Ok(());
        };
        if is_owner {
            self.starting_point().await?;
        }
        tasks.spawn(self.run(webhook));
        Ok(())
    }

    async fn run(self, webhook: Webhook) {
        let mut position = 0;
        loop {
            let tenure = self.cluster.until_owned(STREAM).await;
            if let Some(Err(error)) = tenure.during(self.follow(&webhook, &mut position)).await {
                tracing::error!(%error, "the webhook cannot follow the log");
                tenure.during(tokio::time::sleep(PAUSE_AFTER_FAILURE)).await;
            }
        }
    }

    async fn checkpoint(&self) -> Result<Option<Position>> {
        let Some(row) = self.log.row(STREAM, CHECKPOINT).await.map_err(stored)? else { return Ok(None) };
        let bytes = row[..].try_into().map_err(|cause| corrupt("the webhook's checkpoint", cause))?;
        Ok(Some(u64::from_be_bytes(bytes)))
    }

    /// The checkpoint, which is set to the journal's end if there is none.
    async fn starting_point(&self) -> Result<Position> {
        if let Some(position) = self.checkpoint().await? {
            return Ok(position);
        }
        let end = *self.log.position().borrow();
        self.save(Some(end)).await?;
        Ok(end)
    }

    async fn save(&self, position: Option<Position>) -> Result<()> {
        let commit = Commit {
            stream: STREAM.into(),
            fence: self.log.claim(STREAM).await.map_err(stored)?.fence,
            first_seq: 1,
            may_use_reserve: true,
            rows: vec![(
                CHECKPOINT.to_vec(),
                position.map(|position| position.to_be_bytes().to_vec().into()),
            )],
            ..Commit::default()
        };
        self.log.commit(commit).await.map_err(stored)?;
        Ok(())
    }

    /// `position` is how far this process has come, which may be beyond the checkpoint.
    async fn follow(&self, webhook: &Webhook, position: &mut Position) -> Result<Infallible> {
        let mut saved = self.starting_point().await?;
        *position = saved.max(*position);
        loop {
            let end = self.end_beyond(*position).await;
            let changes = match self.log.changes(*position, CHANGES_PER_READ).await {
                Err(StoreError::Trimmed(_)) => {
                    tracing::error!("the webhook fell too far behind, and goes on from now");
                    Vec::new()
                }
                changes => changes.map_err(stored)?,
            };
            if changes.is_empty() {
                *position = end;
            }
            // The streams of one group commit share its position.
            for group in changes.chunk_by(|one, other| one.position == other.position) {
                let has_announced = self.announce_group(webhook, group).await?;
                *position = group[0].position;
                if has_announced || *position >= saved + QUIET_COMMITS {
                    self.save(Some(*position)).await?;
                    saved = *position;
                }
            }
        }
    }

    /// Waits until the journal goes beyond `position`, and returns its end.
    async fn end_beyond(&self, position: Position) -> Position {
        let mut journal = self.log.position();
        if *journal.borrow() <= position {
            journal.wait_for(|end| *end > position).await.ok();
            tokio::time::sleep(DELAY).await;
        }
        *journal.borrow()
    }

    /// Says whether it announced anything.
    async fn announce_group(&self, webhook: &Webhook, group: &[Change]) -> Result<bool> {
        let mut has_announced = false;
        for change in group {
            match self.announce(webhook, change).await {
                Ok(announced) => has_announced |= announced,
                Err(error) if error.reason() == Reason::Purged => {}
                // One damaged stream must not hold up the announcements of all others.
                Err(error) if error.reason() == Reason::Corrupt => {
                    tracing::error!(%error, "the webhook skips a damaged stream's records");
                }
                Err(error) => return Err(error),
            }
        }
        Ok(has_announced)
    }

    async fn announce(&self, webhook: &Webhook, change: &Change) -> Result<bool> {
        let Ok(stream) = change.stream.parse::<StreamName>() else { return Ok(false) };
        let Some(seqs) = &change.seqs else { return Ok(false) };
        let mut has_announced = false;
        let mut seq = *seqs.start();
        while seq <= *seqs.end() {
            let limit_bytes = if seq == *seqs.end() { 1 } else { READ_BYTES };
            let records = self.log.read(stream.as_str(), seq - 1, limit_bytes).await.map_err(stored)?;
            if records.is_empty() {
                break;
            }
            for bytes in records.into_iter().take((seqs.end() + 1 - seq) as usize) {
                let record = Record::decode(bytes).map_err(|cause| corrupt_record(&stream, seq, cause))?;
                if let Some(body) = self.announcements.body_for(&stream, &record).await? {
                    webhook
                        .send(&id_from("msg", &[stream.as_str(), &seq.to_string()]), &body.to_string())
                        .await;
                    has_announced = true;
                }
                seq += 1;
            }
        }
        Ok(has_announced)
    }
}
