//! The built-in agent's settings: the `[agent]` table of `config.toml`, with any flags applied over it.

use std::{collections::BTreeMap, ffi::OsString, net::IpAddr, path::PathBuf};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// The environment variable that holds the API key for the model.
pub const KEY_VARIABLE: &str = "RUNSTEAD_MODEL_KEY";
/// Carries the [`Setup`] from the worker to each run, as JSON.
pub const SETUP_VARIABLE: &str = "RUNSTEAD_AGENT_SETUP";

#[derive(Clone, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub base_url: String,
    pub model: String,
    pub key_file: Option<PathBuf>,
    /// Whether `serve` starts an agent.
    pub start: bool,
    /// What lists of workers call it.
    pub name: Option<String>,
    pub profiles: Vec<String>,
    pub slots: u32,
    pub workdir: Option<PathBuf>,
    pub context_tokens: Option<u32>,
    pub max_turns: u32,
    /// The beginnings of commands that need no approval.
    pub allow: Vec<String>,
    pub allow_addresses: Vec<String>,
    /// Variables whose values are not masked in what commands print.
    pub unmask: Vec<String>,
    /// The models that a node's `tier` or `model` may name.
    pub tiers: BTreeMap<String, String>,
    /// Further keys for each request to the model, such as `temperature`.
    pub request: serde_json::Map<String, serde_json::Value>,
    pub hooks: Vec<Hook>,
}

/// A user's program that runs before or after tool calls.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Hook {
    pub at: Stage,
    pub command: Vec<String>,
    /// Names, each of which may end in `*`. Empty means every tool.
    #[serde(default)]
    pub tools: Vec<String>,
    pub timeout_ms: Option<u32>,
}

/// When a hook runs: before the call, after it with the right to replace its result, or last, only to
/// observe.
#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    ToolRequest,
    ToolExecution,
    PostToolCall,
}

/// What the worker hands to each run of the agent.
#[derive(Deserialize, Serialize)]
pub struct Setup {
    pub settings: Settings,
    /// It has the profiles' memory and skills, and hooks run there.
    pub data_folder: PathBuf,
    /// The command line of the tether, a helper process. Given a sandbox and a command as further arguments,
    /// it runs the command, and ends all its processes when its own standard input closes.
    pub tether: Vec<OsString>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            base_url: String::new(),
            model: String::new(),
            key_file: None,
            start: true,
            name: None,
            profiles: Vec::new(),
            slots: 4,
            workdir: None,
            context_tokens: None,
            max_turns: 90,
            allow: Vec::new(),
            allow_addresses: Vec::new(),
            unmask: Vec::new(),
            tiers: BTreeMap::new(),
            request: serde_json::Map::new(),
            hooks: Vec::new(),
        }
    }
}

/// Parses a range in CIDR notation, or a single address.
pub fn address_range(text: &str) -> Result<IpNet, String> {
    let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    range.map_err(|_| format!("{text:?} is not an address, or a range such as 10.0.0.0/8"))
}

fn is_profile_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

impl Settings {
    /// Names the first thing that is wrong.
    pub fn check(&self) -> Result<(), String> {
        for text in &self.allow_addresses {
            address_range(text)?;
        }
        if self.model.trim().is_empty() {
            return Err("no model is named; give --model, or `model` under [agent]".to_owned());
        }
        if self.base_url.is_empty() {
            return Err(
                "the model's address is missing; give --base-url, or `base_url` under [agent]".to_owned()
            );
        }
        if self.slots == 0 || self.max_turns == 0 {
            return Err("slots and max_turns must be at least 1".to_owned());
        }
        if self.context_tokens.is_some_and(|tokens| tokens < 1024) {
            return Err("context_tokens must be at least 1024".to_owned());
        }
        if self.allow.iter().any(|rule| rule.trim().is_empty()) {
            return Err("a rule in `allow` is blank; * allows every command".to_owned());
        }
        if self.hooks.iter().any(|hook| hook.command.is_empty()) {
            return Err("a hook's command is empty".to_owned());
        }
        if !self.profiles.iter().all(|name| is_profile_name(name)) {
            return Err("a profile's name takes letters, digits, - and _".to_owned());
        }
        for key in ["model", "messages", "tools", "stream"] {
            if self.request.contains_key(key) {
                return Err(format!("`request` cannot set {key}"));
            }
        }
        crate::model::endpoint(&self.base_url)?;
        Ok(())
    }

    /// The model for work that names a model, a tier or neither.
    pub(crate) fn model_for(&self, model: &str, tier: &str) -> String {
        if let Some(configured) = self.tiers.get(model) {
            return configured.clone();
        }
        // `worker` and `manager` are the names of tiers, even where they are not configured.
        let names_model = !["", "worker", "manager"].contains(&model);
        if names_model {
            return model.to_owned();
        }
        self.tiers.get(tier).unwrap_or(&self.model).clone()
    }
}
