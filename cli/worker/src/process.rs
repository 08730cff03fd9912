//! Starting a command under a supervisor, and talking to that.

use std::{ffi::OsString, io, os::fd::OwnedFd, path::PathBuf, pin::Pin, process::Stdio, time::Duration};

use runstead_proto::limits::ORPHAN_GRACE;
use runstead_sandbox::{Sandbox, Variables};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{UnixStream, unix},
    process::{Child, ChildStderr, ChildStdout, Command},
    time::Instant,
};

use crate::Config;

/// Between SIGTERM and SIGKILL, when the run is revoked.
const STOP_GRACE: Duration = Duration::from_secs(5);

pub struct Launch {
    pub command: Vec<OsString>,
    pub folder: PathBuf,
    /// The file for its standard input.
    pub input: Option<PathBuf>,
    pub sandbox: Sandbox,
    /// All that it gets.
    pub environment: Variables,
    pub lease: Duration,
}

pub enum Exit {
    Code(i32),
    Killed(String),
    Unstartable(String),
    /// By its supervisor, for this reason.
    Stopped(String),
}

pub struct Process {
    pub control: Control,
    /// Resolves once the whole tree has ended.
    pub exit: Pin<Box<dyn Future<Output = Exit> + Send>>,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

/// Dropping it stops the command too.
pub struct Control(unix::OwnedWriteHalf);

impl Control {
    pub async fn allow_until(&mut self, time: Instant) {
        self.send("allow", time.saturating_duration_since(Instant::now())).await;
    }

    pub async fn stop(&mut self) {
        self.send("stop", STOP_GRACE).await;
    }

    /// A supervisor that has gone is noticed by `exit`.
    async fn send(&mut self, word: &str, duration: Duration) {
        drop(self.0.write_all(format!("{word} {}\n", duration.as_millis()).as_bytes()).await);
    }
}

pub async fn start(config: &Config, launch: Launch, leased_until: Instant) -> Result<Process, String> {
    let sandbox = launch.sandbox.to_argument()?;
    let spawn = || {
        let (own_end, its_end) = UnixStream::pair()?;
        let its_end = its_end.into_std()?;
        its_end.set_nonblocking(false)?;
        let (program, arguments) = config.supervisor.split_first().ok_or(io::ErrorKind::NotFound)?;
        let mut command = Command::new(program);
        command.args(arguments).arg(ORPHAN_GRACE.min(launch.lease / 10).as_millis().to_string());
        command.arg(launch.input.unwrap_or_default()).arg(sandbox).args(launch.command);
        command.current_dir(launch.folder).env_clear().envs(launch.environment);
        // In a group of its own, it outlives a signal to the worker's, and cleans up after it.
        command.process_group(0).stdin(OwnedFd::from(its_end)).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn()?;
        let (stdout, stderr) =
            child.stdout.take().zip(child.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let (reports, orders) = own_end.into_split();
        io::Result::Ok(Process {
            control: Control(orders),
            exit: Box::pin(exit(child, reports)),
            stdout,
            stderr,
        })
    };
    let mut process = spawn().map_err(|cause| format!("no process could be started: {cause}"))?;
    process.control.allow_until(leased_until).await;
    Ok(process)
}

async fn exit(mut supervisor: Child, reports: unix::OwnedReadHalf) -> Exit {
    let (mut lines, mut group, mut exit) = (BufReader::new(reports).lines(), None, None);
    while let Ok(Some(line)) = lines.next_line().await {
        let (word, rest) = line.split_once(' ').unwrap_or((&line, ""));
        match word {
            "started" => group = rest.parse().ok().and_then(Pid::from_raw),
            "exited" => exit = rest.parse().ok().map(Exit::Code),
            "killed" => exit = Some(Exit::Killed(format!("it was killed by signal {rest}"))),
            "stopped" => exit = Some(Exit::Stopped(rest.to_owned())),
            _ => exit = Some(Exit::Unstartable(rest.to_owned())),
        }
    }
    drop(supervisor.wait().await);
    exit.unwrap_or_else(|| {
        group.map(|group| kill_process_group(group, Signal::KILL));
        Exit::Killed("its supervisor was killed".to_owned())
    })
}
