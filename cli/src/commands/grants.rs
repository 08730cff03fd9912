//! The flags of `runstead profile grant` and `revoke`: what a profile's commands may reach beyond their
//! sandbox.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use runstead_client::v1::SandboxGrants;

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct Flags {
    /// A folder or file to read (repeatable). A quoted '~/PATH' is in the home of each worker's user
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// A folder or file to read and write (repeatable)
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// A variable of the worker's environment (repeatable)
    #[arg(long = "env", value_name = "VARIABLE")]
    variables: Vec<String>,
    /// The network
    #[arg(long)]
    network: bool,
}

/// A path that begins with `~` stays so, since each worker expands it for its own user.
fn absolute(path: &Path) -> Result<String> {
    let absolute = if path.starts_with("~") { path.to_owned() } else { std::path::absolute(path)? };
    let normalised: PathBuf = absolute.components().collect();
    Ok(normalised.to_str().context("a path is not UTF-8")?.to_owned())
}

/// The path with its links followed, as far as it exists.
fn real_path(path: &Path) -> PathBuf {
    for ancestor in path.ancestors() {
        if let Ok(real) = ancestor.canonicalize()
            && let Ok(rest) = path.strip_prefix(ancestor)
        {
            return real.join(rest);
        }
    }
    path.to_owned()
}

/// Every sandbox hides the data folder whatever is granted, so such a grant would silently do nothing.
pub fn refuse_data_folder(grants: &SandboxGrants, data_folder: &Path) -> Result<()> {
    let real_folder = real_path(data_folder);
    for path in grants.readable_paths.iter().chain(&grants.writable_paths) {
        ensure!(
            !real_path(&runstead_sandbox::in_home(path)).starts_with(&real_folder),
            "no grant opens Runstead's data folder, {}, so {path} cannot be granted; \
             keep what the commands need in another folder",
            data_folder.display()
        );
    }
    Ok(())
}

impl Flags {
    pub fn grants(self) -> Result<SandboxGrants> {
        Ok(SandboxGrants {
            readable_paths: self.read.iter().map(|path| absolute(path)).collect::<Result<_>>()?,
            writable_paths: self.write.iter().map(|path| absolute(path)).collect::<Result<_>>()?,
            variables: self.variables,
            network: self.network,
        })
    }
}

/// A line for each grant, for `profile show`.
pub fn describe(grants: &SandboxGrants) -> Vec<String> {
    let mut lines = Vec::new();
    if grants.network {
        lines.push("the network".to_owned());
    }
    lines.extend(grants.readable_paths.iter().map(|path| format!("read {path}")));
    lines.extend(grants.writable_paths.iter().map(|path| format!("write {path}")));
    lines.extend(grants.variables.iter().map(|name| format!("the variable {name}")));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_in_the_data_folder_is_refused_and_one_around_or_beside_it_is_not() {
        let scratch = tempfile::tempdir().unwrap();
        let data_folder = scratch.path().join("data");
        std::fs::create_dir(&data_folder).unwrap();
        std::os::unix::fs::symlink(&data_folder, scratch.path().join("link")).unwrap();
        let is_refused = |name: &str| {
            let path = absolute(&scratch.path().join(name)).unwrap();
            let grants = SandboxGrants { readable_paths: vec![path], ..SandboxGrants::default() };
            refuse_data_folder(&grants, &data_folder).is_err()
        };
        for name in ["data", "data/not/yet/made", "link", "link/store"] {
            assert!(is_refused(name), "{name}");
        }
        for name in [".", "data-2", "data/../other"] {
            assert!(!is_refused(name), "{name}");
        }
    }
}
