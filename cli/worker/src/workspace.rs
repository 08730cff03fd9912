//! Where a run works.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, SystemTime},
};

use runstead_client::v1::{NodeWork, Task, TaskKind, WorkspaceKind};
use runstead_proto::{blob::sha256, file_name};

use crate::Config;

pub const RUNS: &str = "runs";
const CHAT: &str = "chat";
const SCRATCH: &str = "scratch";
const WORKFLOWS: &str = "workflows";
const WORKTREES: &str = "worktrees";
/// A task can finish on another host, and then nobody tells this one to remove its folder.
const ABANDONED_AFTER: Duration = Duration::from_secs(31 * 24 * 60 * 60);

const TURN_CHECK_EVERY: Duration = Duration::from_millis(100);

pub struct Workspace {
    /// With no links in it.
    pub path: PathBuf,
    /// Empty but for a worktree.
    pub branch: String,
    /// What the nodes of a workflow run share. Empty for other tasks.
    pub run_folder: PathBuf,
    /// Tasks that name one branch share its worktree, as attempts at one node do their folder.
    turn: Option<fs::File>,
}

pub fn create_private(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Creates the folder if need be, and keeps the sweep from it.
fn touch(path: &Path) -> io::Result<()> {
    create_private(path).and_then(|()| fs::File::open(path)?.set_modified(SystemTime::now()))
}

fn plain(name: &str) -> Result<&str, String> {
    let is_plain = file_name(name).is_some_and(|plain| plain == name);
    is_plain.then_some(name).ok_or_else(|| format!("{name:?} cannot name a folder"))
}

fn own_folder(config: &Config, kind: &str, board: &str, task_id: &str) -> Result<PathBuf, String> {
    Ok(config.workspaces.join(kind).join(plain(board)?).join(plain(task_id)?))
}

/// It is kept. One tenant's turns must not find another's files there.
fn turn_folder(config: &Config, task: &Task) -> Result<PathBuf, String> {
    let path = match (&config.turn_folder, task.tenant.is_empty()) {
        (Some(folder), true) => folder.clone(),
        (None, true) => config.workspaces.join(CHAT).join(plain(&task.assignee)?),
        (_, false) => config.workspaces.join(CHAT).join(format!(
            "{}.{}",
            plain(&task.assignee)?,
            &sha256(task.tenant.as_bytes())[..16]
        )),
    };
    create_private(&path).map_err(unusable(&path))?;
    Ok(path)
}

impl Workspace {
    pub async fn prepare(config: &Config, board: &str, task: &Task) -> Result<Self, String> {
        if let Some(node) = &task.node {
            return Self::of_node(config, node).await;
        }
        let setup = task.setup.clone().unwrap_or_default();
        let mut turn = None;
        let (path, branch) = match setup.workspace() {
            _ if task.kind() == TaskKind::Turn => (turn_folder(config, task)?, String::new()),
            WorkspaceKind::Dir => (allowed(config, Path::new(&setup.workspace_path), true)?, String::new()),
            WorkspaceKind::Worktree => {
                let branch = if setup.branch.is_empty() { format!("wt/{}", task.id) } else { setup.branch };
                let repository = allowed(config, Path::new(&setup.workspace_path), false)?;
                let path = match own_worktree_of(config, &repository, &branch).await {
                    Some(path) => path,
                    None => {
                        worktree(&repository, own_folder(config, WORKTREES, board, &task.id)?, &branch)
                            .await?
                    }
                };
                turn = Some(take_turn(&marker(&path)).await.map_err(unusable(&path))?);
                (path, branch)
            }
            WorkspaceKind::Scratch | WorkspaceKind::Unspecified => {
                let path = own_folder(config, SCRATCH, board, &task.id)?;
                touch(&path).map_err(unusable(&path))?;
                (path, String::new())
            }
        };
        Ok(Self {
            path: path.canonicalize().map_err(unusable(&path))?,
            branch,
            run_folder: PathBuf::new(),
            turn,
        })
    }

    /// A gate's probe, which has no turns, runs in the run's own folder.
    async fn of_node(config: &Config, node: &NodeWork) -> Result<Self, String> {
        let run_folder = config.workspaces.join(WORKFLOWS).join(plain(&node.workflow_id)?);
        touch(&run_folder).map_err(unusable(&run_folder))?;
        let run_folder = run_folder.canonicalize().map_err(unusable(&run_folder))?;
        if node.max_turns == 0 {
            return Ok(Self { path: run_folder.clone(), branch: String::new(), run_folder, turn: None });
        }
        let mut path = run_folder.join("work").join(plain(&node.node_id)?);
        path.extend(node.item_index.map(|index| index.to_string()));
        // The attempt that had the turn may have removed the folder as it left.
        let entered = async {
            create_private(&path)?;
            let turn = take_turn(&path).await?;
            create_private(&path).map(|()| turn)
        };
        let turn = entered.await.map_err(unusable(&path))?;
        Ok(Self { path, branch: String::new(), run_folder, turn: Some(turn) })
    }

    /// A wide fan-out would otherwise leave an empty folder for each item.
    pub fn leave(self) {
        if self.turn.is_some() && self.branch.is_empty() {
            drop(fs::remove_dir(&self.path));
        }
    }

    pub async fn remove_scratch(config: &Config, board: &str, task_id: &str) {
        if let Ok(path) = own_folder(config, SCRATCH, board, task_id) {
            drop(tokio::fs::remove_dir_all(path).await);
        }
    }
}

fn unusable(path: &Path) -> impl Fn(io::Error) -> String {
    move |cause| format!("the workspace {} cannot be used: {cause}", path.display())
}

/// The folder itself, if it lies under a root even with its links followed.
fn allowed(config: &Config, path: &Path, may_create: bool) -> Result<PathBuf, String> {
    let roots = config
        .hello
        .offer
        .iter()
        .flat_map(|offer| &offer.roots)
        .filter_map(|root| Path::new(root).canonicalize().ok());
    let existing =
        path.ancestors().find_map(|part| Some((part.canonicalize().ok()?, path.strip_prefix(part).ok()?)));
    let real = existing
        .map(|(start, rest)| start.join(rest))
        .filter(|real| roots.into_iter().any(|root| real.starts_with(root)));
    let real = real.ok_or_else(|| {
        format!("the workspace {} leads out of the roots that this worker allows", path.display())
    })?;
    if may_create {
        fs::create_dir_all(&real).map_err(unusable(path))?;
    }
    real.canonicalize().map_err(unusable(path))
}

async fn git(folder: &Path, arguments: &[&(dyn AsRef<OsStr> + Sync)]) -> Result<String, String> {
    let mut command = tokio::process::Command::new("git");
    // Hooks run as part of it, and a task's author may have written them.
    command
        .arg("-C")
        .arg(folder)
        .args(arguments)
        .env_remove("RUNSTEAD_TOKEN")
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let output = command.output().await.map_err(|cause| format!("git cannot be run: {cause}"))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(format!("git failed in {}: {}", folder.display(), text(&output.stderr)))
    }
}

