//! Reading streams and their records straight from the log.

use prost::Message as _;
use runstead_proto::{
    Result, StreamName,
    limits::KIB,
    v1::{Reason, Record},
};
use runstead_store::Log;

use crate::error::{corrupt_record, missing, stored};

const READ_BYTES: usize = 32 * KIB;
const STREAMS_PER_READ: usize = 256;

pub async fn one(log: &dyn Log, stream: &StreamName, seq: u64) -> Result<Record> {
    let found = log.read(stream.as_str(), seq - 1, 1).await.map_err(stored)?;
    let bytes = found.into_iter().next().ok_or_else(|| missing(stream, seq))?;
    Record::decode(bytes).map_err(|cause| corrupt_record(stream, seq, cause))
}

/// Up to `count` records that end with `last_seq`, without their row changes.
pub async fn ending_at(log: &dyn Log, stream: &StreamName, last_seq: u64, count: u64) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    let mut seq = last_seq.saturating_sub(count);
    while seq < last_seq {
        let page = log.read(stream.as_str(), seq, READ_BYTES).await.map_err(stored)?;
        if page.is_empty() {
            return Err(missing(stream, seq + 1));
        }
        for bytes in page.into_iter().take((last_seq - seq) as usize) {
            seq += 1;
            let record = Record::decode(bytes).map_err(|cause| corrupt_record(stream, seq, cause))?;
            records.push(Record { changes: Vec::new(), ..record });
        }
    }
    Ok(records)
}

/// Whether the stream has a record, or had one before it was purged.
pub async fn ever_existed(log: &dyn Log, stream: &StreamName) -> Result<bool> {
    match log.head(stream.as_str()).await.map_err(stored) {
        Ok(seq) => Ok(seq > 0),
        Err(error) if error.reason() == Reason::Purged => Ok(true),
        Err(error) => Err(error),
    }
}

/// The streams whose names begin with `prefix`, in order.
pub async fn streams_under(log: &dyn Log, prefix: &str) -> Result<Vec<StreamName>> {
    let mut streams = Vec::<StreamName>::new();
    loop {
        let after = streams.last().map_or(prefix, StreamName::as_str);
        let mut names = log.streams(after, STREAMS_PER_READ).await.map_err(stored)?;
        names.retain(|name| name.starts_with(prefix));
        for name in &names {
            streams.push(name.parse()?);
        }
        if names.len() < STREAMS_PER_READ {
            return Ok(streams);
        }
    }
}
