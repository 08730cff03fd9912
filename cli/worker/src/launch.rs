//! Works out the command line, the environment and the sandbox with which a run's command is started.

use std::{
    ffi::{OsStr, OsString},
    time::Duration,
};

use runstead_client::v1::TaskKind;
use runstead_proto::home_board;
use runstead_sandbox::{Level, SANDBOX_VARIABLE, Sandbox};

use crate::{job::Run, node, process::Launch, run_folder::RunFolder, workspace::Workspace};

/// The longest argument that Linux takes.
const ARGUMENT_BYTES: usize = 128 * 1024 - 1;

impl Run<'_> {
    /// `Err` says why the command cannot be started.
    pub fn launch(&self, folder: &RunFolder, workspace: &Workspace, prompt: &str) -> Result<Launch, String> {
        let is_probe = self.task.kind() == TaskKind::Probe;
        let command = if is_probe { self.probe_command()? } else { self.worker_command(folder, prompt)? };
        // A command with no placeholder for the prompt reads it from standard input.
        let reads_prompt = !is_probe && command == self.config.command;

        let mut variables = self.variables(folder, workspace);
        let mut sandbox = self.confinement.for_run(self.config, folder, workspace);
        if sandbox.level == Level::Strict {
            variables.push(("TMPDIR", folder.temporary().into()));
        }
        if self.config.is_built_in {
            // The agent is Runstead's own code, and confines each command that it runs.
            variables.push((SANDBOX_VARIABLE, sandbox.to_argument()?));
            sandbox = Sandbox::default();
        }
        let mut environment = self.confinement.variables.clone();
        for (name, value) in self.config.environment.iter().cloned().chain(variables) {
            if value.is_empty() {
                environment.remove(OsStr::new(name));
            } else {
                environment.insert(name.into(), value);
            }
        }
        Ok(Launch {
            command,
            folder: workspace.path.clone(),
            input: reads_prompt.then(|| folder.prompt()),
            sandbox,
            environment,
            lease: Duration::from_millis(self.lease_ms.into()),
        })
    }

    /// A probe is the check of a workflow's gate, and brings its own command.
    fn probe_command(&self) -> Result<Vec<OsString>, String> {
        // The gateway has checked that the program is allowed. The worker checks again, since it is this
        // machine that would run it.
        let mut allowed_programs = self.config.hello.offer.iter().flat_map(|offer| &offer.programs);
        if !allowed_programs.any(|program| Some(program) == self.setup.command.first()) {
            return Err("this worker does not allow its program".to_owned());
        }
        Ok(self.setup.command.iter().map(OsString::from).collect())
    }

    /// The worker's command, with `{prompt}` and `{prompt_file}` filled in.
    fn worker_command(&self, folder: &RunFolder, prompt: &str) -> Result<Vec<OsString>, String> {
        if prompt.len() > ARGUMENT_BYTES && self.config.command.iter().any(|word| word == "{prompt}") {
            return Err(
                "its prompt is too long for an argument; use {prompt_file} or standard input".to_owned()
            );
        }
        let expand = |word: &OsString| match word.to_str() {
            Some("{prompt}") => prompt.into(),
            Some("{prompt_file}") => folder.prompt().into(),
            _ => word.clone(),
        };
        Ok(self.config.command.iter().map(expand).collect())
    }

    /// The variables that describe the run to its command. One with an empty value is left unset.
    fn variables(&self, folder: &RunFolder, workspace: &Workspace) -> Vec<(&'static str, OsString)> {
        let setup = &self.setup;
        let goal_turns = if setup.goal_turns > 0 { setup.goal_turns.to_string() } else { String::new() };
        let mut variables: Vec<(_, OsString)> = vec![
            ("RUNSTEAD_TOKEN", self.assignment.run_token.clone().into()),
            ("RUNSTEAD_TASK", self.task.id.clone().into()),
            ("RUNSTEAD_BOARD", home_board(&self.assignment.board).into()),
            ("RUNSTEAD_RUN", self.record.number.to_string().into()),
            ("RUNSTEAD_REVIEW", if self.record.is_review { "1" } else { "" }.into()),
            ("RUNSTEAD_PROFILE", self.record.profile.clone().into()),
            ("RUNSTEAD_TENANT", self.task.tenant.clone().into()),
            ("RUNSTEAD_SESSION", self.record.session_id.clone().into()),
            ("RUNSTEAD_WORKSPACE", workspace.path.clone().into()),
            ("RUNSTEAD_BRANCH", workspace.branch.as_deref().unwrap_or("").into()),
            ("RUNSTEAD_ATTACHMENTS", folder.attachments().into()),
            ("RUNSTEAD_STEERING_FILE", folder.steering().into()),
            ("RUNSTEAD_MODEL", setup.model.clone().into()),
            ("RUNSTEAD_SKILLS", setup.skills.join(",").into()),
            ("RUNSTEAD_GOAL_TURNS", goal_turns.into()),
            ("PWD", workspace.path.clone().into()),
        ];
        variables.extend(node::environment(self.task, workspace.workflow_folder.as_deref(), folder));
        variables
    }
}
