//! Cutting a listing into pages.

use futures::{StreamExt, TryStreamExt};
use prost::Message;
use runstead_proto::{Result, limits::PAGE_BYTES};

use crate::{cursor, rows::Keyed};

const DEFAULT_ITEMS: u32 = 100;
const MAX_ITEMS: u32 = 1000;

/// A count that a request asks for. 0 asks for the default, and more than the most gets the most.
pub fn bounded(asked: u32, default: u32, most: u32) -> usize {
    if asked == 0 { default as usize } else { asked.min(most) as usize }
}

/// The size of a page of most listings.
pub fn size(asked: u32) -> usize {
    bounded(asked, DEFAULT_ITEMS, MAX_ITEMS)
}

/// A page of the wanted items, and the next page's token. The token names the page's last item,
/// never one that was passed over.
pub async fn take<T: Message>(
    listing: &str,
    mut items: Keyed<'_, T>,
    size: usize,
    is_wanted: impl Fn(&T) -> bool,
) -> Result<(Vec<T>, String)> {
    let mut page = Vec::new();
    let mut size_bytes = 0;
    let mut last_key = Vec::new();
    while let Some((key, item)) = items.try_next().await? {
        if !is_wanted(&item) {
            continue;
        }
        if page.len() == size || size_bytes >= PAGE_BYTES {
            return Ok((page, cursor::page_token(listing, &last_key)));
        }
        size_bytes += item.encoded_len();
        last_key = key;
        page.push(item);
    }
    Ok((page, String::new()))
}

/// A page of things that are all at hand, in the order of their names.
pub async fn by_name<T: Message>(
    listing: &str,
    token: &str,
    mut all: Vec<T>,
    name: fn(&T) -> &str,
) -> Result<(Vec<T>, String)> {
    let after = cursor::resolve_page(listing, token)?;
    all.sort_by(|one, other| name(one).cmp(name(other)));
    let mut later = Vec::new();
    for item in all {
        let key = name(&item).as_bytes().to_vec();
        if after.as_ref().is_none_or(|after| key > *after) {
            later.push(Ok((key, item)));
        }
    }
    take(listing, futures::stream::iter(later).boxed(), MAX_ITEMS as usize, |_| true).await
}
