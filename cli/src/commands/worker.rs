//! `worker` and `workers`.

use std::{
    env,
    ffi::OsString,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use runstead_client::{Client, v1::*};
use runstead_proto::time::timestamp;
use runstead_sandbox::{Level, Sandbox};
use runstead_worker::{Config, Report};
use serde_json::json;

use super::stop_signal;
use crate::{
    helper,
    home::{Home, connect},
    output::{DIM, Output, brief, complain, counted, object, styled, word},
    sandbox, when,
};

const CONTRACT: &str = "\
The command runs in the task's workspace, with no shell. Its prompt comes on standard input, or where an
argument is exactly {prompt} or {prompt_file}. Exit 0 completes the task with its standard output, 75 tries
it again after a pause, and anything else is a failed attempt. It also runs the nodes of workflows. A sandbox
keeps it from Runstead's data, secrets and processes.

Example: runstead worker --profile coder --slots 2 -- claude -p";

#[derive(clap::Args)]
#[command(after_help = CONTRACT)]
pub struct Work {
    /// Take this profile's tasks (repeatable). It is created if need be [default: the token's, or default]
    #[arg(long = "profile", value_name = "NAME")]
    profiles: Vec<String>,
    /// How many tasks to run at once
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    slots: u32,
    /// Take tasks from this board only (repeatable) [default: all]
    #[arg(long = "board", value_name = "NAME")]
    boards: Vec<String>,
    /// Also take tasks whose folder or repository is under this one (repeatable)
    #[arg(long = "root", value_name = "FOLDER")]
    roots: Vec<PathBuf>,
    /// Also take tasks that bring their own command, if it runs this program (repeatable)
    #[arg(long = "allow-program", value_name = "PROGRAM")]
    programs: Vec<String>,
    /// Count it as a failure when the command exits with 0 without having given a verdict
    #[arg(long)]
    require_verdict: bool,
    /// Where scratch folders and worktrees go [default: workspaces, in the data folder]
    #[arg(long, value_name = "FOLDER")]
    workspaces: Option<PathBuf>,
    /// What to call this worker [default: the host's name and the process id]
    #[arg(long)]
    name: Option<String>,
    /// strict: the command writes only its workspace, and has no network, no credentials and few variables
    #[arg(long, value_name = "LEVEL", default_value = "standard", value_parser = ["standard", "strict"])]
    #[arg(conflicts_with = "no_sandbox")]
    sandbox: String,
    #[command(flatten)]
    choice: sandbox::Choice,
    /// Leave this variable's value unmasked in the command's output (repeatable)
    #[arg(long, value_name = "VARIABLE")]
    unmask: Vec<String>,
    /// The agent's command line
    #[arg(last = true, value_name = "COMMAND", required_unless_present = "programs")]
    command: Vec<OsString>,
}

impl Work {
    pub async fn run(self, output: Output) -> Result<()> {
        let (home, stop) = (Home::find()?, stop_signal()?);
        let (command, roots) = (located(self.command)?, with_real_paths(&self.roots)?);
        let kinds = [
            (TaskKind::Card, command.is_empty()),
            (TaskKind::Node, command.is_empty()),
            (TaskKind::Probe, self.programs.is_empty()),
        ];
        let kinds =
            kinds.into_iter().filter(|(_, is_lacking)| !is_lacking).map(|(kind, _)| kind.into()).collect();
        let offer =
            Offer { profiles: self.profiles, kinds, programs: self.programs, roots, boards: self.boards };
        let level = if self.sandbox == "strict" { Level::Strict } else { Level::Standard };
        let sandbox = self.choice.sandbox(&home, level).await?;
        let client = connect().await?;
        let mut config = Config {
            command,
            unmasked: self.unmask,
            requires_verdict: self.require_verdict,
            ..config(&home, &client, offer, self.slots, sandbox).await?
        };
        config.hello.name = self.name.unwrap_or(config.hello.name);
        config.workspaces = std::path::absolute(self.workspaces.unwrap_or(config.workspaces))?;
        work(&client, config, stop, output).await
    }
}

/// What every worker has in common, with no command yet. The offer's profiles are created if need be.
pub async fn config(
    home: &Home,
    client: &Client,
    mut offer: Offer,
    slots: u32,
    mut sandbox: Sandbox,
) -> Result<Config> {
    offer.profiles.iter_mut().for_each(|name| *name = name.to_lowercase());
    create_profiles(client, &offer.profiles).await?;
    for board in &offer.boards {
        let read = client.call(GetBoardRequest { board: board.clone() }).await;
        if read.is_err_and(|error| error.reason() == Reason::NotFound) {
            complain("warning", &format!("there is no board {board:?} yet"));
        }
    }
    let name = format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id());
    let own_path = env::current_exe().context("the path of this program is not known")?;
    let address = home.address().context("the gateway has stopped")?;
    let certificate = address.certificate.map(|file| file.canonicalize()).transpose()?;
    sandbox.own_readable.extend(certificate.clone());
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(env::split_paths(&path).chain(own_path.parent().map(Path::to_owned)))?;
    // These let a command reach the gateway with `runstead`.
    let environment = vec![
        ("RUNSTEAD_ADDR", address.url.into()),
        ("RUNSTEAD_CA_FILE", certificate.unwrap_or_default().into()),
        ("PATH", path),
    ];
    Ok(Config {
        hello: Hello { name, offer: Some(offer), slots, ..Hello::default() },
        command: Vec::new(),
        requires_verdict: false,
        is_built_in: false,
        turn_folder: None,
        workspaces: home.path().join("workspaces"),
        supervisor: helper::command_line(helper::SUPERVISE)?,
        tether: helper::command_line(helper::TETHER)?,
        sandbox,
        environment,
        secrets: home.secrets(),
        unmasked: Vec::new(),
    })
}

