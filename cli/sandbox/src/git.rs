//! Works out which of git's files a sandboxed command may write.
//!
//! The command must be able to commit. It must not be able to change hooks or config, since git would later
//! run that code outside the sandbox.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

/// How far below the workspace repositories are looked for.
const SEARCH_DEPTH: usize = 3;
/// The most folders that are searched. A workspace can be a whole home folder, and each command would pay
/// for the search.
const SEARCHED_FOLDERS: usize = 2000;
/// The most that is read of a file that holds one path.
const POINTER_BYTES: u64 = 4096;
/// In git's own folder, these hold hooks or config, or say where those are.
const SETTINGS: [&str; 6] = ["hooks", "config", "config.worktree", "commondir", "modules", "worktrees"];
/// The folder of the branches that workers make by default. These are not protected from one another,
/// since if one is moved, its worktree's own log of `HEAD` still has its commits.
const TASK_REFERENCES: &str = "refs/heads/wt";
/// The content of a placeholder `commondir`. It names the folder that it is in, which changes nothing for
/// git.
const OWN_FOLDER: &str = ".\n";

/// How git's files differ from the rest of a sandbox's rules.
#[derive(Default)]
pub struct Paths {
    /// What the command must write outside its workspace in order to commit.
    pub writable: Vec<PathBuf>,
    /// What must stay read-only. Some of these may not exist.
    pub protected: Vec<PathBuf>,
    /// The `.git` folders in the workspace.
    pub folders: Vec<PathBuf>,
    /// The repository's own folder, if the workspace is a linked worktree of it.
    pub common: Option<PathBuf>,
    /// Whether the writable paths also let the command move branches that are not a task's.
    pub opens_other_branches: bool,
}

/// The folder that git keeps for a linked worktree, and the repository's own.
struct LinkedWorktree {
    own: PathBuf,
    common: PathBuf,
}

/// Reads one of the small files in which git keeps a path, such as `.git`, `gitdir` or `commondir`.
fn read_pointer(file: &Path) -> Option<String> {
    // Opening a pipe would wait for ever.
    if !file.symlink_metadata().ok()?.is_file() {
        return None;
    }
    let text = io::read_to_string(File::open(file).ok()?.take(POINTER_BYTES)).ok()?;
    Some(text.trim_end().to_owned())
}

/// `None` unless the workspace is a linked worktree. A command can write a `.git` file that names any
/// repository, so the repository must point back at the workspace.
fn linked_worktree(workspace: &Path) -> Option<LinkedWorktree> {
    let file = workspace.join(".git");
    let own = workspace.join(read_pointer(&file)?.strip_prefix("gitdir: ")?).canonicalize().ok()?;
    let back = own.join(read_pointer(&own.join("gitdir"))?).canonicalize().ok()?;
    let worktrees = own.parent()?;
    if back != file || own.starts_with(workspace) || !worktrees.ends_with("worktrees") {
        return None;
    }
    Some(LinkedWorktree { common: worktrees.parent()?.to_owned(), own })
}

/// The paths for a standard command: git's records of the other worktrees are protected. A sandbox hides
/// those worktrees, so `git worktree prune` would take them for deleted.
pub fn other_worktrees(workspace: &Path) -> Paths {
    let linked = linked_worktree(workspace);
    let common = linked.as_ref().map_or_else(|| workspace.join(".git"), |linked| linked.common.clone());
    let entries = fs::read_dir(common.join("worktrees")).into_iter().flatten().flatten();
    let mut protected: Vec<_> = entries.map(|entry| entry.path()).collect();
    protected.retain(|path| linked.as_ref().is_none_or(|linked| linked.own != *path));
    Paths { protected, ..Paths::default() }
}

/// The paths for a strict command, which may commit on `branch` and change none of git's settings.
pub fn strict_paths(workspace: &Path, branch: Option<&str>) -> Paths {
    let mut paths = Paths::default();
    for found in find_repositories(workspace) {
        if found.is_dir() {
            paths.protected.extend(SETTINGS.map(|name| found.join(name)));
            paths.folders.push(found);
        } else {
            paths.protected.push(found);
        }
    }
    let Some(LinkedWorktree { own, common }) = linked_worktree(workspace) else {
        return paths;
    };
    // git changes a branch by renaming a file beside it, so the whole of its folder must be writable.
    let reference = reference_of(branch);
    let references = reference.as_deref().and_then(Path::parent).unwrap_or(Path::new("refs"));
    for folder in [common.join(references), common.join("logs").join(references)] {
        // `git pack-refs` removes empty folders of references, so they are made again. If that fails, so does
        // the command's commit, with git's own error.
        fs::create_dir_all(&folder).ok();
        paths.writable.push(folder);
    }
    if let Some(reference) = &reference
        && references != Path::new(TASK_REFERENCES)
    {
        let siblings = fs::read_dir(common.join(references)).into_iter().flatten().flatten();
        paths.protected.extend(siblings.map(|entry| entry.path()).filter(|path| !path.ends_with(reference)));
        paths.opens_other_branches = has_packed_sibling(&common, reference);
    }
    paths.opens_other_branches |= common.join("reftable").exists();
    paths.writable.extend(["objects", "reftable", "lfs"].map(|name| common.join(name)));
    // The worker has packed the repository's history, so the command can spoil only what is new.
    paths.protected.extend(["objects/pack", "objects/info", "lfs/objects"].map(|name| common.join(name)));
    paths.protected.extend(["commondir", "gitdir", "config.worktree"].map(|name| own.join(name)));
    paths.writable.push(own);
    paths.common = Some(common);
    paths
}

