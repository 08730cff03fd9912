//! Checking a request to connect servers or apps, and building the connection operation that it asks for.

use runstead_proto::{
    CONNECTORS_SERVER, Result,
    time::{Micros, timestamp},
    v1::*,
};

use crate::{Context, catalog, server, settings::Setting, validate};

const TARGETS: usize = 16;

/// Checks a request, and builds the operation to open. `session` is the one that the request names, and
/// `installed` returns the profile's servers by name.
pub fn prepare(
    request: &OpenConnectionRequest,
    profile: &str,
    session: Option<&Session>,
    installed: impl Fn(&str) -> Server,
    context: &Context,
) -> Result<Connection> {
    validate::count("targets", request.targets.len(), TARGETS)?;
    validate::labels([("tool_call_id", &request.tool_call_id)])?;
    let mut targets = Vec::<Target>::new();
    for spec in &request.targets {
        let target = target(spec, profile, &installed, context)?;
        let is_service = |one: &Target, other: &Target| {
            one.name == CONNECTORS_SERVER && other.kind() == TargetKind::Connector
        };
        if targets.iter().any(|other| {
            other.name == target.name || is_service(other, &target) || is_service(&target, other)
        }) {
            return Err(Error::invalid(format!(
                "{} is named twice, or with the service that it needs",
                target.name
            ))
            .with_value(target.name));
        }
        targets.push(target);
    }
    if targets.is_empty() {
        return Err(Error::invalid("name at least one thing to connect"));
    }
    let timeout_micros = Micros::from(context.settings.duration_ms(Setting::CONNECTION_TIMEOUT)) * 1000;
    Ok(Connection {
        id: context.stream.id().to_owned(),
        status: ConnectionStatus::Open.into(),
        profile: profile.to_owned(),
        session_id: match session {
            Some(session) if !request.no_card => session.id.clone(),
            _ => String::new(),
        },
        tool_call_id: request.tool_call_id.clone(),
        task: session
            .and_then(|session| session.task.clone())
            .or_else(|| context.caller.run().map(|run| run.task.clone())),
        opened_by: Some(context.caller.author.clone()),
        no_card: request.no_card,
        force: request.force,
        created_at: Some(timestamp(context.now)),
        deadline: Some(timestamp(context.now + timeout_micros)),
        targets,
        ..Connection::default()
    })
}

/// The target, which is one server or app to connect, that a spec asks for. Installing and enabling wait for
/// a person's approval, and the other actions begin their first attempt at once.
fn target(
    spec: &TargetSpec,
    profile: &str,
    installed: impl Fn(&str) -> Server,
    context: &Context,
) -> Result<Target> {
    let name = spec.name.trim().to_lowercase();
    let action = validate::known("action", spec.action)?;
    catalog::check_name(&name)?;
    let config_of = |name: &str| installed(name).config.ok_or_else(|| server::not_installed(profile, name));
    let waiting = Target {
        name: name.clone(),
        kind: TargetKind::Mcp.into(),
        action: spec.action,
        state: TargetState::Pending.into(),
        ..Target::default()
    };
    let begun = Target { attempt: 1, attempt_seq: 1, ..waiting.clone() };
    Ok(match action {
        ConnectionAction::Unspecified => {
            return Err(Error::invalid(format!("say what is to be done with {name}")));
        }
        ConnectionAction::Install => {
            let entry = context.settings.catalog_entry(&name)?;
            let known = catalog::known_values(entry, &installed(&name), profile);
            let mut fields = entry.fields.clone();
            for field in &mut fields {
                match known.get(&field.name).and_then(|value| value.kind.clone()) {
                    Some(setup_value::Kind::Text(text)) => field.default_value = text,
                    secret => field.is_set = secret.is_some(),
                }
            }
            let config = catalog::config_of(entry)?;
            Target {
                summary: catalog::summary(config),
                config_sha256: catalog::config_sha256(config),
                instructions: entry.instructions.clone(),
                fields,
                ..waiting
            }
        }
        ConnectionAction::Enable => Target { summary: catalog::summary(&config_of(&name)?), ..waiting },
        ConnectionAction::Authorize if installed(&name).status() == ServerStatus::Disabled => {
            return Err(server::disabled(&name));
        }
        ConnectionAction::Authorize => match config_of(&name)? {
            config if config.transport() == ServerTransport::Http => {
                Target { summary: catalog::summary(&config), ..begun }
            }
            _ => {
                return Err(Error::invalid(format!(
                    "{name} has no login; to give it other values, install it again"
                ))
                .with_value(name));
            }
        },
        ConnectionAction::Connect | ConnectionAction::Reconnect => {
            config_of(CONNECTORS_SERVER)?;
            Target { kind: TargetKind::Connector.into(), ..begun }
        }
    })
}
