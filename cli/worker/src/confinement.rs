//! What one run's command may reach: its sandbox, the environment variables that it inherits, and the
//! secrets that are masked in its output.

use std::path::PathBuf;

use runstead_client::v1::Assignment;
use runstead_proto::masks::Masks;
use runstead_sandbox::{Grants, Level, Sandbox, Variables};

use crate::{
    Config,
    run_folder::RunFolder,
    workspace::{self, Workspace},
};

/// What replaces one of Runstead's tokens in a command's output.
const TOKEN_MARKER: &str = "[token]";

pub struct Confinement {
    /// The worker's sandbox with the profile's grants, before the run's own folders are added.
    base: Sandbox,
    /// What is passed through from the worker's environment.
    pub variables: Variables,
    pub masks: Masks,
}

impl Confinement {
    pub fn new(config: &Config, assignment: &Assignment) -> Self {
        let mut base = config.sandbox.clone();
        base.grants = assignment.grants.clone().map_or_else(Grants::default, Grants::from);
        base.private_paths.extend(assignment.private_paths.iter().map(PathBuf::from));
        base.private_paths.extend(workspace::KINDS.map(|kind| config.workspaces.join(kind)));
        let mut masks = Masks::default();
        for token in config.secrets.iter().chain([&assignment.run_token]) {
            masks.add(token, TOKEN_MARKER);
        }
        let mut confinement = Self { base, variables: Variables::new(), masks };
        if config.is_built_in {
            // The agent passes on only a few of these to its commands, and masks those itself.
            confinement.variables = confinement.standard_variables(config);
        } else {
            confinement.variables = confinement.base.passed_variables(&config.secrets);
            confinement.masks.add_variables(&confinement.variables, &config.unmasked);
        }
        confinement
    }

    pub fn has_network(&self) -> bool {
        self.base.has_network()
    }

    pub fn private_paths(&self) -> &[PathBuf] {
        &self.base.private_paths
    }

    fn standard(&self) -> Sandbox {
        Sandbox { level: Level::Standard, ..self.base.clone() }
    }

    /// The variables that a command inherits at the standard level, whatever level this worker has.
    pub fn standard_variables(&self, config: &Config) -> Variables {
        self.standard().passed_variables(&config.secrets)
    }

    /// The sandbox for the worker's own git commands. They need one because git runs the repository's
    /// hooks and filters, which an earlier task may have written.
    pub fn for_git(&self, worktrees: PathBuf) -> Sandbox {
        let mut sandbox = self.standard();
        sandbox.private_paths.retain(|path| *path != worktrees);
        sandbox.own_writable.push(worktrees);
        sandbox
    }

    /// The sandbox for the run's command. For the built-in agent, it is for the commands that the agent runs.
    pub fn for_run(&self, config: &Config, folder: &RunFolder, workspace: &Workspace) -> Sandbox {
        let mut sandbox = self.base.clone();
        sandbox.workspace = Some(workspace.path.clone());
        sandbox.branch.clone_from(&workspace.branch);
        sandbox.own_writable.push(folder.temporary());
        sandbox.own_writable.extend(workspace.workflow_folder.clone());
        if config.is_built_in {
            sandbox.own_readable.push(folder.attachments());
        } else {
            sandbox.own_readable.push(folder.path().to_owned());
            sandbox.own_writable.push(folder.outbox());
        }
        sandbox
    }
}
