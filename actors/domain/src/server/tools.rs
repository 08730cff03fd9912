//! Which of an MCP server's tools are offered to agents, and under what names.

use std::collections::HashSet;

use runstead_proto::{
    blob::sha256,
    limits::{KIB, MIB},
    prefix,
    v1::{Error, Reason, ServerConfig, Tool},
};

const NAME_BYTES: usize = 64;
const HASH_DIGITS: usize = 8;
const TOOLS: usize = 2000;
const DESCRIPTION_BYTES: usize = 16 * KIB;
const TOOL_BYTES: usize = 256 * KIB;
const LISTING_BYTES: usize = 16 * MIB;

fn plain(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

/// What the names of a server's tools begin with. It is short enough never to be cut.
pub fn name_prefix(server: &str) -> String {
    format!("mcp__{}__", plain(server))
}

/// Whether any pattern names this tool. People copy either the tool's own name or its full name, which
/// begins with `mcp__`, so both count.
fn matches(patterns: &[String], server: &str, own_name: &str) -> bool {
    let full_name = name_prefix(server) + &plain(own_name);
    patterns.iter().any(|pattern| {
        if pattern == own_name || *pattern == full_name {
            return true;
        }
        let name = if pattern.starts_with("mcp__") { &full_name } else { own_name };
        pattern.contains(['*', '?', '['])
            && globset::Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(name))
    })
}

/// Filters the tools that a server lists, and gives each a full name that is short and unique. They are
/// returned in the order of those names.
pub fn offered(server: &str, config: &ServerConfig, mut listed: Vec<Tool>) -> Result<Vec<Tool>, String> {
    listed.sort_by(|one, other| one.own_name.cmp(&other.own_name));
    listed.dedup_by(|one, other| one.own_name == other.own_name);
    listed.retain(|tool| {
        if config.include.is_empty() {
            !matches(&config.exclude, server, &tool.own_name)
        } else {
            matches(&config.include, server, &tool.own_name)
        }
    });
    let mut taken = HashSet::new();
    let mut size_bytes = 0;
    for tool in &mut listed {
        tool.name = name_prefix(server) + &plain(&tool.own_name);
        if tool.name.len() > NAME_BYTES || !taken.insert(tool.name.clone()) {
            let hash = &sha256(format!("{server}/{}", tool.own_name).as_bytes())[..HASH_DIGITS];
            tool.name = format!("{}_{hash}", prefix(&tool.name, NAME_BYTES - HASH_DIGITS - 1));
        }
        tool.description.truncate(prefix(&tool.description, DESCRIPTION_BYTES).len());
        tool.server = server.to_owned();
        tool.needs_approval = config.untrusted && !tool.read_only;
        size_bytes += prost::Message::encoded_len(tool);
        if prost::Message::encoded_len(tool) > TOOL_BYTES {
            return Err(format!("its tool {} is over the limit of 256 KiB; exclude it", tool.name));
        }
    }
    if listed.len() > TOOLS || size_bytes > LISTING_BYTES {
        return Err(format!(
            "its {} tools are over the limit of {TOOLS}, or of 16 MiB; include fewer",
            listed.len()
        ));
    }
    listed.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(listed)
}

/// The error for a tool that does not exist, with the name that was probably meant.
pub fn unknown(name: &str, known: &[Tool]) -> Error {
    let by_own_name = known
        .iter()
        .find(|tool| tool.own_name == name || tool.name == plain(name))
        .map(|tool| tool.name.as_str());
    match by_own_name.or_else(|| crate::graph::nearest(name, known.iter().map(|tool| tool.name.as_str()))) {
        Some(meant) => {
            Error::new(Reason::NotFound, format!("no tool {name:?}; did you mean {meant}?")).with_value(name)
        }
        None => Error::not_found("tool", name),
    }
}
