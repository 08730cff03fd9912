//! The transition table, and the one way in which a card changes.

use runstead_proto::{
    Result,
    time::timestamp,
    v1::{TargetState::*, connection_event::Kind as Happened, *},
};

use crate::{Context, Decision};

const KEPT: &str = "it was saved before this took effect, and is kept";
const UNAPPROVED: &str = "it needs a person's approval; ask for it with a card";

/// Who may make a move. `None` if nobody may.
pub(super) fn mover(kind: TargetKind, from: TargetState, to: TargetState) -> Option<Mover> {
    let is_connector = kind == TargetKind::Connector;
    match (from, to) {
        (Pending, Initiated | Failed) | (Initiated, Connected | Failed) => Some(Mover::Watcher),
        (Initiated, Expired) if is_connector => Some(Mover::Clock),
        (Pending | Initiated | Failed, Skipped) | (Failed, Initiated) => Some(Mover::User),
        (Expired, Initiated | Skipped) if is_connector => Some(Mover::User),
        _ => None,
    }
}

/// An operation as one command's events so far would leave it.
pub(super) struct Card<'a> {
    pub connection: Connection,
    pub context: &'a Context<'a>,
    decision: Decision,
}

impl<'a> Card<'a> {
    pub fn new(connection: Connection, context: &'a Context<'a>) -> Self {
        Self { connection, context, decision: Decision::default() }
    }

    /// The responses of all commands have the same fields.
    pub fn into_decision(mut self) -> Result<Decision> {
        if self.connection.targets.iter().all(Target::is_resolved) {
            self.settle(SettledBy::AllResolved);
        }
        self.decision.replying(&AnswerConnectionResponse { receipt: None, connection: Some(self.connection) })
    }

    fn record(&mut self, happened: Happened) {
        self.connection.seq += 1;
        let event = ConnectionEvent { kind: Some(happened), connection: Some(self.connection.clone()) };
        self.decision
            .emit(Event { kind: Some(event::Kind::Connection(Box::new(event))), text: String::new() });
    }

    pub fn open(&mut self, connection: Connection) {
        self.connection = Connection { seq: 0, interrupting: false, ..connection };
        self.record(Happened::Opened(ConnectionChanged {}));
        // With no card, a person's asking is their approval. An agent's is not.
        let is_approved =
            self.connection.opened_by.as_ref().is_some_and(|author| author.holder() == Holder::Person);
        let unasked = self
            .connection
            .targets
            .iter()
            .filter(|target| self.connection.no_card && target.takes_approval());
        for target in unasked.cloned().collect::<Vec<_>>() {
            match super::answers::missing(&target).or_else(|| (!is_approved).then(|| UNAPPROVED.to_owned())) {
                Some(detail) => self.shift(Target { state: Failed.into(), detail, ..target }, Mover::Watcher),
                None => self.begin(target, 1),
            }
        }
    }

    /// Puts a changed target in place. A move that the table does not give this mover has lost a
    /// race, and does nothing.
    pub fn shift(&mut self, mut target: Target, by: Mover) {
        let is_open = !self.connection.is_settled();
        let Some(old) = self.connection.targets.iter_mut().find(|old| old.name == target.name && is_open)
        else {
            return;
        };
        let (from, to) = (old.state(), target.state());
        if from != to && mover(target.kind(), from, to) != Some(by) {
            return;
        }
        if to != Initiated {
            target.connect_url.clear();
        }
        if to == Skipped && from != to {
            target.detail = if is_kept(old) { KEPT.to_owned() } else { String::new() };
        }
        let moved =
            TargetMoved { target: target.name.clone(), from: from.into(), to: to.into(), mover: by.into() };
        *old = target;
        self.record(Happened::Moved(moved));
    }

    /// Calls for the next attempt at a target. Those with one `attempt_seq` are minted together.
    pub fn begin(&mut self, target: Target, attempt_seq: u64) {
        let by = if target.state() == Pending { Mover::Watcher } else { Mover::User };
        let (attempt, detail, account_id) = (target.attempt + 1, String::new(), String::new());
        self.shift(
            Target {
                state: Initiated.into(),
                attempt,
                attempt_seq,
                committed: false,
                detail,
                account_id,
                ..target
            },
            by,
        );
    }

    /// The first reason wins, and nothing is recorded after it.
    pub fn settle(&mut self, by: SettledBy) {
        if self.connection.is_settled() {
            return;
        }
        let is_whole = self.connection.targets.iter().all(Target::is_resolved);
        for target in self.connection.targets.iter_mut().filter(|target| !target.is_resolved()) {
            if is_kept(target) {
                KEPT.clone_into(&mut target.detail);
            }
            target.set_state(NotConnected);
            target.connect_url.clear();
        }
        self.connection.set_status(ConnectionStatus::Settled);
        self.connection.set_settled_by(if is_whole { SettledBy::AllResolved } else { by });
        self.connection.settled_at = Some(timestamp(self.context.now));
        self.record(Happened::Settled(ConnectionChanged {}));
    }
}

fn is_kept(target: &Target) -> bool {
    target.is_live() && target.committed && target.kind() == TargetKind::Mcp
}
