//! The requests that one stream's [`Host`](super::Host) decides, and its replies.

use std::sync::atomic::{AtomicBool, Ordering};

use borsh::{BorshDeserialize, BorshSerialize};
use bytes::Bytes;
use prost::Name;
use runstead_domain::{Caller, EffectId, Kind};
use runstead_proto::{
    Command, Result, StreamName,
    v1::{Error, Reason, Receipt, Record, RecordRef},
};
use runstead_store::Position;
use sha2::{Digest, Sha256};

use crate::error::corrupt;

const COMMAND_ID_BYTES: usize = 128;

/// A command, with what makes it safe to send again.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct Request<K: Kind> {
    #[borsh(bound(serialize = "", deserialize = ""))]
    pub action: Action<K>,
    pub identity: Identity,
    pub expected_seq: Option<u64>,
    /// Encoded fields of the response that the rule does not give. They are stored with its reply.
    pub reply_fields: Bytes,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub enum Action<K: Kind> {
    Command(K::Command),
    /// Records from an export.
    Import {
        records: Vec<Record>,
        has_more: bool,
    },
    /// Only asks whether the request is a repeat, which its reply then says.
    Recall,
    /// Only stores the request's `reply_fields`, for a repeat to get.
    Remember,
}

impl<K: Kind> Request<K> {
    pub fn of(action: Action<K>, identity: Identity) -> Self {
        Self { action, identity, expected_seq: None, reply_fields: Bytes::new() }
    }

    pub fn new(command: K::Command, identity: Identity, expected_seq: Option<u64>) -> Self {
        Self { expected_seq, ..Self::of(Action::Command(command), identity) }
    }

    /// For a command that is decided afresh each time that it is sent.
    pub fn plain(command: K::Command) -> Self {
        Self::new(command, Identity::None, None)
    }

    /// For an idempotent command that the record `seq` of `stream` caused. A `seq` of 0 names no record.
    pub fn after(command: K::Command, stream: &StreamName, seq: u64) -> Self {
        if seq == 0 {
            return Self::plain(command);
        }
        Self::new(command, Identity::After(RecordRef { stream: stream.to_string(), seq }), None)
    }

    /// For the command of an effect, which is taken once however often the effect is started.
    pub fn effect(command: K::Command, source: &StreamName, id: EffectId) -> Self {
        Self::new(command, Identity::Effect { source: source.clone(), id }, None)
    }
}

/// How a command is recognised when it comes again.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub enum Identity {
    None,
    Unary {
        key: Vec<u8>,
        fingerprint: u64,
    },
    /// Within the batch's [`Producer`].
    Streamed {
        counter: u64,
        fingerprint: u64,
        /// The producer has the replies up to this counter.
        answered_through: u64,
    },
    Effect {
        source: StreamName,
        id: EffectId,
    },
    /// Repeats are not detected, since the command is idempotent. The record is stored as its cause.
    After(RecordRef),
}

impl Identity {
    /// From the request's command id, if it has one. Ids are per token.
    pub fn unary<C: Command>(caller: &Caller, request: &C) -> Result<Self> {
        match command_key(caller, request)? {
            Some(key) => Ok(Self::Unary { key, fingerprint: fingerprint(request) }),
            None => Ok(Self::None),
        }
    }

    /// For one of the commands that a single request stands for.
    #[must_use]
    pub fn part(&self, index: usize) -> Self {
        match self {
            Self::Unary { key, fingerprint } => Self::Unary {
                key: [b"m", &(index as u32).to_be_bytes()[..], key].concat(),
                fingerprint: *fingerprint,
            },
            other => other.clone(),
        }
    }

    pub fn streamed(counter: u64, answered_through: u64, request: &impl Name) -> Self {
        Self::Streamed { counter, fingerprint: fingerprint(request), answered_through }
    }
}

/// Where the receipt of a client's command is kept, if it has a command id.
pub(crate) fn command_key<C: Command>(caller: &Caller, request: &C) -> Result<Option<Vec<u8>>> {
    if request.command_id().is_empty() {
        return Ok(None);
    }
    owned_key(b'c', "command_id", caller, request.command_id()).map(Some)
}

fn fingerprint<M: Name>(request: &M) -> u64 {
    let digest = Sha256::new().chain_update(M::NAME).chain_update(request.encode_to_vec()).finalize();
    digest.first_chunk().map_or(0, |chunk| u64::from_be_bytes(*chunk))
}

fn owned_key(space: u8, what: &str, caller: &Caller, id: &str) -> Result<Vec<u8>> {
    if id.len() > COMMAND_ID_BYTES {
        return Err(Error::too_large(what, id.len(), COMMAND_ID_BYTES));
    }
    // No token's name has a slash.
    Ok([&[space], caller.author.name.as_bytes(), b"/", id.as_bytes()].concat())
}

/// One connection of a pipelining client.
#[derive(Debug)]
pub struct Producer {
    pub(crate) key: Vec<u8>,
    is_broken: AtomicBool,
}

impl Producer {
    pub fn new(caller: &Caller, id: &str) -> Result<Self> {
        if id.is_empty() {
            return Err(Error::invalid("the first request of a pipeline needs a producer_id"));
        }
        owned_key(b'p', "producer_id", caller, id).map(Self::with_key)
    }

    pub(crate) fn with_key(key: Vec<u8>) -> Self {
        Self { key, is_broken: AtomicBool::new(false) }
    }

    /// After a failure, this connection's later commands must not overtake the one that failed.
    pub(crate) fn break_off(&self) {
        self.is_broken.store(true, Ordering::Release);
    }

    pub(crate) fn require_unbroken(&self) -> Result<()> {
        if self.is_broken.load(Ordering::Acquire) {
            return Err(Error::new(Reason::Unavailable, "an earlier command of this pipeline failed"));
        }
        Ok(())
    }
}

/// An accepted command's answer.
#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Reply {
    pub seq: u64,
    pub repeat: bool,
    /// The encoded response, less its receipt.
    pub body: Bytes,
    /// Where the journal was once the command was durable.
    pub position: Position,
}

impl Reply {
    pub(super) fn first(seq: u64, body: Bytes, more_fields: Bytes) -> Self {
        // Two encoded messages, one after the other, decode as one with the fields of both.
        let body = if more_fields.is_empty() { body } else { [body, more_fields].concat().into() };
        Self { seq, repeat: false, body, position: 0 }
    }

    /// The response without its receipt.
    pub fn decode<M: prost::Message + Default>(&self) -> Result<M> {
        M::decode(self.body.clone()).map_err(|cause| corrupt("the stored reply", cause))
    }

    /// The typed response, from the bytes that the rules gave.
    pub fn into_response<C: Command>(self, receipt: Receipt) -> Result<C::Response> {
        let mut response = self.decode()?;
        *C::receipt_mut(&mut response) = Some(receipt);
        Ok(response)
    }
}
