//! The rules for the commands of an installed MCP server. Each changes a copy of the server, and if that then
//! differs, one event records the whole of it.

use prost::Message as _;
use runstead_proto::{
    Result,
    blob::Blob,
    prefix,
    v1::{server_event::Kind as Happened, *},
};

use super::{Command, ServerState, Step, attempt_id, not_installed, profile_and_name};
use crate::{Context, Decision, catalog, validate::LABEL_BYTES, wrong_state};

/// How many ids of past attempts are kept, so that a repeated `Begin` is recognised.
const REMEMBERED_ATTEMPTS: usize = 16;

/// A variant of the server's event, such as `Happened::Committed`.
type EventVariant = fn(ServerChanged) -> Happened;

impl ServerState {
    pub(super) fn decision_for(&self, command: Command, context: &Context) -> Result<Decision> {
        let (profile, name) = profile_and_name(context.stream);
        let mut server = self.0.clone();
        let mut decision = Decision::default();
        let variant: EventVariant = match command {
            Command::Begin { connection_id, target, .. }
                if server.attempt_ids.contains(&attempt_id(&connection_id, target.attempt)) =>
            {
                return Ok(decision);
            }
            Command::Begin { connection_id, target, force, deadline } => {
                let attempt = ServerAttempt {
                    id: attempt_id(&connection_id, target.attempt),
                    connection_id,
                    number: target.attempt,
                    force,
                    deadline: deadline.map(runstead_proto::time::timestamp),
                    ..self.staged(target, context)?
                };
                begin(&mut server, attempt, context)
            }
            Command::Advance(id, step) => {
                let attempt =
                    self.attempt(&id).ok_or_else(|| wrong_state("a newer attempt has taken its place"))?;
                advance(&mut server, attempt.clone(), step)
            }
            Command::CallBack { state_sha256, outcome } => {
                let attempt = self.awaiting(&state_sha256, context.now)?.clone();
                server.attempt = Some(called_back(attempt, outcome));
                Happened::CalledBack
            }
            Command::End { attempt_id } => {
                server.attempt.take_if(|attempt| attempt.id == attempt_id);
                Happened::AttemptEnded
            }
            Command::List { revision, .. } if revision != server.revision => return Ok(decision),
            Command::List { protocol_version, tools: Ok(tools), .. } => {
                let listing = set_tools(&mut server, tools, &protocol_version);
                if server != self.0 {
                    decision.blobs.push(listing);
                }
                Happened::ToolsListed
            }
            Command::List { tools: Err(error), .. } => {
                prefix(&error, LABEL_BYTES).clone_into(&mut server.discovery_error);
                Happened::ToolsListed
            }
            Command::Refresh { from, .. } if from != server.grant_id => return Ok(decision),
            Command::Refresh { to, .. } => replace_grant(&mut server, to),
            Command::Disable(_) | Command::Disconnect(_) if server.config.is_none() => {
                return Err(not_installed(profile, name));
            }
            Command::Disable(_) => {
                context.caller.require_person("disable a server")?;
                server.set_status(ServerStatus::Disabled);
                server.attempt = None;
                server.revision += 1;
                decision = decision
                    .replying(&DisableServerResponse { receipt: None, server: Some(server.clone()) })?;
                Happened::Disabled
            }
            Command::Disconnect(_) => {
                context.caller.require_person("disconnect a server")?;
                let Server { name, profile, attempt_ids, revision, .. } = server;
                server = Server { name, profile, attempt_ids, revision: revision + 1, ..Server::default() };
                Happened::Disconnected
            }
        };
        if server != self.0 {
            let event = ServerEvent { kind: Some(variant(ServerChanged {})), server: Some(server) };
            decision.emit(Event { kind: Some(event::Kind::Server(Box::new(event))), text: String::new() });
        }
        Ok(decision)
    }

