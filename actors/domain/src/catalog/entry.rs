//! Reading one server of a parsed file into a catalog entry. The server is a member of `mcpServers` or
//! `mcp_servers`, as other programs write them, or a manifest, which is a document with `manifest_version`
//! that describes one server. A key that has no effect in Runstead adds a warning to `remarks`.

use std::collections::BTreeMap;

use runstead_proto::{CONNECTORS_SERVER, v1::*};
use serde_json::Value;

use super::is_field_name;
use crate::validate::DURATION_MS;

/// The error says why the server cannot be used.
type Read<T> = Result<T, String>;

const SERVER_KEYS: [&str; 25] = [
    "type",
    "transport",
    "command",
    "args",
    "env",
    "cwd",
    "url",
    "serverUrl",
    "httpUrl",
    "headers",
    "auth",
    "oauth",
    "protocol",
    "trust",
    "tools",
    "timeout",
    "connect_timeout",
    "idle_timeout_seconds",
    "max_lifetime_seconds",
    "description",
    // These are ignored without a remark: an entry is neither enabled nor pinged, and calls are always
    // parallel.
    "enabled",
    "disabled",
    "keepalive_interval",
    "supports_parallel_tool_calls",
    "version",
];

const MANIFEST_KEYS: [&str; 11] = [
    "manifest_version",
    "name",
    "description",
    "source",
    "connector_slug",
    "post_install",
    "transport",
    "auth",
    "tools",
    "trust",
    "install",
];

fn unknown_keys(written: &Value, known: &[&str]) -> Vec<String> {
    let keys = written
        .as_object()
        .into_iter()
        .flat_map(|object| object.keys())
        .filter(|key| !known.contains(&key.as_str()));
    keys.map(|key| format!("`{}` has no effect here", runstead_proto::prefix(key, 100))).collect()
}

/// Reads `tools` and `trust`. A mistake in `tools` is an error and not a remark, because ignoring it would
/// offer tools that were meant to be left out.
fn restrict(config: &mut ServerConfig, written: &Value, remarks: &mut Vec<String>) -> Read<()> {
    let tools = &written["tools"];
    if !(tools.is_null() || tools.is_object())
        || !unknown_keys(tools, &["include", "exclude", "default_enabled", "resources", "prompts"]).is_empty()
    {
        return Err("`tools` must be a map with `include` or `exclude`".to_owned());
    }
    for key in ["resources", "prompts"] {
        if tools[key] == true {
            remarks.push(format!("`tools.{key}` has no effect here"));
        }
    }
    if tools["include"].as_array().is_some_and(Vec::is_empty) {
        remarks.push("an empty `tools.include` leaves no tool out".to_owned());
    }
    config.include.extend(words(&tools["include"], "tools.include")?);
    config.include.extend(words(&tools["default_enabled"], "tools.default_enabled")?);
    config.exclude.extend(words(&tools["exclude"], "tools.exclude")?);
    config.untrusted |= written["trust"].as_str().is_some_and(|trust| trust != "full");
    Ok(())
}

/// Reads a value as text. Numbers and booleans are accepted, because YAML parses an unquoted `8080` or `true`
/// as one of those.
fn text(value: &Value, key: &str) -> Read<String> {
    match value {
        Value::Null => Ok(String::new()),
        Value::String(text) if text.contains('\0') => Err(format!("`{key}` has a NUL")),
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(format!("`{key}` must be text")),
    }
}

fn list(value: &Value, key: &str) -> Read<Vec<String>> {
    match value {
        Value::Null => Ok(Vec::new()),
        Value::Array(list) => list.iter().map(|each| text(each, key)).collect(),
        _ => Err(format!("`{key}` must be a list")),
    }
}

/// A list, or words in one string.
fn words(value: &Value, key: &str) -> Read<Vec<String>> {
    match value.as_str() {
        Some(text) => Ok(text.split([' ', ',']).filter(|word| !word.is_empty()).map(str::to_owned).collect()),
        None => list(value, key),
    }
}

fn map(value: &Value, key: &str) -> Read<BTreeMap<String, String>> {
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
    };
    match value {
        Value::Null => Ok(BTreeMap::new()),
        Value::Object(all) if all.keys().all(|name| is_name(name)) => {
            all.iter().map(|(name, each)| Ok((name.clone(), text(each, key)?))).collect()
        }
        _ => Err(format!("`{key}` must map plain names to text")),
    }
}