/// The branch's file, relative to git's folder. `None` if the name could lead out of `refs/heads`.
fn reference_of(branch: Option<&str>) -> Option<PathBuf> {
    let branch = Path::new(branch?);
    let is_plain = branch.components().all(|part| matches!(part, Component::Normal(_)));
    is_plain.then(|| Path::new("refs/heads").join(branch))
}

/// Whether a branch in the same folder as `reference` exists only in `packed-refs`. Such a branch has no
/// file to protect, and a new file would override it.
fn has_packed_sibling(common: &Path, reference: &Path) -> bool {
    let folder = reference.parent().unwrap_or(reference);
    let Ok(packed) = fs::read(common.join("packed-refs")) else { return false };
    let packed = String::from_utf8_lossy(&packed);
    let names = packed.lines().filter_map(|line| Some(Path::new(line.split_once(' ')?.1)));
    let mut entries =
        names.filter_map(|name| Some(folder.join(name.strip_prefix(folder).ok()?.iter().next()?)));
    entries.any(|entry| entry != reference && !common.join(entry).exists())
}

/// Every `.git` near the top of the workspace.
fn find_repositories(workspace: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut level = vec![workspace.to_owned()];
    let mut folders_left = SEARCHED_FOLDERS;
    for _ in 0..SEARCH_DEPTH {
        let mut next_level = Vec::new();
        let entries = level.iter().flat_map(fs::read_dir).flatten().flatten();
        for entry in entries {
            if entry.file_name() == ".git" {
                found.push(entry.path());
            } else if folders_left > 0 && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders_left -= 1;
                next_level.push(entry.path());
            }
        }
        level = next_level;
    }
    found
}

/// A harmless `commondir` file that stands in a `.git` folder while any command runs.
///
/// git would follow a `commondir` that a command had planted to hooks of the command's own. Only a path
/// that exists can be made read-only by a mount, so the file has to be there.
pub struct CommondirPlaceholder {
    path: PathBuf,
    /// Each command holds a shared lock, and the last to leave removes the file.
    file: File,
}

impl CommondirPlaceholder {
    /// Creates the file unless it exists, and locks it. A missing `hooks` folder is created too, so that a
    /// mount can protect it.
    pub fn put(git_folder: &Path) -> io::Result<Self> {
        if let Err(cause) = fs::create_dir(git_folder.join("hooks"))
            && cause.kind() != io::ErrorKind::AlreadyExists
        {
            return Err(cause);
        }
        let path = git_folder.join("commondir");
        loop {
            if path.symlink_metadata().is_err() {
                // The file is written under another name and then renamed, so that git never finds it empty.
                let mut draft = tempfile::NamedTempFile::new_in(git_folder)?;
                draft.write_all(OWN_FOLDER.as_bytes())?;
                draft.as_file().set_permissions(git_folder.join("HEAD").metadata()?.permissions())?;
                // Another command may have put its own placeholder there meanwhile.
                if let Err(failure) = draft.persist_noclobber(&path)
                    && failure.error.kind() != io::ErrorKind::AlreadyExists
                {
                    return Err(failure.error);
                }
            }
            if !path.symlink_metadata()?.is_file() {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let file = File::open(&path)?;
            file.lock_shared()?;
            // With no links left, the file was removed by its last holder while this process waited for the
            // lock, and must be made again.
            if file.metadata()?.nlink() > 0 {
                return Ok(Self { path, file });
            }
        }
    }
}

impl Drop for CommondirPlaceholder {
    fn drop(&mut self) {
        let is_last = self.file.try_lock().is_ok();
        if is_last && read_pointer(&self.path).as_deref() == Some(OWN_FOLDER.trim_end()) {
            fs::remove_file(&self.path).ok();
        }
    }
}
