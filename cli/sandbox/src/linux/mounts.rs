//! The rules as mounts, in a mount namespace of the command's own.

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
/// Root needs no privilege to write these, and they would run its programs outside.
const KERNEL_CONTROLS: [&str; 4] = ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"];

/// A copy of the mounts at a path, which is attached nowhere yet.
pub struct Tree(OwnedFd);

impl Tree {
    pub fn of(path: &Path, attributes: u64) -> io::Result<Self> {
        Self::of_open(open_path(path)?, attributes)
    }

    pub fn of_open(opened: OwnedFd, attributes: u64) -> io::Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_EMPTY_PATH
            | OpenTreeFlags::AT_RECURSIVE;
        let tree = rustix::mount::open_tree(opened, "", flags)?;
        set_attributes(&tree, attributes, libc::AT_RECURSIVE)?;
        Ok(Self(tree))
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

/// rustix does not have this call.
#[allow(unsafe_code)]
fn set_attributes(tree: impl AsFd, attributes: u64, flags: i32) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let descriptor = tree.as_fd().as_raw_fd();
    let flags = flags | libc::AT_EMPTY_PATH;
    // SAFETY: The call reads an empty string and a `mount_attr` of the given size, which both outlive it.
    let outcome = unsafe {
        libc::syscall(libc::SYS_mount_setattr, descriptor, c"".as_ptr(), flags, &change, size_of_val(&change))
    };
    if outcome < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn cover(folder: &Path) -> io::Result<()> {
    Ok(mount("tmpfs", folder, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=0755")?)
}

fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display()))
}

pub fn arrange(sandbox: &Sandbox) -> io::Result<()> {
    let root = Path::new("/");
    let working_folder = std::env::current_dir()?;
    let rules = sandbox.rules();
    rustix::mount::mount_change(root, MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;

    // Every copy is taken before anything is covered or made read-only.
    let mut steps = Vec::new();
    for (path, access) in rules.iter().skip(1) {
        let tree = match access {
            Access::Hidden if path.is_dir() => None,
            // A device cannot be opened on such a mount.
            Access::Hidden => Some(Tree::of(Path::new("/dev/null"), READ_ONLY | libc::MOUNT_ATTR_NODEV)),
            Access::Read => Some(Tree::of(path, READ_ONLY)),
            Access::Write => Some(Tree::of(path, 0)),
        };
        steps.push((path, tree.transpose().map_err(at(path))?));
    }
    let mut devices = Vec::new();
    for path in places::devices(sandbox.level == Level::Standard) {
        if let Ok(tree) = Tree::of(&path, 0) {
            devices.push((path, tree));
        }
    }
    let whole = Tree::of(root, READ_ONLY)?;

    mount_proc()?;
    if rules.at(root) == Access::Read {
        set_attributes(open_path(root)?, READ_ONLY, libc::AT_RECURSIVE)?;
    }
    pin_ancestors(&rules, whole)?;
    mount_dev(devices)?;
    let mut covers = Vec::new();
    for (path, tree) in steps {
        match tree {
            Some(tree) => tree.attach(path).map_err(at(path))?,
            None => {
                // It may lie in a folder that is covered already.
                fs::create_dir_all(path).and_then(|()| cover(path)).map_err(at(path))?;
                covers.push(File::open(path)?);
            }
        }
    }
    for cover in covers {
        // A listing then fails, and does not pass for an empty folder.
        rustix::fs::fchmod(&cover, 0o111.into())?;
        set_attributes(cover, READ_ONLY, 0)?;
    }
    if let Some(common) = sandbox.git_paths().common
        && rules.at(&common) == Access::Read
    {
        git_lock::make_room(&common).map_err(at(&common))?;
    }
    // The old working folder is still the one beneath the new mounts.
    std::env::set_current_dir(&working_folder).or_else(|_| std::env::set_current_dir(root))
}

/// It shows a process only to those that could trace it, which leaves out the namespace's `init`.
fn mount_proc() -> io::Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount("proc", "/proc", "proc", flags, c"hidepid=ptraceable")?;
    if rustix::process::geteuid().is_root() {
        for path in KERNEL_CONTROLS.map(Path::new).into_iter().filter(|path| path.exists()) {
            Tree::of(path, READ_ONLY)?.attach(path)?;
        }
    }
    Ok(())
}

/// A command that renamed a folder above a guarded path would leave that path unguarded for the next.
///
/// The kernel refuses to rename a folder that is a mount point anywhere in the namespace. Mounting each
/// in place would break renames between them, so they are mounted on in a copy that `/dev` then covers.
fn pin_ancestors(rules: &Rules, whole: Tree) -> io::Result<()> {
    let guarded = rules.with(Access::Hidden).chain(rules.with(Access::Read));
    let ancestors = guarded.flat_map(|path| path.ancestors().skip(1));
    let can_be_renamed =
        |folder: &&Path| folder.parent().is_some_and(|above| rules.at(above) == Access::Write);
    let pinned: BTreeSet<_> = ancestors.filter(can_be_renamed).collect();
    if pinned.is_empty() {
        return Ok(());
    }
    let copy = Path::new("/dev/copy");
    cover(Path::new("/dev"))?;
    whole.attach(copy)?;
    for folder in pinned.into_iter().rev() {
        cover(&copy.join(folder.strip_prefix("/").unwrap_or(folder))).map_err(at(folder))?;
    }
    Ok(())
}

fn mount_dev(devices: Vec<(std::path::PathBuf, Tree)>) -> io::Result<()> {
    cover(Path::new("/dev"))?;
    fs::create_dir("/dev/shm")?;
    fs::create_dir("/dev/pts")?;
    mount("devpts", "/dev/pts", "devpts", MountFlags::NOSUID, c"newinstance,ptmxmode=0666,mode=0620")?;
    for (path, tree) in devices {
        tree.attach(&path)?;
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
