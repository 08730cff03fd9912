//! Replacing known secrets, such as the values of a command's environment variables, with markers in
//! the command's output. The output may arrive in pieces that cut a secret in two.

use std::{cmp::Reverse, ffi::OsStr, path::Path};

use crate::secrets::forms;

/// A shorter value is more likely a word or a number than a secret.
const MIN_SECRET_BYTES: usize = 8;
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
/// How every marker begins, except the one that replaces a Runstead token.
pub const MARKER_START: &str = "[secret";

/// A secret, and the text that replaces it.
#[derive(Clone)]
struct Mask {
    value: String,
    marker: String,
}

/// A set of known secrets, each with the marker that replaces it.
#[derive(Clone, Default)]
pub struct Masks(Vec<Mask>);

/// Whether a variable is plainly no secret: its name is well known, or it lists only existing paths.
fn is_public(name: &str, value: &str) -> bool {
    let is_existing_path = |path: &str| path.starts_with('/') && Path::new(path).exists();
    PUBLIC_NAMES.contains(&name)
        || PUBLIC_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || value.split(':').filter(|path| !path.is_empty()).all(is_existing_path)
}

/// The password in a URL. It is masked by itself too, because a program that cannot connect often
/// prints the parts of its URL apart.
fn password_in(url: &str) -> Option<&str> {
    let (_, rest) = url.split_once("://")?;
    let (credentials, _) = rest.rsplit_once('@')?;
    Some(credentials.split_once(':')?.1)
}

impl Masks {
    /// Masks the secret and its common encodings. A value that is already masked keeps its marker.
    pub fn add(&mut self, secret: &str, marker: &str) {
        let secret = secret.trim();
        if secret.len() < MIN_SECRET_BYTES {
            return;
        }
        for value in forms(secret) {
            if value.len() >= MIN_SECRET_BYTES && self.0.iter().all(|mask| mask.value != value) {
                self.0.push(Mask { value, marker: marker.to_owned() });
            }
        }
    }

    /// Masks each variable's value as `[secret:NAME]`, unless it is plainly public or named in `exempt`.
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

    /// Masks the secrets in a complete text.
    pub fn apply(&self, text: &str) -> String {
        self.take(&mut text.to_owned(), true)
    }

    /// Removes the text from `unsent`, and returns it with its secrets masked. Unless `is_last`, an
    /// ending that may be the start of a secret stays in `unsent`, to be judged with the next piece.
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
        let mut longest_bytes = 0;
        for mask in &self.0 {
            for (length, _) in mask.value.char_indices() {
                if text.ends_with(&mask.value[..length]) {
                    longest_bytes = longest_bytes.max(length);
                }
            }
        }
        text.len() - longest_bytes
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
