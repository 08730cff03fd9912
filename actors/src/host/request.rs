use std::sync::atomic::{AtomicBool, Ordering};

use borsh::{BorshDeserialize, BorshSerialize};
use bytes::Bytes;
use prost::{Message as _, Name};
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
    pub(crate) action: Action<K>,
    pub(crate) identity: Identity,
    pub(crate) expected_seq: Option<u64>,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub(crate) enum Action<K: Kind> {
    Command(K::Command),
    /// Records from an export, and whether more follow.
    Import(Vec<Record>, bool),
}

impl<K: Kind> Request<K> {
    pub fn new(command: K::Command, identity: Identity, expected_seq: Option<u64>) -> Self {
        Self { action: Action::Command(command), identity, expected_seq }
    }

    pub fn plain(command: K::Command) -> Self {
        Self::new(command, Identity::None, None)
    }

    pub(crate) fn after(command: K::Command, stream: &StreamName, seq: u64) -> Self {
        let cause = (seq > 0).then(|| RecordRef { stream: stream.to_string(), seq });
        Self::new(command, cause.map_or(Identity::None, Identity::After), None)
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
    /// It is harmless twice, and this record led to it.
    After(RecordRef),
}

impl Identity {
    /// From the request's command id, if it has one. Ids are per token.
    pub fn unary<C: Command>(caller: &Caller, request: &mut C) -> Result<Self> {
        let id = request.options_mut().as_ref().map_or("", |options| &options.command_id);
        if id.is_empty() {
            return Ok(Self::None);
        }
        Ok(Self::Unary { key: owned_key(b'c', "command_id", caller, id)?, fingerprint: fingerprint(request) })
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
        match self.is_broken.load(Ordering::Acquire) {
            true => Err(Error::new(Reason::Unavailable, "an earlier command of this pipeline failed")),
            false => Ok(()),
        }
    }
}

/// An accepted command's answer.
#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Reply {
    pub seq: u64,
    pub repeat: bool,
    /// The encoded response, less its receipt.
    pub body: Bytes,
    pub(crate) position: Position,
}

impl Reply {
    /// The typed response, from the bytes that the rules gave.
    pub fn into_response<C: Command>(self, receipt: Receipt) -> Result<C::Response> {
        let mut response =
            C::Response::decode(self.body).map_err(|cause| corrupt("the stored reply", cause))?;
        *C::receipt_mut(&mut response) = Some(receipt);
        Ok(response)
    }
}
