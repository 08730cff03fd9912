//! Finds or creates the git worktree for a task's branch.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use crate::{
    Config,
    confinement::Confinement,
    workspace::{WORKTREES, create_private, unusable},
};

/// The git repository that a task names. Its git commands run in a sandbox.
pub struct Repository<'a> {
    pub path: PathBuf,
    pub config: &'a Config,
    pub confinement: &'a Confinement,
}

/// The file beside a worktree that names its branch and repository. It is written last, so that a checkout
/// which was cut short is not taken for a whole one.
pub fn marker(worktree: &Path) -> PathBuf {
    worktree.with_extension("ready")
}

impl Repository<'_> {
    /// Returns the branch's worktree, which is made at `path` unless the branch has one already.
    pub async fn worktree(&self, branch: &str, path: PathBuf) -> Result<PathBuf, String> {
        let folder = path.parent().unwrap_or(&path);
        create_private(folder).map_err(unusable(folder))?;
        if let Some(existing) = self.own_worktree_of(branch).await {
            return Ok(existing);
        }
        let reference = format!("refs/heads/{branch}");
        self.git(&[&"check-ref-format", &reference])
            .await
            .map_err(|cause| format!("{branch:?} did not pass git's check of branch names: {cause}"))?;
        // Otherwise git would look for a repository in the folders above, which may be beyond the roots.
        if !self.path.join(".git").exists() && !self.path.join("HEAD").is_file() {
            return Err(format!("{} is not the top folder of a git repository", self.path.display()));
        }
        let wanted = self.describe(branch);
        if let Ok(found) = fs::read_to_string(marker(&path))
            && path.exists()
        {
            if found != wanted {
                return Err(format!("{} is a worktree for {found}; remove it first", path.display()));
            }
            return Ok(path);
        }
        // This clears away an earlier checkout that was cut short. There is usually none, so a failure is
        // ignored.
        self.git(&[&"worktree", &"remove", &"--force", &"--force", &"--", &path]).await.ok();
        if self.has_reference(&reference).await {
            self.git(&[&"worktree", &"add", &"--", &path, &branch]).await?;
        } else {
            let start = self.start_of(branch).await?;
            self.git(&[&"worktree", &"add", &"-b", &branch, &"--", &path, &start]).await?;
        }
        fs::write(marker(&path), wanted).map_err(unusable(&path))?;
        Ok(path)
    }

    /// Moves the repository's history into packs. A strict command must be able to write loose objects in
    /// order to commit, but cannot write packs, so it cannot damage what is packed.
    pub async fn pack_history(&self) -> Result<(), String> {
        self.git(&[&"repack", &"-d", &"-q"]).await?;
        Ok(())
    }

    /// Where a branch that is not local yet starts: at a remote's branch of that name, or else at HEAD.
    async fn start_of(&self, branch: &str) -> Result<String, String> {
        let mut remotes = Vec::new();
        for remote in self.git(&[&"remote"]).await?.lines() {
            if self.has_reference(&format!("refs/remotes/{remote}/{branch}")).await {
                remotes.push(remote.to_owned());
            }
        }
        match &remotes[..] {
            [] if self.has_reference(&format!("refs/remotes/{branch}")).await => {
                Ok(format!("refs/remotes/{branch}"))
            }
            [] => Ok("HEAD".to_owned()),
            [remote] => Ok(format!("refs/remotes/{remote}/{branch}")),
            several => Err(format!(
                "the remotes {} each have a branch {branch:?}; make the local one with `git branch`",
                several.join(" and ")
            )),
        }
    }

    async fn has_reference(&self, reference: &str) -> bool {
        self.git(&[&"show-ref", &"--verify", &"--quiet", &reference]).await.is_ok()
    }

    /// The finished worktree that a worker made for this branch, if any. git allows a branch only one
    /// worktree.
    async fn own_worktree_of(&self, branch: &str) -> Option<PathBuf> {
        let listing = self.git(&[&"worktree", &"list", &"--porcelain"]).await.ok()?;
        let is_on_branch = |line: &str| line.strip_prefix("branch refs/heads/") == Some(branch);
        let entry = listing.split("\n\n").find(|entry| entry.lines().any(is_on_branch))?;
        let path = Path::new(entry.lines().next()?.strip_prefix("worktree ")?).canonicalize().ok()?;
        // A command can forge what git lists, and markers within its own worktree, so the place is checked too.
        let is_own = path.parent()?.parent()? == self.config.workspaces.join(WORKTREES);
        let is_whole = fs::read_to_string(marker(&path)).is_ok_and(|found| found == self.describe(branch));
        (is_own && is_whole).then_some(path)
    }

    /// The text of the marker file.
    fn describe(&self, branch: &str) -> String {
        format!("{branch} of {}", self.path.display())
    }

    /// Runs git in the repository, and returns what it printed.
    async fn git(&self, arguments: &[&(dyn AsRef<OsStr> + Sync)]) -> Result<String, String> {
        let unstartable = |cause: std::io::Error| format!("git cannot be run: {cause}");
        let mut sandbox = self.confinement.for_git(self.config.workspaces.join(WORKTREES));
        sandbox.own_writable.push(self.path.clone());
        let (program, tether) = self.config.tether.split_first().ok_or("git cannot be run")?;
        let mut command = tokio::process::Command::new(program);
        command.args(tether).arg(sandbox.to_argument()?).arg("git").arg("-C").arg(&self.path).args(arguments);
        command.env_clear().envs(self.confinement.standard_variables(self.config));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(unstartable)?;
        // git runs under the tether, a helper process that ends it when this pipe closes, as it does if
        // the run is revoked.
        let _input = child.stdin.take();
        let output = child.wait_with_output().await.map_err(unstartable)?;
        if !output.status.success() {
            let said = self.confinement.masks.apply(String::from_utf8_lossy(&output.stderr).trim());
            let said = if said.is_empty() { output.status.to_string() } else { said };
            return Err(format!("git failed in {}: {said}", self.path.display()));
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}
