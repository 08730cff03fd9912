//! Searching the workspace as ripgrep does: it follows no link, and passes over what git ignores.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use grep_regex::RegexMatcherBuilder;
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use runstead_client::{Result, v1::Error};
use runstead_proto::{limits::MIB, prefix};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Tool, Workspace, blocking, file_error};
use crate::{agent::Agent, calls::Call};

const USUAL_LIMIT: usize = 50;
const MOST_LIMIT: usize = 500;
const MOST_CONTEXT: usize = 10;
/// A line is kept well beyond what is shown, so that a secret across the cut is still masked.
const KEPT_LINE_BYTES: usize = 4000;
const SHOWN_LINE_BYTES: usize = 500;
const HEAP_BYTES: usize = 64 * MIB;
const TIME_LIMIT: Duration = Duration::from_secs(30);

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Target {
    Content,
    Files,
}

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Mode {
    Content,
    FilesOnly,
    Count,
}

/// Searches the text of files, or lists files by name. It leaves out what git ignores.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// A regular expression, or for the target files a glob such as *.py.
    pattern: String,
    /// Default content.
    target: Option<Target>,
    /// A folder or a file. Default: the workspace.
    path: Option<String>,
    /// Only files that match this glob.
    file_glob: Option<String>,
    output_mode: Option<Mode>,
    /// Lines around each match.
    context: Option<usize>,
    /// Default 50.
    limit: Option<usize>,
    offset: Option<usize>,
}

#[derive(Default)]
struct Page {
    entries: Vec<String>,
    to_skip: usize,
    limit: usize,
}

impl Page {
    /// Says whether more is wanted. It takes one too many, to know that there is more.
    fn push(&mut self, entry: impl FnOnce() -> String) -> bool {
        match self.to_skip.checked_sub(1) {
            Some(rest) => self.to_skip = rest,
            None => self.entries.push(entry()),
        }
        self.has_room()
    }

    fn has_room(&self) -> bool {
        self.entries.len() <= self.limit
    }
}

struct Lines<'a> {
    /// `None` when the lines are only counted.
    page: Option<&'a mut Page>,
    name: &'a str,
    match_count: usize,
}

impl Lines<'_> {
    fn take(&mut self, mark: char, number: Option<u64>, line: &[u8]) -> std::io::Result<bool> {
        let text = || String::from_utf8_lossy(&line[..line.len().min(KEPT_LINE_BYTES)]);
        let entry = || format!("{}{mark}{}{mark}{}", self.name, number.unwrap_or(0), text().trim_end());
        Ok(self.page.as_mut().is_none_or(|page| page.push(entry)))
    }
}

impl Sink for Lines<'_> {
    type Error = std::io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch) -> std::io::Result<bool> {
        self.match_count += 1;
        self.take(':', found.line_number(), found.bytes())
    }

    fn context(&mut self, _: &Searcher, near: &SinkContext) -> std::io::Result<bool> {
        self.take('-', near.line_number(), near.bytes())
    }
}

/// A glob with no folder in it is about the file's name.
fn glob(pattern: &str) -> Result<impl Fn(&Path) -> bool + use<>> {
    let whole = if pattern.contains('/') {
        pattern.trim_start_matches("./").to_owned()
    } else {
        format!("**/{pattern}")
    };
    let glob = globset::GlobBuilder::new(&whole).literal_separator(true).build();
    let matcher = glob
        .map_err(|cause| Error::invalid(format!("{pattern:?} is not a glob: {}", cause.kind())))?
        .compile_matcher();
    Ok(move |path: &Path| matcher.is_match(path))
}

impl Search {
    /// Says whether it ran out of time.
    fn fill(self, workspace: &Workspace, page: &mut Page) -> Result<bool> {
        let (start, started) = (workspace.readable(self.path.as_deref().unwrap_or("."))?, Instant::now());
        start.metadata().map_err(file_error(&start))?;
        let by_name = self.target == Some(Target::Files);
        let globs = [self.file_glob.as_deref(), by_name.then_some(&*self.pattern)]
            .into_iter()
            .flatten()
            .filter(|pattern| !pattern.is_empty());
        let globs = globs.map(glob).collect::<Result<Vec<_>>>()?;
        let matcher = RegexMatcherBuilder::new().multi_line(true).crlf(true).build(if by_name {
            ""
        } else {
            &self.pattern
        });
        let matcher = matcher
            .map_err(|cause| Error::invalid(format!("`pattern` is not a regular expression: {cause}")))?;
        let (context, mode) =
            (self.context.unwrap_or(0).min(MOST_CONTEXT), self.output_mode.unwrap_or(Mode::Content));
        let mut searcher = SearcherBuilder::new()
            .line_terminator(grep_matcher::LineTerminator::crlf())
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(HEAP_BYTES))
            .before_context(context)
            .after_context(context)
            .build();
        let (mut walk, own) = (ignore::WalkBuilder::new(&start), workspace.clone());
        walk.hidden(false)
            .sort_by_file_path(Path::cmp)
            .filter_entry(move |entry| entry.file_name() != ".git" && !own.is_hidden(entry.path()));
        for entry in walk.build().flatten().take_while(|_| started.elapsed() < TIME_LIMIT) {
            let (path, is_file) = (entry.path(), entry.file_type().is_some_and(|kind| kind.is_file()));
            let names = [path.strip_prefix(&start).unwrap_or(path), workspace.relative(path)];
            if !is_file || !globs.iter().all(|matches| names.into_iter().any(matches)) {
                continue;
            }
            let name = workspace.relative(path).to_string_lossy();
            let mut lines =
                Lines { page: (mode == Mode::Content).then_some(&mut *page), name: &name, match_count: 0 };
            if !by_name && let Ok(file) = runstead_client::files::open_file(path) {
                drop(searcher.search_file(&matcher, &file, &mut lines));
            }
            match (lines.match_count, &mode) {
                _ if by_name => drop(page.push(|| name.to_string())),
                (1.., Mode::FilesOnly) => drop(page.push(|| name.to_string())),
                (count @ 1.., Mode::Count) => drop(page.push(|| format!("{name}:{count}"))),
                _ => {}
            }
            if !page.has_room() {
                break;
            }
        }
        Ok(started.elapsed() >= TIME_LIMIT)
    }
}

impl Tool for Search {
    const NAME: &'static str = "search_files";

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, agent: &Agent<'_>, _: &mut Call) -> Result<Value> {
        let (offset, limit, workspace) = (
            self.offset.unwrap_or(0),
            self.limit.unwrap_or(USUAL_LIMIT).clamp(1, MOST_LIMIT),
            agent.host.workspace.clone(),
        );
        let (entries, is_late) = blocking(move || {
            let mut page = Page { to_skip: offset, limit, ..Page::default() };
            self.fill(&workspace, &mut page).map(|is_late| (page.entries, is_late))
        })
        .await?;
        let mut left_bytes = agent.context.result_bytes() * 3 / 4;
        let shown = entries
            .iter()
            .take(limit)
            .map(|entry| prefix(&agent.host.secrets.mask(entry), SHOWN_LINE_BYTES).to_owned());
        let shown: Vec<_> = shown
            .take_while(|entry| {
                left_bytes.checked_sub(entry.len() + 4).map(|rest| left_bytes = rest).is_some()
            })
            .collect();
        let mut result = json!({"matches": shown});
        if shown.len() < entries.len() {
            result["next_offset"] = offset.saturating_add(shown.len()).into();
        } else if is_late {
            result["truncated"] = "it stopped after 30 seconds; search a smaller folder".into();
        }
        Ok(result)
    }
}
