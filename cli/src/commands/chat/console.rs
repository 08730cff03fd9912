//! A chat's input and output: an editable line on a terminal, or plain lines for a script. Away from a
//! terminal, standard output has only the replies.

use std::io::{self, IsTerminal, Write};

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::composer::Composer;
use crate::{
    input::StreamingStdin,
    output::{self, Output, harmless},
};

pub enum UserInput {
    Line(String),
    Interrupt,
    End,
}

/// Where a chat reads its input and shows its output.
pub enum Console {
    Terminal(Box<Composer>),
    Plain { stdin: Box<StreamingStdin>, interrupts: Signal, output: Output },
}

impl Console {
    pub fn open(output: Output) -> io::Result<Self> {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        if output::is_terminal() && io::stdin().is_terminal() && !output.json && !is_dumb {
            return Composer::open().map(|composer| Self::Terminal(Box::new(composer)));
        }
        Self::plain(output)
    }

    pub fn plain(output: Output) -> io::Result<Self> {
        Ok(Self::Plain {
            stdin: Box::new(StreamingStdin::open()),
            interrupts: signal(SignalKind::interrupt())?,
            output,
        })
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self, Self::Terminal(_))
    }

    /// Shows a piece of a reply. A pipe gets no pieces but only whole replies, because a reply that is cut
    /// off is started again, and what was written to a pipe cannot be taken back.
    pub fn stream(&mut self, text: &str) -> io::Result<()> {
        match self {
            Self::Terminal(composer) => composer.stream(&harmless(text)),
            Self::Plain { .. } if self.streams() => output::write(&harmless(text)),
            Self::Plain { .. } => Ok(()),
        }
    }

    /// Whether replies are shown piece by piece.
    pub fn streams(&self) -> bool {
        match self {
            Self::Terminal(_) => true,
            Self::Plain { output, .. } => !output.json && output::is_terminal(),
        }
    }

    /// Shows lines about what is going on. Their control characters must be escaped already.
    pub fn note(&mut self, lines: &str) -> io::Result<()> {
        match self {
            Self::Terminal(composer) if std::env::var_os("NO_COLOR").is_some() => {
                composer.print(&anstream::adapter::strip_str(lines).to_string())
            }
            Self::Terminal(composer) => composer.print(lines),
            Self::Plain { output: Output { json: true }, .. } => Ok(()),
            Self::Plain { .. } => writeln!(anstream::stderr(), "{lines}"),
        }
    }

    /// Puts a line whose sending failed back into the input, so that it need not be typed again.
    pub fn put_back(&mut self, line: &str) {
        if let Self::Terminal(composer) = self {
            composer.insert(line);
        }
    }

    pub fn set_state(&mut self, status: String, prompt: &'static str) -> io::Result<()> {
        if let Self::Terminal(composer) = self { composer.set_state(status, prompt) } else { Ok(()) }
    }

    /// Waits for input, and is safe to cancel. A script's next line is read only when `wants_line`, so that it
    /// cannot overtake a reply.
    pub async fn read_input(&mut self, wants_line: bool) -> io::Result<UserInput> {
        match self {
            Self::Terminal(composer) => composer.read_input().await,
            Self::Plain { stdin, interrupts, .. } => tokio::select! {
                _ = interrupts.recv() => Ok(UserInput::Interrupt),
                line = stdin.next_line(), if wants_line => Ok(line?.map_or(UserInput::End, UserInput::Line)),
            },
        }
    }
}
