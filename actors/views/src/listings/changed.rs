//! Grouping the journal's changes by stream, so that each update of the listings reads a busy stream once.

use std::{collections::BTreeMap, sync::Arc};

use runstead_store::{Log, Position, StoreError};

const CHANGES_PER_READ: usize = 4096;
/// Reading stops short of its goal once this many streams are found, which bounds the memory.
const ENOUGH_STREAMS: usize = 4096;

/// Streams, and whether each is purged.
pub type Changed = BTreeMap<Arc<str>, bool>;

/// What changed on the way to `goal`, and how far that goes.
pub async fn changed_streams(
    log: &dyn Log,
    after: Position,
    goal: Position,
) -> Result<(Changed, Position), StoreError> {
    let mut streams = Changed::new();
    let mut end = after;
    while end < goal && streams.len() < ENOUGH_STREAMS {
        let changes = log.changes(end, CHANGES_PER_READ).await?;
        end = changes.last().map_or(goal, |change| change.position);
        // A purge is a stream's last change, and its actor may not have heard of it yet.
        streams.extend(changes.into_iter().map(|change| (change.stream, change.seqs.is_none())));
    }
    Ok((streams, end))
}

#[cfg(test)]
mod tests {
    use runstead_store::{Commit, MemoryLog, conformance::claimed};

    use super::*;

    async fn write(log: &dyn Log, stream: &str) {
        log.commit(Commit { records: vec!["x".into()], ..claimed(log, stream).await.unwrap() })
            .await
            .unwrap();
    }

    #[tokio::test]
    async fn a_round_spans_many_reads_unless_it_has_enough_streams() {
        let log = MemoryLog::default();
        write(&log, "s/gone").await;
        for _ in 0..2 * CHANGES_PER_READ {
            write(&log, "s/busy").await;
        }
        log.purge("s/gone").await.unwrap();
        let first_goal = *log.position().borrow();
        let expected = Changed::from([("s/busy".into(), false), ("s/gone".into(), true)]);
        assert_eq!(changed_streams(&log, 0, first_goal).await, Ok((expected, first_goal)));

        for number in 0..=ENOUGH_STREAMS {
            write(&log, &format!("s/{number}")).await;
        }
        let goal = *log.position().borrow();
        let (streams, end) = changed_streams(&log, first_goal, goal).await.unwrap();
        assert_eq!((streams.len(), end), (ENOUGH_STREAMS, goal - 1));
    }
}
