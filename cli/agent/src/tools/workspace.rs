//! Decides which paths the agent's file tools may read or write. Every path is judged with its symbolic links
//! followed.

use std::path::{Component, Path, PathBuf};

use runstead_client::{Result, v1::Error};
use runstead_sandbox::{Access, Rules, Sandbox};

use crate::run::path_in;

/// A path may begin with this, as it could in a shell.
const WORKFLOW_VARIABLE: &str = "$RUNSTEAD_WORKFLOW_DIR";
const PATH_BYTES: usize = 4096;

/// The folders that the file tools may use.
#[derive(Clone)]
pub struct Workspace {
    root: PathBuf,
    /// The folder that the nodes of a workflow share.
    workflow_folder: Option<PathBuf>,
    /// The folder of the task's attachments, which is only read.
    attachments: Option<PathBuf>,
    /// What the profile grants, and the temporary folder.
    granted: Vec<PathBuf>,
    /// The file tools reach nothing that a command could not.
    rules: Rules,
}

/// The path with every symbolic link in it followed, whether or not its last parts exist.
pub fn real_path(path: &Path) -> Result<PathBuf> {
    let existing = path.ancestors().find(|part| part.symlink_metadata().is_ok()).unwrap_or(path);
    let rest = path.strip_prefix(existing).unwrap_or(Path::new(""));
    if path.as_os_str().len() > PATH_BYTES || rest.components().any(|part| part == Component::ParentDir) {
        return Err(Error::invalid("the path is too long, or has .. after a folder that does not exist"));
    }
    let start = existing.canonicalize().map_err(|cause| {
        Error::denied(format!("the links in {} cannot be followed: {cause}", existing.display()))
    })?;
    Ok(start.components().chain(rest.components()).collect())
}

/// Whether git would take the folder for a repository once `written` exists. It goes by the entries,
/// whatever the folder is called.
fn would_be_git_folder(folder: &Path, written: &Path) -> bool {
    let new_entry = written.strip_prefix(folder).ok().and_then(|rest| rest.iter().next());
    let has = |name: &str| {
        folder.join(name).symlink_metadata().is_ok()
            || new_entry.is_some_and(|entry| entry.eq_ignore_ascii_case(name))
    };
    has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
}

impl Workspace {
    pub fn of_run(sandbox: &Sandbox, has_attachments: bool) -> Result<Self, String> {
        let root = sandbox.workspace.clone().ok_or("it was given no workspace")?;
        let mut granted = [&sandbox.grants.readable[..], &sandbox.grants.writable].concat();
        granted.extend(path_in("TMPDIR"));
        Ok(Self {
            root,
            workflow_folder: path_in("RUNSTEAD_WORKFLOW_DIR"),
            attachments: if has_attachments { path_in("RUNSTEAD_ATTACHMENTS") } else { None },
            granted,
            rules: sandbox.rules(),
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn describe(&self) -> String {
        let mut text = format!("Your workspace is {}, where relative paths start.", self.root.display());
        if let Some(folder) = &self.attachments {
            text += &format!(" The task's attachments are in {}.", folder.display());
        }
        text
    }

    pub fn is_hidden(&self, path: &Path) -> bool {
        self.rules.at(path) == Access::Hidden
    }

    /// The real path, if it lies in the workspace, in a granted path or in one of `folders`, and is not hidden.
    fn within<'a>(&'a self, given: &str, folders: impl IntoIterator<Item = &'a PathBuf>) -> Result<PathBuf> {
        let path = match given.strip_prefix(WORKFLOW_VARIABLE).zip(self.workflow_folder.as_ref()) {
            Some((rest, workflow_folder)) => workflow_folder.join(rest.trim_start_matches('/')),
            None => self.root.join(given),
        };
        let path = real_path(&path)?;
        let mut allowed = folders.into_iter().chain([&self.root]).chain(&self.granted);
        if given.starts_with("~/") || !allowed.any(|folder| path.starts_with(folder)) {
            return Err(Error::denied(format!("{given} is outside the workspace {}", self.root.display())));
        }
        if self.is_hidden(&path) {
            Err(Error::denied(format!("{given} is in Runstead's own data folder, or holds credentials")))
        } else {
            Ok(path)
        }
    }

    /// Resolves a path that the model gave, if the model may read it.
    pub fn readable(&self, given: &str) -> Result<PathBuf> {
        self.within(given, self.workflow_folder.iter().chain(&self.attachments))
    }

    /// Resolves a path that the model gave, if the model may write it. git's own folders are refused, since
    /// git runs the hooks and commands that are named there, which would be a way round approval.
    pub fn writable(&self, given: &str) -> Result<PathBuf> {
        let path = self.within(given, &self.workflow_folder)?;
        let is_in_dot_git = self.relative(&path).iter().any(|part| part.eq_ignore_ascii_case(".git"));
        if is_in_dot_git || path.ancestors().any(|folder| would_be_git_folder(folder, &path)) {
            return Err(Error::denied(format!("{given} would be in a folder of git's own; use git for it")));
        }
        if self.rules.at(&path) != Access::Write {
            return Err(Error::denied(format!("{given} is read-only in the sandbox")));
        }
        Ok(path)
    }

    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.root).unwrap_or(path)
    }
}
