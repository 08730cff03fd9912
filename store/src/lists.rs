//! The encoding of the two lists that every back end stores: a block of records, and the changes of one
//! journal entry. Each element of a list is its length, as four big-endian bytes, and then its bytes.

use bytes::Bytes;

use crate::{Change, Position, RECEIPT_LIFE_MICROS, Result, StoreError};

pub const LENGTH_BYTES: usize = 4;

pub fn push(list: &mut Vec<u8>, element: &[u8]) {
    list.extend((element.len() as u32).to_be_bytes());
    list.extend(element);
}

/// Where the list's first element ends.
fn first_end(list: &[u8]) -> Result<usize> {
    let cut_short = || StoreError::Corrupt("a stored list ends in the middle of an element".to_owned());
    let length = list.first_chunk().ok_or_else(cut_short)?;
    let end = LENGTH_BYTES + u32::from_be_bytes(*length) as usize;
    if end > list.len() {
        return Err(cut_short());
    }
    Ok(end)
}

/// The elements of a list. If the list is cut short, the last that this returns is an error.
pub fn elements(mut list: Bytes) -> impl Iterator<Item = Result<Bytes>> {
    std::iter::from_fn(move || {
        if list.is_empty() {
            return None;
        }
        match first_end(&list) {
            Ok(end) => Some(Ok(list.split_to(end).slice(LENGTH_BYTES..))),
            Err(error) => {
                list.clear();
                Some(Err(error))
            }
        }
    })
}

/// The number of elements in a list.
pub fn count(mut list: &[u8]) -> Result<u64> {
    let mut count = 0;
    while !list.is_empty() {
        list = &list[first_end(list)?..];
        count += 1;
    }
    Ok(count)
}

/// A change is stored as the first and last `seq` added, or two zeros for a purge, then the stream's name.
pub fn push_change(list: &mut Vec<u8>, stream: &str, first_seq: u64, last_seq: u64) {
    push(list, &[&first_seq.to_be_bytes(), &last_seq.to_be_bytes(), stream.as_bytes()].concat());
}

/// Decodes the journal entry at `position`, and adds its changes to `changes`.
pub fn read_changes(position: Position, list: Bytes, changes: &mut Vec<Change>) -> Result<()> {
    for element in elements(list) {
        let change = decode_change(position, &element?).ok_or_else(|| {
            StoreError::Corrupt(format!("the journal entry at position {position} cannot be decoded"))
        })?;
        changes.push(change);
    }
    Ok(())
}

fn decode_change(position: Position, element: &[u8]) -> Option<Change> {
    let (first_seq, rest) = element.split_first_chunk()?;
    let (last_seq, stream) = rest.split_first_chunk()?;
    let seqs = match u64::from_be_bytes(*last_seq) {
        0 => None,
        last_seq => Some(u64::from_be_bytes(*first_seq)..=last_seq),
    };
    Some(Change { position, stream: str::from_utf8(stream).ok()?.into(), seqs })
}

/// The number of the day since 1970, or 0 for an earlier time. Receipts are stored by day, so that a whole
/// day's receipts can be removed together.
pub fn day(time_micros: i64) -> u32 {
    (time_micros / RECEIPT_LIFE_MICROS).try_into().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_is_cut_short_is_an_error_and_not_a_shorter_list() {
        let mut list = Vec::new();
        push(&mut list, b"one");
        push(&mut list, b"");
        push(&mut list, b"three");
        assert_eq!(count(&list), Ok(3));
        list.pop();
        assert!(count(&list).is_err());
        let read: Vec<_> = elements(list.into()).collect();
        assert!(matches!(read[..], [Ok(_), Ok(_), Err(StoreError::Corrupt(_))]));
    }

    #[test]
    fn a_change_that_cannot_be_decoded_is_an_error() {
        let mut list = Vec::new();
        push(&mut list, b"too short");
        assert!(read_changes(1, list.into(), &mut Vec::new()).is_err());
    }
}
