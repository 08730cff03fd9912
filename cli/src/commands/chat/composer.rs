//! The footer of a chat on a terminal: the reply's line that is being streamed, a status line, and the line
//! that the person is typing. Everything else scrolls away above it as ordinary output.

use std::io::{self, Write};

use crossterm::{
    event::{
        DisableBracketedPaste, EnableBracketedPaste, Event, EventStream, KeyCode, KeyEventKind, KeyModifiers,
    },
    execute, terminal,
};
use futures::StreamExt;
use runstead_tui::text::wrap_at;
use tui_input::{Input, backend::crossterm::EventHandler};
use unicode_width::UnicodeWidthStr;

use super::console::UserInput;
use crate::output::{self, BOLD, DIM, brief, harmless, styled};

const HISTORY_LINES: usize = 200;

/// The footer and its line editor. The terminal is in raw mode until this is dropped.
pub struct Composer {
    events: EventStream,
    input: Input,
    history: Vec<String>,
    /// How far back in the history the input is.
    recalled: usize,
    /// The last line of the streamed reply, which is redrawn until it is complete.
    unfinished: String,
    status: String,
    prompt: &'static str,
    /// The rows above the cursor that belong to the footer.
    drawn_rows: usize,
}

fn columns() -> usize {
    match terminal::size() {
        Ok((columns @ 20.., _)) => columns.into(),
        _ => 80,
    }
}

impl Composer {
    pub fn open() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), EnableBracketedPaste)?;
        Ok(Self {
            events: EventStream::new(),
            input: Input::default(),
            history: Vec::new(),
            recalled: 0,
            unfinished: String::new(),
            status: String::new(),
            prompt: ">",
            drawn_rows: 0,
        })
    }

    fn erase_footer(&self) -> String {
        format!("\r\x1b[J{}", output::erase_lines(self.drawn_rows))
    }

    /// The parts of the input before and after the cursor that fit on the line.
    fn visible_input(&self) -> (String, String) {
        let one_line = |text: String| harmless(&text).replace('\n', "↵").replace('\t', " ");
        let room = columns() - self.prompt.width() - 2;
        let cursor = self.input.cursor();
        let value = self.input.value();
        let mut before = one_line(value.chars().take(cursor).skip(cursor.saturating_sub(room)).collect());
        while before.width() > room {
            before.remove(0);
        }
        let mut after = one_line(value.chars().skip(cursor).take(room).collect());
        while before.width() + after.width() > room {
            after.pop();
        }
        (before, after)
    }

    /// Prints `above` in place of the footer, and draws the footer again under it.
    fn draw(&mut self, above: &str) -> io::Result<()> {
        let mut rows = Vec::new();
        if !self.unfinished.is_empty() {
            rows.push(format!("{}\n", self.unfinished));
        }
        let status = brief(&self.status, columns() - 1);
        if !status.is_empty() {
            rows.push(styled(DIM, status) + "\n");
        }
        let (before, after) = self.visible_input();
        let prompt = styled(BOLD, self.prompt);
        let column = self.prompt.width() + 2 + before.width();
        let text =
            format!("{}{above}{}{prompt} {before}{after}\x1b[{column}G", self.erase_footer(), rows.concat());
        self.drawn_rows = rows.len();
        // `output::write` would strip the cursor movements along with the colours.
        let mut stdout = io::stdout().lock();
        stdout.write_all(text.replace('\n', "\r\n").as_bytes())?;
        stdout.flush()
    }

    /// Adds a piece of the reply. The text has no control characters or styles, and may end in the middle of
    /// a line.
    pub fn stream(&mut self, text: &str) -> io::Result<()> {
        let all = std::mem::take(&mut self.unfinished) + &text.replace('\t', "    ");
        let mut above = String::new();
        for mut line in all.split_inclusive('\n') {
            while let Some(end) = wrap_at(line, columns()) {
                above = above + line[..end].trim_end() + "\n";
                line = &line[end..];
            }
            if line.ends_with('\n') {
                above += line;
            } else {
                self.unfinished += line;
            }
        }
        self.draw(&above)
    }

    /// Prints whole lines, which end the one that is being streamed.
    pub fn print(&mut self, lines: &str) -> io::Result<()> {
        let before = std::mem::take(&mut self.unfinished);
        self.draw(&format!("{before}{}{lines}\n", if before.is_empty() { "" } else { "\n" }))
    }

    /// Sets the status line and the prompt before the input, and redraws the footer if either has changed.
    pub fn set_state(&mut self, status: String, prompt: &'static str) -> io::Result<()> {
        if self.status == status && self.prompt == prompt {
            return Ok(());
        }
        self.status = status;
        self.prompt = prompt;
        self.draw("")
    }

    /// Puts an earlier line into the input. Zero steps back is an empty line.
    fn recall(&mut self, steps_back: usize) {
        if let Some(position) = self.history.len().checked_sub(steps_back) {
            self.recalled = steps_back;
            self.input = self.history.get(position).cloned().unwrap_or_default().into();
        }
    }

    pub fn insert(&mut self, text: &str) {
        let value = self.input.value();
        let cursor = self.input.cursor();
        let offset = value.char_indices().nth(cursor).map_or(value.len(), |(index, _)| index);
        let (before, after) = value.split_at(offset);
        self.input = Input::new([before, text, after].concat()).with_cursor(cursor + text.chars().count());
    }

    /// Handles keys until a line is entered, or Ctrl-C or Ctrl-D is pressed. It is safe to cancel.
    pub async fn read_input(&mut self) -> io::Result<UserInput> {
        loop {
            self.draw("")?;
            let Some(event) = self.events.next().await.transpose()? else { return Ok(UserInput::End) };
            let key = match &event {
                Event::Key(key) if key.kind != KeyEventKind::Release => *key,
                Event::Paste(text) => {
                    self.insert(&text.replace("\r\n", "\n").replace('\r', "\n"));
                    continue;
                }
                _ => continue,
            };
            let is_empty = self.input.value().is_empty();
            match (key.code, key.modifiers) {
                (KeyCode::Enter, KeyModifiers::ALT) => self.insert("\n"),
                (KeyCode::Enter, _) | (KeyCode::Char('j'), KeyModifiers::CONTROL)
                    if !self.input.value().trim().is_empty() =>
                {
                    let line = self.input.value_and_reset();
                    self.history.drain(..self.history.len().saturating_sub(HISTORY_LINES));
                    self.history.push(line.clone());
                    self.recalled = 0;
                    return Ok(UserInput::Line(line));
                }
                (KeyCode::Char('c'), KeyModifiers::CONTROL) if is_empty => return Ok(UserInput::Interrupt),
                (KeyCode::Char('c'), KeyModifiers::CONTROL) => self.input.reset(),
                (KeyCode::Char('d'), KeyModifiers::CONTROL) if is_empty => return Ok(UserInput::End),
                (KeyCode::Up, _) => self.recall(self.recalled + 1),
                (KeyCode::Down, _) if self.recalled > 0 => self.recall(self.recalled - 1),
                _ => {
                    self.input.handle_event(&event);
                }
            }
        }
    }
}

impl Drop for Composer {
    fn drop(&mut self) {
        let last =
            if self.unfinished.is_empty() { String::new() } else { format!("{}\r\n", self.unfinished) };
        let closing = crossterm::style::Print(self.erase_footer() + &last);
        // Nothing can be done here about a terminal that has gone away.
        execute!(io::stdout(), closing, DisableBracketedPaste).ok();
        terminal::disable_raw_mode().ok();
    }
}
