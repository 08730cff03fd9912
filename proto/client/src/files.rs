//! Opening a path without following any symbolic link in it.
//!
//! A sandboxed command can put links in its workspace. A caller resolves a path and checks where it
//! leads, but the command may swap a link in just after that check. Opening the resolved path with these
//! functions then fails, and does not reach the link's target.

use std::{
    fs::File,
    io,
    os::fd::OwnedFd,
    path::{Component, Path},
};

use rustix::{
    fs::{CWD, Mode, OFlags},
    io::Errno,
};

/// How each folder on the way is opened. `O_PATH` needs only the right to pass through it.
#[cfg(target_os = "linux")]
const TRAVERSE: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const TRAVERSE: OFlags = OFlags::RDONLY;

/// Opens a folder by its absolute path. Given a `mode`, it creates the folders that are missing.
pub fn open_folder(path: &Path, mode: Option<Mode>) -> io::Result<OwnedFd> {
    let flags = TRAVERSE | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut folder = rustix::fs::openat(CWD, "/", flags, Mode::empty())?;
    for part in path.components().filter(|part| *part != Component::RootDir) {
        let name = part.as_os_str();
        let mut inner = rustix::fs::openat(&folder, name, flags, Mode::empty());
        if let (Err(Errno::NOENT), Some(mode)) = (&inner, mode) {
            match rustix::fs::mkdirat(&folder, name, mode) {
                Ok(()) | Err(Errno::EXIST) => inner = rustix::fs::openat(&folder, name, flags, Mode::empty()),
                Err(cause) => return Err(cause.into()),
            }
        }
        folder = inner?;
    }
    Ok(folder)
}

/// Opens a regular file for reading, by its absolute path.
pub fn open_file(path: &Path) -> io::Result<File> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    // Opening a pipe would otherwise wait for a writer.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(open_folder(folder, None)?, name, flags, Mode::empty())?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a file"));
    }
    Ok(file)
}
