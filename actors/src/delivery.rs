//! Carrying records to the streams that have to hear of them, once each and in order.

use std::sync::Arc;

use prost::Message as _;
use runstead_domain::{
    Caller, EffectId, Letter, board::BoardState, session::SessionState, workflow::WorkflowState,
};
use runstead_proto::{
    Result, StreamName,
    limits::MIB,
    v1::{Delivery, Error, Reason, Record},
};

use crate::{
    Hosted, Identity, Request, Runtime,
    actor::Mail,
    error::{corrupt_record, missing, stored},
    registry::Batch,
};

/// What is left follows in the next delivery.
const DELIVERY_BYTES: usize = 4 * MIB;

impl Runtime {
    pub(crate) async fn record(&self, stream: &StreamName, seq: u64) -> Result<Record> {
        let found = self.log.read(stream.as_str(), seq - 1, 1).await.map_err(stored)?;
        let bytes = found.into_iter().next().ok_or_else(|| missing(stream, seq))?;
        Record::decode(bytes).map_err(|cause| corrupt_record(stream, seq, cause))
    }

    /// Says how far it came. `Err` means that it should be tried again.
    pub(crate) async fn deliver(
        &self,
        source: &StreamName,
        target: &StreamName,
        seqs: &[u64],
    ) -> Result<Delivery> {
        let (mut sessions, mut boards, mut workflows) = (Vec::new(), Vec::new(), Vec::new());
        let (mut last_seq, mut size_bytes) = (0, 0);
        for &seq in seqs {
            let record = match self.record(source, seq).await {
                Err(error) if error.reason() == Reason::Purged => Record::default(),
                record => record?,
            };
            let identity = Identity::Effect { source: source.clone(), id: EffectId { seq, index: 0 } };
            (last_seq, size_bytes) = (seq, size_bytes + record.encoded_len());
            match Letter::of(source, record) {
                Some(Letter::Session(command)) => {
                    sessions.push(Request::<SessionState>::after(command, source, seq))
                }
                Some(Letter::Board(command)) => {
                    boards.push(Request::<BoardState>::new(command, identity, None))
                }
                Some(Letter::Workflow(command)) => {
                    workflows.push(Request::<WorkflowState>::new(command, identity, None))
                }
                None => {}
            }
            if size_bytes >= DELIVERY_BYTES {
                break;
            }
        }
        self.hand_over(target, sessions).await?;
        self.hand_over(target, boards).await?;
        self.hand_over(target, workflows).await?;
        Ok(Delivery { target: target.to_string(), seq: last_seq })
    }

    /// A session that has ended or is gone will never take a message, but one whose queue is full will.
    async fn hand_over<K: Hosted>(&self, target: &StreamName, requests: Vec<Request<K>>) -> Result<()> {
        if requests.is_empty() {
            return Ok(());
        }
        let (batch, pending) = Batch::new(Arc::new(Caller::system()), None, requests, None);
        K::registry(self).send(self, target, Mail::Commands(batch));
        let may_pass = |error: &Error| error.is_failure() || error.reason() == Reason::LimitReached;
        let outcomes = pending.await.unwrap_or_else(|error| vec![Err(error)]);
        outcomes.into_iter().filter_map(Result::err).find(may_pass).map_or(Ok(()), Err)
    }
}
