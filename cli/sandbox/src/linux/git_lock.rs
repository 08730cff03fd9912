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
    mounts::{DetachedMount, READ_ONLY},
    open_path,
};

const PACKED_REFERENCES: &str = "packed-refs";
/// Inodes for the folder itself, `packed-refs`, its lock and its temporary file. With more, git could store
/// work in the folder that would vanish with the command.
const SPARE_INODES: usize = 4;

/// `folder` is the repository's own folder, such as `.git`. The caller must be in the command's mount
/// namespace.
pub fn allow_lock_file(folder: &Path) -> io::Result<()> {
    let real_folder = open_path(folder)?;
    let changes = inotify::init(inotify::CreateFlags::CLOEXEC)?;
    inotify::add_watch(&changes, folder, inotify::WatchFlags::MOVED_TO)?;

    let mut links = Vec::new();
    let mut copies = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "lock" || extension == "new") {
            continue;
        }
        if let Ok(target) = fs::read_link(&path) {
            links.push((path, target));
            continue;
        }
        match DetachedMount::of(&path, 0) {
            Ok(copy) => copies.push((path, copy)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            Err(cause) => return Err(cause),
        }
    }

    let inodes = links.len() + copies.len() + SPARE_INODES;
    let options = CString::new(format!("mode=0755,nr_inodes={inodes}"))?;
    mount("tmpfs", folder, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, options.as_c_str())?;
    for (path, target) in links {
        symlink(target, path)?;
    }
    for (path, copy) in copies {
        copy.attach(&path)?;
    }
    // A missing `packed-refs` gets an empty, read-only stand-in. Without one, `git gc` would pack the
    // branches into a file that exists only in memory, and then delete the branches' real files.
    let packed = folder.join(PACKED_REFERENCES);
    if !packed.exists() {
        fs::write(&packed, "")?;
        DetachedMount::of(&packed, READ_ONLY)?.attach(&packed)?;
    }
    thread::spawn(move || follow_packed_references(&changes, &real_folder, packed));
    Ok(())
}

/// Mounts `packed-refs` again whenever it is replaced, as by a `git gc` outside the sandbox. The command
/// would no longer find its branch in the old file.
fn follow_packed_references(changes: &OwnedFd, real_folder: &OwnedFd, packed: PathBuf) -> io::Result<()> {
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut changes = inotify::Reader::new(changes, &mut buffer);
    loop {
        let change = changes.next()?;
        if change.file_name().is_some_and(|name| name.to_bytes() == PACKED_REFERENCES.as_bytes()) {
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let opened = rustix::fs::openat(real_folder, PACKED_REFERENCES, flags, Mode::empty())?;
            DetachedMount::of_open(opened, READ_ONLY)?.attach(&packed)?;
        }
    }
}