/// Reads a number of seconds. A key that is absent returns 0, which stands for the default.
fn duration_ms(server: &Value, key: &str) -> Read<u32> {
    if server[key].is_null() {
        return Ok(0);
    }
    let seconds = text(&server[key], key)?.parse::<f64>().ok().filter(|seconds| *seconds >= 0.0);
    match seconds.map(|seconds| (seconds * 1000.0) as u32) {
        Some(duration_ms) if duration_ms == 0 || DURATION_MS.contains(&duration_ms) => Ok(duration_ms),
        _ => Err(format!("`{key}` must be seconds, from 0.1 to 30 days' worth")),
    }
}

fn oauth(written: &Value) -> Read<OAuthConfig> {
    let either = |key: &str, other_spelling: &str| {
        let value = if written[key].is_null() { &written[other_spelling] } else { &written[key] };
        text(value, key)
    };
    let port = either("redirect_port", "callbackPort")?;
    let mut config = OAuthConfig {
        client_id: either("client_id", "clientId")?,
        client_secret: either("client_secret", "clientSecret")?,
        client_metadata_url: either("client_metadata_url", "clientMetadataUrl")?,
        scopes: [words(&written["scope"], "scope")?, words(&written["scopes"], "scopes")?].concat(),
        redirect_uri: either("redirect_uri", "redirectUri")?,
    };
    if config.redirect_uri.is_empty() && !port.is_empty() && port != "0" {
        let host = written["redirect_host"].as_str().unwrap_or("127.0.0.1");
        config.redirect_uri = format!("http://{host}:{port}/callback");
    }
    Ok(config)
}

fn transport(name: &str, server: &Value, has_command: bool, has_url: bool) -> Read<ServerTransport> {
    let kind = server["type"].as_str().or(server["transport"].as_str());
    if kind == Some("sse") {
        return Err("the old SSE transport is not supported; use its streamable HTTP address".to_owned());
    }
    if has_command == has_url {
        return Err("it needs a `command` or a `url`, and not both".to_owned());
    }
    let is_connectors = kind == Some("connectors");
    if is_connectors && name != CONNECTORS_SERVER {
        return Err(format!("a service of managed connectors must be named {CONNECTORS_SERVER}"));
    }
    Ok(if has_command {
        ServerTransport::Stdio
    } else if is_connectors {
        ServerTransport::Connectors
    } else {
        ServerTransport::Http
    })
}

fn protocol(server: &Value) -> Read<ProtocolChoice> {
    match server["protocol"].as_str() {
        None | Some("auto") => Ok(ProtocolChoice::Unspecified),
        Some("stateless") => Ok(ProtocolChoice::Stateless),
        Some("legacy") => Ok(ProtocolChoice::Legacy),
        _ => Err("`protocol` must be auto, stateless or legacy".to_owned()),
    }
}

