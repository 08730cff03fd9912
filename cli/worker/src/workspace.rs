//! Chooses and prepares the folder in which a run's command works: a scratch folder, a folder that the task
//! names, a git worktree, a folder for chat turns, or a node's folder within its workflow's.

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

const LOCK_CHECK_EVERY: Duration = Duration::from_millis(100);

/// The folder in which one run's command works.
#[derive(Default)]
pub struct Workspace {
    /// It has no symbolic link in it.
    pub path: PathBuf,
    /// Set for a worktree.
    pub branch: Option<String>,
    /// The folder that the nodes of a workflow share.
    pub workflow_folder: Option<PathBuf>,
    /// It is a card's own folder among the workspaces.
    pub is_scratch: bool,
    /// Keeps other runs out. Tasks that name one branch share its worktree, and attempts at one node share
    /// its folder.
    lock: Option<fs::File>,
}

/// Creates the folder and its parents, for this user alone.
pub fn create_private(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Creates the folder if need be, and marks it as just used, so that the daily sweep keeps it.
pub fn touch(path: &Path) -> io::Result<()> {
    create_private(path).and_then(|()| fs::File::open(path)?.set_modified(SystemTime::now()))
}

/// Returns the name if it is safe as one part of a path.
fn folder_name(name: &str) -> Result<&str, String> {
    if file_name(name).as_deref() != Some(name) {
        return Err(format!("{name:?} cannot name a folder"));
    }
    Ok(name)
}

fn task_folder(config: &Config, kind: &str, board: &str, task_id: &str) -> Result<PathBuf, String> {
    Ok(config.workspaces.join(kind).join(folder_name(board)?).join(folder_name(task_id)?))
}

/// The folder for the turns of sessions, which is never removed. Each tenant has its own, since one
/// tenant's turns must not find another's files.
fn turn_folder(config: &Config, task: &Task) -> Result<PathBuf, String> {
    let path = if !task.tenant.is_empty() {
        let tenant_hash = &sha256(task.tenant.as_bytes())[..16];
        config.workspaces.join(CHAT).join(format!("{}.{tenant_hash}", folder_name(&task.assignee)?))
    } else if let Some(folder) = &config.turn_folder {
        folder.clone()
    } else {
        config.workspaces.join(CHAT).join(folder_name(&task.assignee)?)
    };
    create_private(&path).map_err(unusable(&path))?;
    Ok(path)
}

impl Workspace {
    /// Creates or finds the task's workspace. For a worktree or a node's folder, it waits until no other run
    /// is using it.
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
                let path = within_roots(config, confinement, named)?;
                // The path is checked again once it exists, since only then can all of its links be followed.
                fs::create_dir_all(&path).map_err(unusable(named))?;
                within_roots(config, confinement, named)?
            }
            WorkspaceKind::Worktree => {
                let branch = if setup.branch.is_empty() { format!("wt/{}", task.id) } else { setup.branch };
                let path =
                    within_roots(config, confinement, named)?.canonicalize().map_err(unusable(named))?;
                let repository = Repository { path, config, confinement };
                let path =
                    repository.worktree(&branch, task_folder(config, WORKTREES, board, &task.id)?).await?;
                workspace.lock =
                    Some(wait_for_lock(&worktree::marker(&path)).await.map_err(unusable(&path))?);
                workspace.branch = Some(branch);
                if config.sandbox.level == Level::Strict {
                    repository.pack_history().await?;
                }
                path
            }
            WorkspaceKind::Scratch | WorkspaceKind::Unspecified => {
                let path = task_folder(config, SCRATCH, board, &task.id)?;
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

    /// An agent's node gets a folder of its own. A gate's check, which has no turns, runs in the workflow's
    /// shared folder.
    async fn of_node(config: &Config, node: &NodeWork) -> Result<Self, String> {
        let workflow_folder = config.workspaces.join(WORKFLOWS).join(folder_name(&node.workflow_id)?);
        touch(&workflow_folder).map_err(unusable(&workflow_folder))?;
        if node.max_turns == 0 {
            return Ok(Self {
                path: workflow_folder.clone(),
                workflow_folder: Some(workflow_folder),
                ..Self::default()
            });
        }
        let mut path = workflow_folder.join("work").join(folder_name(&node.node_id)?);
        if let Some(index) = node.item_index {
            path.push(index.to_string());
        }
        // `open_folder` creates it and refuses links, which other nodes could have put here. It is called
        // again because the attempt that held the lock may have removed the folder.
        let entered = async {
            open_folder(&path, Some(Mode::RWXU))?;
            let lock = wait_for_lock(&path).await?;
            open_folder(&path, Some(Mode::RWXU))?;
            Ok(lock)
        };
        let lock = entered.await.map_err(unusable(&path))?;
        Ok(Self { path, workflow_folder: Some(workflow_folder), lock: Some(lock), ..Self::default() })
    }

    /// Removes a scratch folder or a node's folder if it is empty. A wide fan-out would otherwise leave one
    /// for each item.
    pub fn leave(self) {
        if self.is_scratch || (self.lock.is_some() && self.branch.is_none()) {
            fs::remove_dir(&self.path).ok();
        }
    }
}

pub fn unusable(path: &Path) -> impl Fn(io::Error) -> String {
    move |cause| format!("the workspace {} cannot be used: {cause}", path.display())
}

/// Returns the path with its links followed, if it lies under one of the roots, the folders in which this
/// worker allows tasks to work. A root that contains Runstead's data folder does not make that folder usable.
fn within_roots(config: &Config, confinement: &Confinement, path: &Path) -> Result<PathBuf, String> {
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

async fn wait_for_lock(path: &Path) -> io::Result<fs::File> {
    let file = fs::File::open(path)?;
    // It polls, because a blocking wait could not be called off when the run is revoked.
    while let Err(refusal) = file.try_lock() {
        match refusal {
            fs::TryLockError::WouldBlock => tokio::time::sleep(LOCK_CHECK_EVERY).await,
            fs::TryLockError::Error(cause) => return Err(cause),
        }
    }
    Ok(file)
}
