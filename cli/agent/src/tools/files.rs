//! The tools `read_file`, `write_file` and `patch`.
//!
//! A file may be replaced only if the model has seen all of it. What it has seen is noted on the message with
//! the tool's result, so that is still known after a crash, and is forgotten when the message is compacted.

use std::path::Path;

use runstead_client::{Result, v1::Error};
use runstead_proto::{masks::MARKER_START, prefix, secrets::MASK};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{TextFile, Tool, wrong_state};
use crate::{agent::Agent, calls::Call};

const DEFAULT_LINES: usize = 2000;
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

/// How many lines the model has seen of the file as it is now.
fn lines_seen(agent: &Agent, path: &Path, text: &TextFile) -> usize {
    seen(agent, path).filter(|(sha256, _)| *sha256 == text.sha256).map_or(0, |(_, count)| count)
}

/// Notes on the call's result that the model has seen this many lines, from the first on, of the file as it
/// is now.
fn note_seen(call: &mut Call, path: &Path, text: &TextFile, line_count: usize) {
    let note = [
        ("file", path.to_string_lossy().into_owned()),
        ("file_sha256", text.sha256.clone()),
        ("lines_seen", line_count.to_string()),
    ];
    call.attributes.extend(note.map(|(key, value)| (key.to_owned(), value)));
}

/// Numbered lines of a file, as many as fit in a result.
struct Page {
    lines: Vec<String>,
    /// Not even the first line fitted, so only its start is here.
    is_cut: bool,
}

fn page(content: &str, skipped: usize, line_limit: usize, mut left_bytes: usize) -> Page {
    let mut lines = Vec::new();
    for (index, line) in content.lines().enumerate().skip(skipped).take(line_limit) {
        let line = format!("{}|{line}", index + 1);
        let json_bytes = Value::from(line.as_str()).to_string().len();
        if json_bytes > left_bytes {
            if lines.is_empty() {
                let start = format!("{}… [the line is cut]", prefix(&line, left_bytes / 2));
                return Page { lines: vec![start], is_cut: true };
            }
            break;
        }
        left_bytes -= json_bytes;
        lines.push(line);
    }
    Page { lines, is_cut: false }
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
        let path = agent.run.workspace.readable(&self.path)?;
        let text = TextFile::read(&path)?;
        let masked = agent.run.secrets.mask(&text.content);
        let skipped = self.offset.unwrap_or(1).saturating_sub(1);
        let line_limit = self.limit.unwrap_or(DEFAULT_LINES).max(1);
        let page = page(&masked, skipped, line_limit, agent.context.result_bytes() - FRAMING_BYTES);
        let total = masked.lines().count();
        let end = skipped + page.lines.len();

        // Lines count as seen only if they are whole, and leave no gap after those seen before.
        let mut seen_count = lines_seen(agent, &path, &text);
        if skipped <= seen_count && !page.is_cut {
            seen_count = seen_count.max(end);
        }
        if seen_count >= total {
            // Masking a secret of several lines leaves fewer lines than the file has.
            seen_count = text.content.lines().count();
        }
        note_seen(call, &path, &text, seen_count);

        let mut result = json!({"content": page.lines.join("\n"), "total_lines": total});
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
        let name = &self.path;
        let path = agent.run.workspace.writable(name)?;
        let mut text = TextFile::read_or_new(&path)?;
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
        }
        if self.content.contains(MARKER_START) && agent.run.secrets.mask(&text.content) != text.content {
            return Err(wrong_state(format!(
                "{name} has a secret that you saw only as {MASK}, and this would lose it; use patch"
            )));
        }
        text.set(&self.content);
        text.write(&path)?;
        note_seen(call, &path, &text, text.content.lines().count());
        let relative = agent.run.workspace.relative(&path).to_string_lossy();
        Ok(json!({"path": relative, "bytes_written": self.content.len()}))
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
        let path = agent.run.workspace.writable(&self.path)?;
        let mut text = TextFile::read(&path)?;
        let was_seen = lines_seen(agent, &path, &text) >= text.content.lines().count();
        let count = text.replace(&self.old_string, &self.new_string, self.replace_all)?;
        text.write(&path)?;
        note_seen(call, &path, &text, if was_seen { text.content.lines().count() } else { 0 });
        Ok(json!({"path": agent.run.workspace.relative(&path).to_string_lossy(), "replacements": count}))
    }
}
