//! Carrying records to the streams that have to hear of them, once each and in order.

use std::sync::Arc;

use prost::Message as _;
use runstead_domain::{
    EffectId, Kind, Notification, board::BoardState, session::SessionState, workflow::WorkflowState,
};
use runstead_engine::{Actors, Request, records};
use runstead_proto::{
    Result, StreamName,
    limits::MIB,
    v1::{Delivery, Reason, Record},
};
use runstead_store::Log;

/// A delivery ends with the record that takes it past this size. The rest follow in the next delivery.
const DELIVERY_BYTES: usize = 4 * MIB;

/// Turns a stream's records into commands for the sessions, boards and workflows that must hear of them.
#[derive(Clone)]
pub struct Deliverer {
    pub log: Arc<dyn Log>,
    pub sessions: Actors<SessionState>,
    pub boards: Actors<BoardState>,
    pub workflows: Actors<WorkflowState>,
}

impl Deliverer {
    /// Tells `target` of these records of `source`, and says how far it came. `Err` means that it should
    /// be tried again.
    pub async fn deliver(&self, source: &StreamName, target: &StreamName, seqs: &[u64]) -> Result<Delivery> {
        let mut for_session = Vec::new();
        let mut for_board = Vec::new();
        let mut for_workflow = Vec::new();
        let mut last_seq = 0;
        let mut size_bytes = 0;
        for &seq in seqs {
            let record = match records::one(&*self.log, source, seq).await {
                // A purged record has nothing to tell.
                Err(error) if error.reason() == Reason::Purged => Record::default(),
                record => record?,
            };
            last_seq = seq;
            size_bytes += record.encoded_len();
            let id = EffectId { seq, index: 0 };
            match Notification::of(source, record) {
                Some(Notification::Session(command)) => {
                    for_session.push(Request::after(command, source, seq))
                }
                Some(Notification::Board(command)) => for_board.push(Request::effect(command, source, id)),
                Some(Notification::Workflow(command)) => {
                    for_workflow.push(Request::effect(command, source, id))
                }
                None => {}
            }
            if size_bytes >= DELIVERY_BYTES {
                break;
            }
        }
        send(&self.sessions, target, for_session).await?;
        send(&self.boards, target, for_board).await?;
        send(&self.workflows, target, for_workflow).await?;
        Ok(Delivery { target: target.to_string(), seq: last_seq })
    }
}

/// Sends the requests, and fails only if a retry could succeed. A session that has ended or is gone will
/// never take a message, so that refusal is ignored. One whose queue is full will take it later.
async fn send<K: Kind>(actors: &Actors<K>, target: &StreamName, requests: Vec<Request<K>>) -> Result<()> {
    if requests.is_empty() {
        return Ok(());
    }
    let outcomes = actors.submit_own(target, requests).await.unwrap_or_else(|error| vec![Err(error)]);
    for error in outcomes.into_iter().filter_map(Result::err) {
        if error.is_failure() || error.reason() == Reason::LimitReached {
            return Err(error);
        }
    }
    Ok(())
}
