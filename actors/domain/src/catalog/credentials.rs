//! Telling the credentials of a file from its other text, to move them into the vault.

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
const PLAIN_HEADERS: [&str; 4] = ["accept", "content-type", "user-agent", "version"];

static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)key|token|secret|passw|pgpass|credential|cookie|signature|(^|[_-])(auth|authorization|pass|pwd|pat|sig|dsn)($|[_-])",
    )
});
/// These say where a secret is, or how many there may be.
static SETTING_NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)(file|path|dir|credentials|tokens|limit|count|ttl|timeout)$"));
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(<.*>|\$[A-Z][A-Z_0-9]*|\.\.\.|(?i:(\w+[-_])?x{3,}|your[-_ ].*|.*[-_ ]here|change_?me|replace[-_ ].*))$",
    )
});
static RANDOM: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?<v>[A-Za-z0-9_+=-]{20,})"));

/// Words have long runs of letters with no digit, and random strings go back and forth.
fn looks_random(text: &str) -> bool {
    let switches =
        text.as_bytes().windows(2).filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit());
    switches.count() >= 5
}

fn has_secret(text: &str) -> bool {
    secrets::mask(text) != text
}

struct Extractor {
    fields: Vec<SetupField>,
    literals: Vec<(String, String)>,
}

impl Extractor {
    /// Gives the reference that takes the credential's place.
    fn take(&mut self, label: &str, secret: &str) -> Option<String> {
        if secret.is_empty() || secret.contains("${") || self.fields.len() > FIELDS {
            return None;
        }
        let label = runstead_proto::prefix(label.trim_start_matches('-'), 64)
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_")
            .to_uppercase();
        let label = if is_field_name(&label) { label } else { "SECRET".to_owned() };
        let names = (1..).map(|number| if number == 1 { label.clone() } else { format!("{label}_{number}") });
        let name = names.into_iter().find(|name| self.fields.iter().all(|field| field.name != *name))?;
        self.fields.push(SetupField {
            name: name.clone(),
            required: true,
            secret: true,
            ..SetupField::default()
        });
        self.literals.extend((!PLACEHOLDER.is_match(secret)).then(|| (name.clone(), secret.to_owned())));
        Some(format!("${{{name}}}"))
    }

    /// Takes all of the text if its label says that it is a secret, and otherwise what looks like one.
    fn scan(&mut self, label: &str, is_secret: bool, text: &mut String) {
        let is_path = text.starts_with(['/', '.']);
        let is_setting = ["true", "false", "0", "1"].contains(&text.as_str())
            || (SETTING_NAME.is_match(label) && (is_path || text.parse::<u32>().is_ok()));
        let scheme = ["Bearer ", "Basic ", "Token "]
            .into_iter()
            .find(|scheme| text.starts_with(scheme))
            .unwrap_or_default();
        if let Some(reference) =
            (is_secret && !is_setting).then(|| self.take(label, &text[scheme.len()..])).flatten()
        {
            *text = format!("{scheme}{reference}");
            return;
        }
        *text = secrets::replace_written(text, &mut |secret| self.take(label, secret));
        if !is_path && !text.contains("${") {
            *text = replace(text, &RANDOM, &mut |secret| {
                looks_random(secret).then(|| self.take(label, secret)).flatten()
            });
        }
    }

    /// Takes `VAR`, `env:VAR`, `input:VAR` or `VAR:-DEFAULT`, and gives the plain reference.
    fn declare(&mut self, inner: &str) -> Option<String> {
        let inner = ["env:", "input:"].iter().find_map(|space| inner.strip_prefix(space)).unwrap_or(inner);
        let (name, default) =
            inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)));
        let name = Some(name.replace('-', "_")).filter(|name| is_field_name(name))?;
        let name = if name == "userHome" { "HOME".to_owned() } else { name };
        if !OWN_VARIABLES.contains(&&*name)
            && self.fields.len() <= FIELDS
            && self.fields.iter().all(|field| field.name != name)
        {
            let (required, secret) = (
                default != Some(""),
                default.map_or(name != "workspaceFolder", |default| {
                    SECRET_NAME.is_match(&name) || has_secret(default)
                }),
            );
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
    config.env.iter_mut().for_each(|(name, text)| extractor.scan(name, SECRET_NAME.is_match(name), text));
    for (name, text) in &mut config.headers {
        extractor.scan(name, !PLAIN_HEADERS.iter().any(|plain| name.to_lowercase().ends_with(plain)), text);
    }
    config.oauth.iter_mut().for_each(|oauth| extractor.scan("client_secret", true, &mut oauth.client_secret));
    extractor.scan("url_secret", false, &mut config.url);
    let mut flag = String::new();
    for word in config.command.iter_mut().skip(1) {
        // As in `--token=VALUE`, or a header after `--header`.
        let is_label = |name: &str| SECRET_NAME.is_match(name) && !name.contains(['/', ' ', '$']);
        match word.find(['=', ':']).filter(|end| is_label(&word[..*end]) && flag.is_empty()) {
            Some(end) => {
                let mut value = word[end + 1..].trim_start().to_owned();
                let start = word.len() - value.len();
                extractor.scan(&word[..end], true, &mut value);
                word.replace_range(start.., &value);
            }
            None if flag.is_empty() || word.starts_with('-') => extractor.scan("secret", false, word),
            None => extractor.scan(&flag, true, word),
        }
        flag = if word.starts_with('-') && !word.contains('=') && SECRET_NAME.is_match(word) {
            word.clone()
        } else {
            String::new()
        };
    }
    entry.fields = extractor.fields;
    match extractor.literals {
        _ if entry.fields.len() > FIELDS => Err(format!("it has more than {FIELDS} values to set up")),
        _ if prost::Message::encoded_len(&entry) > ENTRY_BYTES => {
            Err("it is over the limit of 8 KiB".to_owned())
        }
        literals if literals.iter().any(|(_, secret)| secret.len() > SECRET_BYTES) => {
            Err("a credential is over the limit of 16 KiB".to_owned())
        }
        literals => Ok((entry, literals)),
    }
}