pub async fn work(
    client: &Client,
    config: Config,
    stop: impl Future<Output = ()>,
    output: Output,
) -> Result<()> {
    // Nobody reading standard output is no reason to stop working.
    Ok(runstead_worker::work(client, config, stop, |report| drop(tell(report, output))).await?)
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

/// The command with its program's path made absolute, since it will run in another folder.
fn located(mut command: Vec<OsString>) -> Result<Vec<OsString>> {
    let Some((program, arguments)) = command.split_first_mut() else { return Ok(command) };
    let path = Path::new(&program).to_owned();
    if path.components().count() > 1 {
        ensure!(is_executable(&path), "{} is not a file that can be run", path.display());
        *program = std::path::absolute(path)?.into();
    } else if !env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .any(|folder| is_executable(&folder.join(&path)))
    {
        bail!(
            "there is no program {:?} on PATH; no shell is involved, so give the program and each argument apart",
            path
        );
    }
    for file in arguments.iter().map(Path::new).filter(|path| path.is_relative() && path.is_file()) {
        complain(
            "warning",
            &format!(
                "the command runs in each task's workspace, where {} will not be; give its absolute path",
                file.display()
            ),
        );
    }
    let embeds = |word: &str, mark: &str| word.contains(mark) && word != mark;
    if arguments
        .iter()
        .filter_map(|word| word.to_str())
        .any(|word| embeds(word, "{prompt}") || embeds(word, "{prompt_file}"))
    {
        complain("warning", "{prompt} and {prompt_file} are replaced only where they are a whole argument");
    }
    Ok(command)
}

/// Each root as given and with its links followed, since a task may name it either way.
pub fn with_real_paths(roots: &[PathBuf]) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for root in roots {
        let real = root.canonicalize().ok().filter(|real| real.is_dir());
        let real = real.with_context(|| format!("the root {} is not a folder", root.display()))?;
        let given = Some(std::path::absolute(root)?)
            .filter(|given| *given != real && !given.iter().any(|part| part == ".."));
        for path in given.into_iter().chain([real]) {
            paths.push(path.to_str().context("a root's path is not UTF-8")?.to_owned());
        }
    }
    Ok(paths)
}

