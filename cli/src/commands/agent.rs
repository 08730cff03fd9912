//! `agent`: a worker whose command is this program, as the built-in agent.

use std::{env, path::PathBuf};

use anyhow::{Context, Result, anyhow};
use futures::FutureExt;
use runstead_agent::{KEY_VARIABLE, Model, SETUP_VARIABLE, Settings, Setup};
use runstead_client::v1::*;
use runstead_sandbox::Level;
use serde_json::json;

use super::{stop_signal, worker};
use crate::{
    helper,
    home::{Home, connect},
    input,
    output::{Exit, Output, complain},
    sandbox,
};

/// Most turns at any time only wait, for a model or a person.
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
    choice: sandbox::Choice,
}

fn tier(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(tier, model)| (tier.to_owned(), model.to_owned()))
        .ok_or("write it as TIER=MODEL")
}

impl Endpoint {
    pub fn over(self, settings: Settings) -> Settings {
        Settings {
            base_url: self.base_url.unwrap_or(settings.base_url),
            model: self.model.unwrap_or(settings.model),
            ..settings
        }
    }
}

/// The model's key, once the settings have been found usable.
pub fn checked_key(settings: &Settings) -> Result<String> {
    settings.check().map_err(|problem| anyhow!(problem))?;
    if let Some(folder) = settings.workdir.as_ref().filter(|folder| !folder.is_dir()) {
        anyhow::bail!("the workdir {} is not a folder", folder.display());
    }
    let key = match (env::var(KEY_VARIABLE).ok().filter(|key| !key.is_empty()), &settings.key_file) {
        (None, Some(file)) => input::text_file(file)?,
        (key, _) => key.unwrap_or_default(),
    };
    Ok(key.trim().to_owned())
}

impl Agent {
    fn over(self, settings: Settings) -> Settings {
        let mut settings = self.endpoint.over(settings);
        settings.workdir = self.workdir.or(settings.workdir);
        settings.profiles = if self.profiles.is_empty() { settings.profiles } else { self.profiles };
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
        let (home, stop) = (Home::find()?, stop_signal()?.shared());
        let sandbox = self.choice.sandbox(&home, Level::Strict).await?;
        let mut settings = self.over(home.config()?.agent.unwrap_or_default());
        let key = checked_key(&settings)?;
        let (model, client) =
            (Model::new(&settings, &key).map_err(|problem| anyhow!(problem))?, connect().await?);
        // The server may yet come up, so this is no reason not to start.
        match model.probe(&settings.model).await {
            Ok(context_tokens) => settings.context_tokens = settings.context_tokens.or(context_tokens),
            Err(problem) => complain("warning", &problem),
        }
        let (kinds, roots) = (
            vec![TaskKind::Card.into(), TaskKind::Node.into()],
            worker::with_real_paths(settings.workdir.as_slice())?,
        );
        let offer =
            Offer { profiles: settings.profiles.clone(), kinds, roots: roots.clone(), ..Offer::default() };
        let mut tasks = worker::config(&home, &client, offer, settings.slots, sandbox).await?;
        tasks.hello.name = settings.name.clone().unwrap_or(tasks.hello.name);
        let own_profiles = match tasks.hello.offer.clone().unwrap_or_default().profiles {
            named if !named.is_empty() => named,
            _ => Some(client.call(GetStatusRequest {}).await?.token.unwrap_or_default().profiles)
                .filter(|limited_to| !limited_to.is_empty())
                .unwrap_or_else(|| vec!["default".to_owned()]),
        };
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
        (tasks.command, tasks.is_built_in, tasks.turn_folder) =
            (helper::command_line(helper::AGENT)?, true, roots.last().map(PathBuf::from));
        // Turns have slots of their own, so that a person never waits behind a board.
        let mut turns = tasks.clone();
        turns.hello.offer.iter_mut().for_each(|offer| offer.kinds = vec![TaskKind::Turn.into()]);
        (turns.hello.name, turns.hello.slots) =
            (format!("{} (turns)", tasks.hello.name), tasks.hello.slots.max(TURN_SLOTS));
        let report = |id: &str, news: &str| {
            drop(worker::show_line(
                json!({"id": id, "status": "triage", "news": news}),
                &format!("{id}  {news}"),
                output,
            ));
        };
        let working = async {
            tokio::try_join!(
                worker::work(&client, tasks, stop.clone(), output),
                worker::work(&client, turns, stop, output)
            )
        };
        tokio::select! {
            outcome = working => outcome.map(drop),
            () = runstead_agent::triage(&client, &model, &model_name, &own_profiles, report) => Ok(()),
        }
    }
}

/// One card, node or turn, as the worker starts it.
pub async fn run_one() -> Result<()> {
    let setup =
        serde_json::from_str(&env::var(SETUP_VARIABLE).context("only `runstead agent` starts this")?)?;
    match runstead_agent::run(&connect().await?, setup, &input::text_or_stdin("-".to_owned())?).await {
        0 => Ok(()),
        status => Err(Exit(status).into()),
    }
}
