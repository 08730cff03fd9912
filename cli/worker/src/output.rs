//! A command's output, on its way to the run's session.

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
/// Reads that wait while the gateway is away. After that the command's writes block.
const WAITING_READS: usize = 4096;
/// What a session keeps of one run.
const KEPT_BYTES: usize = 64 * MIB;
const RESULT_BYTES: usize = TASK_TEXT_BYTES - KIB;
const ERROR_BYTES: usize = 400;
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

pub struct Tails {
    stdout: Tail,
    stderr: Tail,
}

impl Tails {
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

    /// What happened, with the command's last words.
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
) -> Tails {
    let (sender, texts) = mpsc::channel(WAITING_READS);
    let (stdout, stderr, ()) = tokio::join!(
        read(stdout, is_closing.clone(), masks, sender.clone(), &printed_at),
        read(stderr, is_closing, masks, sender, &printed_at),
        forward(texts, prompt, reporter)
    );
    Tails { stdout, stderr }
}

async fn read(
    mut pipe: impl AsyncRead + Unpin,
    mut is_closing: watch::Receiver<bool>,
    masks: &Masks,
    texts: mpsc::Sender<String>,
    printed_at: &watch::Sender<Option<Instant>>,
) -> Tail {
    let (mut decoder, mut buffer) = (encoding_rs::UTF_8.new_decoder_with_bom_removal(), vec![0; READ_BYTES]);
    let (mut unsent, mut tail) = (String::new(), Tail::default());
    loop {
        // Unconstrained, a read is pending only when the pipe is empty.
        let count = tokio::select! {
            biased;
            count = tokio::task::unconstrained(pipe.read(&mut buffer)) => count.unwrap_or(0),
            _ = is_closing.wait_for(|is_closing| *is_closing) => 0,
        };
        unsent.reserve(decoder.max_utf8_buffer_length(count).unwrap_or(0));
        let _ = decoder.decode_to_string(&buffer[..count], &mut unsent, count == 0);
        let text = masks.take(&mut unsent, count == 0);
        tail.text.push_str(&text);
        if count == 0 || tail.text.len() > 2 * RESULT_BYTES {
            tail.trim_to(RESULT_BYTES);
        }
        if !text.is_empty() {
            printed_at.send_replace(Some(Instant::now()));
            drop(texts.send(text).await);
        }
        if count == 0 {
            return tail;
        }
    }
}

/// One piece is in flight at a time, and the next is whatever has come meanwhile.
async fn forward(mut texts: mpsc::Receiver<String>, prompt: String, reporter: Option<&mut Reporter>) {
    let Some(reporter) = reporter else { return };
    let (mut piece, mut total_bytes) = (RunOutput { prompt, ..RunOutput::default() }, 0);
    loop {
        let last = piece.last;
        if reporter.write(std::mem::take(&mut piece)).await.is_err() || last {
            return;
        }
        while piece.text.len() < TASK_TEXT_BYTES / 2
            && !piece.last
            && (piece.text.is_empty() || !texts.is_empty() || texts.is_closed())
        {
            let Some(text) = texts.recv().await else {
                piece.last = true;
                continue;
            };
            let before = total_bytes;
            total_bytes += text.len();
            if total_bytes <= KEPT_BYTES {
                piece.text += &text;
            } else if before <= KEPT_BYTES {
                piece.text += "\n[The rest is left out: a run's session keeps 64 MiB.]\n";
            }
        }
    }
}
