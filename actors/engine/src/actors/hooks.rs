//! What the engine must be told about a kind, beyond its rules.

use async_trait::async_trait;
use bytes::Bytes;
use runstead_domain::{Caller, Effect, Kind};
use runstead_proto::{Result, StreamName};
use runstead_store::Position;

use super::At;

/// Says whether a caller may know that a stream exists.
pub type Audience = Box<dyn Fn(&Caller) -> bool + Send + Sync>;

#[async_trait]
pub trait Hooks<K: Kind>: Send + Sync + 'static {
    /// Does an effect's work, which may have been done before, and gives the command that reports on it.
    /// `Err` means that it should be tried again.
    async fn perform(&self, source: &StreamName, effect: &Effect<K::Work>) -> Result<K::Command>;

    /// The record of the effect's target that such a command reports, which is then its cause.
    fn cause_in_target(&self, _report: &K::Command) -> Option<u64> {
        None
    }

    /// Whether [`Self::observe`] is wanted. Holding a state makes its actor copy it for the next change.
    fn observes(&self) -> bool {
        false
    }

    /// Whether it is also wanted for a command that another node decides.
    fn observes_forwarded_commands(&self) -> bool {
        false
    }

    /// It is shown every durable state, in order, before any reply that depends on that state. A purged
    /// stream is shown as the default state.
    fn observe(&self, _stream: &StreamName, _at: At<K>) {}

    /// It is shown the records of each of this node's commits, once they are durable.
    fn committed(&self, _stream: &StreamName, _position: Position, _first_seq: u64, _records: &[Bytes]) {}

    /// Who may know of a stream that is purged or damaged, and so has no state to ask.
    async fn audience(&self, _stream: &StreamName) -> Audience {
        Box::new(|caller| !caller.is_limited())
    }
}