/// A token that may not create one leaves it to the gateway to say whether the profile exists.
async fn create_profiles(client: &Client, names: &[String]) -> Result<()> {
    for name in names {
        match client.call(CreateProfileRequest { name: name.clone(), ..Default::default() }).await {
            Err(error) if !matches!(error.reason(), Reason::AlreadyExists | Reason::PermissionDenied) => {
                return Err(error.into());
            }
            _ => {}
        }
    }
    Ok(())
}

fn tell(report: Report, output: Output) -> std::io::Result<()> {
    let about = |assignment: &Assignment| {
        let number =
            assignment.lease.as_ref().and_then(|lease| lease.run.as_ref()).map_or(0, |run| run.number);
        (assignment.task.clone().unwrap_or_default(), number)
    };
    let (json, line) = match report {
        Report::Connected(worker) => {
            let profiles = worker.offer.as_ref().map(|offer| offer.profiles.join(", ")).unwrap_or_default();
            let takes_turns = worker.offer.iter().flat_map(Offer::kinds).any(|kind| kind == TaskKind::Turn);
            let what = if takes_turns { "turns" } else { "tasks" };
            let line = format!(
                "{} takes {what} for {profiles}, with {} (sandbox: {})",
                worker.name,
                counted(worker.slots.into(), "slot"),
                sandbox::name(worker.confinement.as_ref())
            );
            (json!({ "id": worker.id, "status": "connected", "name": worker.name }), line)
        }
        Report::Disconnected(error) => (
            json!({ "status": "disconnected", "error": error.message }),
            format!("{error}; runs go on while it is tried again"),
        ),
        Report::Started(assignment) => {
            let (task, run) = about(assignment);
            (
                json!({ "id": task.id, "status": "running", "board": assignment.board, "run": run }),
                format!("{}  run {run}  {}", task.id, task.title),
            )
        }
        Report::Ended { assignment, outcome, error, status } => {
            let ((task, run), status) =
                (about(assignment), status.filter(|status| *status != TaskStatus::Unspecified));
            let status = status.map_or_else(|| "unknown".to_owned(), word);
            let news = if task.is_owned() { word(outcome) } else { format!("is now {status}") };
            let line = format!("{}  {news}  {error}", task.id);
            (
                json!({ "id": task.id, "status": status, "outcome": word(outcome), "board": assignment.board, "run": run, "error": error }),
                line,
            )
        }
    };
    show_line(json, &line, output)
}

pub fn show_line(json: serde_json::Value, line: &str, output: Output) -> std::io::Result<()> {
    let now = when::show_briefly(Some(timestamp(jiff::Timestamp::now().as_microsecond())));
    output.show(json, || format!("{}  {}", styled(DIM, now), brief(line, 300)))
}

pub async fn list(output: Output) -> Result<()> {
    let workers: Vec<_> = connect().await?.list(ListWorkersRequest::default()).try_collect().await?;
    let cells = |worker: &Worker| {
        let offer = worker.offer.clone().unwrap_or_default();
        let boards = if offer.boards.is_empty() { "all".to_owned() } else { offer.boards.join(", ") };
        let busy = format!("{}/{}", worker.busy_slots, worker.slots);
        [
            worker.name.clone(),
            offer.profiles.join(", "),
            busy,
            boards,
            sandbox::name(worker.confinement.as_ref()),
            when::show(worker.connected_at),
            [offer.roots, offer.programs].concat().join(", "),
        ]
    };
    let if_empty = "No workers. Start one with `runstead agent`, or `runstead worker -- COMMAND`.";
    Ok(output.list(
        &workers,
        object,
        ["NAME", "PROFILES", "BUSY", "BOARDS", "SANDBOX", "CONNECTED", "ALLOWS"],
        cells,
        if_empty,
    )?)
}
