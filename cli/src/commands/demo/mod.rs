//! `runstead demo`: a real gateway in a temporary folder, filled with example work. Only the model, the
//! workers and the app are scripted.

mod app;
mod model;
mod workers;

use std::{
    io::IsTerminal,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use runstead_client::{Client, Options, v1::*};

use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpListener,
    process::{Child, Command},
};

use super::stop_signal;
use crate::{
    helper,
    input::read_text,
    output::{BOLD, Output, labelled_lines, styled},
    reply::Required,
    sandbox::SandboxFlags,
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
    sandbox_flags: SandboxFlags,
}

/// The line that `runstead serve --json` prints once it listens.
#[derive(serde::Deserialize)]
struct Announcement {
    address: String,
    token_file: PathBuf,
    dashboard: String,
}

/// Starts `runstead serve` as a child process, which ends when its standard input closes.
async fn start_gateway(
    home: &Path,
    listen: &str,
    scripted_url: &str,
    sandbox_flags: SandboxFlags,
) -> Result<(Child, Announcement)> {
    let config = format!(
        "log = \"error\"\n[agent]\nbase_url = \"{scripted_url}/v1\"\nmodel = \"scripted\"\nname = \"scripted agent\"\n"
    );
    std::fs::write(home.join("config.toml"), config)?;
    let tether = helper::tether(&runstead_sandbox::Sandbox::default())?;
    let serve = helper::command_line("serve")?;
    let mut command = Command::new(&tether[0]);
    command.args(&tether[1..]).args(serve).args(["--json", "--listen", listen]).process_group(0);
    if sandbox_flags.no_sandbox {
        command.arg("--no-sandbox");
    }
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("RUNSTEAD_")) {
        command.env_remove(name);
    }
    let mut child =
        command.env("RUNSTEAD_HOME", home).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let stdout = child.stdout.take().context("the gateway has no output")?;
    let line = BufReader::new(stdout).lines().next_line().await?;
    Ok((child, serde_json::from_str(&line.context("the demo's gateway did not start")?)?))
}

async fn create_cards(client: &Client) -> Result<()> {
    for (name, description) in PROFILES {
        let request = CreateProfileRequest {
            name: name.to_owned(),
            options: None,
            description: description.to_owned(),
        };
        client.call(request).await?;
    }
    let mut ids: Vec<String> = Vec::new();
    for (title, assignee, body, parents) in CARDS {
        let spec = TaskSpec {
            title: title.to_owned(),
            assignee: assignee.to_owned(),
            body: body.to_owned(),
            parent_ids: parents.iter().map(|position| ids[*position].clone()).collect(),
            triage: assignee.is_empty(),
            ..Default::default()
        };
        let created = client.call(CreateTaskRequest { spec: Some(spec), ..Default::default() }).await?;
        ids.push(created.task.required("task")?.id);
    }
    Ok(())
}

async fn start_workflow(client: &Client) -> Result<()> {
    let spec =
        WorkflowSpec { graph: Some(workflow_spec::Graph::GraphJson(GRAPH.to_owned())), ..Default::default() };
    client.call(RunWorkflowRequest { spec: Some(spec), ..Default::default() }).await?;
    Ok(())
}

/// A visitor may look around for an hour before answering what is in the inbox.
async fn lengthen_timeouts(client: &Client) -> Result<()> {
    for key in ["connection.timeout_ms", "approval.timeout_ms"] {
        let request =
            SetConfigRequest { key: key.to_owned(), options: None, value: Some("3600000".to_owned()) };
        client.call(request).await?;
    }
    Ok(())
}

/// Adds the scripted app to the catalog, and puts a request to install it in the inbox.
async fn offer_app(client: &Client, scripted_url: &str) -> Result<()> {
    client.call(AddToCatalogRequest { text: app::manifest(scripted_url), ..Default::default() }).await?;
    let targets = vec![TargetSpec { name: app::NAME.to_owned(), action: ConnectionAction::Install.into() }];
    client.call(OpenConnectionRequest { targets, ..Default::default() }).await?;
    Ok(())
}

async fn start_chat(client: &Client) -> Result<()> {
    let request = CreateSessionRequest {
        title: "Plan a crossing (scripted)".to_owned(),
        source: "chat".to_owned(),
        ..Default::default()
    };
    let session_id = client.call(request).await?.session.required("session")?.id;
    let message = Some(Message::from_text("user", model::OPENING));
    client
        .call(AppendMessageRequest { session_id, message, wants_reply: true, ..Default::default() })
        .await?;
    Ok(())
}

fn announce(gateway: &Announcement, home: &Path, output: Output) -> Result<()> {
    let folder = home.display().to_string();
    let json = json!({
        "status": "serving",
        "address": gateway.address,
        "home": folder,
        "dashboard": gateway.dashboard,
    });
    let title = styled(BOLD, "The demo is running.");
    let places = labelled_lines(&[
        ("dashboard", gateway.dashboard.clone()),
        ("terminal", format!("RUNSTEAD_HOME={folder} runstead tui")),
    ]);
    let text = format!(
        "{title} The gateway is real; its model, workers and app are scripted.\n{places}\n\
         Ctrl-C ends it, and removes its folder."
    );
    Ok(output.show(json, || text)?)
}

impl Demo {
    pub async fn run(self, output: Output) -> Result<()> {
        ensure!(!self.tui || std::io::stdout().is_terminal(), "--tui needs a terminal");
        let home = tempfile::Builder::new().prefix("runstead-demo-").tempdir()?;
        let stop = stop_signal()?;
        let scripted_server = TcpListener::bind("127.0.0.1:0").await?;
        let scripted_url = format!("http://{}", scripted_server.local_addr()?);
        tokio::spawn(
            axum::serve(scripted_server, app::router(&scripted_url).merge(model::router())).into_future(),
        );
        let (mut gateway, announced) =
            start_gateway(home.path(), &self.listen, &scripted_url, self.sandbox_flags).await?;
        let shown = async {
            let token = read_text(&announced.token_file)?;
            let client = Client::connect(Options::new(&announced.address, token)).await?;
            create_cards(&client).await?;
            start_workflow(&client).await?;
            lengthen_timeouts(&client).await?;
            offer_app(&client, &scripted_url).await?;
            start_chat(&client).await?;
            tokio::spawn(workers::work(client.clone(), PROFILES.map(|(name, _)| name.to_owned()).into()));
            announce(&announced, home.path(), output)?;
            if self.tui {
                runstead_tui::run(client, runstead_proto::DEFAULT_BOARD.to_owned(), stop).await?;
            } else {
                stop.await;
            }
            anyhow::Ok(())
        };
        let outcome = shown.await;
        helper::terminate(&gateway);
        gateway.wait().await?;
        outcome
    }
}
