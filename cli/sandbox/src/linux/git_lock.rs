//! Lets git take its lock in a repository that is otherwise read-only.
//!
//! git makes `packed-refs.lock` in the repository's folder before it deletes any reference, even a
//! worktree's own `CHERRY_PICK_HEAD`. Without that, a rebase or a cherry-pick never ends. So the folder
//! is replaced by one in memory, on which each of its entries is mounted as the command could use it.

use std::{
    ffi::CString,
    fs, io,
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::fs::symlink},
    path::{Path, PathBuf},
    thread,
};

use rustix::{
    fs::{Mode, OFlags, inotify},
    mount::{MountFlags, mount},
};

use super::{
    mounts::{READ_ONLY, Tree},
    open_path,
};

const PACKED_REFERENCES: &str = "packed-refs";
/// The folder itself, `packed-refs`, its lock and its draft. With more, git could store work there that
/// would vanish with the command.
const SPARE_INODES: usize = 4;

pub fn make_room(folder: &Path) -> io::Result<()> {
    let real_folder = open_path(folder)?;
    let changes = inotify::init(inotify::CreateFlags::CLOEXEC)?;
    inotify::add_watch(&changes, folder, inotify::WatchFlags::MOVED_TO)?;

    let mut links = Vec::new();
    let mut trees = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "lock" || extension == "new") {
            continue;
        }
        if let Ok(target) = fs::read_link(&path) {
            links.push((path, target));
            continue;
        }
        match Tree::of(&path, 0) {
            Ok(tree) => trees.push((path, tree)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            Err(cause) => return Err(cause),
        }
    }

    let inodes = links.len() + trees.len() + SPARE_INODES;
    let options = CString::new(format!("mode=0755,nr_inodes={inodes}"))?;
    mount("tmpfs", folder, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, options.as_c_str())?;
    for (path, target) in links {
        symlink(target, path)?;
    }
    for (path, tree) in trees {
        tree.attach(&path)?;
    }
    // Otherwise `git gc` would pack the branches into a file that vanishes, and delete their own.
    let packed = folder.join(PACKED_REFERENCES);
    if !packed.exists() {
        fs::write(&packed, "")?;
        Tree::of(&packed, READ_ONLY)?.attach(&packed)?;
    }
    thread::spawn(move || follow_packed_references(&changes, &real_folder, packed));
    Ok(())
}

/// A `git gc` outside replaces the file, and the command would no longer find its branch in the old one.
fn follow_packed_references(changes: &OwnedFd, real_folder: &OwnedFd, packed: PathBuf) -> io::Result<()> {
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut changes = inotify::Reader::new(changes, &mut buffer);
    loop {
        let change = changes.next()?;
        if change.file_name().is_some_and(|name| name.to_bytes() == PACKED_REFERENCES.as_bytes()) {
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let opened = rustix::fs::openat(real_folder, PACKED_REFERENCES, flags, Mode::empty())?;
            Tree::of_open(opened, READ_ONLY)?.attach(&packed)?;
        }
    }
}
