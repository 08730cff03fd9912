//! An MCP server as one profile has it: its setup, its OAuth grant, and the current attempt at
//! changing those.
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

/// One profile's MCP server. Its name is empty until the first attempt to install it.
#[derive(Clone, Default, PartialEq, Debug)]
pub struct ServerState(Server);

#[allow(clippy::large_enum_variant)]
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub enum Command {
    /// Begins an attempt, in place of any other. An attempt that has begun before is not begun again.
    Begin {
        connection_id: String,
        target: Target,
        force: bool,
        deadline: Option<Micros>,
    },
    /// Takes the attempt with this id a step on. It is refused once that has ended or been replaced.
    Advance(String, Step),
    /// The OAuth callback has arrived. The outcome is the vault's id of the authorisation code, or the error
    /// that came instead.
    CallBack {
        state_sha256: String,
        outcome: Result<String, String>,
    },
    /// Clears this attempt, if it is still the current one.
    End {
        attempt_id: String,
    },
    /// Records the server's tools, or why they could not be listed. It is ignored if the revision is stale.
    List {
        revision: u64,
        protocol_version: String,
        tools: Result<Vec<Tool>, String>,
    },
    /// Replaces the grant `from` with `to`, or with no `to` drops it as rejected. It is ignored if `from`
    /// is no longer the server's grant.
    Refresh {
        from: String,
        to: Option<String>,
    },
    Disable(DisableServerRequest),
    Disconnect(DisconnectServerRequest),
}

/// How far an attempt has got.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub enum Step {
    /// A person must now log in at `connect_url`.
    AwaitLogin { login_id: String, state_sha256: String, connect_url: String },
    /// The attempt has an OAuth grant, with this id in the vault, that is still to be verified.
    Stage { grant_id: String },
    /// The attempt's setup becomes the server's own. With `keeps_grant`, the server accepted the grant that
    /// was already saved, so that grant stays.
    Commit { keeps_grant: bool },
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

/// The profile and the server's name. A server's stream has an id of the form `PROFILE.NAME`. For any other
/// id both are empty, and no such server is installed.
fn profile_and_name(stream: &StreamName) -> (&str, &str) {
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

    /// The attempt that waits for an OAuth callback whose `state` parameter has this hash.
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
        let (profile, name) = profile_and_name(stream);
        match (self.0.status(), &self.0.config) {
            (ServerStatus::Enabled, Some(config)) => Ok(config),
            (ServerStatus::LoginRequired, _) => Err(login_required(name)),
            (ServerStatus::Disabled, _) => Err(disabled(name)),
            _ => Err(not_installed(profile, name)),
        }
    }

    /// The entries of the vault that it needs.
    pub fn secret_ids(&self) -> impl Iterator<Item = &str> {
        let mut ids: Vec<&str> = self.0.values.values().filter_map(SetupValue::secret_id).collect();
        if let Some(attempt) = &self.0.attempt {
            ids.extend(attempt.values.values().filter_map(SetupValue::secret_id));
            ids.extend([&attempt.login_id, &attempt.code_id, &attempt.grant_id].map(String::as_str));
        }
        ids.push(&self.0.grant_id);
        ids.into_iter().filter(|id| !id.is_empty())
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
    type Settings = crate::settings::Settings;

    fn admit(&self, stream: &StreamName, caller: &Caller, command: Option<&Command>) -> Result<()> {
        let (profile, name) = profile_and_name(stream);
        let is_begun = matches!(command, Some(Command::Begin { .. }));
        // A run or a token that is limited to some boards may not read the stream, because an attempt has
        // the login link of an operation that it may not be allowed to see.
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
        match server_of(event) {
            Some(_) => Ok(()),
            None => Err("its event is not one that this version knows for a server".to_owned()),
        }
    }

    fn apply(&mut self, event: &Event, _: &Stamp, changes: &mut Changes) {
        if let Some(server) = server_of(event) {
            self.0.clone_from(server);
            changes.upsert(self.row());
        }
    }

    fn rows(&self) -> Vec<Row> {
        if self.0.name.is_empty() { Vec::new() } else { vec![self.row()] }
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
        let Some(attempt) = &self.0.attempt else { return Vec::new() };
        let Ok(target) = StreamName::server(&self.0.profile, &self.0.name) else { return Vec::new() };
        vec![Effect { id: EffectId { seq: attempt.seq, index: 0 }, target, work: attempt.id.clone() }]
    }
}
