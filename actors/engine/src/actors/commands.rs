//! The one path of a client's command: recognise a repeat, resolve what it refers to, decide.
//!
//! The order is what makes a retry safe. What a command refers to may have changed or gone since it
//! first ran, so nothing is resolved for a command that has a receipt.

use std::sync::Arc;

use bytes::Bytes;
use runstead_domain::{Caller, Kind};
use runstead_proto::{
    Command, Result, StreamName,
    blob::sha256,
    v1::{Reason, Receipt},
};

use super::Actors;
use crate::{
    Identity, Reply, Request, cursor,
    host::{Action, command_key},
};

/// A client's request as its rule takes it, with all that it refers to looked up.
pub struct Resolved<K: Kind> {
    command: K::Command,
    reply_fields: Bytes,
    checks_expected_seq: bool,
}

impl<K: Kind> Resolved<K> {
    pub fn new(command: K::Command) -> Self {
        Self { command, reply_fields: Bytes::new(), checks_expected_seq: true }
    }

    /// Adds what resolving found to the response, where a repeat gets it too.
    #[must_use]
    pub fn replying(self, fields: &impl prost::Message) -> Self {
        Self { reply_fields: fields.encode_to_vec().into(), ..self }
    }

    /// For a request whose `expected_seq` is about another stream than the one that it writes.
    #[must_use]
    pub fn ignoring_expected_seq(self) -> Self {
        Self { checks_expected_seq: false, ..self }
    }

    pub fn into_request(self, identity: Identity, expected_seq: Option<u64>) -> Request<K> {
        let mut request = Request::of(Action::Command(self.command), identity);
        request.reply_fields = self.reply_fields;
        if self.checks_expected_seq {
            request.expected_seq = expected_seq;
        }
        request
    }
}

impl<K: Kind> Actors<K> {
    /// Runs a command that refers to nothing outside its stream. Its actor recognises a repeat.
    pub async fn command<C: Command>(
        &self,
        stream: &StreamName,
        caller: &Arc<Caller>,
        request: C,
        into_command: impl FnOnce(C) -> K::Command,
    ) -> Result<C::Response> {
        let identity = Identity::unary(caller, &request)?;
        let size_bytes = request.encoded_len();
        let expected_seq = request.expected_seq();
        let request = Request::new(into_command(request), identity, expected_seq);
        let reply = self.run(stream, caller, request, size_bytes).await?;
        self.response::<C>(stream, reply)
    }

    /// Runs a command that refers to other things. `resolve` looks them up, unless it is a repeat.
    pub async fn resolving_command<C: Command, F: Future<Output = Result<Resolved<K>>>>(
        &self,
        stream: &StreamName,
        caller: &Arc<Caller>,
        request: C,
        resolve: impl FnOnce(C) -> F,
    ) -> Result<C::Response> {
        let reply = self.resolve_and_run(stream, caller, request, resolve).await?;
        self.response::<C>(stream, reply)
    }

    /// As [`Self::resolving_command`], for a response that is not the one that the rule encodes.
    pub async fn resolve_and_run<C: Command, F: Future<Output = Result<Resolved<K>>>>(
        &self,
        stream: &StreamName,
        caller: &Arc<Caller>,
        request: C,
        resolve: impl FnOnce(C) -> F,
    ) -> Result<Reply> {
        let identity = Identity::unary(caller, &request)?;
        if let Some(first_reply) = self.first_reply(stream, caller, &identity).await? {
            return Ok(first_reply);
        }
        let size_bytes = request.encoded_len();
        let expected_seq = request.expected_seq();
        match resolve(request).await {
            Ok(resolved) => {
                self.run(stream, caller, resolved.into_request(identity, expected_seq), size_bytes).await
            }
            // An earlier copy of this command may have been accepted meanwhile, and have caused the refusal.
            Err(refusal) => self.first_reply(stream, caller, &identity).await?.ok_or(refusal),
        }
    }

    /// The reply that this command got before, if it is a repeat.
    pub async fn first_reply(
        &self,
        stream: &StreamName,
        caller: &Arc<Caller>,
        identity: &Identity,
    ) -> Result<Option<Reply>> {
        if matches!(identity, Identity::None) {
            return Ok(None);
        }
        match self.run(stream, caller, Request::of(Action::Recall, identity.clone()), 0).await {
            Ok(reply) if reply.repeat => Ok(Some(reply)),
            Ok(_) => Ok(None),
            Err(error) if error.is_transient() || error.reason() == Reason::CommandIdReused => Err(error),
            // The stream is purged or damaged. What the caller may be told of that depends on the command.
            Err(_) => Ok(None),
        }
    }

    /// Hex digits for the id of a stream that a command creates. They are derived from its command id, so
    /// that a retry finds the same stream, and are random if it has none.
    pub fn id_seed<C: Command>(&self, caller: &Caller, request: &C) -> Result<String> {
        match command_key(caller, request)? {
            Some(key) => Ok(sha256(&[&self.engine().log.id().origin.as_bytes()[..], &key].concat())),
            None => Ok(sha256(uuid::Uuid::now_v7().as_bytes())),
        }
    }

    pub fn response<C: Command>(&self, stream: &StreamName, reply: Reply) -> Result<C::Response> {
        let receipt = self.receipt(stream, &reply);
        reply.into_response::<C>(receipt)
    }

    pub fn receipt(&self, stream: &StreamName, reply: &Reply) -> Receipt {
        let position = cursor::position(self.engine().log.id(), reply.position);
        Receipt { stream: stream.to_string(), seq: reply.seq, repeat: reply.repeat, position }
    }
}
