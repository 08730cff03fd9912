//! Parsing a JSON or YAML file that describes MCP servers, and finding the servers in it. No message
//! repeats a value from the file, since any may be a secret.

use runstead_proto::{
    Result,
    limits::MIB,
    prefix,
    v1::{CatalogEntry, Error, SetupField},
};
use serde_json::Value;

use super::{credentials, entry};
use crate::validate;

const DEPTH: usize = 64;
const EXPANDED_BYTES: usize = 16 * MIB;
const ENTRIES: usize = 100;
const REMARKS: usize = 200;
const SECTIONS: [&str; 3] = ["mcpServers", "mcp_servers", "servers"];

/// The servers that were found in one file.
#[derive(Default)]
pub struct Parsed {
    /// Each with the credentials that were taken out of it, by field.
    pub entries: Vec<(CatalogEntry, Vec<(String, String)>)>,
    /// Each server that cannot be used, with the reason.
    pub skipped: Vec<String>,
    pub warnings: Vec<String>,
}

/// The error for a syntax mistake, with its line and column if they are known. The parser's own message is
/// left out, because it may quote a secret from the file.
fn malformed(format: &str, place: Option<(usize, usize)>) -> Error {
    let place = place.map(|(line, column)| format!(" at line {line}, column {column}")).unwrap_or_default();
    Error::invalid(format!("the file is not valid {format}{place}"))
}

/// The documents of a file: one if it is JSON, and any number if it is YAML.
fn documents(text: &str) -> Result<Vec<Value>> {
    check_nesting(text)?;
    if text.trim_start().starts_with(['{', '[', '/']) {
        return Ok(vec![json_document(text)?]);
    }
    check_aliases(text)?;
    yaml_serde::Deserializer::from_str(text).take(ENTRIES + 1).map(yaml_document).collect()
}

/// Refuses brackets that are nested deeply enough to exhaust a parser's stack.
fn check_nesting(text: &str) -> Result<()> {
    let mut depth = 0_usize;
    for byte in text.bytes() {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => continue,
        }
        validate::count("levels of nesting", depth, DEPTH)?;
    }
    Ok(())
}

/// Refuses YAML that could expand too far. Each alias is copied, and may stand for most of the file.
fn check_aliases(text: &str) -> Result<()> {
    let starts_alias = |pair: &&[u8]| b" \t\r\n[{,:".contains(&pair[0]) && pair[1] == b'*';
    let alias_count = text.as_bytes().windows(2).filter(starts_alias).count();
    if text.contains('&') && alias_count.saturating_mul(text.len()) > EXPANDED_BYTES {
        return Err(Error::invalid(format!(
            "the file has {alias_count} aliases, which times its size is over the limit of 16 MiB; write some out"
        )));
    }
    Ok(())
}

/// JSON5 is accepted, because editors allow comments and trailing commas in these files.
fn json_document(text: &str) -> Result<Value> {
    json5::from_str(text).map_err(|cause| {
        let is_bad_escape = cause.code() == Some(json5::ErrorCode::InvalidEscapeSequence);
        let format = if is_bad_escape { "JSON, in which a backslash is written twice," } else { "JSON" };
        malformed(format, cause.position().map(|place| (place.line + 1, place.column + 1)))
    })
}

fn yaml_document(document: yaml_serde::Deserializer) -> Result<Value> {
    let mut value = <yaml_serde::Value as serde::Deserialize>::deserialize(document)
        .map_err(|cause| malformed("YAML", cause.location().map(|place| (place.line(), place.column()))))?;
    value.apply_merge().map_err(|_| malformed("YAML", None))?;
    serde_json::to_value(value).map_err(|_| malformed("YAML", None))
}

/// Each server with its name as written, and whether it is a manifest.
fn servers(document: &Value) -> Vec<(&str, &Value, bool)> {
    let section = [document, &document["mcp"]]
        .into_iter()
        .flat_map(|outer| SECTIONS.map(|key| &outer[key]))
        .find_map(Value::as_object);
    let is_server = |value: &Value| value.get("command").or(value.get("url")).is_some();
    match (document, section) {
        (Value::Array(list), _) => list.iter().flat_map(servers).collect(),
        (_, Some(section)) => section.iter().map(|(name, server)| (&**name, server, false)).collect(),
        _ if document.get("manifest_version").is_some() => {
            vec![(document["name"].as_str().unwrap_or_default(), document, true)]
        }
        // The section alone, as a README often has it.
        (Value::Object(all), _) if all.values().all(is_server) => {
            all.iter().map(|(name, server)| (&**name, server, false)).collect()
        }
        _ => Vec::new(),
    }
}

/// Adds a setup field for each `${input:ID}` of the server. VS Code describes those in `inputs`.
fn with_inputs(mut entry: CatalogEntry, server: &Value, documents: &[Value]) -> CatalogEntry {
    let inputs = documents
        .iter()
        .flat_map(|document| [document, &document["mcp"]])
        .filter_map(|outer| outer["inputs"].as_array());
    let written = server.to_string();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    for input in inputs.flatten().take(ENTRIES) {
        let id = text(&input["id"]);
        if !written.contains(&format!("${{input:{id}}}")) {
            continue;
        }
        let name = id.replace('-', "_");
        let prompt = text(&input["description"]);
        let default_value = text(&input["default"]);
        let secret = input["password"].as_bool().unwrap_or(default_value.is_empty());
        if super::is_field_name(&name) && entry.fields.iter().all(|field| field.name != name) {
            entry.fields.push(SetupField {
                name,
                prompt,
                required: true,
                secret,
                default_value,
                is_set: false,
            });
        }
    }
    entry
}

/// Reads every server of a file. It fails only if none can be used.
pub fn parse(text: &str) -> Result<Parsed> {
    validate::size("the file", text, MIB)?;
    // The file comes as a string in a request, and a client may have left its byte-order mark on it.
    let documents = documents(text.trim_start_matches('\u{FEFF}'))?;
    let mut parsed = Parsed::default();
    let servers: Vec<_> = documents.iter().flat_map(servers).collect();
    validate::count("servers in one file", servers.len(), ENTRIES)?;
    for (written, server, is_manifest) in servers {
        let words = written
            .split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c))
            .filter(|word| !word.is_empty());
        let name = words.collect::<Vec<_>>().join("-").to_lowercase();
        let mut remarks = Vec::new();
        if name != written {
            remarks.push(format!("that is its name here, in place of {:?}", prefix(written, 100)));
        }
        let is_taken = parsed.entries.iter().any(|(other, _)| other.name == name);
        let read = match super::check_name(&name) {
            Ok(()) if is_taken => Err("an earlier server has that name".to_owned()),
            Ok(()) => entry::read(&name, server, is_manifest, &mut remarks)
                .map(|entry| with_inputs(entry, server, &documents))
                .and_then(credentials::extract),
            Err(refusal) => Err(refusal.message),
        };
        match read {
            Ok(entry) => {
                parsed.warnings.extend(remarks.iter().map(|remark| format!("{name}: {remark}")));
                parsed.entries.push(entry);
            }
            Err(why) => parsed.skipped.push(format!("{}: {why}", prefix(written, 100))),
        }
    }
    parsed.warnings.truncate(REMARKS);
    match (&parsed.entries[..], &parsed.skipped[..]) {
        ([], []) => Err(Error::invalid(
            "the file has no server; it needs `mcpServers`, `mcp_servers` or `manifest_version`",
        )),
        ([], skipped) => {
            Err(Error::invalid(format!("no server of the file can be used: {}", skipped.join("; "))))
        }
        _ => Ok(parsed),
    }
}
