//! A scan of sled that skips damaged pages, for backups, checks and rebuilding.
//!
//! A damaged page fails every read of its keys, and does not say where they end. So the scan tries keys ever
//! further on until one can be read, and notes the range that it had to skip.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use sled::{IVec, Tree};

use super::{Shared, folder::catch_sled_panic, keys, value};
use crate::{Result, StoreError, lists};

pub const KEYS_PER_STEP: usize = 256;
/// Probes are made by shortening the last readable key by this much at a time. Smaller steps would be slow,
/// because sled takes a long time to give up on a page that is missing.
const PROBE_STRIDE_BYTES: usize = 4;
/// How many of the following streams are tried as well.
const PROBED_STREAMS: usize = 64;

/// Keys that cannot be read.
pub struct UnreadableRange {
    /// The last key before it that can be read, or else where the scan began.
    pub after: Vec<u8>,
    /// The first key after it that can be read, if there is one.
    pub before: Option<IVec>,
}

impl UnreadableRange {
    pub fn contains(&self, key: &[u8]) -> bool {
        self.after[..] < *key && self.before.as_ref().is_none_or(|before| *key < before[..])
    }
}

/// The result of one read of a range.
pub struct PartialRead {
    /// The keys and values that came before any damage.
    pub pairs: Vec<(IVec, IVec)>,
    pub hit_damage: bool,
}

/// Reads up to `limit` keys of a range, and stops at a damaged page.
pub fn read_until_damage(
    tree: &Tree,
    from: Bound<Vec<u8>>,
    to: Bound<Vec<u8>>,
    limit: usize,
) -> Result<PartialRead> {
    let mut pairs = Vec::new();
    let outcome = catch_sled_panic(|| {
        for pair in tree.range((from, to)).take(limit) {
            pairs.push(pair?);
        }
        Ok(())
    });
    match outcome {
        Ok(()) => Ok(PartialRead { pairs, hit_damage: false }),
        Err(StoreError::Corrupt(_)) => Ok(PartialRead { pairs, hit_damage: true }),
        Err(error) => Err(error),
    }
}

/// A scan of a range of keys, in steps. After damage it *probes*: it tries later keys until one can be read.
pub struct SalvageScan {
    /// Where the next step starts. It is `None` once the scan has ended.
    from: Option<Bound<Vec<u8>>>,
    to: Bound<Vec<u8>>,
    /// Whether the first keys of streams are used as probes. Their names come from a scan of the journal,
    /// which must not do the same.
    probes_streams: bool,
    /// What the scan has had to skip so far.
    pub skipped: Vec<UnreadableRange>,
}

impl SalvageScan {
    pub fn new(from: Bound<Vec<u8>>, to: Bound<Vec<u8>>) -> Self {
        Self { from: Some(from), to, probes_streams: true, skipped: Vec::new() }
    }

    /// A scan of the whole database.
    pub fn whole() -> Self {
        Self::new(Bound::Unbounded, Bound::Unbounded)
    }

    /// The next keys with their values, or `None` at the end. Each step is a new read, so it sees every
    /// write that was made before it.
    pub fn next_step(&mut self, shared: &Shared) -> Result<Option<Vec<(IVec, IVec)>>> {
        self.step(shared, KEYS_PER_STEP)
    }

    pub fn next_key(&mut self, shared: &Shared) -> Result<Option<IVec>> {
        let Some(mut pairs) = self.step(shared, 1)? else { return Ok(None) };
        Ok(pairs.pop().map(|(key, _)| key))
    }

    fn step(&mut self, shared: &Shared, limit: usize) -> Result<Option<Vec<(IVec, IVec)>>> {
        while let Some(from) = self.from.take() {
            let read = read_until_damage(&shared.db(), from.clone(), self.to.clone(), limit)?;
            if let Some((last, _)) = read.pairs.last() {
                self.from = Some(Bound::Excluded(last.to_vec()));
                return Ok(Some(read.pairs));
            }
            if read.hit_damage {
                let after = match from {
                    Bound::Included(key) | Bound::Excluded(key) => key,
                    Bound::Unbounded => Vec::new(),
                };
                let before = self.first_key_beyond_damage(shared, &after)?;
                self.from = before.as_ref().map(|key| Bound::Included(key.to_vec()));
                self.skipped.push(UnreadableRange { after, before });
            }
        }
        Ok(None)
    }

    /// Tries keys ever further on until one can be read, and reads backwards from there to the damage.
    fn first_key_beyond_damage(&self, shared: &Shared, after: &[u8]) -> Result<Option<IVec>> {
        let tree = shared.db();
        for probe in self.probes(shared, after)? {
            let read = read_until_damage(&tree, Bound::Included(probe.clone()), Bound::Unbounded, 1)?;
            if read.hit_damage {
                continue;
            }
            let mut first = read.pairs.into_iter().next().map(|(key, _)| key);
            let jumped_over = (Bound::Excluded(after.to_vec()), Bound::Excluded(probe));
            // This read is expected to fail, once it reaches the far side of the damage.
            let _ = catch_sled_panic(|| {
                for key in tree.range(jumped_over).keys().rev() {
                    first = Some(key?);
                }
                Ok(())
            });
            return Ok(first);
        }
        Ok(None)
    }

    /// The keys after `after` at which to try reading again.
    fn probes(&self, shared: &Shared, after: &[u8]) -> Result<BTreeSet<Vec<u8>>> {
        let lengths = (1..=after.len()).rev().step_by(PROBE_STRIDE_BYTES);
        let mut probes: BTreeSet<_> = lengths.map(|length| keys::after(&after[..length])).collect();
        probes.extend(keys::KEYSPACES.map(|keyspace| vec![keyspace]));
        probes.insert(vec![u8::MAX]);
        if self.probes_streams && after.first() == Some(&keys::RECORDS) {
            let starts = journal_heads(shared)?.into_keys().map(|stream| keys::records(&stream));
            probes.extend(starts.filter(|start| start[..] > *after).take(PROBED_STREAMS));
        }
        probes.retain(|probe| probe[..] > *after);
        Ok(probes)
    }
}

/// The last `seq` of each stream that the readable part of the journal names. It is 0 for a purged stream.
pub fn journal_heads(shared: &Shared) -> Result<BTreeMap<String, u64>> {
    let journal = keys::with_prefix(vec![keys::JOURNAL]);
    let mut scan = SalvageScan::new(Bound::Included(journal.start), Bound::Excluded(journal.end));
    scan.probes_streams = false;
    let mut heads = BTreeMap::new();
    while let Some(step) = scan.next_step(shared)? {
        for (stored_key, part) in step {
            // A damaged entry is skipped, since the aim is to learn what the others say.
            let entry = catch_sled_panic(|| value::read_scanned(&shared.db(), &stored_key, part));
            let Ok(Some((key, list))) = entry else { continue };
            let mut changes = Vec::new();
            let decoded =
                keys::number(key, 1).and_then(|position| lists::read_changes(position, list, &mut changes));
            if decoded.is_err() {
                continue;
            }
            for change in changes {
                heads.insert(change.stream.to_string(), change.seqs.map_or(0, |seqs| *seqs.end()));
            }
        }
    }
    Ok(heads)
}
