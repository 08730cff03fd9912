//! Decides which of this process's environment variables a sandboxed command inherits.

use std::{collections::BTreeMap, ffi::OsString};

use crate::{Level, Mechanism, Sandbox};

/// Environment variables, by name.
pub type Variables = BTreeMap<OsString, OsString>;

/// A strict command inherits only these, the locale's `LC_*`, and those that it is granted.
const STRICT_VARIABLES: [&str; 11] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TERM",
    "TZ",
    "LANG",
    "LANGUAGE",
    "CARGO_HOME",
    "RUSTUP_HOME",
];
/// These hold Runstead's secrets. No other variable that has one of their values in it is passed on either.
const SECRET_VARIABLES: [&str; 2] = ["RUNSTEAD_TOKEN", "RUNSTEAD_VAULT_KEY"];
/// Shorter secrets are not searched for in values, since any value could contain one by chance.
const MIN_SECRET_BYTES: usize = 8;

/// Runstead sets these for each command itself, so none is ever passed through.
fn is_reserved(name: &str) -> bool {
    name.starts_with("RUNSTEAD_") && name != "RUNSTEAD_LOG"
}

/// The password in the URL of a PostgreSQL store, if there is one.
fn store_password(variables: &Variables) -> Option<String> {
    let url = variables.get(&OsString::from("RUNSTEAD_STORE"))?.to_str()?;
    Some(url::Url::parse(url).ok()?.password()?.to_owned())
}

impl Sandbox {
    /// The variables that the command inherits. `secrets` are further secrets of Runstead's that the caller
    /// knows from elsewhere, such as a file.
    pub fn passed_variables(&self, secrets: &[String]) -> Variables {
        let mut variables: Variables = std::env::vars_os().collect();
        let mut secrets = secrets.to_vec();
        secrets.extend(SECRET_VARIABLES.iter().filter_map(|name| std::env::var(name).ok()));
        secrets.extend(store_password(&variables));
        secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
        variables.retain(|name, value| {
            let name = name.to_string_lossy();
            if is_reserved(&name) {
                return false;
            }
            if self.grants.variables.iter().any(|granted| *granted == name) {
                return true;
            }
            let value = value.to_string_lossy();
            if name == "PGPASSWORD" || secrets.iter().any(|secret| value.contains(secret)) {
                return false;
            }
            let is_strict = self.level == Level::Strict && self.mechanism != Mechanism::None;
            !is_strict || STRICT_VARIABLES.contains(&&*name) || name.starts_with("LC_")
        });
        variables
    }
}
