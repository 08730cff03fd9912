//! How far in the journal a derived view, such as the listings or the search index, is up to date, and
//! waiting for it to catch up.

use std::time::Duration;

use runstead_proto::{
    Result,
    v1::{Error, Reason},
};
use runstead_store::{Log, Position};
use tokio::sync::{Notify, watch};

use runstead_engine::{
    cursor,
    error::{report, stopping, stored},
};

const LONGEST_WAIT: Duration = Duration::from_secs(20);
const DELAY_IF_WATCHED: Duration = Duration::from_millis(50);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// How far a view has come. It works lazily, unless a reader is waiting for it.
pub struct Progress {
    /// `None` until the view has loaded, or been rebuilt.
    position: watch::Sender<Option<Position>>,
    failure: watch::Sender<Option<Error>>,
    demand: Notify,
}

impl Default for Progress {
    fn default() -> Self {
        Self { position: watch::Sender::new(None), failure: watch::Sender::new(None), demand: Notify::new() }
    }
}

impl Progress {
    pub fn position(&self) -> Position {
        self.position.borrow().unwrap_or(0)
    }

    fn watch(&self) -> watch::Receiver<Option<Position>> {
        self.position.subscribe()
    }

    pub fn advance(&self, position: Position) {
        self.position.send_replace(Some(position));
    }

    /// Marks the view as being rebuilt, so that readers wait until it advances again.
    pub fn restart(&self) {
        self.position.send_replace(None);
    }

    /// Waits until the view has come further than this, and returns how far.
    pub async fn beyond(&self, position: Position) -> Position {
        self.watch().wait_for(|reached| *reached > Some(position)).await.ok();
        self.position()
    }

    pub fn is_awaited(&self) -> bool {
        self.position.receiver_count() > 0
    }

    /// Tells waiting readers, and pauses before the view starts again.
    pub async fn fail(&self, what: &str, error: Error) {
        report(format_args!("{what} cannot be brought up to date"), &error);
        self.failure.send_replace(Some(Error {
            message: format!("{what} cannot be brought up to date: {error}"),
            ..error
        }));
        tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
    }

    /// Waits until there is work, and then for `delay` or a reader. Returns where to work up to.
    pub async fn next_round(&self, log: &dyn Log, delay: Duration) -> Position {
        let mut journal = log.position();
        let done = self.position();
        // This fails only when the log has closed, and then so does the work.
        journal.wait_for(|end| *end > done).await.ok();
        let delay = if self.is_awaited() { DELAY_IF_WATCHED } else { delay };
        tokio::time::timeout(delay, self.demand.notified()).await.ok();
        *journal.borrow()
    }

    /// Waits until the view has all that is durable now, and so any valid `min_position`.
    pub async fn catch_up(&self, what: &str, log: &dyn Log, min_position: &str) -> Result<()> {
        if !min_position.is_empty() {
            cursor::resolve_position(log, min_position).await?;
        }
        let wanted = Some(log.latest_position().await.map_err(stored)?);
        let mut position = self.watch();
        let mut failure = self.failure.subscribe();
        if *position.borrow() >= wanted {
            return Ok(());
        }
        self.demand.notify_one();
        tokio::select! {
            _ = position.wait_for(|position| *position >= wanted) => Ok(()),
            _ = failure.changed() => Err(failure.borrow().clone().unwrap_or_else(stopping)),
            () = tokio::time::sleep(LONGEST_WAIT) => {
                Err(Error::new(Reason::Unavailable, format!("{what} is still catching up with the log; try again shortly")))
            }
        }
    }
}
