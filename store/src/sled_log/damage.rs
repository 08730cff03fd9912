//! Reading all of sled that can be read, and naming what cannot.
//!
//! A damaged page fails every read of its keys, and does not say where they end. Worse, on opening sled
//! skips the rest of a segment that has a bad message in it. Keys are then missing with no error at
//! all, which only the journal can show.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use sled::{IVec, Tree};

use super::{Shared, folder::unpanicking, keys, value};
use crate::{Damage, Result, StoreError, lists};

const KEYS_PER_STEP: usize = 256;
/// A probe of a page that is missing takes sled a long time to give up on.
const PROBE_STRIDE_BYTES: usize = 4;
const PROBED_STREAMS: usize = 64;

/// Keys that cannot be read, between two that can. At an end of the walk, that side has none.
pub struct Gap {
    after: Vec<u8>,
    before: Option<IVec>,
}

/// Goes through a range of keys, and round the damage in it.
pub struct Walk {
    /// `None` at the end.
    from: Option<Bound<Vec<u8>>>,
    to: Bound<Vec<u8>>,
    /// Probing looks for streams' names, which takes a walk of its own.
    probes_streams: bool,
    pub gaps: Vec<Gap>,
}

/// Gives what it read before any damage, and whether there was some.
fn read(
    tree: &Tree,
    range: (Bound<Vec<u8>>, Bound<Vec<u8>>),
    limit: usize,
) -> Result<(Vec<(IVec, IVec)>, bool)> {
    let mut found = Vec::new();
    let outcome = unpanicking(|| {
        for entry in tree.range(range).take(limit) {
            found.push(entry?);
        }
        Ok(())
    });
    match outcome {
        Ok(()) => Ok((found, false)),
        Err(StoreError::Corrupt(_)) => Ok((found, true)),
        Err(error) => Err(error),
    }
}

fn under(prefix: Vec<u8>) -> (Bound<Vec<u8>>, Bound<Vec<u8>>) {
    let end = keys::after(&prefix);
    (Bound::Included(prefix), Bound::Excluded(end))
}

impl Walk {
    pub fn new(from: Bound<Vec<u8>>, to: Bound<Vec<u8>>) -> Self {
        Self { from: Some(from), to, probes_streams: true, gaps: Vec::new() }
    }

    pub fn whole() -> Self {
        Self::new(Bound::Unbounded, Bound::Unbounded)
    }

    /// Each step reads afresh, so it never gives a value older than a write that came before it.
    pub fn next_step(&mut self, shared: &Shared) -> Result<Option<Vec<(IVec, IVec)>>> {
        self.step(shared, KEYS_PER_STEP)
    }

    pub fn next_key(&mut self, shared: &Shared) -> Result<Option<IVec>> {
        Ok(self.step(shared, 1)?.and_then(|mut step| step.pop()).map(|(key, _)| key))
    }

    fn step(&mut self, shared: &Shared, limit: usize) -> Result<Option<Vec<(IVec, IVec)>>> {
        while let Some(from) = self.from.take() {
            let (step, is_damaged) = read(&shared.db(), (from.clone(), self.to.clone()), limit)?;
            if let Some((last, _)) = step.last() {
                self.from = Some(Bound::Excluded(last.to_vec()));
                return Ok(Some(step));
            }
            if is_damaged {
                let after = match from {
                    Bound::Included(key) | Bound::Excluded(key) => key,
                    Bound::Unbounded => Vec::new(),
                };
                let before = self.first_key_beyond(shared, &after)?;
                self.from = before.as_ref().map(|key| Bound::Included(key.to_vec()));
                self.gaps.push(Gap { after, before });
            }
        }
        Ok(None)
    }

    /// Tries places ever further on until one can be read, and goes back from there to the damage.
    fn first_key_beyond(&self, shared: &Shared, after: &[u8]) -> Result<Option<IVec>> {
        let tree = shared.db();
        for probe in self.probes(shared, after)? {
            let (found, is_damaged) = read(&tree, (Bound::Included(probe.clone()), Bound::Unbounded), 1)?;
            if is_damaged {
                continue;
            }
            let mut first = found.into_iter().next().map(|(key, _)| key);
            let passed = (Bound::Excluded(after.to_vec()), Bound::Excluded(probe));
            // This ends with an error, at the far side of the damage.
            let _damage = unpanicking(|| {
                for key in tree.range(passed).keys().rev() {
                    first = Some(key?);
                }
                Ok(())
            });
            return Ok(first);
        }
        Ok(None)
    }

    fn probes(&self, shared: &Shared, after: &[u8]) -> Result<BTreeSet<Vec<u8>>> {
        let lengths = (1..=after.len()).rev().step_by(PROBE_STRIDE_BYTES);
        let mut probes: BTreeSet<_> = lengths.map(|length| keys::after(&after[..length])).collect();
        probes.extend(keys::SPACES.map(|space| vec![space]));
        probes.insert(vec![u8::MAX]);
        if self.probes_streams && matches!(after.first(), Some(&keys::RECORDS)) {
            let starts = shared.journal_heads()?.into_keys().map(|stream| keys::records(&stream));
            probes.extend(starts.filter(|start| start[..] > *after).take(PROBED_STREAMS));
        }
        probes.retain(|probe| probe[..] > *after);
        Ok(probes)
    }
}

