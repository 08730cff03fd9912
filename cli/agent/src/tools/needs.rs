//! The `needs` argument of the `terminal` tool: the paths, variables and network access that the model asks
//! for one command, beyond what its sandbox allows.

use std::{io::ErrorKind, path::PathBuf};

use runstead_client::{Result, v1::Error};
use runstead_sandbox::{Grants, Mechanism, in_home};
use schemars::JsonSchema;
use serde::Deserialize;

use super::file_error;
use crate::run_context::RunContext;

/// The list is kept short, since a person has to read all of it.
const MAX_ENTRIES: usize = 20;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Needs {
    network: bool,
    /// Folders or files to read.
    read: Vec<String>,
    /// Folders or files to write. They must exist.
    write: Vec<String>,
    /// The names of environment variables.
    variables: Vec<String>,
}

/// Resolves a path that the model asks for. It must have no symbolic link in it, since a link could be
/// changed between the approval and the command.
fn grantable_path(run: &RunContext, given: &str) -> Result<PathBuf> {
    let path: PathBuf = run.workspace.root().join(in_home(given)).components().collect();
    let real = match path.canonicalize() {
        Ok(real) => real,
        Err(cause) if cause.kind() == ErrorKind::NotFound => {
            return Err(Error::invalid(format!(
                "the path {given} in `needs` does not exist; ask for a folder that does, such as one above it"
            )));
        }
        Err(cause) => return Err(file_error(&path)(cause)),
    };
    if real != path {
        return Err(Error::invalid(format!("{given} leads to {}; ask for that path", real.display())));
    }
    let mut private_paths = run.sandbox.private_paths.iter().filter_map(|path| path.canonicalize().ok());
    if !real.starts_with(run.workspace.root()) && private_paths.any(|private| real.starts_with(private)) {
        return Err(Error::denied(format!("{given} is Runstead's own, and no command can have it")));
    }
    Ok(real)
}

impl Needs {
    /// What is asked for, less what the profile grants already.
    pub fn grants(&self, run: &RunContext) -> Result<Grants> {
        if self.read.len() + self.write.len() + self.variables.len() > MAX_ENTRIES {
            return Err(Error::invalid(format!("`needs` takes at most {MAX_ENTRIES} paths and variables")));
        }
        if run.sandbox.mechanism == Mechanism::None {
            return Ok(Grants::default());
        }
        let paths =
            |given: &[String]| given.iter().map(|path| grantable_path(run, path)).collect::<Result<Vec<_>>>();
        let granted = &run.sandbox.grants;
        let mut grants = Grants {
            readable: paths(&self.read)?,
            writable: paths(&self.write)?,
            variables: self.variables.clone(),
            network: self.network && !granted.network,
        };
        grants.readable.retain(|path| !granted.readable.contains(path));
        grants.writable.retain(|path| !granted.writable.contains(path));
        grants.variables.retain(|name| !granted.variables.contains(name));
        Ok(grants)
    }

    /// One line for the person who is asked. `None` if it needs nothing more.
    pub fn describe(&self, run: &RunContext) -> Result<Option<String>> {
        let grants = self.grants(run)?;
        let mut parts = Vec::new();
        if grants.network {
            parts.push("the network".to_owned());
        }
        parts.extend(grants.readable.iter().map(|path| format!("read {path:?}")));
        parts.extend(grants.writable.iter().map(|path| format!("write {path:?}")));
        parts.extend(grants.variables.iter().map(|name| format!("the variable {name:?}")));
        Ok(if parts.is_empty() { None } else { Some(parts.join(", ")) })
    }
}