/// A whole worktree that a worker made for this branch. git allows a branch only one.
async fn own_worktree_of(config: &Config, repository: &Path, branch: &str) -> Option<PathBuf> {
    let (listing, own) = (
        git(repository, &[&"worktree", &"list", &"--porcelain"]).await.ok()?,
        config.workspaces.canonicalize().ok()?,
    );
    let entry = listing
        .split("\n\n")
        .find(|entry| entry.lines().any(|line| line.strip_prefix("branch refs/heads/") == Some(branch)))?;
    let path = PathBuf::from(entry.lines().next()?.strip_prefix("worktree ")?);
    let is_whole = fs::read_to_string(marker(&path)).is_ok_and(|found| found == describe(repository, branch));
    (path.starts_with(own) && path.exists() && is_whole).then_some(path)
}

/// Written last, so that a checkout which was cut short is not taken for a whole one.
fn marker(worktree: &Path) -> PathBuf {
    worktree.with_extension("ready")
}

fn describe(repository: &Path, branch: &str) -> String {
    format!("{branch} of {}", repository.display())
}

async fn take_turn(lock: &Path) -> io::Result<fs::File> {
    let file = fs::File::open(lock)?;
    // Waiting on a thread could not be called off when the run is revoked.
    while let Err(refusal) = file.try_lock() {
        match refusal {
            fs::TryLockError::WouldBlock => tokio::time::sleep(TURN_CHECK_EVERY).await,
            fs::TryLockError::Error(cause) => return Err(cause),
        }
    }
    Ok(file)
}

async fn worktree(repository: &Path, path: PathBuf, branch: &str) -> Result<PathBuf, String> {
    let reference = format!("refs/heads/{branch}");
    git(repository, &[&"check-ref-format", &reference])
        .await
        .map_err(|_| format!("git does not take {branch:?} for a branch"))?;
    // Otherwise git would look for a repository in the folders above, which may be beyond the roots.
    if !repository.join(".git").exists() && !repository.join("HEAD").is_file() {
        return Err(format!("{} is not the top folder of a git repository", repository.display()));
    }
    let (marker, wanted) = (marker(&path), describe(repository, branch));
    match fs::read_to_string(&marker).ok().filter(|_| path.exists()) {
        Some(found) if found == wanted => return Ok(path),
        Some(found) => return Err(format!("{} is a worktree for {found}; remove it first", path.display())),
        None => drop(git(repository, &[&"worktree", &"remove", &"--force", &"--force", &"--", &path]).await),
    }
    path.parent().map_or(Ok(()), create_private).map_err(unusable(&path))?;
    match git(repository, &[&"rev-parse", &"--verify", &"--quiet", &reference]).await {
        Ok(_) => git(repository, &[&"worktree", &"add", &"--", &path, &branch]).await?,
        Err(_) => git(repository, &[&"worktree", &"add", &"-b", &branch, &"--", &path]).await?,
    };
    fs::write(&marker, wanted).map_err(unusable(&path))?;
    Ok(path)
}

/// Removes the scratch, run and workflow folders that no run has used for a month, which is longer than any lasts.
pub async fn sweep(workspaces: &Path) {
    let [scratch, runs, workflows] = [SCRATCH, RUNS, WORKFLOWS].map(|name| workspaces.join(name));
    let sweep = move || {
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let is_abandoned = |entry: &fs::DirEntry| {
            entry
                .metadata()
                .and_then(|found| found.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER))
        };
        let all = entries(scratch)
            .flat_map(|board| entries(board.path()))
            .chain(entries(runs))
            .chain(entries(workflows));
        all.filter(is_abandoned).for_each(|entry| drop(fs::remove_dir_all(entry.path())));
    };
    drop(tokio::task::spawn_blocking(sweep).await);
}
