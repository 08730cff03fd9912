//! Which files the file tools may touch. Every path is judged with its links followed.

use std::path::{Component, Path, PathBuf};

use runstead_client::{Result, v1::Error};
use runstead_sandbox::{Access, Rules, Sandbox};

use crate::run::path_in;

const SHARED_VARIABLE: &str = "$RUNSTEAD_WORKFLOW_DIR";
const PATH_BYTES: usize = 4096;

#[derive(Clone)]
pub struct Workspace {
    root: PathBuf,
    /// What the nodes of a workflow run share.
    shared: Option<PathBuf>,
    /// Read only.
    attachments: Option<PathBuf>,
    /// What the profile grants, and the temporary folder.
    further: Vec<PathBuf>,
    /// The file tools reach nothing that a command could not.
    rules: Rules,
}

/// With no link in it, whether or not its end exists.
pub fn real(path: &Path) -> Result<PathBuf> {
    let existing = path.ancestors().find(|part| part.symlink_metadata().is_ok()).unwrap_or(path);
    let rest = path.strip_prefix(existing).unwrap_or(Path::new(""));
    if path.as_os_str().len() > PATH_BYTES || rest.components().any(|part| part == Component::ParentDir) {
        return Err(Error::invalid("the path is too long, or has .. after a folder that does not exist"));
    }
    let start = existing
        .canonicalize()
        .map_err(|_| Error::denied(format!("{} is a link that leads nowhere", existing.display())))?;
    Ok(start.components().chain(rest.components()).collect())
}

impl Workspace {
    pub fn of_run(sandbox: &Sandbox, has_attachments: bool) -> Result<Self, String> {
        let root = sandbox.workspace.clone().ok_or("it was given no workspace")?;
        let mut further = [&sandbox.grants.readable[..], &sandbox.grants.writable].concat();
        further.extend(path_in("TMPDIR"));
        Ok(Self {
            root,
            shared: path_in("RUNSTEAD_WORKFLOW_DIR"),
            attachments: if has_attachments { path_in("RUNSTEAD_ATTACHMENTS") } else { None },
            further,
            rules: sandbox.rules(),
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn describe(&self) -> String {
        let attachments = self
            .attachments
            .as_ref()
            .map(|folder| format!(" The task's attachments are in {}.", folder.display()));
        format!(
            "Your workspace is {}, where relative paths start.{}",
            self.root.display(),
            attachments.unwrap_or_default()
        )
    }

    pub fn is_hidden(&self, path: &Path) -> bool {
        self.rules.at(path) == Access::Hidden
    }

    fn within<'a>(&'a self, given: &str, folders: impl IntoIterator<Item = &'a PathBuf>) -> Result<PathBuf> {
        let path = match given.strip_prefix(SHARED_VARIABLE).zip(self.shared.as_ref()) {
            Some((rest, shared)) => shared.join(rest.trim_start_matches('/')),
            None => self.root.join(given),
        };
        let path = real(&path)?;
        if given.starts_with("~/")
            || !folders
                .into_iter()
                .chain([&self.root])
                .chain(&self.further)
                .any(|folder| path.starts_with(folder))
        {
            return Err(Error::denied(format!("{given} is outside the workspace {}", self.root.display())));
        }
        if self.is_hidden(&path) {
            Err(Error::denied(format!("{given} is in Runstead's own data folder, or holds credentials")))
        } else {
            Ok(path)
        }
    }

    pub fn readable(&self, given: &str) -> Result<PathBuf> {
        self.within(given, self.shared.iter().chain(&self.attachments))
    }

    /// git runs what its own folder names, which would be a way round approval.
    pub fn writable(&self, given: &str) -> Result<PathBuf> {
        let path = self.within(given, &self.shared)?;
        // git takes any folder with these in it for its own, whatever it is called.
        let would_be_gits = |folder: &Path| {
            let has = |name: &str| {
                folder.join(name).symlink_metadata().is_ok()
                    || path.strip_prefix(folder).is_ok_and(|rest| {
                        rest.iter().next().is_some_and(|first| first.eq_ignore_ascii_case(name))
                    })
            };
            has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
        };
        if self.relative(&path).iter().any(|part| part.eq_ignore_ascii_case(".git"))
            || path.ancestors().any(would_be_gits)
        {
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
