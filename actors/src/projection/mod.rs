//! What is derived from many streams: listings, the inbox and the search index. Each follows the
//! log's journal from a checkpoint, and can be rebuilt from the streams alone.

mod catalog;
mod changed;
mod fresh;
pub mod inbox;
mod index;
mod indexer;
mod lineage;
mod listings;
mod progress;
mod soundness;
mod work;

pub use catalog::Catalog;
pub use index::{Index, Search};
pub use listings::{page, page_of};

pub const DEFAULT_PAGE: u32 = 100;
pub const MOST_PAGE: u32 = 1000;

/// 0 asks for the default, and more than the most gets the most.
pub fn page_size(asked: u32, default: u32, most: u32) -> usize {
    (if asked == 0 { default } else { asked.min(most) }) as usize
}
