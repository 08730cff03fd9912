//! Works out whether each path is hidden, readable or writable in a sandbox. Namespaces and Landlock both
//! enforce these same rules.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use crate::{Level, Mechanism, Sandbox, git, mechanism::ABI_WITH_SOCKET_PATHS, places};

/// What a command may do with a path, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Access {
    Hidden,
    Read,
    Write,
}

/// A rule covers all that lies beneath its path, but for what a deeper rule covers. Each path exists,
/// and has no link in it.
#[derive(Clone)]
pub struct Rules(BTreeMap<PathBuf, Access>);

/// The paths that exist, with their links followed.
fn resolved(paths: &[PathBuf]) -> Vec<PathBuf> {
    paths.iter().filter_map(|path| path.canonicalize().ok()).collect()
}

/// Whether the path exists and has no symbolic link in it. A command may have left a link in place of a
/// folder, and must not be given what that leads to.
fn is_real(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| real == path)
}

impl Rules {
    /// The access that the deepest rule at or above the path allows.
    pub fn at(&self, path: &Path) -> Access {
        path.ancestors().find_map(|ancestor| self.0.get(ancestor).copied()).unwrap_or(Access::Hidden)
    }

    /// Each rule comes after those for the folders above it, so the first is the one for `/`.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Path, Access)> {
        self.0.iter().map(|(path, access)| (path.as_path(), *access))
    }

    pub(crate) fn paths_with(&self, wanted: Access) -> impl Iterator<Item = &Path> {
        self.iter().filter(move |(_, access)| *access == wanted).map(|(path, _)| path)
    }

    pub(crate) fn hides_something_in(&self, folder: &Path) -> bool {
        self.paths_with(Access::Hidden).any(|hidden| hidden != folder && hidden.starts_with(folder))
    }

    /// The read-only paths whose folders are writable.
    pub(crate) fn protected(&self) -> impl Iterator<Item = &Path> {
        self.paths_with(Access::Read)
            .filter(|path| path.parent().is_some_and(|parent| self.at(parent) == Access::Write))
    }

    /// A protected path that Landlock would leave writable. Landlock only grants, so it can leave a path out
    /// only where its folder is granted entry by entry, as one with something hidden in it is.
    pub(crate) fn first_unenforceable_by_landlock(&self) -> Option<&Path> {
        self.protected().find(|path| path.parent().is_some_and(|parent| !self.hides_something_in(parent)))
    }

    /// Gives the path at least this access.
    fn raise(&mut self, path: PathBuf, access: Access) {
        if self.at(&path) < access {
            self.0.insert(path, access);
        }
    }

    /// Gives the path at most this access.
    fn lower(&mut self, path: PathBuf, access: Access) {
        if self.at(&path) > access {
            self.0.insert(path, access);
        }
    }
}

impl Sandbox {
    /// Builds the sandbox's rules. Each step overrides those before it: the level's defaults, the grants,
    /// Runstead's private paths, the command's own folders, and last the protected files.
    pub fn rules(&self) -> Rules {
        let base = match self.level {
            Level::Standard => Access::Write,
            Level::Strict => Access::Read,
        };
        let mut rules = Rules(BTreeMap::from([(PathBuf::from("/"), base)]));
        for path in resolved(&places::system()) {
            rules.lower(path, Access::Read);
        }
        for path in resolved(&[places::browsers(), self.usually_hidden()].concat()) {
            rules.0.insert(path, Access::Hidden);
        }
        for path in self.grants.readable.iter().filter(|path| is_real(path)) {
            rules.raise(path.clone(), Access::Read);
        }
        let git = self.git_paths();
        for path in self.grants.writable.iter().chain(&git.writable).filter(|path| is_real(path)) {
            rules.raise(path.clone(), Access::Write);
        }
        let private_paths = resolved(&self.private_paths);
        for private in &private_paths {
            rules.0.retain(|path, _| !path.starts_with(private));
            rules.lower(private.clone(), Access::Hidden);
        }
        let is_own = |path: &&PathBuf| is_real(path) && !private_paths.contains(path);
        for path in self.own_readable.iter().filter(is_own) {
            rules.raise(path.clone(), Access::Read);
        }
        for path in self.workspace.iter().chain(&self.own_writable).filter(is_own) {
            rules.raise(path.clone(), Access::Write);
        }
        let mut protected = places::start_up_files();
        protected.extend(std::env::current_exe());
        protected.extend(git.protected);
        for path in resolved(&protected) {
            if !self.grants.writable.iter().any(|grant| lifts_protection(grant, &path)) {
                rules.lower(path, Access::Read);
            }
        }
        rules
    }

    /// The paths that this level hides, unless a grant opens them.
    fn usually_hidden(&self) -> Vec<PathBuf> {
        match (self.level, self.mechanism) {
            // The sockets of services need no hiding here, since a strict command cannot open a Unix socket
            // at all.
            (Level::Strict, _) => places::credentials(),
            (Level::Standard, Mechanism::Landlock { abi }) if abi < ABI_WITH_SOCKET_PATHS => Vec::new(),
            (Level::Standard, _) => places::service_sockets(),
        }
    }

    pub(crate) fn git_paths(&self) -> git::Paths {
        match (&self.workspace, self.level) {
            (None, _) => git::Paths::default(),
            (Some(workspace), Level::Standard) => git::other_worktrees(workspace),
            (Some(workspace), Level::Strict) => git::strict_paths(workspace, self.branch.as_deref()),
        }
    }
}

/// A grant of the home folder does not cover its start-up files, nor one of a repository its hooks.
/// The grant has to name the path itself, or git's own folder around it.
fn lifts_protection(grant: &Path, protected: &Path) -> bool {
    grant == protected || (protected.starts_with(grant) && grant.ends_with(".git"))
}
