//! The catalog of servers: reading the files that describe them, and filling in their setup values.

mod credentials;
mod entry;
mod parse;

use std::{collections::BTreeMap, sync::LazyLock};

pub use credentials::mask_by_pattern;
pub use parse::{Parsed, parse};
use runstead_proto::{Result, prefix, v1::*};

/// With `mcp__`, `__` and a hash, it leaves a tool's own name some room.
const NAME_BYTES: usize = 40;
const SUMMARY_BYTES: usize = 1024;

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

/// The command that a server runs, or the address that it has.
pub fn summary(config: &ServerConfig) -> String {
    prefix(
        &if config.command.is_empty() { config.url.clone() } else { config.command.join(" ") },
        SUMMARY_BYTES,
    )
    .to_owned()
}

/// What installing an entry starts from: its file's credentials, else what the profile had, else the defaults.
pub(crate) fn known_values(
    entry: &CatalogEntry,
    installed: &Server,
    profile: &str,
) -> BTreeMap<String, SetupValue> {
    let known = |field: &SetupField| {
        let preset = entry.presets.get(&field.name).filter(|_| entry.preset_profile == profile);
        let saved =
            installed.values.get(&field.name).filter(|saved| saved.secret_id().is_some() == field.secret);
        let default = SetupValue { kind: Some(setup_value::Kind::Text(field.default_value.clone())) };
        Some((
            field.name.clone(),
            preset.or(saved).cloned().or((!field.default_value.is_empty()).then_some(default))?,
        ))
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
        .chain([&mut config.url])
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
