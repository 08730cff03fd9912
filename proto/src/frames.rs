use bytes::Bytes;
use prost::Message;

use crate::{
    Result,
    v1::{Error, Reason, Record},
};

/// Consecutive records, still encoded. On the wire this is `runstead.v1.Frames`; keeping the bytes
/// lets the gateway pass on what is stored without decoding it.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Frames {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub records: Vec<Bytes>,
}

impl Frames {
    /// Decodes the records in order.
    pub fn decoded(&self) -> impl Iterator<Item = Result<Record>> + '_ {
        self.records.iter().map(|bytes| {
            Record::decode(bytes.clone())
                .map_err(|cause| Error::new(Reason::Corrupt, format!("a record cannot be decoded: {cause}")))
        })
    }
}
