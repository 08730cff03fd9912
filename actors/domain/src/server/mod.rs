//! A server as one profile has it: its setup, its grant, and the one attempt at changing those.
//!
//! An attempt stages all that it gets, and swaps it in when it commits. So whatever fails or is
//! called off before that leaves the server as it was, with nothing to roll back.

mod decide;
pub mod tools;

use borsh::{BorshDeserialize, BorshSerialize};
use runstead_proto::{
    Result, StreamName,
    time::Micros,
    v1::{row::Value, *},
};

use crate::{Caller, Changes, Context, Decision, Effect, EffectId, Kind, Stamp, row, settings};

#[derive(Clone, Default, PartialEq, Debug)]
pub struct ServerState(Server);

#[allow(clippy::large_enum_variant)]
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub enum Command {
    /// It takes the place of any other attempt. One that has begun before does nothing.
    Begin {
        connection_id: String,
        target: Target,
        force: bool,
        deadline: Option<Micros>,
    },
    /// For the attempt with this id. It is refused once that has ended or been replaced.
    Advance(String, Step),
    /// The vault's entry with the code, or what came in its place.
    CallBack {
        state_sha256: String,
        outcome: Result<String, String>,
    },
    End {
        attempt_id: String,
    },
    /// It counts only if the server is still at this revision.
    List {
        revision: u64,
        protocol_version: String,
        tools: Result<Vec<Tool>, String>,
    },
    /// It counts only if `from` is still the grant. With no `to`, that one was rejected.
    Refresh {
        from: String,
        to: Option<String>,
    },
    Disable(DisableServerRequest),
    Disconnect(DisconnectServerRequest),
}

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub enum Step {
    AwaitLogin {
        login_id: String,
        state_sha256: String,
        connect_url: String,
    },
    Stage {
        grant_id: String,
    },
    /// `keeps_grant` says that the saved grant is what the server accepted.
    Commit {
        keeps_grant: bool,
    },
}

pub fn attempt_id(connection_id: &str, number: u32) -> String {
    format!("{connection_id}.{number}")
}

pub fn not_installed(profile: &str, name: &str) -> Error {
    if name == runstead_proto::CONNECTORS_SERVER {
        let message = format!(
            "the profile {profile} has no service of managed connectors; docs/connections.md says how to install one"
        );
        return Error::new(Reason::NotFound, message).with_value(name);
    }
    let message = format!(
        "the profile {profile} has no server {name:?}; `runstead connect list` shows those that it has, and `runstead connect install NAME` adds one"
    );
    Error::new(Reason::NotFound, message).with_value(name)
}

pub(crate) fn disabled(name: &str) -> Error {
    crate::wrong_state(format!("{name} is disabled; run `runstead connect enable {name}`"))
}

pub fn login_required(name: &str) -> Error {
    Error::new(
        Reason::LoginRequired,
        format!("{name} needs a login; run `runstead connect authorize {name}`"),
    )
    .with_value(name)
}

/// What a callback gets unless it is the first for the login that is awaited.
pub fn unknown_login() -> Error {
    let message =
        "no login is waiting for this; it may be finished already, called off, or past its deadline";
    Error::new(Reason::NotFound, message)
}

fn owner(stream: &StreamName) -> (&str, &str) {
    stream.id().split_once('.').unwrap_or_default()
}

fn server_of(event: &Event) -> Option<&Server> {
    match event.kind.as_ref()? {
        event::Kind::Server(event) => event.server.as_ref(),
        _ => None,
    }
}

impl ServerState {
    pub fn server(&self) -> &Server {
        &self.0
    }

    pub fn attempt(&self, id: &str) -> Option<&ServerAttempt> {
        self.0.attempt.as_ref().filter(|attempt| attempt.id == id)
    }

    /// The attempt that waits for a callback with this state.
    pub fn awaiting(&self, state_sha256: &str, now: runstead_proto::time::Micros) -> Result<&ServerAttempt> {
        let awaits = |attempt: &&ServerAttempt| {
            attempt.stage() == AttemptStage::AwaitingLogin
                && attempt.state_sha256 == state_sha256
                && now < runstead_proto::time::micros(attempt.deadline)
        };
        self.0.attempt.as_ref().filter(awaits).ok_or_else(unknown_login)
    }

    /// The configuration of a server whose tools can be used.
    pub fn usable(&self, stream: &StreamName) -> Result<&ServerConfig> {
        let (profile, name) = owner(stream);
        match (self.0.status(), &self.0.config) {
            (ServerStatus::Enabled, Some(config)) => Ok(config),
            (ServerStatus::LoginRequired, _) => Err(login_required(name)),
            (ServerStatus::Disabled, _) => Err(disabled(name)),
            _ => Err(not_installed(profile, name)),
        }
    }

    /// The entries of the vault that it needs.
    pub fn secret_ids(&self) -> impl Iterator<Item = &str> {
        let (server, attempt) = (&self.0, self.0.attempt.iter());
        let values =
            server.values.values().chain(attempt.clone().flat_map(|attempt| attempt.values.values()));
        let staged = attempt.flat_map(|attempt| [&attempt.login_id, &attempt.code_id, &attempt.grant_id]);
        values
            .filter_map(SetupValue::secret_id)
            .chain(staged.chain([&server.grant_id]).map(String::as_str))
            .filter(|id| !id.is_empty())
    }

    fn row(&self) -> Row {
        row("server", Value::Server(Box::new(self.0.clone())))
    }
}

impl Kind for ServerState {
    const ROW_VERSION: u32 = 1;
    type Command = Command;
    /// The id of the attempt to take to its end.
    type Work = String;

    fn admit(&self, stream: &StreamName, caller: &Caller, command: Option<&Command>) -> Result<()> {
        let ((profile, name), is_begun) = (owner(stream), matches!(command, Some(Command::Begin { .. })));
        // An attempt has the link of an operation that a limited token may not see.
        let may_see = caller.sees(profile)
            && (command.is_some() || (caller.run().is_none() && caller.boards().is_empty()));
        if may_see && (is_begun || !self.0.name.is_empty()) {
            Ok(())
        } else {
            Err(not_installed(profile, name))
        }
    }

    fn decide(&self, command: Command, context: &Context) -> Result<Decision> {
        self.decision_for(command, context)
    }

    fn check(&self, _: &StreamName, event: &Event) -> Result<(), String> {
        server_of(event)
            .map(drop)
            .ok_or_else(|| "its event is not one that this version knows for a server".to_owned())
    }

    fn apply(&mut self, event: &Event, _: &Stamp, changes: &mut Changes) {
        if let Some(server) = server_of(event) {
            self.0.clone_from(server);
            changes.upsert(self.row());
        }
    }

    fn rows(&self) -> Vec<Row> {
        Vec::from_iter((!self.0.name.is_empty()).then(|| self.row()))
    }

    fn from_rows(rows: Vec<Row>) -> Self {
        match rows.into_iter().next().and_then(|row| row.value) {
            Some(Value::Server(server)) => Self(*server),
            _ => Self::default(),
        }
    }

    fn blob_scope(&self) -> String {
        settings::blob_scope(&self.0.profile)
    }

    fn effects(&self) -> Vec<Effect<String>> {
        let attempt = self.0.attempt.as_ref().zip(StreamName::server(&self.0.profile, &self.0.name).ok());
        Vec::from_iter(attempt.map(|(attempt, target)| Effect {
            id: EffectId { seq: attempt.seq, index: 0 },
            target,
            work: attempt.id.clone(),
        }))
    }
}
