//! Finding the credentials in a server's configuration, so that they go to the vault and not to the log.
//! Each is replaced by a reference, `${NAME}`, to a setup field of that name.

use std::sync::LazyLock;

use regex::Regex;
use runstead_proto::{
    limits::KIB,
    secrets::{self, pattern, replace},
    v1::*,
};

use super::{OWN_VARIABLES, fill, is_field_name, strings_of};

const FIELDS: usize = 32;
const ENTRY_BYTES: usize = 8 * KIB;
const SECRET_BYTES: usize = 16 * KIB;
/// The endings of header names whose values are not credentials. Any other header's value is taken for one.
const PLAIN_HEADERS: [&str; 4] = ["accept", "content-type", "user-agent", "version"];

/// The names of variables, flags and fields whose values are taken for secrets.
static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)key|token|secret|passw|pgpass|credential|cookie|signature|(^|[_-])(auth|authorization|pass|pwd|pat|sig|dsn)($|[_-])",
    )
});
/// Names that look like a secret's, but say where one is kept or how many there may be.
static SETTING_NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)(file|path|dir|credentials|tokens|limit|count|ttl|timeout)$"));
/// What examples have in place of a secret. It becomes a field with no value.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(<.*>|\$[A-Z][A-Z_0-9]*|\.\.\.|(?i:(\w+[-_])?x{3,}|your[-_ ].*|.*[-_ ]here|change_?me|replace[-_ ].*))$",
    )
});
static RANDOM: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?<v>[A-Za-z0-9_+=-]{20,})"));

/// Whether the text looks like a generated key. Such a key often switches between digits and other
/// characters, and words and version numbers seldom do.
fn looks_random(text: &str) -> bool {
    let switches =
        text.as_bytes().windows(2).filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit());
    switches.count() >= 5
}

fn has_secret(text: &str) -> bool {
    secrets::mask(text) != text
}

/// How much of a text is secret, as far as its label or its place tells.
#[derive(Clone, Copy, PartialEq)]
enum Secrecy {
    /// The whole value is a credential, such as that of `--token`.
    Whole,
    /// Only the parts that look like credentials are taken out.
    Unknown,
}

/// Collects an entry's setup fields as its configuration is scanned.
struct Extractor {
    fields: Vec<SetupField>,
    /// The credentials that were taken out of the text, each with the name of its field.
    literals: Vec<(String, String)>,
}

impl Extractor {
    /// Makes a field for a credential, named after its label, and returns the reference that replaces it.
    fn take(&mut self, label: &str, secret: &str) -> Option<String> {
        if secret.is_empty() || secret.contains("${") || self.fields.len() > FIELDS {
            return None;
        }
        let label = runstead_proto::prefix(label.trim_start_matches('-'), 64)
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_")
            .to_uppercase();
        let label = if is_field_name(&label) { label } else { "SECRET".to_owned() };
        let mut name = label.clone();
        let mut number = 1;
        while self.fields.iter().any(|field| field.name == name) {
            number += 1;
            name = format!("{label}_{number}");
        }
        self.fields.push(SetupField {
            name: name.clone(),
            required: true,
            secret: true,
            ..SetupField::default()
        });
        if !PLACEHOLDER.is_match(secret) {
            self.literals.push((name.clone(), secret.to_owned()));
        }
        Some(format!("${{{name}}}"))
    }

    /// Replaces the credentials in a text with references to new fields, which are named after `label`.
    fn scan(&mut self, label: &str, secrecy: Secrecy, text: &mut String) {
        let is_path = text.starts_with(['/', '.']);
        let is_setting = ["true", "false", "0", "1"].contains(&text.as_str())
            || (SETTING_NAME.is_match(label) && (is_path || text.parse::<u32>().is_ok()));
        let scheme = ["Bearer ", "Basic ", "Token "]
            .into_iter()
            .find(|scheme| text.starts_with(scheme))
            .unwrap_or_default();
        if secrecy == Secrecy::Whole
            && !is_setting
            && let Some(reference) = self.take(label, &text[scheme.len()..])
        {
            *text = format!("{scheme}{reference}");
            return;
        }
        *text = secrets::replace_written(text, &mut |secret| self.take(label, secret));
        if !is_path && !text.contains("${") {
            *text = replace(text, &RANDOM, &mut |secret| {
                if looks_random(secret) { self.take(label, secret) } else { None }
            });
        }
    }

