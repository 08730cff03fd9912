//! A server that the gateway starts. It runs under a launcher that ends its whole tree when its
//! standard input closes, which also happens if the gateway is killed.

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
    process::Command,
    sync::{oneshot, watch},
};

use crate::Trouble;

const INHERITED: [&str; 8] = ["PATH", "HOME", "USER", "LANG", "LC_ALL", "TERM", "SHELL", "TMPDIR"];
pub(crate) const MESSAGE_BYTES: usize = 8 * MIB;
/// What it may print between two requests. A line counts as at least [`LINE_COST_BYTES`].
const OUTPUT_BYTES: usize = 32 * MIB;
const LINE_COST_BYTES: usize = 256;
const BUFFER_BYTES: usize = 64 * KIB;
const LAST_WORDS_WITHIN: Duration = Duration::from_secs(3);

/// Dropping it ends the process.
pub(crate) struct Child {
    shared: Arc<Shared>,
    /// How it ended, once it has.
    ending: watch::Receiver<Option<String>>,
    _alive: oneshot::Sender<()>,
}

#[derive(Default)]
struct Shared {
    printed_bytes: AtomicUsize,
    /// The end of what it printed that was not a message.
    noise: Mutex<Vec<u8>>,
}

impl Child {
    /// Also gives the stream that carries only its messages.
    pub fn start(launcher: &[OsString], config: &ServerConfig) -> Result<(Self, DuplexStream), Trouble> {
        let unstartable =
            |cause: &dyn std::fmt::Display| Trouble::Broken(format!("it cannot be started: {cause}"));
        let mut words = launcher.iter().cloned().chain(config.command.iter().map(OsString::from));
        let mut command = Command::new(words.next().unwrap_or_default());
        let is_inherited = |name: &str| INHERITED.contains(&name) || name.starts_with("XDG_");
        command
            .args(words)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited)))
            .envs(&config.env);
        // Not the gateway's own folder, which differs from one start to the next.
        let folder =
            std::env::home_dir().filter(|home| home.is_dir()).unwrap_or_else(|| "/".into()).join(&config.cwd);
        if !folder.is_dir() {
            return Err(unstartable(&format_args!("its cwd {} is not a folder", folder.display())));
        }
        command.current_dir(folder);
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().map_err(|cause| unstartable(&cause))?;
        let pipes = process.stdin.take().zip(process.stdout.take()).zip(process.stderr.take());
        let ((mut stdin, stdout), stderr) = pipes.ok_or_else(|| unstartable(&"it has no pipes"))?;
        let ((alive, dropped), (ended, ending), (own_end, far_end)) =
            (oneshot::channel(), watch::channel(None), tokio::io::duplex(BUFFER_BYTES));
        let child = Self { shared: Arc::default(), ending, _alive: alive };
        let shared = child.shared.clone();
        tokio::spawn(async move {
            let (mut requests, mut messages) = tokio::io::split(own_end);
            let reading = async {
                tokio::try_join!(shared.read(stdout, Some(&mut messages)), shared.read(stderr, None))
            };
            let writing = async {
                // A broken pipe means that it is ending, and its last words are still to be read.
                if tokio::io::copy(&mut requests, &mut stdin).await.is_err() {
                    std::future::pending::<()>().await;
                }
            };
            let fault = tokio::select! {
                read = reading => read.err(),
                () = writing => None,
                _ = dropped => None,
            };
            drop((stdin, requests, messages));
            ended.send_replace(fault.map(str::to_owned));
            let code = process.wait().await.ok().and_then(|status| status.code());
            let exit = code.map_or("it was killed".to_owned(), |code| format!("it exited with {code}"));
            ended.send_replace(Some(fault.map_or(exit, str::to_owned)));
        });
        Ok((child, far_end))
    }

    pub fn note_request(&self) {
        self.shared.printed_bytes.store(0, Relaxed);
    }

    pub fn has_ended(&self) -> bool {
        self.ending.borrow().is_some()
    }

    /// `what` with the last of what it printed. It has yet to be scrubbed, and cut short.
    pub fn with_last_words(&self, what: &str) -> String {
        match String::from_utf8_lossy(&self.shared.noise.lock()).trim() {
            "" => what.to_owned(),
            words => format!("{what}; it printed: {words}"),
        }
    }

    pub async fn explain_end(&self) -> Trouble {
        let mut ending = self.ending.clone();
        drop(tokio::time::timeout(LAST_WORDS_WITHIN, ending.wait_for(Option::is_some)).await);
        Trouble::Broken(
            self.with_last_words(self.ending.borrow().as_deref().unwrap_or("it closed its output")),
        )
    }
}

impl Shared {
    async fn read(
        &self,
        pipe: impl AsyncRead + Unpin,
        mut messages: Option<&mut WriteHalf<DuplexStream>>,
    ) -> Result<(), &'static str> {
        let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
        while (&mut pipe)
            .take(MESSAGE_BYTES as u64 + 1)
            .read_until(b'\n', &mut line)
            .await
            .is_ok_and(|count| count > 0)
        {
            let is_flood =
                self.printed_bytes.fetch_add(line.len().max(LINE_COST_BYTES), Relaxed) > OUTPUT_BYTES;
            if is_flood || line.len() > MESSAGE_BYTES {
                self.noise.lock().clear();
                return Err(if is_flood {
                    "it floods its output, and was stopped"
                } else {
                    "it printed a line of over 8 MiB, and was stopped"
                });
            }
            let is_message = line.trim_ascii_start().starts_with(b"{")
                && line.windows(9).any(|window| window == b"\"jsonrpc\"");
            match messages.as_mut().filter(|_| is_message) {
                Some(messages) => drop(messages.write_all(&line).await),
                None => self.keep(&line),
            }
            line.clear();
        }
        // The launcher holds both pipes open until the whole tree has ended.
        Ok(())
    }

    /// Only whole lines go, so that no secret is cut in two before it is scrubbed.
    fn keep(&self, line: &[u8]) {
        let mut noise = self.noise.lock();
        let start = noise.len().saturating_sub(KIB);
        let cut = noise[start..].iter().position(|byte| *byte == b'\n').filter(|_| start > 0);
        noise.drain(..cut.map_or(0, |end| start + end + 1));
        noise.extend(line);
    }
}
