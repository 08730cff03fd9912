//! What is local to an agent's host: the `[agent]` table of `config.toml`, and the flags over it.

use std::{collections::BTreeMap, ffi::OsString, net::IpAddr, path::PathBuf};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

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

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    ToolRequest,
    ToolExecution,
    PostToolCall,
}

#[derive(Deserialize, Serialize)]
pub struct Setup {
    pub settings: Settings,
    /// It has the profiles' memory and skills, and hooks run there.
    pub data_folder: PathBuf,
    /// The command line that takes a sandbox and a program, and runs that so that its whole tree can be ended.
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

pub fn address_range(text: &str) -> Result<IpNet, String> {
    let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    range.map_err(|_| format!("{text:?} is not an address, or a range such as 10.0.0.0/8"))
}

impl Settings {
    /// Names the first thing that is wrong.
    pub fn check(&self) -> Result<(), String> {
        self.allow_addresses.iter().try_for_each(|text| address_range(text).map(drop))?;
        let own_key =
            ["model", "messages", "tools", "stream"].into_iter().find(|key| self.request.contains_key(*key));
        let problems = [
            (
                self.model.trim().is_empty(),
                "no model is named; give --model, or `model` under [agent]".to_owned(),
            ),
            (
                self.base_url.is_empty(),
                "the model's address is missing; give --base-url, or `base_url` under [agent]".to_owned(),
            ),
            (self.slots == 0 || self.max_turns == 0, "slots and max_turns must be at least 1".to_owned()),
            (
                self.context_tokens.is_some_and(|tokens| tokens < 1024),
                "context_tokens must be at least 1024".to_owned(),
            ),
            (
                self.allow.iter().any(|rule| rule.trim().is_empty()),
                "a rule in `allow` is blank; * allows every command".to_owned(),
            ),
            (self.hooks.iter().any(|hook| hook.command.is_empty()), "a hook's command is empty".to_owned()),
            (
                self.profiles.iter().any(|name| {
                    name.is_empty()
                        || name.contains(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c))
                }),
                "a profile's name takes letters, digits, - and _".to_owned(),
            ),
            (own_key.is_some(), format!("`request` cannot set {}", own_key.unwrap_or_default())),
        ];
        problems.into_iter().find(|(is_so, _)| *is_so).map_or(Ok(()), |(_, problem)| Err(problem))?;
        crate::model::endpoint(&self.base_url).map(drop)
    }

    /// The model for work that names a model, a tier or neither.
    pub(crate) fn model_for(&self, model: &str, tier: &str) -> String {
        let is_tier = ["", "worker", "manager"].contains(&model);
        let of_tier = self.tiers.get(model).or_else(|| self.tiers.get(tier).filter(|_| is_tier));
        of_tier.map_or(if is_tier { &self.model } else { model }, String::as_str).to_owned()
    }
}
