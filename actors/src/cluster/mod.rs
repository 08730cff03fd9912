//! This node among others on a shared log: answering their `requests`, and following their `changes`.

mod changes;
mod requests;

pub use changes::ChangeFollower;
pub use requests::NodeService;
