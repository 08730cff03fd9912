//! Confines the commands and servers that Runstead starts. `docs/sandbox.md` says what is promised.
//!
//! A [`Sandbox`] says what one command may reach. [`Sandbox::rules`] turns that into [`Rules`] about
//! paths, and [`Sandbox::spawn`] starts the command with those enforced by namespaces or by Landlock.

mod environment;
mod git;
#[cfg(target_os = "linux")]
mod linux;
mod mechanism;
mod places;
mod rules;
mod spawn;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

pub use environment::Variables;
pub use mechanism::Mechanism;
pub use rules::{Access, Rules};
use runstead_proto::v1::SandboxGrants;
use serde::{Deserialize, Serialize};
pub use spawn::Child;

/// The environment variable in which a worker gives the built-in agent the sandbox for its commands.
pub const SANDBOX_VARIABLE: &str = "RUNSTEAD_SANDBOX";

/// How tightly a command is confined.
#[derive(Clone, Copy, Default, PartialEq, Debug, Serialize, Deserialize)]
pub enum Level {
    /// For a program that a person chose. It is kept from Runstead, and otherwise works as usual.
    #[default]
    Standard,
    /// For a command that a model wrote. It reads the system, and writes only its own folders.
    Strict,
}

/// What one command may reach. The default confines nothing.
#[derive(Clone, Default, Debug, Serialize, Deserialize)]
pub struct Sandbox {
    pub mechanism: Mechanism,
    pub level: Level,
    /// Runstead's data and secrets. No grant opens them.
    pub private_paths: Vec<PathBuf>,
    /// The folder in which the command works, and which it may write. Like `own_readable` and
    /// `own_writable`, it may lie in a private path, and must have no symbolic link in it.
    pub workspace: Option<PathBuf>,
    /// Further paths that Runstead gives this command to read, such as its attachments.
    pub own_readable: Vec<PathBuf>,
    /// Further paths that Runstead gives this command to write, such as its temporary folder.
    pub own_writable: Vec<PathBuf>,
    /// The branch of a worktree that a worker made.
    pub branch: Option<String>,
    pub grants: Grants,
}

/// What a profile or a person has allowed beyond the level's defaults. No path has a symbolic link in it.
#[derive(Clone, Default, PartialEq, Debug, Serialize, Deserialize)]
pub struct Grants {
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub variables: Vec<String>,
    pub network: bool,
}

impl From<SandboxGrants> for Grants {
    fn from(grants: SandboxGrants) -> Self {
        // A path that cannot be resolved is skipped, since a profile's paths need not exist on every machine.
        let found = |paths: &[String]| paths.iter().flat_map(|path| in_home(path).canonicalize()).collect();
        Self {
            readable: found(&grants.readable_paths),
            writable: found(&grants.writable_paths),
            variables: grants.variables,
            network: grants.network,
        }
    }
}

impl Grants {
    pub fn add(&mut self, more: Self) {
        self.readable.extend(more.readable);
        self.writable.extend(more.writable);
        self.variables.extend(more.variables);
        self.network |= more.network;
    }
}

/// The path, with a leading `~` standing for this user's home.
pub fn in_home(path: &str) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => PathBuf::from(path),
    }
}

impl Sandbox {
    pub fn has_network(&self) -> bool {
        self.mechanism == Mechanism::None || self.level == Level::Standard || self.grants.network
    }

    /// The sandbox as JSON, which is how it is passed to the helper process that starts the command.
    pub fn to_argument(&self) -> Result<OsString, String> {
        match serde_json::to_string(self) {
            Ok(json) => Ok(json.into()),
            Err(cause) => Err(format!("its sandbox cannot be described: {cause}")),
        }
    }

    pub fn from_argument(argument: &std::ffi::OsStr) -> Result<Self, String> {
        serde_json::from_slice(argument.as_encoded_bytes())
            .map_err(|cause| format!("its sandbox cannot be read: {cause}"))
    }

    /// Says which promise of the strict level cannot be kept for this command, if there is one.
    pub fn shortfall(&self) -> Option<String> {
        match self.mechanism {
            Mechanism::Namespaces if self.git_paths().opens_other_branches => {
                Some("This repository keeps other branches where a command must write to commit.".to_owned())
            }
            Mechanism::Namespaces => None,
            Mechanism::None => Some("There is no sandbox.".to_owned()),
            Mechanism::Landlock { abi } if abi < mechanism::ABI_WITH_SIGNALS => {
                Some("This kernel's Landlock cannot keep a command from signalling Runstead.".to_owned())
            }
            Mechanism::Landlock { .. } => {
                let rules = self.rules();
                let path = rules.first_unenforceable_by_landlock()?;
                Some(format!("Landlock cannot keep a command from writing {}.", path.display()))
            }
        }
    }
}
