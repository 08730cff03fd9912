//! Performing the work that a state says is outstanding, until it succeeds. Its result goes back to the
//! stream as a command.

use std::{sync::Arc, time::Duration};

use runstead_domain::{Effect, Kind};
use runstead_proto::{StreamName, v1::Reason};
use runstead_store::Tenure;

use super::{Actors, Hooks};
use crate::Request;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The longest pause while the target's node is unreachable. It is short, so that work resumes soon after the
/// target's shard has a new owner.
const LONGEST_PAUSE_IF_UNAVAILABLE: Duration = Duration::from_secs(1);

impl<K: Kind> Actors<K> {
    /// The effect ends when this node stops owning the stream, and the next owner starts it again.
    pub(super) fn start_effect(&self, tenure: Tenure, source: StreamName, effect: Effect<K::Work>) {
        let Some(hooks) = self.hooks() else { return };
        let actors = self.clone();
        self.engine().tasks.spawn(async move {
            tenure.during(actors.perform(hooks, &source, &effect)).await;
        });
    }

    async fn perform(&self, hooks: Arc<dyn Hooks<K>>, source: &StreamName, effect: &Effect<K::Work>) {
        let mut pause = FIRST_PAUSE;
        let report = loop {
            let error = match hooks.perform(source, effect).await {
                Ok(report) => break report,
                Err(error) => error,
            };
            // If the source stream itself has been purged, nothing is left to report to.
            if error.reason() == Reason::Purged && self.engine().log.head(source.as_str()).await.is_err() {
                return;
            }
            tracing::warn!(stream = %source, target = %effect.target, %error, "an effect will be retried");
            if error.reason() == Reason::Unavailable {
                pause = pause.min(LONGEST_PAUSE_IF_UNAVAILABLE);
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        };
        let request = match hooks.cause_in_target(&report) {
            Some(seq) => Request::after(report, &effect.target, seq),
            None => Request::after(report, source, effect.id.seq),
        };
        // If this commit fails, the rebuilt actor starts the effect again.
        self.tell(source, request);
    }
}
