//! How commits that wait together are grouped.

use std::collections::BTreeMap;

use futures::future::join_all;
use runstead_store::{Commit, Log, conformance};

use super::*;

/// The sizes of the groups in which this many commits, sent at once, are stored.
async fn group_sizes(log: &dyn Log, stream: &str, count: u64) -> Vec<usize> {
    let empty = conformance::claimed(log, stream).await.unwrap();
    let commit = |first_seq| log.commit(Commit { records: vec!["x".into()], first_seq, ..empty.clone() });
    // Alone, so that nothing else is waiting or was just answered.
    commit(1).await.unwrap();
    let mut sizes = BTreeMap::new();
    for position in join_all((2..2 + count).map(commit)).await {
        *sizes.entry(position.unwrap()).or_default() += 1;
    }
    sizes.into_values().collect()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_few_commits_share_one_group_and_many_make_two_even_ones() {
    let server = Postgres::started();
    let log = join_as_log(&server, 1).await;
    assert_eq!(group_sizes(&log, "s/few", 8).await, [8]);
    assert_eq!(group_sizes(&log, "s/many", 25).await, [13, 12]);
}
