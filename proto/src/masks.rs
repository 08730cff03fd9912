//! Masking the values that a command was given, in what it prints.

use std::{cmp::Reverse, ffi::OsStr, path::Path};

use crate::secrets::forms;

/// A shorter value is more likely a word or a number than a secret.
const LEAST_BYTES: usize = 8;
const PUBLIC_NAMES: [&str; 15] = [
    "PATH",
    "HOME",
    "PWD",
    "OLDPWD",
    "USER",
    "LOGNAME",
    "HOSTNAME",
    "SHELL",
    "TERM",
    "COLORTERM",
    "TERM_PROGRAM",
    "TZ",
    "LANG",
    "LANGUAGE",
    "DEBIAN_FRONTEND",
];
const PUBLIC_PREFIXES: [&str; 2] = ["LC_", "XDG_"];
/// How each marker but a token's begins.
pub const MARKER_START: &str = "[secret";

#[derive(Clone)]
struct Mask {
    value: String,
    marker: String,
}

#[derive(Clone, Default)]
pub struct Masks(Vec<Mask>);

fn is_public(name: &str, value: &str) -> bool {
    let is_existing_path = |path: &str| path.starts_with('/') && Path::new(path).exists();
    PUBLIC_NAMES.contains(&name)
        || PUBLIC_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || value.split(':').filter(|path| !path.is_empty()).all(is_existing_path)
}

/// A program that cannot connect often prints the parts of its URL.
fn password_in(url: &str) -> Option<&str> {
    let (_, rest) = url.split_once("://")?;
    let (credentials, _) = rest.rsplit_once('@')?;
    Some(credentials.split_once(':')?.1)
}

impl Masks {
    /// Of two markers for one value, the earlier stands.
    pub fn add(&mut self, secret: &str, marker: &str) {
        let secret = secret.trim();
        if secret.len() < LEAST_BYTES {
            return;
        }
        for value in forms(secret) {
            if value.len() >= LEAST_BYTES && self.0.iter().all(|mask| mask.value != value) {
                self.0.push(Mask { value, marker: marker.to_owned() });
            }
        }
    }

    /// Each is masked as `[secret:NAME]`, unless it is plainly public or is named in `exempt`.
    pub fn add_variables(
        &mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
        exempt: &[String],
    ) {
        for (name, value) in variables {
            let name = name.as_ref().to_string_lossy();
            let value = value.as_ref().to_string_lossy();
            if is_public(&name, &value) || exempt.iter().any(|exempt| *exempt == name) {
                continue;
            }
            let marker = format!("{MARKER_START}:{name}]");
            self.add(&value, &marker);
            if let Some(password) = password_in(&value) {
                self.add(password, &marker);
            }
        }
    }

    pub fn apply(&self, text: &str) -> String {
        self.take(&mut text.to_owned(), true)
    }

    /// Takes the text with its secrets masked. Unless it is the last, an end that may be the start of a
    /// secret is left for the next time.
    pub fn take(&self, unsent: &mut String, is_last: bool) -> String {
        let undecided_from = if is_last { unsent.len() } else { self.start_of_unfinished_secret(unsent) };
        let mut found = Vec::new();
        for mask in &self.0 {
            found.extend(unsent.match_indices(&mask.value).map(|(start, _)| (start, mask)));
        }
        found.sort_by_key(|(start, mask)| (*start, Reverse(mask.value.len())));
        let mut masked = String::new();
        let mut taken_bytes = 0;
        for (start, mask) in found {
            let end = start + mask.value.len();
            if start >= undecided_from || end <= taken_bytes {
                continue;
            }
            masked += &unsent[taken_bytes..start.max(taken_bytes)];
            masked += &mask.marker;
            taken_bytes = end;
        }
        let end = undecided_from.max(taken_bytes);
        masked += &unsent[taken_bytes..end];
        unsent.drain(..end);
        masked
    }

    fn start_of_unfinished_secret(&self, text: &str) -> usize {
        let starts = self.0.iter().flat_map(|mask| {
            let value = &mask.value;
            value.char_indices().map(|(length, _)| &value[..length])
        });
        let longest = starts.filter(|start| text.ends_with(start)).map(str::len).max();
        text.len() - longest.unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::Masks;

    #[test]
    fn a_secret_is_masked_wherever_the_reads_split_it() {
        let mut masks = Masks::default();
        masks.add_variables([("SHORT", "rsr_secret"), ("LONG", "rsr_secret_and_more")], &[]);
        let whole = "é rs rsr_secret rsr_secret_and_more rsr_sec";
        for (split, _) in whole.char_indices() {
            let mut unsent = whole[..split].to_owned();
            let first = masks.take(&mut unsent, false);
            unsent += &whole[split..];
            let second = masks.take(&mut unsent, true);
            assert_eq!(first + &second, "é rs [secret:SHORT] [secret:LONG] rsr_sec");
        }
    }

    #[test]
    fn a_urls_password_is_masked_alone_and_public_values_are_not() {
        let variables = [
            ("DATABASE_URL", "postgres://app:hunter2hunter2@db/app"),
            ("LC_TIME", "en_GB.UTF-8"),
            ("FOLDERS", "/usr/bin:/usr/lib"),
            ("STAGE", "production"),
            ("SMALL", "1234567"),
        ];
        let mut masks = Masks::default();
        masks.add_variables(variables, &["STAGE".to_owned()]);
        let public = "en_GB.UTF-8 /usr/bin:/usr/lib production 1234567";
        assert_eq!(masks.apply(public), public);
        assert_eq!(masks.apply("wrong password hunter2hunter2"), "wrong password [secret:DATABASE_URL]");
    }
}
