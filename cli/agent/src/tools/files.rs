//! Reading and changing files. What the model has seen of a file is noted on the result's message, so
//! it is known after a crash, and forgotten when that message is compacted.

use std::path::Path;

use runstead_client::{Result, v1::Error};
use runstead_proto::{masks::MARKER_START, prefix, secrets::MASK};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Text, Tool, wrong_state};
use crate::{agent::Agent, calls::Call};

const USUAL_LINES: usize = 2000;
/// What a result has besides its lines.
const FRAMING_BYTES: usize = 400;

/// The hash of the file when the model last saw it, and how many lines from the first on it has seen.
fn seen(agent: &Agent, path: &Path) -> Option<(String, usize)> {
    let mut notes = agent
        .conversation
        .messages
        .iter()
        .rev()
        .filter(|message| message.role == "tool")
        .map(|message| &message.attributes);
    let note = notes.find(|note| note.get("file").is_some_and(|file| *file == path.to_string_lossy()))?;
    Some((note.get("file_sha256")?.clone(), note.get("lines_seen")?.parse().ok()?))
}

fn lines_seen(agent: &Agent, path: &Path, text: &Text) -> usize {
    seen(agent, path).filter(|(sha256, _)| *sha256 == text.sha256).map_or(0, |(_, count)| count)
}

fn note_seen(call: &mut Call, path: &Path, text: &Text, line_count: usize) {
    let note = [
        ("file", path.to_string_lossy().into_owned()),
        ("file_sha256", text.sha256.clone()),
        ("lines_seen", line_count.to_string()),
    ];
    call.attributes.extend(note.map(|(key, value)| (key.to_owned(), value)));
}

/// Reads a text file. Each line comes as NUMBER|TEXT.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Read {
    path: String,
    /// The first line, from 1.
    offset: Option<usize>,
    /// How many lines. Default 2,000.
    limit: Option<usize>,
}

impl Tool for Read {
    const NAME: &'static str = "read_file";

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, agent: &Agent<'_>, call: &mut Call) -> Result<Value> {
        let path = agent.host.workspace.readable(&self.path)?;
        let (text, skipped) = (Text::read(&path)?, self.offset.unwrap_or(1).saturating_sub(1));
        let (masked, mut left_bytes) =
            (agent.host.secrets.mask(&text.content), agent.context.result_bytes() - FRAMING_BYTES);
        let (mut shown, mut is_line_cut) = (Vec::new(), false);
        for (index, line) in
            masked.lines().enumerate().skip(skipped).take(self.limit.unwrap_or(USUAL_LINES).max(1))
        {
            let line = format!("{}|{line}", index + 1);
            match left_bytes.checked_sub(Value::from(line.as_str()).to_string().len()) {
                Some(rest) => left_bytes = rest,
                None if shown.is_empty() => is_line_cut = true,
                None => break,
            }
            shown.push(if is_line_cut {
                format!("{}… [the line is cut]", prefix(&line, left_bytes / 2))
            } else {
                line
            });
            if is_line_cut {
                break;
            }
        }
        let (total, end, known) =
            (masked.lines().count(), skipped + shown.len(), lines_seen(agent, &path, &text));
        let seen_count = if skipped <= known && !is_line_cut { known.max(end) } else { known };
        note_seen(
            call,
            &path,
            &text,
            if seen_count >= total { text.content.lines().count() } else { seen_count },
        );
        let mut result = json!({"content": shown.join("\n"), "total_lines": total});
        if end < total {
            result["next_offset"] = (end + 1).into();
        }
        Ok(result)
    }
}

/// Writes a whole file, with any folders that it needs. To replace a file, you must have read all of it as it now is.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Write {
    path: String,
    content: String,
}

impl Tool for Write {
    const NAME: &'static str = "write_file";

    async fn run(self, agent: &Agent<'_>, call: &mut Call) -> Result<Value> {
        let (path, name) = (agent.host.workspace.writable(&self.path)?, &self.path);
        let mut text = Text::read_or_new(&path)?;
        let problem = match seen(agent, &path) {
            _ if !text.exists() || text.content.is_empty() => None,
            None => Some("exists, and you have not read it"),
            Some((sha256, _)) if sha256 != text.sha256 => Some("has changed since you read it"),
            Some((_, count)) if count < text.content.lines().count() => {
                Some("has lines that you have not read")
            }
            Some(_) => None,
        };
        if let Some(problem) = problem {
            return Err(wrong_state(format!("{name} {problem}; read it with read_file first, or use patch")));
        } else if self.content.contains(MARKER_START)
            && agent.host.secrets.mask(&text.content) != text.content
        {
            return Err(wrong_state(format!(
                "{name} has a secret that you saw only as {MASK}, and this would lose it; use patch"
            )));
        }
        text.set(&self.content);
        text.write(&path)?;
        note_seen(call, &path, &text, text.content.lines().count());
        Ok(
            json!({"path": agent.host.workspace.relative(&path).to_string_lossy(), "bytes_written": self.content.len()}),
        )
    }
}

/// Replaces a piece of text in a file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Patch {
    path: String,
    /// Exactly as the file has it, and in only one place unless `replace_all` is set.
    old_string: String,
    new_string: String,
    #[serde(default)]
    replace_all: bool,
    /// Models that know Hermes Agent send it.
    #[schemars(skip)]
    mode: Option<String>,
}

impl Tool for Patch {
    const NAME: &'static str = "patch";

    async fn run(self, agent: &Agent<'_>, call: &mut Call) -> Result<Value> {
        if self.mode.is_some_and(|mode| mode != "replace") {
            return Err(Error::invalid("the only `mode` is replace"));
        }
        let path = agent.host.workspace.writable(&self.path)?;
        let mut text = Text::read(&path)?;
        let was_seen = lines_seen(agent, &path, &text) >= text.content.lines().count();
        let count = text.replace(&self.old_string, &self.new_string, self.replace_all)?;
        text.write(&path)?;
        note_seen(call, &path, &text, if was_seen { text.content.lines().count() } else { 0 });
        Ok(json!({"path": agent.host.workspace.relative(&path).to_string_lossy(), "replacements": count}))
    }
}
