//! Data that the host looks up instead of holding.

use std::collections::HashMap;

use bytes::Bytes;
use runstead_domain::{Found, Need};
use runstead_proto::{Result, StreamName, time::Micros};
use runstead_store::{BlobKey, Log};

use crate::error::stored;

#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub enum Lookup {
    Need(Need),
    Receipt(Vec<u8>),
}

impl Lookup {
    pub fn row(key: Vec<u8>) -> Self {
        Self::Need(Need::Row(key))
    }
}

/// The log's answers for one command. A blob's answer is its size.
pub type Answers = HashMap<Lookup, Option<Bytes>>;

pub async fn look_up(
    log: &dyn Log,
    stream: &StreamName,
    lookups: Vec<Lookup>,
    now: Micros,
) -> Result<Answers> {
    let mut answers = Answers::with_capacity(lookups.len());
    for lookup in lookups {
        let answer = match &lookup {
            Lookup::Receipt(key) => log.receipt(stream.as_str(), key, now).await,
            Lookup::Need(Need::Row(key)) => log.row(stream.as_str(), key).await,
            Lookup::Need(Need::Blob { scope, sha256 }) => match BlobKey::new(scope, sha256) {
                Some(key) => {
                    log.blob_size(key).await.map(|size| size.map(|size| size.to_be_bytes().to_vec().into()))
                }
                None => Ok(None),
            },
        };
        answers.insert(lookup, answer.map_err(stored)?);
    }
    Ok(answers)
}

/// Writes that the log may not show yet, each with the number of its commit.
#[derive(Default)]
pub struct PendingWrites(HashMap<Lookup, (Bytes, u64)>);

impl PendingWrites {
    pub fn insert(&mut self, lookup: Lookup, value: Bytes, commit_number: u64) {
        self.0.insert(lookup, (value, commit_number));
    }

    pub fn forget_through(&mut self, commit_number: u64) {
        self.0.retain(|_, (_, number)| *number > commit_number);
    }

    /// `None` when the log has to be asked.
    pub fn get<'a>(&'a self, answers: &'a Answers, lookup: &Lookup) -> Option<Option<&'a Bytes>> {
        self.0.get(lookup).map(|(value, _)| Some(value)).or_else(|| answers.get(lookup).map(Option::as_ref))
    }

    pub fn found(&self, answers: &Answers, needs: Vec<Need>) -> Found {
        let mut found = Found::default();
        for lookup in needs.into_iter().map(Lookup::Need) {
            match (self.get(answers, &lookup).flatten().cloned(), lookup) {
                (Some(value), Lookup::Need(Need::Row(key))) => drop(found.rows.insert(key, value)),
                (Some(size), Lookup::Need(Need::Blob { sha256, .. })) => {
                    found
                        .blob_sizes
                        .extend(size.first_chunk().map(|size| (sha256, u64::from_be_bytes(*size))));
                }
                _ => {}
            }
        }
        found
    }
}
