//! The `runstead.v1` API as Rust types, with the few helpers that the gateway and its clients share. The
//! *contract* is that API's `.proto` files.

pub mod blob;
#[doc(hidden)]
pub mod civil_time;
mod command;
mod connection;
mod error;
mod frames;
pub mod json;
pub mod limits;
#[doc(hidden)]
pub mod local_process;
#[doc(hidden)]
pub mod masks;
mod message;
mod replica;
pub mod rpc;
#[doc(hidden)]
pub mod secrets;
mod stream_name;
mod task;
#[doc(hidden)]
pub mod text;
pub mod time;
pub mod token;
mod toolset;
mod wire;
mod word;
mod workflow;

pub use command::{Command, Pipelined};
pub use connection::{CONNECTORS_SERVER, is_web_link};
pub use frames::{Frames, MessageText};
pub use message::{prefix, suffix};
pub use replica::Replica;
pub use stream_name::{StreamKind, StreamName};
pub use task::{DEFAULT_BOARD, file_name, home_board, is_system_board, system_board};
pub use toolset::tool_matches;
pub use word::word;
pub use workflow::option_named;

/// The types generated from the `.proto` files.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/runstead.v1.rs"));
}

/// The encoded `FileDescriptorSet` of the contract, comments included.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The result of anything that can be refused.
pub type Result<T, E = v1::Error> = std::result::Result<T, E>;
