//! Starts a command in its sandbox: forks, confines the child, and reports why if the command cannot start.

use std::{
    io::{self, PipeReader, PipeWriter, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::Command,
};

use nix::{sys::signal::SigSet, unistd::ForkResult};
use rustix::process::{Pid, WaitOptions};
use tempfile::TempDir;

use crate::{Level, Mechanism, Sandbox, git::CommondirPlaceholder};

/// A command that has started. Keep this until its whole tree has ended.
pub struct Child {
    /// A child of the caller that leads a process group, and ends as the command does.
    pub pid: Pid,
    /// Under namespaces, closing this pipe kills every process in the sandbox, even if the caller has
    /// crashed. Under Landlock or with no sandbox, nothing watches the pipe, so the caller must end the
    /// processes itself.
    _keep_alive_writer: PipeWriter,
    _placeholders: Vec<CommondirPlaceholder>,
    _temporary_folder: Option<TempDir>,
}

/// What the forked process needs.
pub(crate) struct Startup<'a> {
    /// With `None`, the sandbox is only set up, to see whether that works.
    pub command: Option<&'a mut Command>,
    /// The child writes here why the command could not start. If the pipe closes with nothing written, the
    /// parent takes the command for started.
    pub error_writer: PipeWriter,
    /// Reads end-of-file when the parent drops its [`Child`], or dies.
    pub keep_alive_reader: PipeReader,
}

impl Startup<'_> {
    /// Tells the parent why the command could not start, and exits.
    pub fn fail(mut self, why: &str) -> ! {
        self.error_writer.write_all(why.as_bytes()).ok();
        std::process::exit(1)
    }

    fn exec(mut self) -> ! {
        let Some(command) = self.command.take() else { std::process::exit(0) };
        unblock_signals();
        let cause = command.exec();
        self.fail(&unstartable(command, &cause))
    }
}

/// Unblocks every signal, since a command would otherwise inherit the mask of its supervisor.
pub(crate) fn unblock_signals() {
    SigSet::all().thread_unblock().ok();
}

/// Says why `exec` failed. It reports "not found" for a program that exists, too, if the interpreter that the
/// program names is missing.
pub(crate) fn unstartable(command: &Command, cause: &io::Error) -> String {
    let program = command.get_program();
    if cause.kind() == io::ErrorKind::NotFound && Path::new(program).is_file() {
        return format!(
            "{program:?} cannot be run: its interpreter was not found; check its #! line, also for CRLF"
        );
    }
    if cause.kind() == io::ErrorKind::NotFound && Path::new(program).is_absolute() {
        return format!("{program:?} cannot be run: it does not exist, or lies in Runstead's data folder");
    }
    format!("{program:?} cannot be run: {cause}")
}

/// Returns the child's process id in the parent, and `None` in the child.
#[allow(unsafe_code)]
pub(crate) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: The process has one thread, so the child inherits no lock that is held. `Sandbox::spawn` and
    // `Mechanism::find` require that of their callers, and a forked child starts with one thread.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(Pid::from_raw(child.as_raw())),
        ForkResult::Child => Ok(None),
    }
}

/// Whether this process is known to have more than one thread. Without `/proc`, that cannot be known.
fn has_other_threads() -> bool {
    std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() > 1)
}

impl Sandbox {
    /// Starts the command in this sandbox. `Err` says why it cannot be run. A child that is killed before it
    /// can report an error counts as started, and the caller learns of its death by waiting for
    /// [`Child::pid`].
    ///
    /// This forks, so the calling process must have only one thread, which debug builds assert. Runstead
    /// calls it only from its helper processes, before they start any thread.
    pub fn spawn(&self, command: &mut Command) -> Result<Child, String> {
        self.start(Some(command))
    }

    /// Sets the sandbox up with no command in it. `Err` says why that does not work.
    pub(crate) fn probe(&self) -> Result<(), String> {
        let child = self.start(None)?;
        // A child that is killed during the setup writes no error, so its exit status is checked too. There
        // is no status to check if this process was started with SIGCHLD ignored.
        if let Ok(Some((_, status))) = rustix::process::waitpid(Some(child.pid), WaitOptions::empty())
            && status.exit_status() != Some(0)
        {
            return Err("the process that tried to set up namespaces was killed".to_owned());
        }
        Ok(())
    }

