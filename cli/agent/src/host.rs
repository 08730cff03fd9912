//! What an agent shares with its subagents.

use std::{
    cell::{Cell, RefCell},
    env,
    path::PathBuf,
    sync::LazyLock,
};

use ipnet::IpNet;
use regex::Regex;
use runstead_client::{Client, v1::*};
use runstead_proto::{
    masks::Masks,
    secrets::{MASK, pattern, replace},
};
use runstead_sandbox::{Sandbox, Variables};
use serde_json::Value;

use crate::{
    KEY_VARIABLE, Model, SETUP_VARIABLE, Setup,
    conversation::Hold,
    tools::{Processes, Workspace},
};

const NOTE_BYTES: usize = 1000;
static RUNSTEAD_TOKENS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(?<v>rs[tr]_[\w-]{40,})"));

pub struct Host {
    pub setup: Setup,
    /// With the run's token.
    pub client: Client,
    pub model: Model,
    pub board: String,
    pub task: Task,
    pub workspace: Workspace,
    /// For its commands.
    pub sandbox: Sandbox,
    pub secrets: Secrets,
    pub processes: Processes,
    /// The turns of its subagents, which end with its own.
    pub children: RefCell<Vec<Hold>>,
    pub used_tokens: Cell<Option<u64>>,
}

impl Host {
    pub fn profile_folder(&self) -> PathBuf {
        self.setup.data_folder.join("profiles").join(&self.task.assignee)
    }

    /// What one tenant's agent notes must not reach another's.
    pub fn own_folder(&self) -> PathBuf {
        match self.task.tenant.as_str() {
            "" => self.profile_folder(),
            tenant => self
                .profile_folder()
                .join("tenants")
                .join(&runstead_proto::blob::sha256(tenant.as_bytes())[..16]),
        }
    }

    /// Nobody watches a card, and in a folder of its own a confined command can harm nothing else.
    pub fn runs_commands_unasked(&self) -> bool {
        let kind = self.task.setup.as_ref().map_or(WorkspaceKind::Scratch, TaskSetup::workspace);
        self.task.kind() == TaskKind::Card && kind != WorkspaceKind::Dir && self.sandbox.shortfall().is_none()
    }

    pub fn allowed_ranges(&self) -> Vec<IpNet> {
        self.setup
            .settings
            .allow_addresses
            .iter()
            .filter_map(|text| crate::address_range(text).ok())
            .collect()
    }

    /// Says why nothing seems to happen, in the run's output and as its heartbeat.
    pub async fn report(&self, note: String) {
        crate::tell(&note);
        let (board, task_id, note) =
            (self.board.clone(), self.task.id.clone(), runstead_proto::prefix(&note, NOTE_BYTES).to_owned());
        drop(self.client.call(HeartbeatTaskRequest { board, options: None, task_id, note }).await);
    }

    pub fn count(&self, usage: Option<Usage>) {
        if let Some(usage) = usage {
            let counts = [
                self.used_tokens.get().unwrap_or(0),
                usage.input_tokens,
                usage.cache_read_tokens,
                usage.output_tokens,
            ];
            self.used_tokens.set(Some(counts.into_iter().fold(0, u64::saturating_add)));
        }
    }
}

/// A command that does not get the model's key.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(program);
    command.env_remove(KEY_VARIABLE).env_remove(SETUP_VARIABLE);
    command
}

/// The values of the variables that are passed to commands, or are named as secrets are. Anything else
/// that only looks like a secret stays, since it may be the very thing that the model is working on.
pub struct Secrets {
    masks: RefCell<Masks>,
    exempt: Vec<String>,
}

impl Secrets {
    pub fn new(sandbox: &Sandbox, exempt: Vec<String>) -> Self {
        let secrets = Self { masks: RefCell::default(), exempt };
        secrets.add(&sandbox.passed_variables(&[]));
        let label = pattern("(?i)(KEY|TOKEN|SECRET|PASSWORD|PASSWD)$");
        for (name, value) in env::vars_os() {
            let name = name.to_string_lossy().into_owned();
            if label.is_match(&name) && !secrets.exempt.contains(&name) {
                secrets.masks.borrow_mut().add(&value.to_string_lossy(), MASK);
            }
        }
        secrets
    }

    pub fn add(&self, passed: &Variables) {
        self.masks.borrow_mut().add_variables(passed, &self.exempt);
    }

    pub fn mask(&self, text: &str) -> String {
        replace(&self.masks.borrow().apply(text), &RUNSTEAD_TOKENS, &mut |_| Some(MASK.to_owned()))
    }

    /// Leaves an end that may be the start of a secret, unless it is the last of the text.
    pub fn take_masked(&self, unread: &mut String, is_last: bool) -> String {
        let masked = self.masks.borrow().take(unread, is_last);
        self.mask(&masked)
    }

    pub fn mask_within(&self, value: &mut Value) {
        runstead_tools::kit::each_text(value, &mut |text| *text = self.mask(text));
    }
}
