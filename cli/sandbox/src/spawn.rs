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
    /// When this closes, for whatever reason, every process in the namespaces is killed.
    _keep_alive_writer: PipeWriter,
    _placeholders: Vec<CommondirPlaceholder>,
    _temporary_folder: Option<TempDir>,
}

/// What the forked process needs.
pub(crate) struct Startup<'a> {
    /// With `None`, the sandbox is only set up, to see whether that works.
    pub command: Option<&'a mut Command>,
    /// Takes the reason why the command could not start. Closing it says that it did.
    pub error_writer: PipeWriter,
    /// Reaches its end when the parent drops its [`Child`], or dies.
    pub keep_alive_reader: PipeReader,
}

impl Startup<'_> {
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

/// A command would inherit the signals that its supervisor blocks.
pub(crate) fn unblock_signals() {
    SigSet::all().thread_unblock().ok();
}

pub(crate) fn unstartable(command: &Command, cause: &io::Error) -> String {
    let program = command.get_program();
    if cause.kind() == io::ErrorKind::NotFound && Path::new(program).is_file() {
        return format!("the first line of {program:?} names no program; does it end in CRLF?");
    }
    if cause.kind() == io::ErrorKind::NotFound && Path::new(program).is_absolute() {
        return format!("{program:?} cannot be run: it does not exist, or lies in Runstead's data folder");
    }
    format!("{program:?} cannot be run: {cause}")
}

/// Gives the child's id in the parent, and `None` in the child.
#[allow(unsafe_code)]
pub(crate) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: Every caller has one thread, so the child inherits no lock that is held.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(Pid::from_raw(child.as_raw())),
        ForkResult::Child => Ok(None),
    }
}

impl Sandbox {
    /// `Err` says why the command cannot be run. It forks, so the caller must have only one thread.
    pub fn spawn(&self, command: &mut Command) -> Result<Child, String> {
        self.start(Some(command))
    }

    /// Sets the sandbox up with no command in it. `Err` says why that does not work.
    pub(crate) fn probe(&self) -> Result<(), String> {
        let child = self.start(None)?;
        rustix::process::waitpid(Some(child.pid), WaitOptions::empty()).ok();
        Ok(())
    }

    fn start(&self, mut command: Option<&mut Command>) -> Result<Child, String> {
        let no_process = |cause: io::Error| format!("no process could be started: {cause}");
        let placeholders = self.placeholders();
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

    fn placeholders(&self) -> Vec<CommondirPlaceholder> {
        if self.mechanism != Mechanism::Namespaces {
            return Vec::new();
        }
        // Where none can be put, the folder is not git's, or the command cannot write there either.
        self.git_paths().folders.iter().filter_map(|folder| CommondirPlaceholder::put(folder).ok()).collect()
    }

    /// A temporary folder for a command that cannot use the shared one. Under Landlock nothing can be made
    /// directly in a folder with something hidden beneath it.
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