    fn start(&self, mut command: Option<&mut Command>) -> Result<Child, String> {
        let no_process = |cause: io::Error| format!("no process could be started: {cause}");
        debug_assert!(!has_other_threads(), "a process with several threads must not fork");
        let placeholders = self.placeholders()?;
        let temporary_folder = self.own_temporary_folder().map_err(no_process)?;
        if let (Some(folder), Some(command)) = (&temporary_folder, &mut command) {
            command.env("TMPDIR", folder.path());
        }
        let (error_reader, error_writer) = io::pipe().map_err(no_process)?;
        let (keep_alive_reader, keep_alive_writer) = io::pipe().map_err(no_process)?;
        let Some(pid) = fork().map_err(no_process)? else {
            drop(keep_alive_writer);
            rustix::process::setpgid(None, None).ok();
            self.enter(Startup { command, error_writer, keep_alive_reader })
        };
        drop(error_writer);
        let error = io::read_to_string(error_reader).map_err(no_process)?;
        if !error.is_empty() {
            rustix::process::waitpid(Some(pid), WaitOptions::empty()).ok();
            return Err(error);
        }
        Ok(Child {
            pid,
            _keep_alive_writer: keep_alive_writer,
            _placeholders: placeholders,
            _temporary_folder: temporary_folder,
        })
    }

    /// Runs in the forked child: confines it, and starts the command.
    fn enter(&self, startup: Startup) -> ! {
        match self.mechanism {
            Mechanism::None => startup.exec(),
            #[cfg(target_os = "linux")]
            Mechanism::Namespaces => crate::linux::run_in_namespaces(self, startup),
            #[cfg(target_os = "linux")]
            Mechanism::Landlock { .. } => match crate::linux::confine_with_landlock(self) {
                Ok(()) => startup.exec(),
                Err(cause) => startup.fail(&format!("its sandbox cannot be made: {cause}")),
            },
            #[cfg(not(target_os = "linux"))]
            _ => startup.fail("its sandbox needs Linux"),
        }
    }

    /// Puts a harmless `commondir` file in each `.git` folder of a strict command's workspace. A command that
    /// could create that file could point git at hooks of its own, and a mount can protect only a file that
    /// exists. Landlock makes no mounts, so it has no use for placeholders.
    fn placeholders(&self) -> Result<Vec<CommondirPlaceholder>, String> {
        if self.mechanism != Mechanism::Namespaces {
            return Ok(Vec::new());
        }
        let mut placeholders = Vec::new();
        for folder in self.git_paths().folders {
            match CommondirPlaceholder::put(&folder) {
                Ok(placeholder) => placeholders.push(placeholder),
                Err(cause) if needs_no_placeholder(&folder, &cause) => {}
                Err(cause) => return Err(format!("{} cannot be protected: {cause}", folder.display())),
            }
        }
        Ok(placeholders)
    }

    /// Makes a temporary folder for a standard command that cannot use the shared one: under Landlock,
    /// nothing can be created directly in a folder that has something hidden beneath it. A strict command
    /// needs none, since the worker gives it a `TMPDIR` in its run's folder.
    fn own_temporary_folder(&self) -> io::Result<Option<TempDir>> {
        if self.level == Level::Strict || !matches!(self.mechanism, Mechanism::Landlock { .. }) {
            return Ok(None);
        }
        let shared = std::env::temp_dir().canonicalize()?;
        if !self.rules().hides_something_in(&shared) {
            return Ok(None);
        }
        TempDir::with_prefix_in("runstead-", shared).map(Some)
    }
}

/// Whether a command may start although no placeholder could be put in this `.git` folder. It may if the
/// folder is no repository, cannot be written, or has a `commondir` already.
fn needs_no_placeholder(git_folder: &Path, cause: &io::Error) -> bool {
    use io::ErrorKind::{NotFound, PermissionDenied, ReadOnlyFilesystem};
    matches!(cause.kind(), NotFound | PermissionDenied | ReadOnlyFilesystem)
        || git_folder.join("commondir").symlink_metadata().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_does_not_excuse_a_missing_placeholder() -> io::Result<()> {
        let folder = TempDir::new()?;
        let full_disk = io::Error::from(io::ErrorKind::StorageFull);
        assert!(!needs_no_placeholder(folder.path(), &full_disk));
        assert!(needs_no_placeholder(folder.path(), &io::Error::from(io::ErrorKind::ReadOnlyFilesystem)));

        std::fs::write(folder.path().join("commondir"), ".\n")?;
        assert!(needs_no_placeholder(folder.path(), &full_disk));
        Ok(())
    }
}
