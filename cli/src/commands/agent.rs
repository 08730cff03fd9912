//! `runstead agent`: runs the built-in agent. It is a worker whose command is this same program, started
//! once for each card, workflow node or chat turn.

use std::{env, path::PathBuf};

use anyhow::{Context, Result, anyhow};
use futures::FutureExt;
use runstead_agent::{KEY_VARIABLE, Model, SETUP_VARIABLE, Settings, Setup};
use runstead_client::{Client, v1::*};
use runstead_sandbox::Level;
use serde_json::json;

use super::{stop_signal, worker, worker_reports};
use crate::{
    helper,
    home::{Home, connect},
    input,
    output::{Exit, Output, print_diagnostic},
    reply::Required,
    sandbox,
};

/// The least number of chat turns that can run at once. It is high because most turns only wait, for a
/// model or a person.
const TURN_SLOTS: u32 = 64;
const NOTES: &str = "\
The model's key, if it needs one, goes in RUNSTEAD_MODEL_KEY. The flags can also stand under [agent] in config.toml,
and then `runstead serve` starts an agent by itself. Its commands run in a sandbox with no network, which
`runstead profile grant` can widen.

Example: runstead agent --base-url http://localhost:11434/v1 --model qwen3 --workdir . --allow 'git status'";

#[derive(clap::Args)]
pub struct Endpoint {
    /// Where an OpenAI-compatible API is, such as http://localhost:11434/v1
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The built-in agent's model
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
}

#[derive(clap::Args)]
#[command(after_help = NOTES)]
pub struct Agent {
    #[command(flatten)]
    endpoint: Endpoint,
    /// Where chats work, and a root for tasks that name a folder [default: workspaces/chat/PROFILE, in the data folder]
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// Work for this profile (repeatable). It is created if need be [default: the token's, or default]
    #[arg(long = "profile", value_name = "NAME")]
    profiles: Vec<String>,
    /// How many tasks to run at once [default: 4]
    #[arg(long)]
    slots: Option<u32>,
    /// Run commands that begin with these words without approval, or with '*' all (repeatable)
    #[arg(long, value_name = "WORDS")]
    allow: Vec<String>,
    /// Let it fetch from an address or range that is not public, such as 10.0.0.0/8 (repeatable)
    #[arg(long = "allow-address", value_name = "RANGE")]
    allow_addresses: Vec<String>,
    /// The model for nodes of a tier, such as manager=NAME (repeatable)
    #[arg(long = "tier", value_name = "TIER=MODEL", value_parser = tier)]
    tiers: Vec<(String, String)>,
    /// The size of the model's context [default: what the server says, or 128000]
    #[arg(long, value_name = "TOKENS")]
    context_tokens: Option<u32>,
    /// The most model calls in a turn or a card's run [default: 90]
    #[arg(long, value_name = "N")]
    max_turns: Option<u32>,
    /// Leave this variable's value unmasked in what commands print (repeatable)
    #[arg(long, value_name = "VARIABLE")]
    unmask: Vec<String>,
    #[command(flatten)]
    sandbox_flags: sandbox::SandboxFlags,
}

fn tier(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(tier, model)| (tier.to_owned(), model.to_owned()))
        .ok_or("write it as TIER=MODEL")
}

impl Endpoint {
    /// Flags that were given replace the settings from the file.
    pub fn apply_to(self, settings: Settings) -> Settings {
        Settings {
            base_url: self.base_url.unwrap_or(settings.base_url),
            model: self.model.unwrap_or(settings.model),
            ..settings
        }
    }
}

/// Checks that the settings are usable, and returns the API key for the model.
pub fn checked_key(settings: &Settings) -> Result<String> {
    settings.check().map_err(|problem| anyhow!(problem))?;
    if let Some(folder) = settings.workdir.as_ref().filter(|folder| !folder.is_dir()) {
        anyhow::bail!("the workdir {} is not a folder", folder.display());
    }
    let key = match (env::var(KEY_VARIABLE), &settings.key_file) {
        (Ok(key), _) if !key.is_empty() => key,
        (_, Some(file)) => input::text_file(file)?,
        // A local model needs no key.
        (_, None) => String::new(),
    };
    Ok(key.trim().to_owned())
}

