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
use runstead_proto::secrets::{MASK, forms, mask_known, pattern, replace};
use serde_json::Value;

use crate::{
    KEY_VARIABLE, Model, SETUP_VARIABLE, Setup,
    conversation::Hold,
    tools::{Processes, Workspace},
};

/// A shorter value is more likely a word or a number than a secret.
const LEAST_SECRET_BYTES: usize = 8;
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

/// The values of the variables that are named as secrets are. Anything else that only looks like a
/// secret stays, since it may be the very thing that the model is working on.
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn of_environment() -> Self {
        let label = pattern("(?i)(KEY|TOKEN|SECRET|PASSWORD|PASSWD)$");
        let values = env::vars_os().filter(|(name, _)| label.is_match(&name.to_string_lossy()));
        let all = values.flat_map(|(_, value)| forms(value.to_string_lossy().trim()));
        Self(all.filter(|form| form.len() >= LEAST_SECRET_BYTES).collect())
    }

    pub fn mask(&self, text: &str) -> String {
        replace(&mask_known(text, self.0.iter()), &RUNSTEAD_TOKENS, &mut |_| Some(MASK.to_owned()))
    }

    pub fn mask_within(&self, value: &mut Value) {
        runstead_tools::kit::each_text(value, &mut |text| *text = self.mask(text));
    }
}