    /// The setup that an attempt at this target tries.
    fn staged(&self, target: Target, context: &Context) -> Result<ServerAttempt> {
        let (profile, name) = profile_and_name(context.stream);
        let (config, values) = if target.action() == ConnectionAction::Install {
            let entry = context.settings.catalog_entry(name)?;
            if catalog::config_sha256(catalog::config_of(entry)?) != target.config_sha256 {
                return Err(wrong_state(
                    "its entry in the catalog has changed since this card was made; ask again",
                ));
            }
            let mut values = catalog::known_values(entry, &self.0, profile);
            values.extend(target.values);
            (entry.config.clone(), values)
        } else if target.action() == ConnectionAction::Authorize && self.0.status() == ServerStatus::Disabled
        {
            return Err(super::disabled(name));
        } else {
            (Some(self.0.config.clone().ok_or_else(|| not_installed(profile, name))?), self.0.values.clone())
        };
        Ok(ServerAttempt {
            action: target.action,
            seq: context.seq + 1,
            stage: AttemptStage::Connecting.into(),
            config,
            values,
            ..ServerAttempt::default()
        })
    }
}

/// Makes this the server's current attempt, and remembers its id.
fn begin(server: &mut Server, attempt: ServerAttempt, context: &Context) -> EventVariant {
    let (profile, name) = profile_and_name(context.stream);
    server.profile = profile.to_owned();
    server.name = name.to_owned();
    server.attempt_ids.insert(0, attempt.id.clone());
    server.attempt_ids.truncate(REMEMBERED_ATTEMPTS);
    server.attempt = Some(attempt);
    Happened::AttemptBegan
}

/// Stores the vault's id of a refreshed OAuth grant. `None` means that the old grant was rejected, and the
/// server needs a new login.
fn replace_grant(server: &mut Server, grant_id: Option<String>) -> EventVariant {
    if let Some(grant_id) = grant_id {
        server.grant_id = grant_id;
        return Happened::GrantRefreshed;
    }
    server.grant_id.clear();
    if server.status() == ServerStatus::Enabled {
        server.set_status(ServerStatus::LoginRequired);
    }
    Happened::GrantRejected
}

/// The attempt after its OAuth callback, which brought an authorisation code or an error. The code is in the
/// vault, and `outcome` has its id.
fn called_back(mut attempt: ServerAttempt, outcome: Result<String, String>) -> ServerAttempt {
    attempt.set_stage(AttemptStage::Redeeming);
    match outcome {
        Ok(code_id) => ServerAttempt { code_id, connect_url: String::new(), ..attempt },
        Err(error) => ServerAttempt { error: prefix(&error, LABEL_BYTES).to_owned(), ..attempt },
    }
}

/// Points the server at a new list of its tools, and returns the blob that holds the list.
fn set_tools(server: &mut Server, tools: Vec<Tool>, protocol_version: &str) -> Blob {
    server.discovery_error.clear();
    server.tool_count = tools.len() as u32;
    prefix(protocol_version, LABEL_BYTES).clone_into(&mut server.protocol_version);
    let blob = Blob::new(ToolListing { tools }.encode_to_vec());
    server.tools = Some(blob.reference());
    blob
}

/// Takes the attempt to its next stage. Committing makes what it has staged the server's own.
fn advance(server: &mut Server, attempt: ServerAttempt, step: Step) -> EventVariant {
    let (attempt, variant): (_, EventVariant) = match step {
        Step::AwaitLogin { login_id, state_sha256, connect_url } => {
            let stage = AttemptStage::AwaitingLogin.into();
            (ServerAttempt { stage, login_id, state_sha256, connect_url, ..attempt }, Happened::LoginAwaited)
        }
        Step::Stage { grant_id } => (
            ServerAttempt { stage: AttemptStage::Verifying.into(), grant_id, ..attempt },
            Happened::GrantStaged,
        ),
        Step::Commit { keeps_grant } => {
            if !keeps_grant {
                server.grant_id.clone_from(&attempt.grant_id);
            }
            server.config = attempt.config.clone();
            server.values = attempt.values.clone();
            server.revision += 1;
            server.tools = None;
            server.tool_count = 0;
            server.set_status(ServerStatus::Enabled);
            (ServerAttempt { stage: AttemptStage::Committed.into(), ..attempt }, Happened::Committed)
        }
    };
    server.attempt = Some(attempt);
    variant
}
