//! The lists that every back end stores: runs of records, and journal entries.

use bytes::Bytes;

use crate::{Change, Position, RECEIPT_LIFE_MICROS};

pub const ITEM_OVERHEAD_BYTES: usize = 4;

pub fn push_item(list: &mut Vec<u8>, item: &[u8]) {
    list.extend((item.len() as u32).to_be_bytes());
    list.extend(item);
}

pub fn items(mut list: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        let end = ITEM_OVERHEAD_BYTES + u32::from_be_bytes(*list.first_chunk()?) as usize;
        (end <= list.len()).then(|| list.split_to(end).slice(ITEM_OVERHEAD_BYTES..))
    })
}

/// A journal item has the first and last `seq` added, or zeros for a purge, then the stream's name.
pub fn push_change(list: &mut Vec<u8>, stream: &str, first_seq: u64, last_seq: u64) {
    push_item(list, &[&first_seq.to_be_bytes(), &last_seq.to_be_bytes(), stream.as_bytes()].concat());
}

pub fn changes(position: Position, list: Bytes) -> impl Iterator<Item = Change> {
    items(list).filter_map(move |item| {
        let (first, rest) = item.split_first_chunk()?;
        let (last, stream) = rest.split_first_chunk()?;
        let (first_seq, last_seq) = (u64::from_be_bytes(*first), u64::from_be_bytes(*last));
        Some(Change {
            position,
            stream: String::from_utf8_lossy(stream).into(),
            seqs: (last_seq > 0).then_some(first_seq..=last_seq),
        })
    })
}

/// Receipts are filed by day, so that a whole day's expire together.
pub fn day(time_micros: i64) -> u32 {
    (time_micros / RECEIPT_LIFE_MICROS).try_into().unwrap_or(0)
}
