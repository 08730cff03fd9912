//! The tool `search_files`. It searches as ripgrep does: it follows no link, and passes over what git ignores.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use runstead_client::{Result, v1::Error};
use runstead_proto::{limits::MIB, prefix};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Tool, Workspace, blocking, file_error};
use crate::{agent::Agent, calls::Call};

const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 500;
const MAX_CONTEXT: usize = 10;
/// A line is kept well beyond what is shown, so that a secret across the cut is still masked.
const KEPT_LINE_BYTES: usize = 4000;
const SHOWN_LINE_BYTES: usize = 500;
/// The most memory that the search of one file may use.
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

/// Up to `limit` entries, after `to_skip` have been skipped. It takes one more, to know whether there are
/// others.
#[derive(Default)]
struct Page {
    entries: Vec<String>,
    to_skip: usize,
    limit: usize,
}

impl Page {
    /// The entry is made only if it is not to be skipped.
    fn push(&mut self, entry: impl FnOnce() -> String) {
        if self.to_skip > 0 {
            self.to_skip -= 1;
        } else {
            self.entries.push(entry());
        }
    }

    fn has_room(&self) -> bool {
        self.entries.len() <= self.limit
    }
}

/// Takes the lines that are found in one file.
struct LineSink<'a> {
    /// `None` when the lines are only counted.
    page: Option<&'a mut Page>,
    name: &'a str,
    match_count: usize,
}

impl LineSink<'_> {
    /// Says whether more lines are wanted.
    fn take(&mut self, mark: char, number: Option<u64>, line: &[u8]) -> std::io::Result<bool> {
        let Some(page) = &mut self.page else { return Ok(true) };
        page.push(|| {
            let text = String::from_utf8_lossy(&line[..line.len().min(KEPT_LINE_BYTES)]);
            format!("{}{mark}{}{mark}{}", self.name, number.unwrap_or(0), text.trim_end())
        });
        Ok(page.has_room())
    }
}

impl Sink for LineSink<'_> {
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

/// All beneath `start` in the order of the paths, but for `.git` and what the sandbox hides.
fn walk(start: &Path, workspace: Workspace) -> ignore::Walk {
    ignore::WalkBuilder::new(start)
        .hidden(false)
        .sort_by_file_path(Path::cmp)
        .filter_entry(move |entry| entry.file_name() != ".git" && !workspace.is_hidden(entry.path()))
        .build()
}

impl Search {
    /// `None` when only the names of files are searched.
    fn matcher(&self) -> Result<Option<RegexMatcher>> {
        if self.target == Some(Target::Files) {
            return Ok(None);
        }
        match RegexMatcherBuilder::new().multi_line(true).crlf(true).build(&self.pattern) {
            Ok(matcher) => Ok(Some(matcher)),
            Err(cause) => Err(Error::invalid(format!("`pattern` is not a regular expression: {cause}"))),
        }
    }

    /// The globs that a file's path must match.
    fn globs(&self) -> Result<Vec<impl Fn(&Path) -> bool + use<>>> {
        let mut patterns = Vec::from_iter(self.file_glob.as_deref());
        if self.target == Some(Target::Files) {
            patterns.push(&self.pattern);
        }
        patterns.into_iter().filter(|pattern| !pattern.is_empty()).map(glob).collect()
    }

    fn searcher(&self) -> Searcher {
        let context = self.context.unwrap_or(0).min(MAX_CONTEXT);
        SearcherBuilder::new()
            .line_terminator(grep_matcher::LineTerminator::crlf())
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(HEAP_BYTES))
            .before_context(context)
            .after_context(context)
            .build()
    }

    /// Fills the page, and says whether it ran out of time.
    fn fill(self, workspace: &Workspace, page: &mut Page) -> Result<bool> {
        let started = Instant::now();
        let start = workspace.readable(self.path.as_deref().unwrap_or("."))?;
        start.metadata().map_err(file_error(&start))?;
        let globs = self.globs()?;
        let matcher = self.matcher()?;
        let mut searcher = self.searcher();
        let mode = self.output_mode.unwrap_or(Mode::Content);
        for entry in walk(&start, workspace.clone()).flatten() {
            if !page.has_room() || started.elapsed() >= TIME_LIMIT {
                break;
            }
            let path = entry.path();
            let is_file = entry.file_type().is_some_and(|kind| kind.is_file());
            // A glob may be relative to the folder that is searched, or to the workspace.
            let names = [path.strip_prefix(&start).unwrap_or(path), workspace.relative(path)];
            if !is_file || !globs.iter().all(|matches| names.into_iter().any(matches)) {
                continue;
            }
            let name = workspace.relative(path).to_string_lossy();
            let Some(matcher) = &matcher else {
                page.push(|| name.to_string());
                continue;
            };
            // One file that cannot be opened, or read to its end, does not fail the search.
            let Ok(file) = runstead_client::files::open_file(path) else { continue };
            let page_for_lines = if mode == Mode::Content { Some(&mut *page) } else { None };
            let mut lines = LineSink { page: page_for_lines, name: &name, match_count: 0 };
            searcher.search_file(matcher, &file, &mut lines).ok();
            match (lines.match_count, &mode) {
                (1.., Mode::FilesOnly) => page.push(|| name.to_string()),
                (count @ 1.., Mode::Count) => page.push(|| format!("{name}:{count}")),
                _ => {}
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
        let offset = self.offset.unwrap_or(0);
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_LIMIT);
        let workspace = agent.run.workspace.clone();
        let (entries, is_late) = blocking(move || {
            let mut page = Page { to_skip: offset, limit, ..Page::default() };
            self.fill(&workspace, &mut page).map(|is_late| (page.entries, is_late))
        })
        .await?;
        let mut left_bytes = agent.context.result_bytes() * 3 / 4;
        let mut shown = Vec::new();
        for entry in entries.iter().take(limit) {
            let entry = prefix(&agent.run.secrets.mask(entry), SHOWN_LINE_BYTES).to_owned();
            // Its quotes and comma take a few bytes more.
            let Some(rest) = left_bytes.checked_sub(entry.len() + 4) else { break };
            left_bytes = rest;
            shown.push(entry);
        }
        let mut result = json!({"matches": shown});
        if shown.len() < entries.len() {
            result["next_offset"] = offset.saturating_add(shown.len()).into();
        } else if is_late {
            result["truncated"] = "it stopped after 30 seconds; search a smaller folder".into();
        }
        Ok(result)
    }
}
