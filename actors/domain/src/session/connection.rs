//! A session's copy of its open connection operation, in which a person is asked to connect servers or apps.
//!
//! The session watches the operation's stream and updates its copy. So the operation never has to tell
//! the session anything, and needs no record after the one that settles it.

use runstead_proto::{
    Result, StreamName,
    v1::{session_event::Kind as Happened, *},
};

use super::{SessionState, Work, rows};
use crate::{Changes, Decision, Effect, EffectId, wrong_state};

impl SessionState {
    pub fn connection(&self) -> Option<&Connection> {
        self.connection.as_deref()
    }

    pub(super) fn open_connection(&self, connection: Connection) -> Result<Decision> {
        self.require_open()?;
        let mut decision = Decision::default();
        match self.connection() {
            None => decision.record(Happened::ConnectionShown(Box::new(connection))),
            Some(open) if open.id == connection.id => {}
            Some(Connection { id, .. }) => {
                let message = format!(
                    "session {} has the connection card {id} open; wait for it to settle",
                    self.session.id
                );
                return Err(wrong_state(message).with_value(id));
            }
        }
        Ok(decision)
    }

    /// Updates the session's copy from a newer state of the operation. If the session has asked to interrupt
    /// the operation, that request stays pending until the operation has settled.
    pub(super) fn show_connection(&self, connection: Connection) -> Decision {
        let mut decision = Decision::default();
        if let Some(shown) =
            self.connection().filter(|shown| shown.id == connection.id && shown.seq < connection.seq)
        {
            let interrupting = shown.interrupting && !connection.is_settled();
            decision.record(Happened::ConnectionShown(Box::new(Connection { interrupting, ..connection })));
        }
        decision
    }

    pub(super) fn interrupt_connection(&self, decision: &mut Decision) {
        if let Some(shown) = self.connection().filter(|shown| !shown.interrupting) {
            decision.record(Happened::ConnectionShown(Box::new(Connection {
                interrupting: true,
                ..shown.clone()
            })));
        }
    }

    pub(super) fn put_connection(&mut self, connection: &Connection, changes: &mut Changes) {
        if connection.is_settled() {
            self.connection = None;
            changes.remove("connection");
        } else {
            self.connection = Some(Box::new(connection.clone()));
            changes.upsert(rows::connection(connection));
        }
    }

    /// The work of watching the open operation for its next change.
    pub(super) fn follow_effect(&self) -> Option<Effect<Work>> {
        let shown = self.connection.clone()?;
        let id = EffectId { seq: shown.seq, index: shown.interrupting.into() };
        Some(Effect { id, target: StreamName::connection(&shown.id).ok()?, work: Work::Follow(shown) })
    }
}
