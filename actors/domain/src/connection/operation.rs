//! The draft on which a connection operation's commands are executed, and the table of the moves that its
//! targets can make. A target is one server or app that a person is asked to connect. Every change to an
//! operation is recorded here.

use runstead_proto::{
    Result,
    time::timestamp,
    v1::{TargetState::*, connection_event::Kind as Happened, *},
};

use crate::{Context, Decision};

const KEPT: &str = "it was saved before this took effect, and is kept";
const UNAPPROVED: &str = "it needs a person's approval; ask for it with a card";

/// Who may move a target from one state to another, or `None` if nobody may. `Watcher` is the gateway, acting
/// on what it has observed itself.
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
pub(super) struct OperationDraft<'a> {
    pub connection: Connection,
    pub context: &'a Context<'a>,
    decision: Decision,
}

impl<'a> OperationDraft<'a> {
    pub fn new(connection: Connection, context: &'a Context<'a>) -> Self {
        Self { connection, context, decision: Decision::default() }
    }

    /// Settles the operation if all its targets are resolved. Every command gets the same reply, because
    /// their response messages have the same fields.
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
        if !self.connection.no_card {
            return;
        }
        // With `no_card`, no form is shown and nobody is asked to approve. A person's own request counts as
        // approval, and an agent's request does not.
        let is_approved =
            self.connection.opened_by.as_ref().is_some_and(|author| author.holder() == Holder::Person);
        let unasked: Vec<_> =
            self.connection.targets.iter().filter(|target| target.takes_approval()).cloned().collect();
        for target in unasked {
            let detail = match super::answers::missing(&target) {
                Some(missing) => missing,
                None if !is_approved => UNAPPROVED.to_owned(),
                None => {
                    // Record 1, which opened the operation, is what began this attempt.
                    self.begin(target, 1);
                    continue;
                }
            };
            self.move_target(Target { state: Failed.into(), detail, ..target }, Mover::Watcher);
        }
    }

    /// Replaces a target with its changed copy, and records that. If [`mover`] does not allow `by` to make
    /// this change of state, another change got there first, as when a report arrives after a skip. The late
    /// change is ignored.
    pub fn move_target(&mut self, mut target: Target, by: Mover) {
        if self.connection.is_settled() {
            return;
        }
        let Some(old) = self.connection.targets.iter_mut().find(|old| old.name == target.name) else {
            return;
        };
        let from = old.state();
        let to = target.state();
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

    /// Begins the next attempt at a target. Managed connectors with the same `attempt_seq` get their login
    /// links in one call.
    pub fn begin(&mut self, target: Target, attempt_seq: u64) {
        let by = if target.state() == Pending { Mover::Watcher } else { Mover::User };
        let begun = Target {
            state: Initiated.into(),
            attempt: target.attempt + 1,
            attempt_seq,
            committed: false,
            detail: String::new(),
            account_id: String::new(),
            ..target
        };
        self.move_target(begun, by);
    }

    /// Ends the operation, and marks its unresolved targets as not connected. An operation settles only
    /// once, and nothing is recorded after that.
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

/// Whether the target's server was saved before its attempt could be called off, and so stays installed.
fn is_kept(target: &Target) -> bool {
    target.is_live() && target.committed && target.kind() == TargetKind::Mcp
}
