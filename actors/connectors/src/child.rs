//! Running an MCP server as a child process, and telling its messages from the rest of what it prints.
//!
//! It runs under a launcher that ends its whole process tree when its standard input closes, which also
//! happens if the gateway is killed.

use std::{
    ffi::OsString,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use runstead_proto::{
    limits::{KIB, MIB},
    v1::ServerConfig,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream, WriteHalf},
    process::{ChildStderr, ChildStdin, ChildStdout, Command},
    sync::{oneshot, watch},
};

use crate::ConnectorError;

/// The variables that a server inherits from the gateway's environment, besides those that begin with `XDG_`.
const INHERITED: [&str; 8] = ["PATH", "HOME", "USER", "LANG", "LC_ALL", "TERM", "SHELL", "TMPDIR"];
pub(crate) const MESSAGE_BYTES: usize = 8 * MIB;
/// How much a server may print between two requests. A line counts as at least [`LINE_COST_BYTES`].
const OUTPUT_BYTES: usize = 32 * MIB;
const LINE_COST_BYTES: usize = 256;
const BUFFER_BYTES: usize = 64 * KIB;
/// How long an error waits to learn how the process exited.
const EXIT_WAIT: Duration = Duration::from_secs(3);

/// A running server process. Dropping this value ends the process.
pub(crate) struct Child {
    output: Arc<Output>,
    /// Why the process ended. It is `None` while the process runs.
    ending: watch::Receiver<Option<String>>,
    /// Dropping this tells the task that relays its pipes to close them.
    _alive: oneshot::Sender<()>,
}

/// What is kept of the process's output.
#[derive(Default)]
struct Output {
    /// How much it has printed since the last request.
    printed_bytes: AtomicUsize,
    /// The last lines that were not MCP messages, for explaining a failure.
    log_tail: Mutex<Vec<u8>>,
}

struct Pipes {
    stdin: ChildStdin,
    stdout: ChildStdout,
    stderr: ChildStderr,
}

fn cannot_start(cause: impl std::fmt::Display) -> ConnectorError {
    ConnectorError::Broken(format!("it cannot be started: {cause}"))
}

fn command_for(launcher: &[OsString], config: &ServerConfig) -> Result<Command, ConnectorError> {
    let mut words = launcher.iter().cloned().chain(config.command.iter().map(OsString::from));
    let program = words.next().ok_or_else(|| cannot_start("it has no command"))?;
    // A server does not start in the gateway's working folder, which differs from one start to the next.
    let home = std::env::home_dir().filter(|home| home.is_dir()).unwrap_or_else(|| "/".into());
    let folder = home.join(&config.cwd);
    if !folder.is_dir() {
        return Err(cannot_start(format_args!("its cwd {} is not a folder", folder.display())));
    }
    let is_inherited = |name: &str| INHERITED.contains(&name) || name.starts_with("XDG_");
    let inherited = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited));
    let mut command = Command::new(program);
    command.args(words).current_dir(folder).process_group(0);
    command.env_clear().envs(inherited).envs(&config.env);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(command)
}

/// Copies requests from `session` to the process, and its messages back, until either side ends or the
/// [`Child`] is dropped. Returning closes the pipes. It returns the limit that the process broke, if any.
async fn relay(
    Pipes { mut stdin, stdout, stderr }: Pipes,
    session: DuplexStream,
    output: &Output,
    dropped: oneshot::Receiver<()>,
) -> Option<&'static str> {
    let (mut requests, mut messages) = tokio::io::split(session);
    let reading =
        async { tokio::try_join!(output.read(stdout, Some(&mut messages)), output.read(stderr, None)) };
    let writing = async {
        // A broken pipe means that the server is ending. Reading goes on, since its last output says why.
        if tokio::io::copy(&mut requests, &mut stdin).await.is_err() {
            std::future::pending::<()>().await;
        }
    };
    tokio::select! {
        read = reading => read.err(),
        () = writing => None,
        _ = dropped => None,
    }
}

