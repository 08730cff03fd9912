//! What an agent and its subagents share for the length of one run: the task, the clients of the gateway and
//! the model, the workspace, and the running commands.

use std::{
    cell::{Cell, RefCell},
    path::PathBuf,
};

use ipnet::IpNet;
use runstead_client::{Client, v1::*};
use runstead_proto::{blob::sha256, prefix};
use runstead_sandbox::Sandbox;

use crate::{
    KEY_VARIABLE, Model, SETUP_VARIABLE, Setup,
    conversation::HeldTurn,
    secrets::Secrets,
    tools::{Processes, Workspace},
};

const NOTE_BYTES: usize = 1000;

pub struct RunContext {
    pub setup: Setup,
    /// It has the run's token.
    pub client: Client,
    pub model: Model,
    pub board: String,
    pub task: Task,
    pub workspace: Workspace,
    /// The sandbox for the agent's commands.
    pub sandbox: Sandbox,
    pub secrets: Secrets,
    pub processes: Processes,
    /// The turns of its subagents, which end with its own.
    pub children: RefCell<Vec<HeldTurn>>,
    /// The model tokens used so far. `None` until the server has reported any usage.
    pub used_tokens: Cell<Option<u64>>,
}

impl RunContext {
    pub fn profile_folder(&self) -> PathBuf {
        self.setup.data_folder.join("profiles").join(&self.task.assignee)
    }

    /// The folder for the agent's memory and skills. Each tenant has its own, since what one tenant's agent
    /// notes must not reach another's. With no tenant, it is the profile's folder.
    pub fn tenant_folder(&self) -> PathBuf {
        match self.task.tenant.as_str() {
            "" => self.profile_folder(),
            tenant => self.profile_folder().join("tenants").join(&sha256(tenant.as_bytes())[..16]),
        }
    }

    /// Whether commands need no approval. That is so for a card, which nobody watches, if it is fully
    /// confined to a folder of its own, where it can harm nothing else.
    pub fn runs_commands_unasked(&self) -> bool {
        let kind = self.task.setup.as_ref().map_or(WorkspaceKind::Scratch, TaskSetup::workspace);
        self.task.kind() == TaskKind::Card && kind != WorkspaceKind::Dir && self.sandbox.shortfall().is_none()
    }

    /// The private addresses that the web tools may reach.
    pub fn allowed_ranges(&self) -> Vec<IpNet> {
        self.setup
            .settings
            .allow_addresses
            .iter()
            .filter_map(|text| crate::address_range(text).ok())
            .collect()
    }

    /// Reports what the agent is waiting for, in the run's output and as the note of a heartbeat.
    pub async fn report(&self, note: String) {
        crate::print_progress(&note);
        let request = HeartbeatTaskRequest {
            board: self.board.clone(),
            options: None,
            task_id: self.task.id.clone(),
            note: prefix(&note, NOTE_BYTES).to_owned(),
        };
        // The note only informs, so the work goes on without it.
        self.client.call(request).await.ok();
    }

    /// Adds a reply's tokens to the run's total.
    pub fn add_usage(&self, usage: Option<Usage>) {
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
