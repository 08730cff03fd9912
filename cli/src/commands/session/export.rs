//! `runstead session export`: writes a session out as JSON Lines, or as Markdown.

use std::{
    io::{BufWriter, Write},
    path::PathBuf,
};

use anyhow::Result;
use futures::TryStreamExt;
use runstead_client::{Client, v1::*};

use super::{SessionId, transcript};
use crate::{
    destination::Destination,
    output::{brief, harmless, json_line},
    reply::Required,
    when,
};

#[derive(clap::Args)]
pub struct Export {
    #[command(flatten)]
    session: SessionId,
    /// jsonl holds everything, and `runstead import` reads it; markdown is for reading [default: by the file's name, else jsonl]
    #[arg(long, value_parser = ["jsonl", "markdown", "md"])]
    format: Option<String>,
    /// Write to this file, in place of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long, requires = "output")]
    force: bool,
}

impl Export {
    pub async fn run(self) -> Result<()> {
        let (client, session_id) = self.session.open().await?;
        let Some(path) = &self.output else {
            return self.write(&client, session_id, std::io::stdout().lock()).await;
        };
        let mut file = Destination::open(path, self.force)?;
        self.write(&client, session_id, &mut file).await?;
        file.finish()
    }

    async fn write(&self, client: &Client, session_id: String, to: impl Write) -> Result<()> {
        let mut to = BufWriter::new(to);
        match self.format.as_deref().or_else(|| self.output.as_ref()?.extension()?.to_str()) {
            Some("markdown" | "md") => markdown(client, session_id, &mut to).await?,
            _ => {
                runstead_import::export(client, &session_id, |line| {
                    anyhow::Ok(writeln!(to, "{}", json_line(&line))?)
                })
                .await?
            }
        }
        Ok(to.flush()?)
    }
}

async fn markdown(client: &Client, session_id: String, to: &mut impl Write) -> Result<()> {
    let summary = client
        .call(GetSessionRequest { session_id: session_id.clone(), at_seq: None })
        .await?
        .summary
        .required("summary")?;
    let session = summary.session.required("session")?;
    writeln!(to, "# {}\n", plain(if session.title.is_empty() { &session.id } else { &session.title }))?;
    writeln!(
        to,
        "Session {}, profile {}, started {}.",
        plain(&session.id),
        plain(&session.profile),
        when::show(session.started_at)
    )?;
    if let Some(prompt) = session.system_prompt {
        let whole = client.fill(&session_id, Message { parts: vec![prompt], ..Message::default() }).await?;
        writeln!(to, "\n## System prompt\n\n{}", fenced(&whole.text()))?;
    }
    let mut messages = client.messages(ListMessagesRequest {
        session_id,
        all: true,
        at_seq: Some(summary.seq),
        ..Default::default()
    });
    while let Some(message) = messages.try_next().await? {
        let notes: Vec<_> =
            std::iter::once(when::show(message.time)).chain(transcript::marks(&message)).collect();
        writeln!(
            to,
            "\n## {}. {} ({})",
            message.id,
            plain(&format!("{} {}", message.role, message.tool_name)),
            notes.join(", ")
        )?;
        for part in &message.parts {
            match part.kind() {
                PartKind::Opaque => {}
                PartKind::Reasoning => writeln!(to, "\nReasoning:\n\n{}", quoted(&part.text))?,
                _ if !part.is_textual() => writeln!(to, "\n{}", plain(&transcript::media(part)))?,
                _ if message.role == "tool" => writeln!(to, "\n{}", fenced(&part.text))?,
                _ => writeln!(to, "\n{}", quoted(&part.text))?,
            }
        }
        for call in &message.tool_calls {
            writeln!(to, "\nCalls {}:\n\n{}", plain(&call.name), fenced(&call.arguments))?;
        }
    }
    Ok(())
}

/// One line that Markdown reads as text.
fn plain(text: &str) -> String {
    let mut escaped = String::new();
    for c in brief(text, usize::MAX).chars() {
        if "\\`*[]<>&#".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

/// In a quotation a message keeps its own Markdown, yet an open fence or a heading in it cannot
/// swallow or pose as the next message. HTML outside code is shown as text.
fn quoted(text: &str) -> String {
    let mut fence: Option<String> = None;
    let line = |line: &str| {
        let ticks: String = line.chars().take_while(|c| *c == '`').collect();
        let is_in_code = fence.is_some();
        match &fence {
            None if ticks.len() >= 3 && !line[ticks.len()..].contains('`') => fence = Some(ticks),
            Some(open) if line.trim().starts_with(open) && line.trim().chars().all(|c| c == '`') => {
                fence = None
            }
            _ => {}
        }
        format!("> {}", if is_in_code { line.to_owned() } else { line.replace('<', "&lt;") })
            .trim_end()
            .to_owned()
    };
    harmless(text.trim_end()).lines().map(line).collect::<Vec<_>>().join("\n")
}

/// A code block, whose fence is longer than any row of backticks in the text.
fn fenced(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}\n{}\n{fence}", harmless(text.trim_end()))
}
