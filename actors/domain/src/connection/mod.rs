//! The rules of a connection operation, in which a person is asked to connect MCP servers or managed
//! connectors (apps), its targets. The operation decides the state of each target, and when it settles,
//! which is its end. The work on a target is done elsewhere, and comes back as a [`Report`].

mod answers;
mod open;
mod operation;
mod reports;

pub use answers::Reply;
use borsh::{BorshDeserialize, BorshSerialize};
pub use open::prepare;
use operation::OperationDraft;
pub use reports::{Report, wants};
use runstead_proto::{
    CONNECTORS_SERVER, Result, StreamName,
    time::{Micros, micros},
    v1::{row::Value, *},
};

use crate::{Caller, Changes, Context, Decision, Effect, EffectId, Kind, Stamp, row};

/// One connection operation. Its `seq` is 0 until it is opened.
#[derive(Clone, Default, PartialEq, Debug)]
pub struct ConnectionState(Connection);

/// Names one attempt at one target. A report on any but the latest attempt is ignored.
#[derive(Clone, PartialEq, Debug, BorshSerialize, BorshDeserialize)]
pub struct Try {
    pub target: String,
    pub number: u32,
}

#[allow(clippy::large_enum_variant)]
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub enum Command {
    /// Opens the operation that [`prepare`] built. If the operation exists, nothing happens.
    Open(Connection),
    Answer {
        replies: Vec<Reply>,
        move_on: bool,
    },
    RetryTargets(RetryTargetsRequest),
    InterruptConnection(InterruptConnectionRequest),
    /// The operation's deadline has passed.
    Expire,
    Report(Vec<(Try, Report)>),
}

/// The follow-up work that an open operation needs from the gateway.
pub enum Work {
    /// Have the target's server make this attempt.
    Attempt(Box<Target>),
    /// Create accounts and login links for these managed connectors, in one call to their service.
    CreateAccounts(Vec<Target>),
    /// Read the accounts of the managed connectors for as long as the operation is open.
    Watch,
}

impl Try {
    pub fn of(target: &Target) -> Self {
        Self { target: target.name.clone(), number: target.attempt }
    }
}

impl ConnectionState {
    pub fn connection(&self) -> &Connection {
        &self.0
    }

    fn row(&self) -> Row {
        row("connection", Value::Connection(Box::new(self.0.clone())))
    }

    /// The work of getting login links for the managed connectors that have waited longest for one.
    fn links_effect(&self) -> Option<Effect<Work>> {
        let lacks_link = |target: &&Target| {
            target.is_live()
                && target.kind() != TargetKind::Mcp
                && target.connect_url.is_empty()
                && target.account_id.is_empty()
        };
        let waiting = self.0.targets.iter().filter(lacks_link);
        let seq = waiting.clone().map(|target| target.attempt_seq).min()?;
        let targets = waiting.filter(|target| target.attempt_seq == seq).cloned().collect();
        effect(seq, StreamName::server(&self.0.profile, CONNECTORS_SERVER), Work::CreateAccounts(targets))
    }
}

fn effect(seq: u64, target: Result<StreamName>, work: Work) -> Option<Effect<Work>> {
    Some(Effect { id: EffectId { seq, index: 0 }, target: target.ok()?, work })
}

fn connection_of(event: &Event) -> Option<&Connection> {
    match event.kind.as_ref()? {
        event::Kind::Connection(event) => event.connection.as_ref(),
        _ => None,
    }
}

impl Kind for ConnectionState {
    const ROW_VERSION: u32 = 1;
    type Command = Command;
    type Work = Work;
    type Settings = crate::settings::Settings;

    fn admit(&self, stream: &StreamName, caller: &Caller, command: Option<&Command>) -> Result<()> {
        let is_admitted = match self.0.seq {
            0 => matches!(command, Some(Command::Open(_))),
            _ => caller.sees_origin(&self.0.profile, self.0.task.as_ref()),
        };
        let message =
            format!("no connection operation {:?}; `runstead inbox` shows the open ones", stream.id());
        if is_admitted { Ok(()) } else { Err(Error::new(Reason::NotFound, message).with_value(stream.id())) }
    }

    fn decide(&self, command: Command, context: &Context) -> Result<Decision> {
        let mut draft = OperationDraft::new(self.0.clone(), context);
        // A deadline that has passed counts before any command, even if its timer has not fired yet.
        if self.0.seq > 0 && micros(self.0.deadline) <= context.now {
            draft.settle(SettledBy::Deadline);
        }
        match command {
            Command::Open(connection) if self.0.seq == 0 => draft.open(connection),
            Command::Open(_) | Command::Expire => {}
            Command::Answer { replies, move_on } => draft.answer(replies, move_on)?,
            Command::RetryTargets(request) => draft.retry(&request.names)?,
            Command::InterruptConnection(_) => draft.settle(SettledBy::Interrupt),
            Command::Report(reports) => {
                for (attempt, report) in reports {
                    draft.take_report(&attempt, report);
                }
            }
        }
        draft.into_decision()
    }

    fn check(&self, _: &StreamName, event: &Event) -> Result<(), String> {
        match connection_of(event) {
            Some(_) => Ok(()),
            None => Err("its event is not one that this version knows for a connection".to_owned()),
        }
    }

    fn apply(&mut self, event: &Event, _: &Stamp, changes: &mut Changes) {
        if let Some(connection) = connection_of(event) {
            self.0.clone_from(connection);
            changes.upsert(self.row());
        }
    }

    fn rows(&self) -> Vec<Row> {
        if self.0.seq > 0 { vec![self.row()] } else { Vec::new() }
    }

    fn from_rows(rows: Vec<Row>) -> Self {
        match rows.into_iter().next().and_then(|row| row.value) {
            Some(Value::Connection(connection)) => Self(*connection),
            _ => Self::default(),
        }
    }

    fn timer(&self) -> Option<(Micros, Command)> {
        (self.0.status() == ConnectionStatus::Open).then(|| (micros(self.0.deadline), Command::Expire))
    }

    fn effects(&self) -> Vec<Effect<Work>> {
        let connection = &self.0;
        let mut effects = Vec::new();
        for target in &connection.targets {
            if target.is_live() && target.kind() == TargetKind::Mcp {
                let server = StreamName::server(&connection.profile, &target.name);
                effects.extend(effect(target.attempt_seq, server, Work::Attempt(Box::new(target.clone()))));
            }
        }
        effects.extend(self.links_effect());
        let has_connector = connection.targets.iter().any(|target| target.kind() == TargetKind::Connector);
        if has_connector && !connection.is_settled() {
            // The watch is named after record 1, which opened the operation, so its id never changes.
            effects.extend(effect(1, StreamName::connection(&connection.id), Work::Watch));
        }
        effects
    }
}

#[cfg(test)]
mod tests;
