//! The worker's side of a running command. It starts a supervisor process, which starts the command, and
//! exchanges lines with it over a socket: lease renewals and stops go out, and how the command ended
//! comes back.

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

/// The time between SIGTERM and SIGKILL when the worker stops a command.
const STOP_GRACE: Duration = Duration::from_secs(5);

/// All that is needed to start a run's command.
pub struct Launch {
    pub command: Vec<OsString>,
    pub folder: PathBuf,
    /// The file for its standard input.
    pub input: Option<PathBuf>,
    pub sandbox: Sandbox,
    /// The command's whole environment. Nothing else is inherited.
    pub environment: Variables,
    /// The length of the run's lease. If the worker dies, the command gets at most a tenth of it to stop.
    pub lease: Duration,
}

/// How a command ended, as its supervisor reports it.
pub enum Exit {
    Code(i32),
    Killed(String),
    Unstartable(String),
    /// Its supervisor stopped it, for this reason.
    Stopped(String),
}

/// A command that is running under its supervisor.
pub struct Process {
    pub control: Control,
    /// Resolves once the whole tree has ended.
    pub exit: Pin<Box<dyn Future<Output = Exit> + Send>>,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

/// Sends orders to the supervisor. Dropping it closes the socket, which stops the command.
pub struct Control(unix::OwnedWriteHalf);

impl Control {
    /// Lets the command run until this time. The supervisor stops it then, unless a later call extends that.
    pub async fn allow_until(&mut self, time: Instant) {
        self.send("allow", time.saturating_duration_since(Instant::now())).await;
    }

    pub async fn stop(&mut self) {
        self.send("stop", STOP_GRACE).await;
    }

    /// Sends one line of the form `WORD MILLISECONDS`.
    async fn send(&mut self, word: &str, duration: Duration) {
        let line = format!("{word} {}\n", duration.as_millis());
        // This fails only if the supervisor has gone, which `Process::exit` reports.
        self.0.write_all(line.as_bytes()).await.ok();
    }
}

/// Starts the supervisor, and lets its command run until the lease expires.
pub async fn start(config: &Config, launch: Launch, leased_until: Instant) -> Result<Process, String> {
    let sandbox = launch.sandbox.to_argument()?;
    let mut process = spawn_supervisor(config, launch, sandbox)
        .map_err(|cause| format!("no process could be started: {cause}"))?;
    process.control.allow_until(leased_until).await;
    Ok(process)
}

fn spawn_supervisor(config: &Config, launch: Launch, sandbox: OsString) -> io::Result<Process> {
    let (worker_end, supervisor_end) = UnixStream::pair()?;
    let supervisor_end = supervisor_end.into_std()?;
    supervisor_end.set_nonblocking(false)?;
    let (program, arguments) = config.supervisor.split_first().ok_or(io::ErrorKind::NotFound)?;
    let grace = ORPHAN_GRACE.min(launch.lease / 10);
    let mut command = Command::new(program);
    command.args(arguments).arg(grace.as_millis().to_string());
    // An empty argument says that the command has no input.
    command.arg(launch.input.unwrap_or_default()).arg(sandbox).args(launch.command);
    command.current_dir(launch.folder).env_clear().envs(launch.environment);
    // In a process group of its own, the supervisor survives a signal to the worker's group, and cleans up.
    command.process_group(0);
    command.stdin(OwnedFd::from(supervisor_end)).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn()?;
    let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let stderr = child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let (reports, orders) = worker_end.into_split();
    Ok(Process { control: Control(orders), exit: Box::pin(wait_for_exit(child, reports)), stdout, stderr })
}

/// Reads the supervisor's reports until it exits. If it died without saying how the command ended, the
/// command's process group is killed from here.
async fn wait_for_exit(mut supervisor: Child, reports: unix::OwnedReadHalf) -> Exit {
    let mut lines = BufReader::new(reports).lines();
    let mut group = None;
    let mut exit = None;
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
    // This only reaps the supervisor. Its lines have said how the command ended.
    supervisor.wait().await.ok();
    if let Some(exit) = exit {
        return exit;
    }
    if let Some(group) = group {
        // This fails if the group has ended already.
        kill_process_group(group, Signal::KILL).ok();
    }
    Exit::Killed("its supervisor was killed".to_owned())
}
