//! Data that the host looks up instead of holding.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use runstead_domain::{Found, Kind, Need};
use runstead_proto::{Result, StreamName, time::Micros};
use runstead_store::{BlobKey, Log};

use super::{Host, Occasion};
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
pub struct PendingWrites(HashMap<Lookup, (Option<Bytes>, u64)>);

impl PendingWrites {
    pub fn insert(&mut self, lookup: Lookup, value: Option<Bytes>, commit_number: u64) {
        self.0.insert(lookup, (value, commit_number));
    }

    pub fn forget_through(&mut self, commit_number: u64) {
        self.0.retain(|_, (_, number)| *number > commit_number);
    }

    /// `None` when the log has to be asked.
    pub fn get<'a>(&'a self, answers: &'a Answers, lookup: &Lookup) -> Option<Option<&'a Bytes>> {
        self.0
            .get(lookup)
            .map(|(value, _)| value.as_ref())
            .or_else(|| answers.get(lookup).map(Option::as_ref))
    }
}

impl<K: Kind> Host<K> {
    /// All that a command needs, or what the log has yet to be asked for.
    pub(super) fn gather(
        &self,
        command: &K::Command,
        answers: &Answers,
        occasion: Occasion,
    ) -> Result<Found, Vec<Lookup>> {
        let (mut found, mut taken) = (Found::default(), HashSet::new());
        let mut fresh: Vec<_> =
            answers.keys().filter(|lookup| matches!(lookup, Lookup::Need(_))).cloned().collect();
        loop {
            for lookup in fresh {
                match (self.pending.get(answers, &lookup).flatten(), &lookup) {
                    (Some(value), Lookup::Need(Need::Row(key))) => {
                        drop(found.rows.insert(key.clone(), value.clone()))
                    }
                    (Some(size), Lookup::Need(Need::Blob { sha256, .. })) => {
                        found.blob_sizes.extend(
                            size.first_chunk().map(|size| (sha256.clone(), u64::from_be_bytes(*size))),
                        );
                    }
                    _ => {}
                }
                taken.insert(lookup);
            }
            let needs = self.state.needs(command, &self.context(occasion, &found));
            fresh = needs.into_iter().map(Lookup::Need).filter(|lookup| !taken.contains(lookup)).collect();
            if fresh.is_empty() {
                return Ok(found);
            }
            if fresh.iter().any(|lookup| self.pending.get(answers, lookup).is_none()) {
                fresh.retain(|lookup| self.pending.get(answers, lookup).is_none());
                return Err(fresh);
            }
        }
    }
}
