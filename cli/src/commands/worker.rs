//! `runstead worker`: takes tasks from the gateway, and runs a command for each. This file turns the flags
//! into the settings of the `runstead_worker` crate, which does the work.

use std::{
    env,
    ffi::OsString,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use runstead_client::{Client, v1::*};

use runstead_sandbox::{Level, Sandbox};
use runstead_worker::Config;

use super::{stop_signal, worker_reports};
use crate::{
    helper,
    home::{Home, connect},
    output::{Output, print_diagnostic},
    sandbox,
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
    sandbox_flags: sandbox::SandboxFlags,
    /// Leave this variable's value unmasked in the command's output (repeatable)
    #[arg(long, value_name = "VARIABLE")]
    unmask: Vec<String>,
    /// The agent's command line
    #[arg(last = true, value_name = "COMMAND", required_unless_present = "programs")]
    command: Vec<OsString>,
}

impl Work {
    pub async fn run(self, output: Output) -> Result<()> {
        let home = Home::find()?;
        let stop = stop_signal()?;
        let command = with_absolute_program(self.command)?;
        let roots = with_real_paths(&self.roots)?;
        let mut kinds = Vec::new();
        if !command.is_empty() {
            kinds.push(TaskKind::Card.into());
            kinds.push(TaskKind::Node.into());
        }
        if !self.programs.is_empty() {
            kinds.push(TaskKind::Probe.into());
        }
        let offer =
            Offer { profiles: self.profiles, kinds, programs: self.programs, roots, boards: self.boards };
        let level = if self.sandbox == "strict" { Level::Strict } else { Level::Standard };
        let sandbox = self.sandbox_flags.sandbox(&home, level).await?;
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

/// The settings that every worker has in common, with no command yet. `offer` tells the gateway which tasks
/// the worker takes, and the profiles in it are created if need be.
pub async fn config(
    home: &Home,
    client: &Client,
    mut offer: Offer,
    slots: u32,
    mut sandbox: Sandbox,
) -> Result<Config> {
    for name in &mut offer.profiles {
        *name = name.to_lowercase();
    }
    create_profiles(client, &offer.profiles).await?;
    for board in &offer.boards {
        let read = client.call(GetBoardRequest { board: board.clone() }).await;
        if read.is_err_and(|error| error.reason() == Reason::NotFound) {
            print_diagnostic("warning", &format!("there is no board {board:?} yet"));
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

/// Runs the worker until `stop`, and prints its reports.
pub async fn work(
    client: &Client,
    config: Config,
    stop: impl Future<Output = ()>,
    output: Output,
) -> Result<()> {
    let show = |report: runstead_worker::Report| {
        // The work goes on even if nobody reads standard output.
        worker_reports::show(report, output).ok();
    };
    Ok(runstead_worker::work(client, config, stop, show).await?)
}

fn is_on_path(program: &Path) -> bool {
    let folders = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&folders).any(|folder| is_executable(&folder.join(program)))
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

/// The command with its program's path made absolute, since it will run in another folder.
fn with_absolute_program(mut command: Vec<OsString>) -> Result<Vec<OsString>> {
    let Some((program, arguments)) = command.split_first_mut() else { return Ok(command) };
    let path = Path::new(&program).to_owned();
    if path.components().count() > 1 {
        ensure!(is_executable(&path), "{} is not a file that can be run", path.display());
        *program = std::path::absolute(path)?.into();
    } else if !is_on_path(&path) {
        bail!(
            "there is no program {:?} on PATH; no shell is involved, so give the program and each argument apart",
            path
        );
    }
    warn_of_likely_mistakes(arguments);
    Ok(command)
}

fn warn_of_likely_mistakes(arguments: &[OsString]) {
    for file in arguments.iter().map(Path::new).filter(|path| path.is_relative() && path.is_file()) {
        print_diagnostic(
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
        print_diagnostic(
            "warning",
            "{prompt} and {prompt_file} are replaced only where they are a whole argument",
        );
    }
}

/// Each root as given and with its links followed, since a task may name it either way.
pub fn with_real_paths(roots: &[PathBuf]) -> Result<Vec<String>> {
    let text = |path: &Path| path.to_str().map(str::to_owned).context("a root's path is not UTF-8");
    let mut paths = Vec::new();
    for root in roots {
        let real =
            root.canonicalize().with_context(|| format!("the root {} cannot be opened", root.display()))?;
        ensure!(real.is_dir(), "the root {} is not a folder", root.display());
        let given = std::path::absolute(root)?;
        if given != real && !given.iter().any(|part| part == "..") {
            paths.push(text(&given)?);
        }
        paths.push(text(&real)?);
    }
    Ok(paths)
}

/// Creates the profiles that do not exist. If the token may not create profiles, that is no error here: the
/// gateway says later whether a profile exists.
async fn create_profiles(client: &Client, names: &[String]) -> Result<()> {
    for name in names {
        let created = client.call(CreateProfileRequest { name: name.clone(), ..Default::default() }).await;
        if let Err(error) = created
            && !matches!(error.reason(), Reason::AlreadyExists | Reason::PermissionDenied)
        {
            return Err(error.into());
        }
    }
    Ok(())
}
