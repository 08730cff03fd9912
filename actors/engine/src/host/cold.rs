//! Cold data: keyed rows, blobs' sizes and receipts. A [`Host`] does not keep these in memory, and has them
//! looked up in the log for each command that needs them.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use runstead_domain::{Found, Kind, Need};
use runstead_proto::{Result, StreamName, time::Micros};
use runstead_store::{BlobKey, Log};

use super::{Host, Inputs};
use crate::error::stored;

/// One thing to read from the log: a row or blob that a rule needs, or a command's stored reply.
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

    /// The outer `None` means that the log has to be asked. The inner one means that there is no such value.
    pub fn get<'a>(&'a self, answers: &'a Answers, lookup: &Lookup) -> Option<Option<&'a Bytes>> {
        self.0
            .get(lookup)
            .map(|(value, _)| value.as_ref())
            .or_else(|| answers.get(lookup).map(Option::as_ref))
    }
}

impl<K: Kind> Host<K> {
    /// Collects the cold data that a command needs. `Err` lists what must first be looked up in the log.
    pub(super) fn gather(
        &self,
        command: &K::Command,
        answers: &Answers,
        inputs: &Inputs<K>,
    ) -> Result<Found, Vec<Lookup>> {
        let mut found = Found::default();
        let mut added = HashSet::new();
        let mut to_add: Vec<_> =
            answers.keys().filter(|lookup| matches!(lookup, Lookup::Need(_))).cloned().collect();
        // What was found can make the command need more, so it is asked until it names nothing new.
        loop {
            for lookup in to_add {
                if let Some(Some(value)) = self.pending_writes.get(answers, &lookup) {
                    add(&mut found, &lookup, value);
                }
                added.insert(lookup);
            }
            let needs = self.state.needs(command, &self.context(inputs, &found));
            to_add = needs.into_iter().map(Lookup::Need).filter(|lookup| !added.contains(lookup)).collect();
            if to_add.is_empty() {
                return Ok(found);
            }
            let is_unknown = |lookup: &Lookup| self.pending_writes.get(answers, lookup).is_none();
            if to_add.iter().any(is_unknown) {
                to_add.retain(is_unknown);
                return Err(to_add);
            }
        }
    }
}

fn add(found: &mut Found, lookup: &Lookup, value: &Bytes) {
    match lookup {
        Lookup::Need(Need::Row(key)) => {
            found.rows.insert(key.clone(), value.clone());
        }
        Lookup::Need(Need::Blob { sha256, .. }) => {
            if let Some(size) = value.first_chunk() {
                found.blob_sizes.insert(sha256.clone(), u64::from_be_bytes(*size));
            }
        }
        Lookup::Receipt(_) => {}
    }
}
