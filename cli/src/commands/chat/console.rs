//! Where a chat is shown and typed. Away from a terminal, standard output has only the replies.

use std::io::{self, IsTerminal, Write};

use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines, Stdin},
    signal::unix::{Signal, SignalKind, signal},
};

use super::composer::Composer;
use crate::output::{self, Output, harmless};

pub enum Heard {
    Line(String),
    Interrupt,
    End,
}

pub enum Console {
    Terminal(Box<Composer>),
    Plain { lines: Lines<BufReader<Stdin>>, interrupts: Signal, output: Output },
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
            lines: BufReader::new(tokio::io::stdin()).lines(),
            interrupts: signal(SignalKind::interrupt())?,
            output,
        })
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self, Self::Terminal(_))
    }

    /// A piece of a reply. A pipe gets only the whole, since a reply that is cut off starts again.
    pub fn stream(&mut self, text: &str) -> io::Result<()> {
        match self {
            Self::Terminal(composer) => composer.stream(&harmless(text)),
            Self::Plain { .. } if self.streams() => output::write(&harmless(text)),
            Self::Plain { .. } => Ok(()),
        }
    }

    pub fn streams(&self) -> bool {
        !matches!(self, Self::Plain { output, .. } if output.json || !output::is_terminal())
    }

    /// Harmless lines about what is going on.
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

    pub fn put_back(&mut self, line: &str) {
        if let Self::Terminal(composer) = self {
            composer.insert(line);
        }
    }

    pub fn set_state(&mut self, status: String, prompt: &'static str) -> io::Result<()> {
        if let Self::Terminal(composer) = self { composer.set_state(status, prompt) } else { Ok(()) }
    }

    /// Safe to cancel. A script's next line is read only when `wants_line`, so it cannot overtake a reply.
    pub async fn hear(&mut self, wants_line: bool) -> io::Result<Heard> {
        match self {
            Self::Terminal(composer) => composer.hear().await,
            Self::Plain { lines, interrupts, .. } => tokio::select! {
                _ = interrupts.recv() => Ok(Heard::Interrupt),
                line = lines.next_line(), if wants_line => {
                    Ok(line?.map_or(Heard::End, |line| Heard::Line(line.trim_start_matches('\u{FEFF}').to_owned())))
                }
            },
        }
    }
}
