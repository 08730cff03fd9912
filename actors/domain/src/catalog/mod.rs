//! The catalog of MCP servers that can be installed: reading the files that describe them, and filling in
//! their setup values.

mod credentials;
mod entry;
mod parse;

use std::{collections::BTreeMap, sync::LazyLock};

pub use parse::{Parsed, parse};
use runstead_proto::{Result, blob::sha256, v1::*};

/// The limit on a server's name. A tool's full name is `mcp__SERVER__TOOL`, perhaps with a hash, and
/// this leaves room in it for the tool's own name.
const NAME_BYTES: usize = 40;
/// References that stand for the gateway's own variables, and are not fields.
pub const OWN_VARIABLES: [&str; 3] = ["HOME", "USER", "PATH"];

pub fn built_in() -> &'static [CatalogEntry] {
    static ENTRIES: LazyLock<Vec<CatalogEntry>> = LazyLock::new(|| {
        let entries = parse(include_str!("built_in.yaml")).expect("a test parses this file").entries;
        entries.into_iter().map(|(entry, _)| CatalogEntry { built_in: true, ..entry }).collect()
    });
    &ENTRIES
}

pub fn check_name(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if name.len() <= NAME_BYTES
        && name.contains(is_plain)
        && name.chars().all(|c| is_plain(c) || "-_".contains(c))
    {
        return Ok(());
    }
    let message = format!(
        "{name:?} cannot name a server or an app; use up to {NAME_BYTES} lower-case letters, digits, - and _"
    );
    Err(Error::invalid(message).with_value(name))
}

/// One line for a person who is to approve a server, with all that decides what it runs or reaches.
pub fn summary(config: &ServerConfig) -> String {
    let quoted = |word: &String| {
        if word.is_empty() || word.contains([' ', '"', '\n']) { format!("{word:?}") } else { word.clone() }
    };
    let place = if config.command.is_empty() {
        config.url.clone()
    } else {
        config.command.iter().map(quoted).collect::<Vec<_>>().join(" ")
    };
    let mut extras = Vec::new();
    if !config.cwd.is_empty() {
        extras.push(format!("in {}", config.cwd));
    }
    extras.extend(config.env.iter().map(|(name, value)| format!("{name}={}", quoted(value))));
    extras.extend(config.headers.iter().map(|(name, value)| format!("{name}: {value}")));
    if extras.is_empty() { place } else { format!("{place}  ({})", extras.join(", ")) }
}

pub(crate) fn config_of(entry: &CatalogEntry) -> Result<&ServerConfig> {
    let what = format!("catalog entry {}", entry.name);
    entry.config.as_ref().ok_or_else(|| crate::validate::damaged(&what, "it has no configuration"))
}

/// The hash by which an install makes sure that the configuration is still the one that was approved.
pub(crate) fn config_sha256(config: &ServerConfig) -> String {
    sha256(&prost::Message::encode_to_vec(config))
}

/// The setup values that installing an entry starts from. For each field, that is the newer of the
/// credential in the entry's file and the value that the profile had, or else the field's default.
pub(crate) fn known_values(
    entry: &CatalogEntry,
    installed: &Server,
    profile: &str,
) -> BTreeMap<String, SetupValue> {
    let mut values = BTreeMap::new();
    for field in &entry.fields {
        // A file's credentials belong to the profile that added the file.
        let preset = if entry.preset_profile == profile { entry.presets.get(&field.name) } else { None };
        let saved =
            installed.values.get(&field.name).filter(|saved| saved.secret_id().is_some() == field.secret);
        // The vault's ids rise with time, so the secret with the highest id is the newest.
        let newer = preset.into_iter().chain(saved).max_by_key(|value| value.secret_id());
        if let Some(value) = newer {
            values.insert(field.name.clone(), value.clone());
        } else if !field.default_value.is_empty() {
            let text = setup_value::Kind::Text(field.default_value.clone());
            values.insert(field.name.clone(), SetupValue { kind: Some(text) });
        }
    }
    values
}

/// Every text of a configuration that may have a `${...}` reference in it.
fn strings_of(config: &mut ServerConfig) -> impl Iterator<Item = &mut String> {
    let oauth = config
        .oauth
        .iter_mut()
        .flat_map(|own| [&mut own.client_id, &mut own.client_secret, &mut own.redirect_uri]);
    config
        .command
        .iter_mut()
        .chain(config.env.values_mut())
        .chain([&mut config.url, &mut config.cwd])
        .chain(config.headers.values_mut())
        .chain(oauth)
}

/// Replaces each `${...}` that `value_of` knows, in one pass.
fn fill(text: &str, mut value_of: impl FnMut(&str) -> Option<String>) -> String {
    let mut pieces = text.split("${");
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('}').and_then(|(inner, rest)| Some((value_of(inner)?, rest))) {
            Some((value, rest)) => filled.extend([&*value, rest]),
            None => filled.extend(["${", piece]),
        }
    }
    filled
}

fn is_field_name(name: &str) -> bool {
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_word && (1..=100).contains(&name.len()) && !name.starts_with(|c: char| c.is_ascii_digit())
}

/// The configuration with its values in it. A variable or header that refers to a missing value is left out.
/// Anywhere else, a missing value becomes empty text.
pub fn resolve(config: &ServerConfig, values: &BTreeMap<String, String>) -> ServerConfig {
    let mut config = config.clone();
    let is_missing = |name: &str| is_field_name(name) && !values.contains_key(name);
    // Blanking the missing references changes a text only if it has one.
    let is_complete = |text: &str| fill(text, |name| is_missing(name).then(String::new)) == text;
    for map in [&mut config.env, &mut config.headers] {
        map.retain(|_, text| is_complete(text));
    }
    for text in strings_of(&mut config) {
        *text = fill(text, |name| is_field_name(name).then(|| values.get(name).cloned().unwrap_or_default()));
    }
    config
}

#[cfg(test)]
mod tests;