impl Child {
    /// Starts the server. The returned stream carries only MCP messages, in both directions.
    pub fn start(
        launcher: &[OsString],
        config: &ServerConfig,
    ) -> Result<(Self, DuplexStream), ConnectorError> {
        let mut process = command_for(launcher, config)?.spawn().map_err(cannot_start)?;
        let pipes = match (process.stdin.take(), process.stdout.take(), process.stderr.take()) {
            (Some(stdin), Some(stdout), Some(stderr)) => Pipes { stdin, stdout, stderr },
            _ => return Err(cannot_start("it has no pipes")),
        };
        let (alive, dropped) = oneshot::channel();
        let (ending_sender, ending) = watch::channel(None);
        let (relay_end, session_end) = tokio::io::duplex(BUFFER_BYTES);
        let output = Arc::new(Output::default());
        let child = Self { output: output.clone(), ending, _alive: alive };
        tokio::spawn(async move {
            let broken_limit = relay(pipes, relay_end, &output, dropped).await;
            // A broken limit is announced at once, and it stays the reason whatever the exit code is.
            ending_sender.send_replace(broken_limit.map(str::to_owned));
            let code = process.wait().await.ok().and_then(|status| status.code());
            let reason = match (broken_limit, code) {
                (Some(limit), _) => limit.to_owned(),
                (None, Some(code)) => format!("it exited with {code}"),
                (None, None) => "it was killed".to_owned(),
            };
            ending_sender.send_replace(Some(reason));
        });
        Ok((child, session_end))
    }

    /// Each request renews the allowance for output.
    pub fn note_request(&self) {
        self.output.printed_bytes.store(0, Relaxed);
    }

    pub fn has_ended(&self) -> bool {
        self.ending.borrow().is_some()
    }

    /// Adds the last lines that it printed to a message. The caller must still mask secrets in the result.
    pub fn with_log_tail(&self, message: &str) -> String {
        match String::from_utf8_lossy(&self.output.log_tail.lock()).trim() {
            "" => message.to_owned(),
            tail => format!("{message}; it printed: {tail}"),
        }
    }

    /// The error for a process that has closed its output, with its exit code if that comes soon.
    pub async fn explain_end(&self) -> ConnectorError {
        let mut ending = self.ending.clone();
        // If the wait runs out, the error only says that the output was closed.
        tokio::time::timeout(EXIT_WAIT, ending.wait_for(Option::is_some)).await.ok();
        let reason = self.ending.borrow();
        ConnectorError::Broken(self.with_log_tail(reason.as_deref().unwrap_or("it closed its output")))
    }
}

fn is_message(line: &[u8]) -> bool {
    const MARKER: &[u8] = b"\"jsonrpc\"";
    line.trim_ascii_start().starts_with(b"{") && line.windows(MARKER.len()).any(|window| window == MARKER)
}

impl Output {
    /// Reads a pipe to its end. MCP messages go to `messages`, if given, and other lines to the log's tail.
    async fn read(
        &self,
        pipe: impl AsyncRead + Unpin,
        mut messages: Option<&mut WriteHalf<DuplexStream>>,
    ) -> Result<(), &'static str> {
        let mut pipe = BufReader::new(pipe);
        let mut line = Vec::new();
        loop {
            line.clear();
            let read = (&mut pipe).take(MESSAGE_BYTES as u64 + 1).read_until(b'\n', &mut line).await;
            if matches!(read, Ok(0) | Err(_)) {
                // The launcher holds both pipes open until the whole process tree has ended.
                return Ok(());
            }
            let printed_bytes = self.printed_bytes.fetch_add(line.len().max(LINE_COST_BYTES), Relaxed);
            if printed_bytes > OUTPUT_BYTES {
                self.log_tail.lock().clear();
                return Err("it floods its output, and was stopped");
            }
            if line.len() > MESSAGE_BYTES {
                self.log_tail.lock().clear();
                return Err("it printed a line of over 8 MiB, and was stopped");
            }
            match &mut messages {
                Some(messages) if is_message(&line) => {
                    // This fails only when the session has gone, and then nobody wants the message.
                    messages.write_all(&line).await.ok();
                }
                _ => self.append_to_log(&line),
            }
        }
    }

    /// Keeps about 1 KiB before the new line. Only whole lines are discarded, because a secret that was cut
    /// in two would not be recognised and masked.
    fn append_to_log(&self, line: &[u8]) {
        let mut tail = self.log_tail.lock();
        let excess = tail.len().saturating_sub(KIB);
        if excess > 0
            && let Some(line_end) = tail[excess..].iter().position(|byte| *byte == b'\n')
        {
            tail.drain(..=excess + line_end);
        }
        tail.extend(line);
    }
}
