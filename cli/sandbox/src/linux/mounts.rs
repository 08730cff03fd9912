//! Enforces a sandbox's rules about paths with mounts, in a mount namespace of the command's own. A hidden
//! folder is covered by an empty one, and any other path is mounted again, read-only or writable.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::fs::symlink,
    },
    path::Path,
};

use rustix::{
    fs::FileType,
    mount::{MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount},
};

use super::{git_lock, open_path};
use crate::{
    Level, Sandbox, places,
    rules::{Access, Rules},
};

pub const READ_ONLY: u64 = libc::MOUNT_ATTR_RDONLY;
/// Root can write these kernel settings without any capability, and could use them to have a program run
/// outside the sandbox. So they are made read-only.
const KERNEL_CONTROLS: [&str; 4] = ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"];

/// A copy of the mounts at a path, which is attached nowhere yet.
pub struct DetachedMount(OwnedFd);

impl DetachedMount {
    pub fn of(path: &Path, attributes: u64) -> io::Result<Self> {
        Self::of_open(open_path(path)?, attributes)
    }

    pub fn of_open(opened: OwnedFd, attributes: u64) -> io::Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_EMPTY_PATH
            | OpenTreeFlags::AT_RECURSIVE;
        let detached = rustix::mount::open_tree(opened, "", flags)?;
        set_attributes(&detached, attributes, libc::AT_RECURSIVE)?;
        Ok(Self(detached))
    }

    /// The target is made if it is missing, as it is in a folder that has been covered.
    pub fn attach(self, target: &Path) -> io::Result<()> {
        if target.symlink_metadata().is_err() {
            if FileType::from_raw_mode(rustix::fs::fstat(&self.0)?.st_mode).is_dir() {
                fs::create_dir_all(target)?;
            } else {
                fs::create_dir_all(target.parent().unwrap_or(target))?;
                File::create(target)?;
            }
        }
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        Ok(rustix::mount::move_mount(self.0, "", open_path(target)?, "", flags)?)
    }
}

/// Calls `mount_setattr`, which rustix does not have.
#[allow(unsafe_code)]
fn set_attributes(detached: impl AsFd, attributes: u64, flags: i32) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let descriptor = detached.as_fd().as_raw_fd();
    let flags = flags | libc::AT_EMPTY_PATH;
    // SAFETY: The call reads an empty string and a `mount_attr` of the given size, which both outlive it.
    let outcome = unsafe {
        libc::syscall(libc::SYS_mount_setattr, descriptor, c"".as_ptr(), flags, &change, size_of_val(&change))
    };
    if outcome < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn cover_with_tmpfs(folder: &Path) -> io::Result<()> {
    Ok(mount("tmpfs", folder, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=0755")?)
}

/// Puts the path into an error.
fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display()))
}

