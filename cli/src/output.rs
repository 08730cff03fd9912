//! Printing, for people or as JSON.
//!
//! Text from outside may hold control characters that a terminal would act on. Text is called harmless
//! once `harmless` or `brief` has escaped them.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anstyle::{AnsiColor, Style};
use indicatif::ProgressBar;
pub use runstead_proto::word;
use runstead_proto::{
    json::{self, Defaults},
    v1::Author,
};
use runstead_tui::text::is_hazard;
pub use runstead_tui::text::{brief, counted, harmless};
use serde_json::{Map, Value};
use unicode_width::UnicodeWidthStr;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

/// How a command prints: as JSON lines for scripts, or as text for people.
#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

pub fn styled(style: Style, text: impl std::fmt::Display) -> String {
    format!("{style}{text}{style:#}")
}

/// One line of JSON. serde leaves some control characters unescaped, such as the one-byte CSI.
pub fn json_line(value: &Value) -> String {
    let line = value.to_string();
    if !line.contains(is_hazard) {
        return line;
    }
    line.chars()
        .map(|c| if is_hazard(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() })
        .collect()
}

/// A message as a JSON object with every key.
pub fn object(message: &impl prost::Name) -> Map<String, Value> {
    json::to_json(message, Defaults::Keep)
}

/// Like [`object`], for a message whose name serves as its `id`.
pub fn object_with_id(message: &impl prost::Name, id: &str) -> Map<String, Value> {
    let mut json = object(message);
    json.shift_insert(0, "id".to_owned(), id.into());
    json
}

/// Writes text that is already harmless. Its styles reach only a terminal.
pub fn write(text: &str) -> io::Result<()> {
    let mut stdout = anstream::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}

/// The escape sequence that erases this many lines above the cursor.
pub fn erase_lines(line_count: usize) -> String {
    if line_count == 0 { String::new() } else { format!("\x1b[{line_count}F\x1b[J") }
}

pub fn is_terminal() -> bool {
    io::stdout().is_terminal()
}

/// A labelled message on standard error.
pub fn print_diagnostic(label: &str, message: &str) {
    let colour = if label == "error" { AnsiColor::Red } else { AnsiColor::Yellow };
    let label = styled(colour.on_default().bold(), format_args!("{label}:"));
    // If standard error cannot be written, there is nowhere left to say so.
    writeln!(anstream::stderr(), "{label} {}", harmless(message.trim_end())).ok();
}

/// A progress spinner on standard error, when that is a terminal.
pub fn spinner() -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_finish(indicatif::ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(120));
    spinner
}

impl Output {
    /// Prints one thing. `for_people` must be harmless already.
    pub fn show(self, json: impl Into<Value>, for_people: impl FnOnce() -> String) -> io::Result<()> {
        if self.json {
            writeln!(io::stdout().lock(), "{}", json_line(&json.into()))
        } else {
            write(&(for_people() + "\n"))
        }
    }

    /// Prints a list: a JSON line per item, or a table. `if_empty` goes to standard error.
    pub fn list<T, const N: usize>(
        self,
        items: &[T],
        json: impl Fn(&T) -> Map<String, Value>,
        headings: [&str; N],
        cells: impl Fn(&T) -> [String; N],
        if_empty: &str,
    ) -> io::Result<()> {
        if self.json {
            for item in items {
                self.show(json(item), String::new)?;
            }
            return Ok(());
        }
        if items.is_empty() {
            return self.remark(if_empty);
        }
        let rows: Vec<_> =
            items.iter().map(|item| cells(item).map(|cell| brief(&cell, usize::MAX))).collect();
        write(&table(headings, &rows))
    }

    /// A remark for people, on standard error, so that it never mixes with what a script reads.
    pub fn remark(self, text: &str) -> io::Result<()> {
        if self.json { Ok(()) } else { writeln!(anstream::stderr(), "{}", styled(DIM, harmless(text))) }
    }
}

fn table<const N: usize>(headings: [&str; N], rows: &[[String; N]]) -> String {
    let mut widths = headings.map(str::len);
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.width().max(*width);
        }
    }
    // Rows are cut to the terminal, since a table that wraps cannot be read.
    let terminal = terminal_size::terminal_size_of(io::stdout());
    let columns = terminal.map_or(usize::MAX, |(width, _)| usize::from(width.0).max(widths[0] + 1));
    let line = |row: &[String; N]| {
        let mut padded = String::new();
        for (cell, width) in row.iter().zip(widths) {
            padded += cell;
            padded += &" ".repeat(width - cell.width() + 2);
        }
        brief(&padded, columns)
    };
    let mut table = styled(BOLD, line(&headings.map(str::to_owned))) + "\n";
    for row in rows {
        table += &line(row);
        table.push('\n');
    }
    table
}

/// Labelled values, a line each. Empty ones are left out.
pub fn labelled_lines(values: &[(&str, String)]) -> String {
    let width = values.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    let line = |(label, value): &(&str, String)| {
        format!("{}  {}", styled(DIM, format_args!("{label:width$}")), brief(value, usize::MAX))
    };
    values.iter().filter(|(_, value)| !value.is_empty()).map(line).collect::<Vec<_>>().join("\n")
}

/// The name to show for whoever wrote a record. Runstead's own records have no author.
pub fn author_name(author: Option<&Author>) -> &str {
    match author {
        Some(author) if !author.name.is_empty() => &author.name,
        _ => "runstead",
    }
}

/// An error that only ends the program with this status. The command has already printed all that it has to
/// say.
#[derive(Debug)]
pub struct Exit(pub u8);

impl std::fmt::Display for Exit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "exit status {}", self.0)
    }
}

impl std::error::Error for Exit {}

/// Harmless text with each line indented.
pub fn indented(text: &str, columns: usize) -> String {
    let line = |line: &str| format!("{:columns$}{line}", "").trim_end().to_owned();
    harmless(text.trim_end()).lines().map(line).collect::<Vec<_>>().join("\n")
}
