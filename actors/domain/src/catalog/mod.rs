//! The catalog of servers: reading the files that describe them, and filling in their setup values.

mod credentials;
mod entry;
mod parse;

use std::{collections::BTreeMap, sync::LazyLock};

pub use parse::{Parsed, parse};
use runstead_proto::{Result, blob::sha256, v1::*};

/// With `mcp__`, `__` and a hash, it leaves a tool's own name some room.
const NAME_BYTES: usize = 40;
/// References that stand for the gateway's own variables, and are not fields.
pub const OWN_VARIABLES: [&str; 3] = ["HOME", "USER", "PATH"];

pub fn built_in() -> &'static [CatalogEntry] {
    static ENTRIES: LazyLock<Vec<CatalogEntry>> = LazyLock::new(|| {
        let entries = parse(include_str!("built_in.yaml")).unwrap_or_default().entries;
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

/// All that decides what a server runs or reaches.
pub fn summary(config: &ServerConfig) -> String {
    let quoted = |word: &String| {
        if word.is_empty() || word.contains([' ', '"', '\n']) { format!("{word:?}") } else { word.clone() }
    };
    let place = if config.command.is_empty() {
        config.url.clone()
    } else {
        config.command.iter().map(quoted).collect::<Vec<_>>().join(" ")
    };
    let variables = config.env.iter().map(|(name, value)| format!("{name}={}", quoted(value)));
    let headers = config.headers.iter().map(|(name, value)| format!("{name}: {value}"));
    let extras: Vec<_> = (!config.cwd.is_empty())
        .then(|| format!("in {}", config.cwd))
        .into_iter()
        .chain(variables)
        .chain(headers)
        .collect();
    if extras.is_empty() { place } else { format!("{place}  ({})", extras.join(", ")) }
}

pub(crate) fn config_sha256(entry: &CatalogEntry) -> String {
    sha256(&entry.config.as_ref().map(prost::Message::encode_to_vec).unwrap_or_default())
}

/// What installing an entry starts from: the newer of its file's credential and what the profile
/// had, else the default.
pub(crate) fn known_values(
    entry: &CatalogEntry,
    installed: &Server,
    profile: &str,
) -> BTreeMap<String, SetupValue> {
    let known = |field: &SetupField| {
        let preset = entry.presets.get(&field.name).filter(|_| entry.preset_profile == profile);
        let saved =
            installed.values.get(&field.name).filter(|saved| saved.secret_id().is_some() == field.secret);
        // The vault's ids rise with time.
        let newer = preset.into_iter().chain(saved).max_by_key(|value| value.secret_id());
        let default = SetupValue { kind: Some(setup_value::Kind::Text(field.default_value.clone())) };
        Some((field.name.clone(), newer.cloned().or((!field.default_value.is_empty()).then_some(default))?))
    };
    entry.fields.iter().filter_map(known).collect()
}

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

/// The configuration with its values in it. A variable or header that needs a missing one is left out.
pub fn resolve(config: &ServerConfig, values: &BTreeMap<String, String>) -> ServerConfig {
    let (mut config, is_missing) =
        (config.clone(), |name: &str| is_field_name(name) && !values.contains_key(name));
    for map in [&mut config.env, &mut config.headers] {
        map.retain(|_, text| fill(text, |name| is_missing(name).then(String::new)) == *text);
    }
    for text in strings_of(&mut config) {
        *text = fill(text, |name| is_field_name(name).then(|| values.get(name).cloned().unwrap_or_default()));
    }
    config
}

#[cfg(test)]
mod tests;
