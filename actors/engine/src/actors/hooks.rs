//! What the engine must be told about a kind, beyond its rules.

use async_trait::async_trait;
use bytes::Bytes;
use runstead_domain::{Caller, Effect, Kind};
use runstead_proto::{Result, StreamName};
use runstead_store::Position;

use super::At;

/// Says whether a caller may know that a stream exists.
pub type Audience = Box<dyn Fn(&Caller) -> bool + Send + Sync>;

/// The code that the gateway supplies for one kind: it performs effects, and may observe states and commits.
#[async_trait]
pub trait Hooks<K: Kind>: Send + Sync + 'static {
    /// Does an effect's work, which may have been done before, and returns the command that reports on it.
    /// `Err` means that it should be tried again.
    async fn perform(&self, source: &StreamName, effect: &Effect<K::Work>) -> Result<K::Command>;

    /// For a command that [`Self::perform`] returned: the `seq` of the record in the effect's target stream
    /// that it reports on, if any. That record is then stored as the command's cause.
    fn cause_in_target(&self, _report: &K::Command) -> Option<u64> {
        None
    }

    /// Whether [`Self::observe`] is wanted. Holding a state makes its actor copy it for the next change.
    fn observes(&self) -> bool {
        false
    }

    /// Whether [`Self::observe`] is also wanted after a command that another node decides.
    fn observes_forwarded_commands(&self) -> bool {
        false
    }

    /// Called with every durable state, in order, before any reply that depends on that state. For a purged
    /// stream it is called with the default state.
    fn observe(&self, _stream: &StreamName, _at: At<K>) {}

    /// Called with the records of each of this node's commits, once they are durable.
    fn committed(&self, _stream: &StreamName, _position: Position, _first_seq: u64, _records: &[Bytes]) {}

    /// Who may know of a stream that is purged or damaged, and so has no state to ask.
    async fn audience(&self, _stream: &StreamName) -> Audience {
        Box::new(|caller| !caller.is_limited())
    }
}