impl Gap {
    fn holds(&self, key: &[u8]) -> bool {
        self.after[..] < *key && self.before.as_ref().is_none_or(|before| *key < before[..])
    }
}

impl Shared {
    /// The last record of each stream that the journal still knows of.
    fn journal_heads(&self) -> Result<BTreeMap<String, u64>> {
        let (from, to) = under(vec![keys::JOURNAL]);
        let mut walk = Walk { probes_streams: false, ..Walk::new(from, to) };
        let mut heads = BTreeMap::new();
        while let Some(step) = walk.next_step(self)? {
            for (stored_key, part) in step {
                let Ok(Some((_, list))) = unpanicking(|| value::found(&self.db(), &stored_key, part)) else {
                    continue;
                };
                for change in lists::changes(0, list) {
                    heads.insert(change.stream.to_string(), change.seqs.map_or(0, |seqs| *seqs.end()));
                }
            }
        }
        Ok(heads)
    }

    /// Names what a gap may have held. A stream that is purged has nothing to lose.
    pub fn losses_in(&self, gap: &Gap) -> Result<Vec<Damage>> {
        let mut losses = Vec::new();
        let space = gap.after.first().copied();
        if space != gap.before.as_ref().map(|key| key[0])
            || !matches!(space, Some(keys::RECORDS | keys::ROWS))
        {
            let message = "a page cannot be read that may hold receipts, timers or the journal".to_owned();
            losses.push(Damage { stream: String::new(), message });
        }
        let mut suspects: BTreeSet<_> = self.journal_heads()?.into_keys().collect();
        suspects.retain(|stream| gap.holds(&keys::records(stream)) || gap.holds(&keys::rows(stream)));
        for edge in [&gap.after[..], gap.before.as_deref().unwrap_or_default()] {
            if matches!(edge.first(), Some(&(keys::RECORDS | keys::ROWS))) {
                suspects.insert(keys::stream(edge, 1));
            }
        }
        // The journal does not go back for ever, but a stream that lies wholly in the gap has rows too.
        suspects.extend(self.streams_with_rows_beside(gap)?);
        for stream in suspects {
            if self.is_kept(&stream) && !self.can_read_all_of(&stream)? {
                losses.push(Damage { message: format!("a page of {stream} cannot be read"), stream });
            }
        }
        Ok(losses)
    }

    fn streams_with_rows_beside(&self, gap: &Gap) -> Result<Vec<String>> {
        let mut streams = Vec::new();
        if gap.after.first() != Some(&keys::RECORDS) {
            return Ok(streams);
        }
        let mut stream = keys::stream(&gap.after, 1);
        loop {
            let rest = Bound::Included(keys::after(&keys::rows(&stream)));
            let Some(key) = Walk::new(rest, Bound::Excluded(vec![keys::ROWS + 1])).next_key(self)? else {
                return Ok(streams);
            };
            stream = keys::stream(&key, 1);
            if !gap.holds(&keys::records(&stream)) {
                return Ok(streams);
            }
            streams.push(stream.clone());
        }
    }

    fn is_kept(&self, stream: &str) -> bool {
        !matches!(unpanicking(|| self.require_unpurged(stream)), Err(StoreError::Purged(_)))
    }

    fn can_read_all_of(&self, stream: &str) -> Result<bool> {
        for prefix in [keys::records(stream), keys::rows(stream)] {
            let (mut from, to) = under(prefix);
            loop {
                let (step, is_damaged) = read(&self.db(), (from, to.clone()), KEYS_PER_STEP)?;
                if is_damaged {
                    return Ok(false);
                }
                let Some((last, _)) = step.last() else { break };
                from = Bound::Excluded(last.to_vec());
            }
        }
        Ok(true)
    }

    /// Checks every page, the checksums of all but records, and each stream's end against the journal.
    pub fn scrub(&self) -> Result<Vec<Damage>> {
        let mut damage = Vec::new();
        let mut walk = Walk::whole();
        while let Some(step) = walk.next_step(self)? {
            for (key, part) in step {
                if ![keys::ROWS, keys::RECEIPTS, keys::JOURNAL].contains(&key[0]) {
                    continue;
                }
                let Err(error) = unpanicking(|| value::found(&self.db(), &key, part)) else { continue };
                let stream =
                    keys::name_offset(key[0]).map(|offset| keys::stream(&key, offset)).unwrap_or_default();
                if self.is_kept(&stream) {
                    damage.push(Damage { stream, message: error.to_string() });
                }
            }
        }
        for gap in &walk.gaps {
            damage.extend(self.losses_in(gap)?);
        }
        for (stream, last_seq) in self.journal_heads()? {
            if let Ok(head) = unpanicking(|| self.head(&stream))
                && head < last_seq
            {
                let message = format!("{stream} had {last_seq} records, and ends at {head}");
                damage.push(Damage { stream, message });
            }
        }
        Ok(damage)
    }
}
