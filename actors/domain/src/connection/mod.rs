//! Connection operations. One decides what a card says and when it settles; the work on a target is
//! done elsewhere, and comes back as a [`Report`].

mod answers;
mod card;
mod open;
mod reports;

pub use answers::Reply;
use borsh::{BorshDeserialize, BorshSerialize};
use card::Card;
pub use open::prepare;
pub use reports::{Report, wants};
use runstead_proto::{
    CONNECTORS_SERVER, Result, StreamName,
    time::{Micros, micros},
    v1::{row::Value, *},
};

use crate::{Caller, Changes, Context, Decision, Effect, EffectId, Kind, Stamp, row};

#[derive(Clone, Default, PartialEq, Debug)]
pub struct ConnectionState(Connection);

/// Names one attempt at one target. What is said of any but the latest is dropped.
#[derive(Clone, PartialEq, Debug, BorshSerialize, BorshDeserialize)]
pub struct Try {
    pub target: String,
    pub number: u32,
}

#[allow(clippy::large_enum_variant)]
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub enum Command {
    /// What [`prepare`] gave. If the operation exists, nothing happens.
    Open(Connection),
    Answer {
        replies: Vec<Reply>,
        move_on: bool,
    },
    Retry(RetryTargetsRequest),
    Interrupt(InterruptConnectionRequest),
    Expire,
    Report(Vec<(Try, Report)>),
}

pub enum Work {
    /// Have the target's server make this attempt.
    Attempt(Box<Target>),
    /// Get links for these managed connectors, in one call.
    Mint(Vec<Target>),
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
        let mut card = Card::new(self.0.clone(), context);
        // The deadline comes first, whether or not its alarm has rung.
        if self.0.seq > 0 && micros(self.0.deadline) <= context.now {
            card.settle(SettledBy::Deadline);
        }
        match command {
            Command::Open(connection) if self.0.seq == 0 => card.open(connection),
            Command::Open(_) | Command::Expire => {}
            Command::Answer { replies, move_on } => card.answer(replies, move_on)?,
            Command::Retry(request) => card.retry(&request.names)?,
            Command::Interrupt(_) => card.settle(SettledBy::Interrupt),
            Command::Report(reports) => {
                reports.into_iter().for_each(|(attempt, report)| card.take(&attempt, report))
            }
        }
        card.into_decision()
    }

    fn check(&self, _: &StreamName, event: &Event) -> Result<(), String> {
        connection_of(event)
            .map(drop)
            .ok_or_else(|| "its event is not one that this version knows for a connection".to_owned())
    }

    fn apply(&mut self, event: &Event, _: &Stamp, changes: &mut Changes) {
        if let Some(connection) = connection_of(event) {
            self.0.clone_from(connection);
            changes.upsert(self.row());
        }
    }

    fn rows(&self) -> Vec<Row> {
        Vec::from_iter((self.0.seq > 0).then(|| self.row()))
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
        let (connection, live) = (&self.0, self.0.targets.iter().filter(|target| target.is_live()));
        let effect = |seq, target: Result<StreamName>, work| {
            Some(Effect { id: EffectId { seq, index: 0 }, target: target.ok()?, work })
        };
        let server = |name| StreamName::server(&connection.profile, name);
        let (servers, apps): (Vec<_>, Vec<_>) = live.partition(|target| target.kind() == TargetKind::Mcp);
        let attempts = servers.into_iter().map(|target| {
            effect(target.attempt_seq, server(&target.name), Work::Attempt(Box::new(target.clone())))
        });
        let unminted =
            apps.iter().filter(|target| target.connect_url.is_empty() && target.account_id.is_empty());
        let mint = unminted.clone().map(|target| target.attempt_seq).min().and_then(|seq| {
            let targets =
                unminted.filter(|target| target.attempt_seq == seq).map(|target| Target::clone(target));
            effect(seq, server(CONNECTORS_SERVER), Work::Mint(targets.collect()))
        });
        let is_watched = connection.targets.iter().any(|target| target.kind() == TargetKind::Connector)
            && !connection.is_settled();
        let watch = is_watched.then(|| effect(1, StreamName::connection(&connection.id), Work::Watch));
        attempts.chain([mint]).chain(watch).flatten().collect()
    }
}

#[cfg(test)]
mod tests;
