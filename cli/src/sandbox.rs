//! Choosing the sandbox of a process that starts commands, and what it must hide.

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use runstead_client::v1::{Confinement, SandboxMechanism};
use runstead_sandbox::{Level, Mechanism, Sandbox};

use crate::{helper, home::Home, output::word};

#[derive(Clone, Copy, clap::Args)]
pub struct SandboxFlags {
    /// Confine nothing. Whatever is started can then act as the owner
    #[arg(long)]
    pub no_sandbox: bool,
}

impl SandboxFlags {
    pub async fn sandbox(self, home: &Home, level: Level) -> Result<Sandbox> {
        let mechanism = if self.no_sandbox { Mechanism::None } else { find_mechanism().await? };
        Ok(Sandbox { mechanism, level, private_paths: home.private_paths(), ..Sandbox::default() })
    }
}

/// Builds the command line with which the gateway starts an MCP server in this sandbox.
pub fn launcher(sandbox: Sandbox) -> runstead_actors::Launcher {
    Box::new(move |grants| helper::tether(&Sandbox { grants: grants.into(), ..sandbox.clone() }))
}

/// The whole work of the helper process that `find_mechanism` starts.
pub fn report_mechanism() -> ExitCode {
    match serde_json::to_writer(std::io::stdout(), &Mechanism::find()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}

/// Trying a mechanism confines the process that tries it, so a helper process does the trying.
async fn find_mechanism() -> Result<Mechanism> {
    let words = helper::command_line(helper::FIND_SANDBOX)?;
    let output = tokio::process::Command::new(&words[0]).args(&words[1..]).output().await?;
    let found: Result<Mechanism, String> = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| Err(format!("the trial of one ended with {}", output.status)));
    found
        .map_err(|why| anyhow!("{why}. To run with no sandbox, give --no-sandbox"))
        .context("no sandbox is to be had")
}

/// A sandbox's mechanism and level in words, such as `namespaces, strict`.
pub fn name(confinement: Option<&Confinement>) -> String {
    match confinement {
        None => "unknown".to_owned(),
        Some(own) if own.strict && own.mechanism() != SandboxMechanism::None => {
            format!("{}, strict", word(own.mechanism()))
        }
        Some(own) => word(own.mechanism()),
    }
}
