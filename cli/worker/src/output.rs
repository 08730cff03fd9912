//! Reads a command's standard output and standard error, masks secrets, and sends the text to the run's
//! session. The end of each is kept for the run's result and its error message.

use runstead_client::{Reporter, v1::RunOutput};
use runstead_proto::{
    limits::{KIB, MIB, TASK_TEXT_BYTES},
    masks::Masks,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    sync::{mpsc, watch},
    time::Instant,
};

const READ_BYTES: usize = 16 * KIB;
/// How many reads may queue while the gateway is away. After that the command's writes block.
const WAITING_READS: usize = 4096;
/// The most of one run's output that is sent to its session.
const KEPT_BYTES: usize = 64 * MIB;
/// How much of the end of standard output becomes the run's result. It leaves room for a note about the cut.
const RESULT_BYTES: usize = TASK_TEXT_BYTES - KIB;
/// How much output is quoted in an error message.
const ERROR_BYTES: usize = 400;
/// How much of the end of standard error goes into the report for a workflow or a session.
const STDERR_BYTES: usize = 2 * KIB;

/// The end of what came through one pipe.
#[derive(Default)]
struct Tail {
    text: String,
    is_cut: bool,
}

impl Tail {
    fn trim_to(&mut self, limit_bytes: usize) {
        let (kept, is_cut) = self.last(limit_bytes);
        *self = Self { text: kept.to_owned(), is_cut };
    }

    /// The end of the text, and whether anything came before it.
    fn last(&self, limit_bytes: usize) -> (&str, bool) {
        let start = self.text.ceil_char_boundary(self.text.len().saturating_sub(limit_bytes));
        (&self.text[start..], self.is_cut || start > 0)
    }
}

/// The ends of a command's standard output and standard error, with secrets masked.
pub struct OutputTails {
    stdout: Tail,
    stderr: Tail,
}

impl OutputTails {
    pub fn result(&self) -> String {
        let note = if self.stdout.is_cut {
            "[This is the end of a longer output, which the run's session has.]\n"
        } else {
            ""
        };
        format!("{note}{}", self.stdout.text.trim_end())
    }

    pub fn last_errors(&self) -> String {
        self.stderr.last(STDERR_BYTES).0.to_owned()
    }

    /// What happened, followed by the end of the command's errors, or of its output if it printed no errors.
    pub fn explain(&self, what: &str) -> String {
        let tail = if self.stderr.text.trim().is_empty() { &self.stdout } else { &self.stderr };
        let (words, is_cut) = tail.last(ERROR_BYTES);
        match words.trim() {
            "" => what.to_owned(),
            words => format!("{what}: {}{words}", if is_cut { "…" } else { "" }),
        }
    }
}

/// Sends both pipes to the session in the order of their arrival, until both are closed, or are
/// empty once `is_closing` is set.
pub async fn relay(
    stdout: impl AsyncRead + Unpin,
    stderr: impl AsyncRead + Unpin,
    is_closing: watch::Receiver<bool>,
    masks: &Masks,
    prompt: String,
    reporter: Option<&mut Reporter>,
    printed_at: watch::Sender<Option<Instant>>,
) -> OutputTails {
    let (sender, texts) = mpsc::channel(WAITING_READS);
    let (stdout, stderr, ()) = tokio::join!(
        read(stdout, is_closing.clone(), masks, sender.clone(), &printed_at),
        read(stderr, is_closing, masks, sender, &printed_at),
        forward(texts, prompt, reporter)
    );
    OutputTails { stdout, stderr }
}

/// Reads one pipe to its end, passes its masked text on to `texts`, and returns its tail. A read error counts
/// as the end.
async fn read(
    mut pipe: impl AsyncRead + Unpin,
    mut is_closing: watch::Receiver<bool>,
    masks: &Masks,
    texts: mpsc::Sender<String>,
    printed_at: &watch::Sender<Option<Instant>>,
) -> Tail {
    // A read can end within a character, so this needs a streaming decoder. Bad bytes are replaced.
    let mut decoder = encoding_rs::UTF_8.new_decoder_with_bom_removal();
    let mut buffer = vec![0; READ_BYTES];
    // Text is held back here while its end may be the start of a secret.
    let mut unsent = String::new();
    let mut tail = Tail::default();
    loop {
        // `unconstrained` keeps tokio from pausing the read to be fair to other tasks. So `is_closing` wins
        // only when the pipe is really empty.
        let count = tokio::select! {
            biased;
            count = tokio::task::unconstrained(pipe.read(&mut buffer)) => count.unwrap_or(0),
            _ = is_closing.wait_for(|is_closing| *is_closing) => 0,
        };
        let is_last = count == 0;
        // With this much room the decoder takes all of its input, so its result says nothing new.
        unsent.reserve(decoder.max_utf8_buffer_length(count).unwrap_or(0));
        let _ = decoder.decode_to_string(&buffer[..count], &mut unsent, is_last);
        let text = masks.take(&mut unsent, is_last);
        tail.text.push_str(&text);
        if is_last || tail.text.len() > 2 * RESULT_BYTES {
            tail.trim_to(RESULT_BYTES);
        }
        if !text.is_empty() {
            printed_at.send_replace(Some(Instant::now()));
            // With no session to write to there is no receiver, and the pipe must still be drained.
            texts.send(text).await.ok();
        }
        if is_last {
            return tail;
        }
    }
}

/// Writes the prompt and then the texts to the session. One write is in flight at a time, and the next has
/// whatever has come meanwhile.
async fn forward(mut texts: mpsc::Receiver<String>, prompt: String, reporter: Option<&mut Reporter>) {
    let Some(reporter) = reporter else { return };
    let mut piece = RunOutput { prompt, ..RunOutput::default() };
    let mut total_bytes = 0;
    loop {
        let is_last = piece.last;
        let written = reporter.write(piece).await;
        if written.is_err() || is_last {
            return;
        }
        piece = next_piece(&mut texts, &mut total_bytes).await;
    }
}

/// Waits for some text, and adds what is queued behind it. `total_bytes` counts all of the run's output.
async fn next_piece(texts: &mut mpsc::Receiver<String>, total_bytes: &mut usize) -> RunOutput {
    let mut piece = RunOutput::default();
    while piece.text.len() < TASK_TEXT_BYTES / 2 {
        let would_wait = texts.is_empty() && !texts.is_closed();
        if would_wait && !piece.text.is_empty() {
            break;
        }
        let Some(text) = texts.recv().await else {
            piece.last = true;
            break;
        };
        let had_room = *total_bytes <= KEPT_BYTES;
        *total_bytes += text.len();
        if *total_bytes <= KEPT_BYTES {
            piece.text += &text;
        } else if had_room {
            piece.text += "\n[The rest is left out: a run's session keeps 64 MiB.]\n";
        }
    }
    piece
}