    /// Makes a field for a reference that the file wrote as `VAR`, `env:VAR`, `input:VAR` or `VAR:-DEFAULT`
    /// between `${` and `}`, and returns it in the form `${VAR}`.
    fn declare(&mut self, inner: &str) -> Option<String> {
        let inner = ["env:", "input:"].iter().find_map(|space| inner.strip_prefix(space)).unwrap_or(inner);
        let (name, default) =
            inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)));
        let name = name.replace('-', "_");
        if !is_field_name(&name) {
            return None;
        }
        let name = if name == "userHome" { "HOME".to_owned() } else { name };
        if !OWN_VARIABLES.contains(&&*name)
            && self.fields.len() <= FIELDS
            && self.fields.iter().all(|field| field.name != name)
        {
            let required = default != Some("");
            let secret = match default {
                Some(default) => SECRET_NAME.is_match(&name) || has_secret(default),
                None => name != "workspaceFolder",
            };
            self.fields.push(SetupField {
                name: name.clone(),
                required,
                secret,
                default_value: default.unwrap_or_default().to_owned(),
                ..SetupField::default()
            });
        }
        Some(format!("${{{name}}}"))
    }

    /// Replaces the credentials in the arguments that follow a command's program.
    fn scan_arguments(&mut self, command: &mut [String]) {
        // The previous argument, if it was a flag such as `--token` that a secret follows.
        let mut flag = String::new();
        for word in command.iter_mut().skip(1) {
            // An argument can carry its own label, as `--token=VALUE` and `X-API-Key: VALUE` do.
            let is_label = |name: &str| SECRET_NAME.is_match(name) && !name.contains(['/', ' ', '$']);
            match word.find(['=', ':']) {
                Some(end) if flag.is_empty() && is_label(&word[..end]) => {
                    let mut value = word[end + 1..].trim_start().to_owned();
                    let start = word.len() - value.len();
                    self.scan(&word[..end], Secrecy::Whole, &mut value);
                    word.replace_range(start.., &value);
                }
                _ if flag.is_empty() || word.starts_with('-') => self.scan("secret", Secrecy::Unknown, word),
                _ => self.scan(&flag, Secrecy::Whole, word),
            }
            let is_secret_flag = word.starts_with('-') && !word.contains('=') && SECRET_NAME.is_match(word);
            flag = if is_secret_flag { word.clone() } else { String::new() };
        }
    }
}

/// The entry with a field for each reference and each credential, and those credentials by field.
pub(super) fn extract(mut entry: CatalogEntry) -> Result<(CatalogEntry, Vec<(String, String)>), String> {
    let mut extractor = Extractor { fields: std::mem::take(&mut entry.fields), literals: Vec::new() };
    let config = entry.config.get_or_insert_default();
    for text in strings_of(config) {
        let with_home = text.strip_prefix("~/").map(|rest| format!("${{HOME}}/{rest}"));
        *text = fill(with_home.as_ref().unwrap_or(text), |inner| extractor.declare(inner));
    }
    for field in extractor.fields.iter_mut().filter(|field| field.secret && !field.default_value.is_empty()) {
        extractor.literals.push((field.name.clone(), std::mem::take(&mut field.default_value)));
    }
    for (name, text) in &mut config.env {
        let secrecy = if SECRET_NAME.is_match(name) { Secrecy::Whole } else { Secrecy::Unknown };
        extractor.scan(name, secrecy, text);
    }
    for (name, text) in &mut config.headers {
        let is_plain = PLAIN_HEADERS.iter().any(|plain| name.to_lowercase().ends_with(plain));
        let secrecy = if is_plain { Secrecy::Unknown } else { Secrecy::Whole };
        extractor.scan(name, secrecy, text);
    }
    if let Some(oauth) = &mut config.oauth {
        extractor.scan("client_secret", Secrecy::Whole, &mut oauth.client_secret);
    }
    extractor.scan("url_secret", Secrecy::Unknown, &mut config.url);
    extractor.scan_arguments(&mut config.command);
    entry.fields = extractor.fields;
    if entry.fields.len() > FIELDS {
        return Err(format!("it has more than {FIELDS} values to set up"));
    }
    if prost::Message::encoded_len(&entry) > ENTRY_BYTES {
        return Err("it is over the limit of 8 KiB".to_owned());
    }
    if extractor.literals.iter().any(|(_, secret)| secret.len() > SECRET_BYTES) {
        return Err("a credential is over the limit of 16 KiB".to_owned());
    }
    Ok((entry, extractor.literals))
}
