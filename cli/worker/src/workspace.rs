//! Where a run works.

use std::{
    fs, io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use runstead_client::{
    files::open_folder,
    v1::{NodeWork, Task, TaskKind, WorkspaceKind},
};
use runstead_proto::{blob::sha256, file_name};
use runstead_sandbox::Level;
use rustix::fs::Mode;

use crate::{
    Config,
    confinement::Confinement,
    worktree::{self, Repository},
};

pub const RUNS: &str = "runs";
const CHAT: &str = "chat";
pub const SCRATCH: &str = "scratch";
pub const WORKFLOWS: &str = "workflows";
pub const WORKTREES: &str = "worktrees";
/// The folders that a worker makes among its workspaces. A command sees only its own part of them.
pub const KINDS: [&str; 5] = [RUNS, CHAT, SCRATCH, WORKFLOWS, WORKTREES];
/// How long a folder stays after its last run. That is longer than any run lasts.
pub const KEPT_FOR: Duration = Duration::from_secs(31 * 24 * 60 * 60);

const TURN_CHECK_EVERY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Workspace {
    /// With no links in it.
    pub path: PathBuf,
    /// For a worktree.
    pub branch: Option<String>,
    /// What the nodes of a workflow run share.
    pub run_folder: Option<PathBuf>,
    /// It is a card's own folder among the workspaces.
    pub is_scratch: bool,
    /// Tasks that name one branch share its worktree, as attempts at one node do their folder.
    turn: Option<fs::File>,
}

pub fn create_private(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Creates the folder if need be, and keeps the sweep from it.
pub fn touch(path: &Path) -> io::Result<()> {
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
    pub async fn prepare(
        config: &Config,
        confinement: &Confinement,
        board: &str,
        task: &Task,
    ) -> Result<Self, String> {
        if let Some(node) = &task.node {
            return Self::of_node(config, node).await;
        }
        let setup = task.setup.clone().unwrap_or_default();
        let named = Path::new(&setup.workspace_path);
        let mut workspace = Self::default();
        let path = match setup.workspace() {
            _ if task.kind() == TaskKind::Turn => turn_folder(config, task)?,
            WorkspaceKind::Dir => {
                let path = allowed(config, confinement, named)?;
                fs::create_dir_all(&path).map_err(unusable(named))?;
                allowed(config, confinement, named)?
            }
            WorkspaceKind::Worktree => {
                let branch = if setup.branch.is_empty() { format!("wt/{}", task.id) } else { setup.branch };
                let path = allowed(config, confinement, named)?.canonicalize().map_err(unusable(named))?;
                let repository = Repository { path, config, confinement };
                let path =
                    repository.worktree(&branch, own_folder(config, WORKTREES, board, &task.id)?).await?;
                workspace.turn = Some(take_turn(&worktree::marker(&path)).await.map_err(unusable(&path))?);
                workspace.branch = Some(branch);
                if config.sandbox.level == Level::Strict {
                    repository.pack_history().await?;
                }
                path
            }
            WorkspaceKind::Scratch | WorkspaceKind::Unspecified => {
                let path = own_folder(config, SCRATCH, board, &task.id)?;
                touch(&path).map_err(unusable(&path))?;
                workspace.is_scratch = true;
                path
            }
        };
        workspace.path = path.components().collect();
        // An earlier command may have left a link to a folder that this one must not have.
        open_folder(&workspace.path, None).map_err(unusable(&path))?;
        Ok(workspace)
    }

    /// A gate's probe, which has no turns, runs in the run's own folder.
    async fn of_node(config: &Config, node: &NodeWork) -> Result<Self, String> {
        let run_folder = config.workspaces.join(WORKFLOWS).join(plain(&node.workflow_id)?);
        touch(&run_folder).map_err(unusable(&run_folder))?;
        if node.max_turns == 0 {
            return Ok(Self { path: run_folder.clone(), run_folder: Some(run_folder), ..Self::default() });
        }
        let mut path = run_folder.join("work").join(plain(&node.node_id)?);
        path.extend(node.item_index.map(|index| index.to_string()));
        // Other nodes can write here, and the attempt that had the turn may have removed the folder.
        let entered = async {
            open_folder(&path, Some(Mode::RWXU))?;
            let turn = take_turn(&path).await?;
            open_folder(&path, Some(Mode::RWXU))?;
            Ok(turn)
        };
        let turn = entered.await.map_err(unusable(&path))?;
        Ok(Self { path, run_folder: Some(run_folder), turn: Some(turn), ..Self::default() })
    }

    /// Removes its folder if that is empty. A wide fan-out would otherwise leave one for each item.
    pub fn leave(self) {
        if self.is_scratch || (self.turn.is_some() && self.branch.is_none()) {
            fs::remove_dir(&self.path).ok();
        }
    }
}

pub fn unusable(path: &Path) -> impl Fn(io::Error) -> String {
    move |cause| format!("the workspace {} cannot be used: {cause}", path.display())
}

/// The folder itself, if it lies under a root even with its links followed. A root that has Runstead's
/// data folder in it does not open that.
fn allowed(config: &Config, confinement: &Confinement, path: &Path) -> Result<PathBuf, String> {
    let refusal = |why: &str| format!("the workspace {} {why}", path.display());
    let leads_out = || refusal("leads out of the roots that this worker allows");
    let (start, rest) = path
        .ancestors()
        .find_map(|part| Some((part.canonicalize().ok()?, path.strip_prefix(part).ok()?)))
        .ok_or_else(leads_out)?;
    let real = start.join(rest);
    let roots = config.hello.offer.iter().flat_map(|offer| &offer.roots);
    let roots = roots.filter_map(|root| Path::new(root).canonicalize().ok());
    let root = roots.filter(|root| real.starts_with(root)).max().ok_or_else(leads_out)?;
    let mut private_paths = confinement.private_paths().iter().filter_map(|path| path.canonicalize().ok());
    if private_paths.any(|private| real.starts_with(&private) && private.starts_with(&root)) {
        return Err(refusal("is in a folder of Runstead's own"));
    }
    Ok(real)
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