impl Agent {
    /// Flags that were given replace the settings from the file, or add to its lists.
    fn apply_to(self, settings: Settings) -> Settings {
        let mut settings = self.endpoint.apply_to(settings);
        settings.workdir = self.workdir.or(settings.workdir);
        if !self.profiles.is_empty() {
            settings.profiles = self.profiles;
        }
        settings.slots = self.slots.unwrap_or(settings.slots);
        settings.context_tokens = self.context_tokens.or(settings.context_tokens);
        settings.max_turns = self.max_turns.unwrap_or(settings.max_turns);
        settings.allow.extend(self.allow);
        settings.allow_addresses.extend(self.allow_addresses);
        settings.unmask.extend(self.unmask);
        settings.tiers.extend(self.tiers);
        settings
    }

    pub async fn run(self, output: Output) -> Result<()> {
        let home = Home::find()?;
        let stop = stop_signal()?.shared();
        let sandbox = self.sandbox_flags.sandbox(&home, Level::Strict).await?;
        let mut settings = self.apply_to(home.config()?.agent.unwrap_or_default());
        let key = checked_key(&settings)?;
        let model = Model::new(&settings, &key).map_err(|problem| anyhow!(problem))?;
        let client = connect().await?;
        // The model's server may still be starting, so the agent starts even if this check of it fails.
        match model.probe(&settings.model).await {
            Ok(context_tokens) => settings.context_tokens = settings.context_tokens.or(context_tokens),
            Err(problem) => print_diagnostic("warning", &problem),
        }
        // The offer tells the gateway which tasks this worker takes.
        let kinds = vec![TaskKind::Card.into(), TaskKind::Node.into()];
        let roots = worker::with_real_paths(settings.workdir.as_slice())?;
        let offer =
            Offer { profiles: settings.profiles.clone(), kinds, roots: roots.clone(), ..Offer::default() };
        let mut tasks = worker::config(&home, &client, offer, settings.slots, sandbox).await?;
        tasks.hello.name = settings.name.clone().unwrap_or(tasks.hello.name);
        let own_profiles = served_profiles(&client, &tasks.hello).await?;
        home.create()?;
        let model_name = settings.model.clone();
        let setup = Setup {
            settings,
            data_folder: home.path().canonicalize()?,
            tether: helper::command_line(helper::TETHER)?,
        };
        tasks
            .environment
            .extend([(SETUP_VARIABLE, serde_json::to_string(&setup)?.into()), (KEY_VARIABLE, key.into())]);
        tasks.command = helper::command_line(helper::AGENT)?;
        tasks.is_built_in = true;
        tasks.turn_folder = roots.last().map(PathBuf::from);
        let turns = worker_for_turns(&tasks);
        let report = |id: &str, news: &str| {
            let json = json!({"id": id, "status": "triage", "news": news});
            // Triage goes on even if nobody reads standard output.
            worker_reports::show_line(json, &format!("{id}  {news}"), output).ok();
        };
        let working = async {
            tokio::try_join!(
                worker::work(&client, tasks, stop.clone(), output),
                worker::work(&client, turns, stop, output)
            )
        };
        tokio::select! {
            outcome = working => outcome.and(Ok(())),
            () = runstead_agent::triage(&client, &model, &model_name, &own_profiles, report) => Ok(()),
        }
    }
}

/// The profiles that the worker names, or else those that its token is limited to, or else `default`.
async fn served_profiles(client: &Client, hello: &Hello) -> Result<Vec<String>> {
    if let Some(offer) = &hello.offer
        && !offer.profiles.is_empty()
    {
        return Ok(offer.profiles.clone());
    }
    let token = client.call(GetStatusRequest {}).await?.token.required("token")?;
    if token.profiles.is_empty() { Ok(vec!["default".to_owned()]) } else { Ok(token.profiles) }
}

/// Chat turns get a worker with slots of its own, so that a person never waits behind a board's tasks.
fn worker_for_turns(tasks: &runstead_worker::Config) -> runstead_worker::Config {
    let mut turns = tasks.clone();
    if let Some(offer) = &mut turns.hello.offer {
        offer.kinds = vec![TaskKind::Turn.into()];
    }
    turns.hello.name = format!("{} (turns)", tasks.hello.name);
    turns.hello.slots = tasks.hello.slots.max(TURN_SLOTS);
    turns
}

/// Runs one card, node or turn. This is the process that the worker starts for it.
pub async fn run_one() -> Result<()> {
    let setup =
        serde_json::from_str(&env::var(SETUP_VARIABLE).context("only `runstead agent` starts this")?)?;
    let client = connect().await?;
    let prompt = input::text_or_stdin("-".to_owned())?;
    match runstead_agent::run(&client, setup, &prompt).await {
        0 => Ok(()),
        status => Err(Exit(status).into()),
    }
}
