//! `demo`: a real gateway in a temporary folder. Only the model, the workers and the app are scripted.

mod app;
mod model;
mod workers;

use std::{io::IsTerminal, path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use runstead_client::{Client, Options, v1::*};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpListener,
    process::{Child, Command},
};

use super::stop_signal;
use crate::{
    helper,
    output::{BOLD, Output, facts, styled},
    sandbox::Choice,
};

const GRAPH: &str = include_str!("graph.json");
const PROFILES: [(&str, &str); 3] = [
    ("researcher", "Scripted: finds things out"),
    ("writer", "Scripted: writes"),
    ("builder", "Scripted: changes code"),
];
/// Title, assignee, body, and the positions of its parents.
const CARDS: [(&str, &str, &str, &[usize]); 7] = [
    (
        "Collect last year's tide readings",
        "researcher",
        "Use the harbour's own gauge, and note any **gaps** in it.",
        &[],
    ),
    (
        "Add the gauge to the forecast service",
        "builder",
        "Read it every ten minutes. A missing reading must not stop the forecast.",
        &[0],
    ),
    ("Write the guide for skippers", "writer", "One page, with a worked example.", &[1]),
    ("Pick the datum for the charts", "researcher", "The old charts and the gauge disagree by 14 cm.", &[]),
    ("Redraw the harbour chart", "builder", "With the datum that was picked.", &[3]),
    ("Announce the new forecast", "writer", "A short notice for the harbour office.", &[2, 4]),
    ("Send a text when the bar is too shallow", "", "An idea from the pilots.", &[]),
];

#[derive(clap::Args)]
pub struct Demo {
    /// Where its gateway listens
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: String,
    /// Watch it in the terminal UI
    #[arg(long)]
    tui: bool,
    #[command(flatten)]
    choice: Choice,
}

/// The gateway's process, and what it announced. It ends when its standard input closes.
async fn start_gateway(
    home: &Path,
    listen: &str,
    outside_url: &str,
    choice: Choice,
) -> Result<(Child, Value)> {
    let config = format!(
        "log = \"error\"\n[agent]\nbase_url = \"{outside_url}/v1\"\nmodel = \"scripted\"\nname = \"scripted agent\"\n"
    );
    std::fs::write(home.join("config.toml"), config)?;
    let tether = helper::tether(&runstead_sandbox::Sandbox::default())?;
    let serve = helper::command_line("serve")?;
    let mut command = Command::new(&tether[0]);
    command.args(&tether[1..]).args(serve).args(["--json", "--listen", listen]).process_group(0);
    if choice.no_sandbox {
        command.arg("--no-sandbox");
    }
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("RUNSTEAD_")) {
        command.env_remove(name);
    }
    let mut child =
        command.env("RUNSTEAD_HOME", home).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let line =
        BufReader::new(child.stdout.take().context("the gateway has no output")?).lines().next_line().await?;
    Ok((child, serde_json::from_str(&line.context("the demo's gateway did not start")?)?))
}

async fn begin(client: &Client, outside_url: &str) -> Result<()> {
    for (name, description) in PROFILES {
        client
            .call(CreateProfileRequest {
                name: name.to_owned(),
                options: None,
                description: description.to_owned(),
            })
            .await?;
    }
    let mut ids: Vec<String> = Vec::new();
    for (title, assignee, body, parents) in CARDS {
        let (parent_ids, triage) =
            (parents.iter().map(|position| ids[*position].clone()).collect(), assignee.is_empty());
        let spec = TaskSpec {
            title: title.to_owned(),
            assignee: assignee.to_owned(),
            body: body.to_owned(),
            parent_ids,
            triage,
            ..Default::default()
        };
        ids.push(
            client
                .call(CreateTaskRequest { spec: Some(spec), ..Default::default() })
                .await?
                .task
                .unwrap_or_default()
                .id,
        );
    }
    let spec =
        WorkflowSpec { graph: Some(workflow_spec::Graph::GraphJson(GRAPH.to_owned())), ..Default::default() };
    client.call(RunWorkflowRequest { spec: Some(spec), ..Default::default() }).await?;
    client.call(AddToCatalogRequest { text: app::manifest(outside_url), ..Default::default() }).await?;
    let targets = vec![TargetSpec { name: app::NAME.to_owned(), action: ConnectionAction::Install.into() }];
    client
        .call(SetConfigRequest {
            key: "connection.timeout_ms".to_owned(),
            options: None,
            value: Some("3600000".to_owned()),
        })
        .await?;
    client
        .call(SetConfigRequest {
            key: "approval.timeout_ms".to_owned(),
            options: None,
            value: Some("3600000".to_owned()),
        })
        .await?;
    client.call(OpenConnectionRequest { targets, ..Default::default() }).await?;
    let request = CreateSessionRequest {
        title: "Plan a crossing (scripted)".to_owned(),
        source: "chat".to_owned(),
        ..Default::default()
    };
    let (session_id, message) = (
        client.call(request).await?.session.unwrap_or_default().id,
        Some(Message::from_text("user", model::OPENING)),
    );
    client
        .call(AppendMessageRequest { session_id, message, wants_reply: true, ..Default::default() })
        .await?;
    Ok(())
}

impl Demo {
    pub async fn run(self, output: Output) -> Result<()> {
        ensure!(!self.tui || std::io::stdout().is_terminal(), "--tui needs a terminal");
        let (home, stop) = (tempfile::Builder::new().prefix("runstead-demo-").tempdir()?, stop_signal()?);
        let outside = TcpListener::bind("127.0.0.1:0").await?;
        let outside_url = format!("http://{}", outside.local_addr()?);
        tokio::spawn(axum::serve(outside, app::router(&outside_url).merge(model::router())).into_future());
        let (mut gateway, announced) =
            start_gateway(home.path(), &self.listen, &outside_url, self.choice).await?;
        let (text, folder) =
            (|key: &str| announced[key].as_str().unwrap_or_default().to_owned(), home.path().display());
        let shown = async {
            let client =
                Client::connect(Options::new(text("address"), std::fs::read_to_string(text("token_file"))?))
                    .await?;
            begin(&client, &outside_url).await?;
            tokio::spawn(workers::work(client.clone(), PROFILES.map(|(name, _)| name.to_owned()).into()));
            let places = [
                ("dashboard", text("dashboard")),
                ("terminal", format!("RUNSTEAD_HOME={folder} runstead tui")),
            ];
            output.show(json!({"status": "serving", "address": text("address"), "home": folder.to_string(), "dashboard": text("dashboard")}), || {
                let title = styled(BOLD, "The demo is running.");
                format!("{title} The gateway is real; its model, workers and app are scripted.\n{}\nCtrl-C ends it, and removes its folder.", facts(&places))
            })?;
            match self.tui {
                true => runstead_tui::run(client, runstead_proto::DEFAULT_BOARD.to_owned(), stop).await?,
                false => stop.await,
            }
            anyhow::Ok(())
        };
        let outcome = shown.await;
        gateway.id().and_then(|id| Pid::from_raw(id as i32)).map(|id| kill_process(id, Signal::TERM));
        gateway.wait().await?;
        outcome
    }
}
