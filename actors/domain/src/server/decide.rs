use prost::Message as _;
use runstead_proto::{
    Result,
    blob::Blob,
    prefix,
    v1::{server_event::Kind as Happened, *},
};

use super::{Command, ServerState, Step, attempt_id, not_installed, owner};
use crate::{Context, Decision, catalog, validate::LABEL_BYTES, wrong_state};

const REMEMBERED_ATTEMPTS: usize = 16;

type Happening = fn(ServerChanged) -> Happened;

impl ServerState {
    pub(super) fn decision_for(&self, command: Command, context: &Context) -> Result<Decision> {
        let ((profile, name), mut server, mut decision) =
            (owner(context.stream), self.0.clone(), Decision::default());
        let happening: Happening = match command {
            Command::Begin { connection_id, target, .. }
                if server.attempt_ids.contains(&attempt_id(&connection_id, target.attempt)) =>
            {
                return Ok(decision);
            }
            Command::Begin { connection_id, target, force, deadline } => {
                let (id, number) = (attempt_id(&connection_id, target.attempt), target.attempt);
                server.attempt_ids.insert(0, id.clone());
                server.attempt_ids.truncate(REMEMBERED_ATTEMPTS);
                server.attempt = Some(ServerAttempt {
                    id,
                    connection_id,
                    number,
                    force,
                    deadline: deadline.map(runstead_proto::time::timestamp),
                    ..self.staged(target, context)?
                });
                (server.profile, server.name) = (profile.to_owned(), name.to_owned());
                Happened::AttemptBegan
            }
            Command::Advance(id, step) => {
                let attempt =
                    self.attempt(&id).ok_or_else(|| wrong_state("a newer attempt has taken its place"))?;
                advance(&mut server, attempt.clone(), step)
            }
            Command::CallBack { state_sha256, outcome } => {
                let attempt = ServerAttempt {
                    stage: AttemptStage::Redeeming.into(),
                    ..self.awaiting(&state_sha256, context.now)?.clone()
                };
                server.attempt = Some(match outcome {
                    Ok(code_id) => ServerAttempt { code_id, connect_url: String::new(), ..attempt },
                    Err(error) => ServerAttempt { error: prefix(&error, LABEL_BYTES).to_owned(), ..attempt },
                });
                Happened::CalledBack
            }
            Command::End { attempt_id } => {
                server.attempt.take_if(|attempt| attempt.id == attempt_id);
                Happened::AttemptEnded
            }
            Command::List { revision, .. } if revision != server.revision => return Ok(decision),
            Command::List { protocol_version, tools, .. } => {
                server.discovery_error = tools
                    .as_ref()
                    .err()
                    .map(|error| prefix(error, LABEL_BYTES).to_owned())
                    .unwrap_or_default();
                if let Ok(tools) = tools {
                    let (count, blob) =
                        (tools.len() as u32, Blob::new(ToolListing { tools }.encode_to_vec()));
                    (server.tools, server.tool_count) = (Some(blob.reference()), count);
                    prefix(&protocol_version, LABEL_BYTES).clone_into(&mut server.protocol_version);
                    decision.blobs.extend((server != self.0).then_some(blob));
                }
                Happened::ToolsListed
            }
            Command::Refresh { from, .. } if from != server.grant_id => return Ok(decision),
            Command::Refresh { to: Some(grant_id), .. } => {
                server.grant_id = grant_id;
                Happened::GrantRefreshed
            }
            Command::Refresh { to: None, .. } => {
                server.grant_id.clear();
                if server.status() == ServerStatus::Enabled {
                    server.set_status(ServerStatus::LoginRequired);
                }
                Happened::GrantRejected
            }
            Command::Disable(_) | Command::Disconnect(_) if server.config.is_none() => {
                return Err(not_installed(profile, name));
            }
            Command::Disable(_) => {
                context.caller.require_person("disable a server")?;
                server = Server {
                    status: ServerStatus::Disabled.into(),
                    attempt: None,
                    revision: server.revision + 1,
                    ..server
                };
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
            let event = ServerEvent { kind: Some(happening(ServerChanged {})), server: Some(server) };
            decision.emit(Event { kind: Some(event::Kind::Server(Box::new(event))), text: String::new() });
        }
        Ok(decision)
    }

    /// The setup that an attempt at this target tries.
    fn staged(&self, target: Target, context: &Context) -> Result<ServerAttempt> {
        let (profile, name) = owner(context.stream);
        let (config, values) = if target.action() == ConnectionAction::Install {
            let entry = context.settings.catalog_entry(name)?;
            if catalog::config_sha256(entry) != target.config_sha256 {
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
        let (action, seq, stage) = (target.action, context.seq + 1, AttemptStage::Connecting.into());
        Ok(ServerAttempt { action, seq, stage, config, values, ..ServerAttempt::default() })
    }
}

fn advance(server: &mut Server, attempt: ServerAttempt, step: Step) -> Happening {
    let (attempt, happening): (_, Happening) = match step {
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
            (server.config, server.values) = (attempt.config.clone(), attempt.values.clone());
            (server.revision, server.tools, server.tool_count) = (server.revision + 1, None, 0);
            server.set_status(ServerStatus::Enabled);
            (ServerAttempt { stage: AttemptStage::Committed.into(), ..attempt }, Happened::Committed)
        }
    };
    server.attempt = Some(attempt);
    happening
}
