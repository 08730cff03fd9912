//! Who may write each stream, as a back end's writer keeps track of it.

use std::{collections::HashMap, sync::Arc};

use crate::{Commit, Fence, Result, StoreError};

struct Claimed<T> {
    fence: Fence,
    head: u64,
    /// The first failure under this fence, which every later commit gets too.
    failure: Option<StoreError>,
    basis: T,
}

/// `T` is what the back end's own right to write a stream rests on.
pub struct Claims<T> {
    streams: HashMap<Arc<str>, Claimed<T>>,
    last_fence: u64,
}

impl<T> Claims<T> {
    pub fn new() -> Self {
        Self { streams: HashMap::new(), last_fence: 0 }
    }

    pub fn grant(&mut self, stream: Arc<str>, head: u64, basis: T) -> Fence {
        self.last_fence += 1;
        let fence = Fence(self.last_fence);
        self.streams.insert(stream, Claimed { fence, head, failure: None, basis });
        fence
    }

    fn current(&mut self, stream: &str, fence: Fence) -> Option<&mut Claimed<T>> {
        self.streams.get_mut(stream).filter(|claimed| claimed.fence == fence)
    }

    pub fn release(&mut self, stream: &str, fence: Fence) {
        if self.current(stream, fence).is_some() {
            self.streams.remove(stream);
        }
    }

    pub fn set_head(&mut self, stream: &str, fence: Fence, head: u64) {
        self.current(stream, fence).into_iter().for_each(|claimed| claimed.head = head);
    }

    /// Lets a commit in if it comes next under its fence and passes `check`, and otherwise spends the fence.
    pub fn admit(&mut self, commit: &Commit, check: impl FnOnce(&T) -> Result<()>) -> Result<()> {
        let (stream, first_seq) = (&commit.stream, commit.first_seq);
        let claimed =
            self.current(stream, commit.fence).ok_or_else(|| StoreError::Fenced(stream.to_string()))?;
        let outcome = match claimed.failure.clone() {
            Some(failure) => Err(failure),
            None if first_seq != claimed.head + 1 => {
                Err(StoreError::Gap { stream: stream.to_string(), first_seq, head: claimed.head })
            }
            None => check(&claimed.basis),
        };
        match &outcome {
            Ok(()) => claimed.head += commit.records.len() as u64,
            Err(error) => claimed.failure = Some(error.clone()),
        }
        outcome
    }

    pub fn fail(&mut self, commit: &Commit, error: &StoreError) {
        if let Some(claimed) = self.current(&commit.stream, commit.fence) {
            claimed.failure.get_or_insert_with(|| error.clone());
        }
    }

    pub fn bury(&mut self, stream: &str) {
        if let Some(claimed) = self.streams.get_mut(stream) {
            claimed.failure = Some(StoreError::Purged(stream.to_owned()));
        }
    }
}
