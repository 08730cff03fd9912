//! What a profile's commands may reach outside their sandbox: paths, environment variables and the network.

use runstead_proto::{Result, v1::*};

use super::Settings;
use crate::{validate, wrong_state};

const ENTRIES: usize = 100;

fn check_path(path: &str) -> Result<()> {
    validate::filled("a granted path", path, validate::LABEL_BYTES)?;
    if path.starts_with('/') || path == "~" || path.starts_with("~/") {
        return Ok(());
    }
    Err(Error::invalid(format!("the path {path:?} must be absolute, or begin with ~/")).with_value(path))
}

fn check_variable(name: &str) -> Result<()> {
    validate::filled("a granted variable", name, validate::LABEL_BYTES)?;
    // This error does not repeat the text, because `NAME=value` may have a secret in it.
    if !name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_') {
        return Err(Error::invalid("grant a variable by its name alone, of letters, digits and _"));
    }
    if name.starts_with("RUNSTEAD_") {
        return Err(
            Error::invalid(format!("{name} is Runstead's own, and cannot be granted")).with_value(name)
        );
    }
    Ok(())
}

fn change(list: &mut Vec<String>, added: &[String], removed: &[String]) -> Result<()> {
    for entry in removed {
        let position = list.iter().position(|own| own == entry);
        let missing = || wrong_state(format!("{entry:?} is not granted in that way")).with_value(entry);
        list.remove(position.ok_or_else(missing)?);
    }
    for entry in added {
        if !list.contains(entry) {
            validate::room("grants of one kind", list.len(), ENTRIES, "revoke one")?;
            list.push(entry.clone());
        }
    }
    Ok(())
}

/// Applies a request's `revoke` and then its `grant` to the profile. Either may be absent.
pub(super) fn update(profile: &mut Profile, request: &UpdateProfileRequest) -> Result<()> {
    if request.grant.is_none() && request.revoke.is_none() {
        return Ok(());
    }
    let added = request.grant.clone().unwrap_or_default();
    let removed = request.revoke.clone().unwrap_or_default();
    for path in added.readable_paths.iter().chain(&added.writable_paths) {
        check_path(path)?;
    }
    for name in &added.variables {
        check_variable(name)?;
    }
    let grants = profile.grants.get_or_insert_default();
    change(&mut grants.readable_paths, &added.readable_paths, &removed.readable_paths)?;
    change(&mut grants.writable_paths, &added.writable_paths, &removed.writable_paths)?;
    change(&mut grants.variables, &added.variables, &removed.variables)?;
    grants.network = added.network || (grants.network && !removed.network);
    Ok(())
}

impl Settings {
    pub fn grants(&self, profile: &str) -> Option<&SandboxGrants> {
        self.profiles.get(profile)?.grants.as_ref()
    }
}
