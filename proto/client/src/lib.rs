//! The Rust client of a Runstead gateway. It reconnects after a lost connection, retries calls, and resumes
//! subscriptions where they were cut off. Start with [`Client`].
//!
//! ```no_run
//! # async fn example() -> runstead_client::Result<()> {
//! use runstead_client::{Client, Options, v1::*};
//!
//! let client = Client::connect(Options::new("127.0.0.1:7411", "rst_...")).await?;
//! let created = client.call(CreateSessionRequest::default()).await?;
//! let session = created.session.ok_or_else(|| Error::missing_from_reply("session"))?;
//! let message = Some(Message::from_text("user", "Hello"));
//! client.call(AppendMessageRequest { session_id: session.id, message, ..Default::default() }).await?;
//! # Ok(())
//! # }
//! ```

mod attachments;
mod blobs;
mod calls;
mod client;
#[doc(hidden)]
pub mod codec;
#[doc(hidden)]
pub mod files;
mod gateways;
mod pages;
mod pipeline;
mod status;
mod streams;
mod work;

pub use calls::Call;
pub use client::{Client, Options};
pub use pages::Paged;
pub use pipeline::{PendingReply, Pipeline};
pub use runstead_proto::{Replica, Result, StreamKind, StreamName, v1};
pub use status::{ERROR_DOMAIN, error_of};
pub use work::{Job, Notice, Notices, Reporter, Work, WorkEvent};

/// A request header. With the value `agent`, the call counts as an agent's, and cannot do what only a person
/// may.
pub const ACTING_HEADER: &str = "runstead-acting-as";

/// The generated tonic clients and servers, which neither retry nor resume.
pub mod stubs {
    include!(concat!(env!("OUT_DIR"), "/runstead.v1.rs"));
}

/// The id by which `AnswerInbox` knows a gate, for a caller that has the gate from its workflow.
pub fn gate_item_id(workflow_id: &str, gate: &v1::Gate) -> String {
    format!("{workflow_id}.{}.{}", gate.node_id, gate.hold_id)
}

/// A new token secret from the operating system's randomness.
pub fn new_secret() -> Result<String> {
    let mut random = [0; 32];
    let failed =
        |cause| v1::Error::new(v1::Reason::Internal, format!("the system gave no randomness: {cause}"));
    getrandom::fill(&mut random).map_err(failed)?;
    Ok(runstead_proto::token::secret(random))
}
