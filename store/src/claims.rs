//! Which caller may write each stream. A back end's writer keeps this table in memory.
//!
//! Claiming a stream gives a [`Fence`], a fencing token that every commit must carry. A commit is refused
//! if its token is not the stream's latest. Once a commit has failed, later commits with the same token are
//! refused too, because they were decided on state that was never stored.

use std::{collections::HashMap, sync::Arc};

use crate::{Commit, Fence, Result, StoreError};

struct Claimed<T> {
    fence: Fence,
    /// The stream's last `seq`, counting commits that are admitted but not yet durable.
    head: u64,
    /// The first failure of a commit with this token, which every later commit gets too.
    failure: Option<StoreError>,
    ownership: T,
}

/// The current claim of each stream. `T` is the back end's own right to write the stream: the tenure of a
/// shard on PostgreSQL, and nothing on sled.
pub struct Claims<T> {
    streams: HashMap<Arc<str>, Claimed<T>>,
    last_fence: u64,
}

impl<T> Claims<T> {
    pub fn new() -> Self {
        Self { streams: HashMap::new(), last_fence: 0 }
    }

    /// Issues a new token for the stream, which makes every earlier one invalid.
    pub fn grant(&mut self, stream: Arc<str>, head: u64, ownership: T) -> Fence {
        self.last_fence += 1;
        let fence = Fence(self.last_fence);
        self.streams.insert(stream, Claimed { fence, head, failure: None, ownership });
        fence
    }

    /// The stream's claim, if `fence` is its latest token.
    fn current(&mut self, stream: &str, fence: Fence) -> Option<&mut Claimed<T>> {
        self.streams.get_mut(stream).filter(|claimed| claimed.fence == fence)
    }

    pub fn release(&mut self, stream: &str, fence: Fence) {
        if self.current(stream, fence).is_some() {
            self.streams.remove(stream);
        }
    }

    pub fn set_head(&mut self, stream: &str, fence: Fence, head: u64) {
        if let Some(claimed) = self.current(stream, fence) {
            claimed.head = head;
        }
    }

    /// Accepts a commit that has the latest token, starts right after the stream's head and passes
    /// `check`. After a refusal, later commits with the same token get the same error.
    pub fn admit(&mut self, commit: &Commit, check: impl FnOnce(&T) -> Result<()>) -> Result<()> {
        let Some(claimed) = self.current(&commit.stream, commit.fence) else {
            return Err(StoreError::Fenced(commit.stream.to_string()));
        };
        if let Some(failure) = &claimed.failure {
            return Err(failure.clone());
        }
        let outcome = if commit.first_seq == claimed.head + 1 {
            check(&claimed.ownership)
        } else {
            Err(StoreError::Gap {
                stream: commit.stream.to_string(),
                first_seq: commit.first_seq,
                head: claimed.head,
            })
        };
        match &outcome {
            Ok(()) => claimed.head += commit.records.len() as u64,
            Err(error) => claimed.failure = Some(error.clone()),
        }
        outcome
    }

    /// Records that a commit failed, so that later commits with its token are refused.
    pub fn fail(&mut self, commit: &Commit, error: &StoreError) {
        if let Some(claimed) = self.current(&commit.stream, commit.fence) {
            claimed.failure.get_or_insert_with(|| error.clone());
        }
    }

    /// Refuses all further commits to a stream that was purged.
    pub fn mark_purged(&mut self, stream: &str) {
        if let Some(claimed) = self.streams.get_mut(stream) {
            claimed.failure = Some(StoreError::Purged(stream.to_owned()));
        }
    }
}