/// Sets up all the mounts. The caller must be in new mount and PID namespaces.
pub fn arrange(sandbox: &Sandbox) -> io::Result<()> {
    let root = Path::new("/");
    let working_folder = std::env::current_dir()?;
    let rules = sandbox.rules();
    rustix::mount::mount_change(root, MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;

    // Every copy is taken before anything is covered or made read-only.
    let mut steps = Vec::new();
    for (path, access) in rules.iter().skip(1) {
        let detached = match access {
            Access::Hidden if path.is_dir() => None,
            // A hidden file is replaced by a device on a mount where devices cannot be opened.
            Access::Hidden => {
                Some(DetachedMount::of(Path::new("/dev/null"), READ_ONLY | libc::MOUNT_ATTR_NODEV))
            }
            Access::Read => Some(DetachedMount::of(path, READ_ONLY)),
            Access::Write => Some(DetachedMount::of(path, 0)),
        };
        steps.push((path, detached.transpose().map_err(naming(path))?));
    }
    let mut devices = Vec::new();
    for path in places::devices(sandbox.level == Level::Standard) {
        if let Ok(detached) = DetachedMount::of(&path, 0) {
            devices.push((path, detached));
        }
    }
    let root_copy = DetachedMount::of(root, READ_ONLY)?;

    mount_proc()?;
    if rules.at(root) == Access::Read {
        set_attributes(open_path(root)?, READ_ONLY, libc::AT_RECURSIVE)?;
    }
    pin_ancestors(&rules, root_copy)?;
    mount_dev(devices)?;
    let mut covered_folders = Vec::new();
    for (path, detached) in steps {
        match detached {
            Some(detached) => detached.attach(path).map_err(naming(path))?,
            None => {
                // It may lie in a folder that is covered already.
                fs::create_dir_all(path).and_then(|()| cover_with_tmpfs(path)).map_err(naming(path))?;
                covered_folders.push(File::open(path)?);
            }
        }
    }
    for folder in covered_folders {
        // Without read permission, listing a hidden folder fails, so nobody mistakes it for an empty one.
        rustix::fs::fchmod(&folder, 0o111.into())?;
        set_attributes(folder, READ_ONLY, 0)?;
    }
    if let Some(common) = sandbox.git_paths().common
        && rules.at(&common) == Access::Read
    {
        git_lock::allow_lock_file(&common).map_err(naming(&common))?;
    }
    // The working folder still refers to what lies beneath the new mounts, so it is entered again.
    std::env::set_current_dir(&working_folder).or_else(|_| std::env::set_current_dir(root))
}

/// Mounts a `/proc` that shows a process only to those that could trace it, which hides the namespace's `init`.
fn mount_proc() -> io::Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount("proc", "/proc", "proc", flags, c"hidepid=ptraceable")?;
    if rustix::process::geteuid().is_root() {
        for path in KERNEL_CONTROLS.map(Path::new).into_iter().filter(|path| path.exists()) {
            DetachedMount::of(path, READ_ONLY)?.attach(path)?;
        }
    }
    Ok(())
}

/// Keeps the command from renaming a folder above a hidden or read-only path. That would leave the path
/// unguarded for the next command.
///
/// The kernel refuses to rename a folder that is a mount point anywhere in the namespace. Mounting each
/// in place would break renames between them, so they are mounted on in a copy that `/dev` then covers.
fn pin_ancestors(rules: &Rules, root_copy: DetachedMount) -> io::Result<()> {
    let guarded = rules.paths_with(Access::Hidden).chain(rules.paths_with(Access::Read));
    let ancestors = guarded.flat_map(|path| path.ancestors().skip(1));
    let can_be_renamed =
        |folder: &&Path| folder.parent().is_some_and(|above| rules.at(above) == Access::Write);
    let pinned: BTreeSet<_> = ancestors.filter(can_be_renamed).collect();
    if pinned.is_empty() {
        return Ok(());
    }
    let copy = Path::new("/dev/copy");
    cover_with_tmpfs(Path::new("/dev"))?;
    root_copy.attach(copy)?;
    for folder in pinned.into_iter().rev() {
        cover_with_tmpfs(&copy.join(folder.strip_prefix("/").unwrap_or(folder))).map_err(naming(folder))?;
    }
    Ok(())
}

/// Mounts a new `/dev` with only these devices, and pseudo-terminals of its own.
fn mount_dev(devices: Vec<(std::path::PathBuf, DetachedMount)>) -> io::Result<()> {
    cover_with_tmpfs(Path::new("/dev"))?;
    fs::create_dir("/dev/shm")?;
    fs::create_dir("/dev/pts")?;
    mount("devpts", "/dev/pts", "devpts", MountFlags::NOSUID, c"newinstance,ptmxmode=0666,mode=0620")?;
    for (path, detached) in devices {
        detached.attach(&path)?;
    }
    let links = [
        ("/dev/ptmx", "pts/ptmx"),
        ("/dev/fd", "/proc/self/fd"),
        ("/dev/stdin", "/proc/self/fd/0"),
        ("/dev/stdout", "/proc/self/fd/1"),
        ("/dev/stderr", "/proc/self/fd/2"),
    ];
    for (link, target) in links {
        symlink(target, link)?;
    }
    Ok(())
}
