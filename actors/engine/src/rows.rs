//! Reading a range of a stream's keyed rows, however long it is.

use std::ops::Bound;

use async_stream::try_stream;
use bytes::Bytes;
use futures::stream::BoxStream;
use runstead_proto::Result;
use runstead_store::{Log, Scan};

use crate::error::stored;

const ROWS_PER_SCAN: usize = 128;

/// Items with the keys that they stand at.
pub type Keyed<'a, T> = BoxStream<'a, Result<(Vec<u8>, T)>>;

/// The rows under a prefix, or those after one of them.
pub fn under(prefix: impl Into<Vec<u8>>, after: Option<Vec<u8>>) -> Scan {
    Scan::prefix(prefix, ROWS_PER_SCAN).from(after.map_or(Bound::Unbounded, Bound::Excluded))
}

/// Repeats the scan until its range is exhausted.
pub fn all<'a>(log: &'a dyn Log, stream: &'a str, mut scan: Scan) -> Keyed<'a, Bytes> {
    Box::pin(try_stream! {
        loop {
            let rows = log.scan(stream, scan.clone()).await.map_err(stored)?;
            let next = rows.get(scan.limit - 1).map(|(key, _)| key.clone());
            for row in rows {
                yield row;
            }
            let Some(next) = next else { break };
            scan.from = Bound::Excluded(next);
        }
    })
}