fn config(name: &str, server: &Value, remarks: &mut Vec<String>) -> Read<ServerConfig> {
    server.as_object().ok_or("it must be a map of keys")?;
    remarks.extend(unknown_keys(server, &SERVER_KEYS));
    if server["auth"].is_object() {
        remarks.push("`auth` takes only the word oauth, and has no effect here".to_owned());
    }
    let url = ["url", "serverUrl", "httpUrl"]
        .iter()
        .map(|key| text(&server[key], key))
        .collect::<Read<String>>()?;
    let program = if server["command"].is_array() {
        list(&server["command"], "command")?
    } else {
        vec![text(&server["command"], "command")?]
    };
    let has_command = program.first().is_some_and(|program| !program.is_empty());
    let transport = transport(name, server, has_command, !url.is_empty())?;
    if !(url.is_empty() || url.starts_with("${") || runstead_proto::is_web_link(&url)) {
        return Err("its `url` must begin with http:// or https://, and have no spaces".to_owned());
    }
    let is_stdio = transport == ServerTransport::Stdio;
    let has_oauth = server["auth"] == "oauth" || server["oauth"].is_object();
    let mut config = ServerConfig {
        transport: transport.into(),
        command: if is_stdio { [program, list(&server["args"], "args")?].concat() } else { Vec::new() },
        env: if is_stdio { map(&server["env"], "env")? } else { BTreeMap::new() },
        url,
        headers: map(&server["headers"], "headers")?,
        oauth: if has_oauth && transport == ServerTransport::Http {
            Some(oauth(&server["oauth"])?)
        } else {
            None
        },
        protocol: protocol(server)?.into(),
        timeout_ms: duration_ms(server, "timeout")?,
        connect_timeout_ms: duration_ms(server, "connect_timeout")?,
        idle_timeout_ms: duration_ms(server, "idle_timeout_seconds")?,
        max_lifetime_ms: duration_ms(server, "max_lifetime_seconds")?,
        cwd: if is_stdio { text(&server["cwd"], "cwd")? } else { String::new() },
        ..ServerConfig::default()
    };
    let is_relative = |word: &String| word.starts_with("./") || word.starts_with("../");
    let has_relative_path = config.command.iter().any(is_relative) || is_relative(&config.cwd);
    if has_relative_path && !config.cwd.starts_with(['/', '~', '$']) {
        remarks.push(
            "its relative paths start from the home folder of the gateway's user; give it an absolute `cwd`"
                .to_owned(),
        );
    }
    restrict(&mut config, server, remarks)?;
    Ok(config)
}

fn field(declared: &Value) -> Read<SetupField> {
    let name = declared["name"].as_str().or(declared.as_str()).filter(|name| is_field_name(name));
    Ok(SetupField {
        name: name.ok_or("each of `auth.env` needs a `name` of letters, digits and _")?.to_owned(),
        prompt: text(&declared["prompt"], "prompt")?,
        required: declared["required"] != false,
        secret: declared["secret"] != false,
        default_value: text(&declared["default"], "default")?,
        is_set: false,
    })
}

fn manifest(name: &str, manifest: &Value, remarks: &mut Vec<String>) -> Read<CatalogEntry> {
    if manifest["manifest_version"] != 1 {
        return Err("only `manifest_version: 1` is known".to_owned());
    }
    if !manifest["install"].is_null() {
        return Err(
            "Runstead does not clone or build a server; do that yourself, and give its command".to_owned()
        );
    }
    let auth = &manifest["auth"];
    let mut config = config(name, &manifest["transport"], remarks)?;
    let fields = auth["env"].as_array().into_iter().flatten().map(field).collect::<Read<Vec<_>>>()?;
    remarks.extend(unknown_keys(manifest, &MANIFEST_KEYS));
    restrict(&mut config, manifest, remarks)?;
    let needs_key_header = auth["type"] == "api_key" && config.headers.is_empty();
    if config.transport() == ServerTransport::Stdio {
        for field in &fields {
            config.env.entry(field.name.clone()).or_insert(format!("${{{}}}", field.name));
        }
    } else if auth["type"] == "oauth" {
        let own = config.oauth.insert(oauth(&auth["oauth"])?);
        own.scopes.extend(words(&auth["scopes"], "auth.scopes")?);
    } else if needs_key_header
        && let Some(key) = fields.iter().find(|field| field.secret)
        && !config.url.contains(&format!("${{{}}}", key.name))
    {
        config.headers.insert("Authorization".to_owned(), format!("Bearer ${{{}}}", key.name));
    }
    let source = text(&manifest["source"], "source")?;
    let instructions = text(&manifest["post_install"], "post_install")?;
    Ok(CatalogEntry {
        source,
        instructions: instructions.trim().to_owned(),
        config: Some(config),
        fields,
        ..CatalogEntry::default()
    })
}

/// Reads one server into an entry. Any credentials are still in its configuration.
pub(super) fn read(
    name: &str,
    written: &Value,
    is_manifest: bool,
    remarks: &mut Vec<String>,
) -> Read<CatalogEntry> {
    let entry = if is_manifest {
        manifest(name, written, remarks)?
    } else {
        CatalogEntry { config: Some(config(name, written, remarks)?), ..CatalogEntry::default() }
    };
    Ok(CatalogEntry {
        name: name.to_owned(),
        description: text(&written["description"], "description")?.trim().to_owned(),
        ..entry
    })
}
