//! The flags of `profile grant` and `profile revoke`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use runstead_client::v1::SandboxGrants;

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct Flags {
    /// A folder or file to read (repeatable). A quoted '~/PATH' is in the home of each worker's user
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// A folder or file to read and write (repeatable)
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// A variable of the worker's environment (repeatable)
    #[arg(long = "env", value_name = "VARIABLE")]
    variables: Vec<String>,
    /// The network
    #[arg(long)]
    network: bool,
}

fn whole(path: &PathBuf) -> Result<String> {
    let whole = if path.starts_with("~") { path.clone() } else { std::path::absolute(path)? };
    let whole: PathBuf = whole.components().collect();
    Ok(whole.to_str().context("a path is not UTF-8")?.to_owned())
}

impl Flags {
    pub fn grants(self) -> Result<SandboxGrants> {
        Ok(SandboxGrants {
            readable_paths: self.read.iter().map(whole).collect::<Result<_>>()?,
            writable_paths: self.write.iter().map(whole).collect::<Result<_>>()?,
            variables: self.variables,
            network: self.network,
        })
    }
}

/// A line for each, for `profile show`.
pub fn describe(grants: &SandboxGrants) -> Vec<String> {
    let mut lines = Vec::new();
    if grants.network {
        lines.push("the network".to_owned());
    }
    lines.extend(grants.readable_paths.iter().map(|path| format!("read {path}")));
    lines.extend(grants.writable_paths.iter().map(|path| format!("write {path}")));
    lines.extend(grants.variables.iter().map(|name| format!("the variable {name}")));
    lines
}
