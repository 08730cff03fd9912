//! What is read from many streams, or derived from them: listings, the inbox and search. Each view follows
//! the log's journal from a checkpoint, can be rebuilt from the streams alone, and sends no command.

mod inbox;
mod index;
mod listings;
mod progress;
mod search;
mod settings;
pub mod transcript;

pub use inbox::Inbox;
pub use index::{Index, Indexer};
pub use listings::{CatchUp, ListingWriter, Listings, States};
pub use search::Search;
pub use settings::CurrentSettings;
