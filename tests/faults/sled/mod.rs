//! Faults of the disk under the embedded store.

mod damage;
mod disk;
mod power_cuts;
mod sync;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

fn run(program: &str, arguments: &[&str]) {
    assert!(Command::new(program).args(arguments).status().unwrap().success(), "{program} {arguments:?}");
}

struct Mount(PathBuf);

impl Mount {
    fn new(arguments: &[&str], at: &Path) -> Self {
        std::fs::create_dir_all(at).unwrap();
        run("mount", &[arguments, &[at.to_str().unwrap()]].concat());
        Self(at.to_owned())
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        // A destructor must not panic, since the test may be failing already.
        Command::new("umount").arg("--lazy").arg(&self.0).status().ok();
    }
}
