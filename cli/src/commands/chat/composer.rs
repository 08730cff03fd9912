//! The foot of a terminal: the line that is being streamed, a status, and what the person is typing.
//! All else scrolls away above it as ordinary output.

use std::io;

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

use super::console::Heard;
use crate::output::{self, BOLD, DIM, brief, harmless, styled};

const HISTORY_LINES: usize = 200;

pub struct Composer {
    events: EventStream,
    input: Input,
    history: Vec<String>,
    /// How far back in the history the input is.
    recalled: usize,
    unfinished: String,
    status: String,
    prompt: &'static str,
    /// The rows above the cursor that belong to the foot.
    drawn_rows: usize,
}

fn columns() -> usize {
    terminal::size()
        .ok()
        .map(|(columns, _)| usize::from(columns))
        .filter(|columns| *columns >= 20)
        .unwrap_or(80)
}

impl Composer {
    pub fn open() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), EnableBracketedPaste)?;
        let (input, history, unfinished, status) = Default::default();
        Ok(Self {
            events: EventStream::new(),
            input,
            history,
            recalled: 0,
            unfinished,
            status,
            prompt: ">",
            drawn_rows: 0,
        })
    }

    fn erasing(&self) -> String {
        format!("\r\x1b[J{}", output::erasing(self.drawn_rows))
    }

    fn draw(&mut self, above: &str) -> io::Result<()> {
        let rows = [
            self.unfinished.clone(),
            Some(brief(&self.status, columns() - 1))
                .filter(|status| !status.is_empty())
                .map(|status| styled(DIM, status))
                .unwrap_or_default(),
        ];
        let rows: Vec<_> = rows.into_iter().filter(|row| !row.is_empty()).map(|row| row + "\n").collect();
        let shown = |text: &mut dyn Iterator<Item = char>| {
            harmless(&text.collect::<String>()).replace('\n', "↵").replace('\t', " ")
        };
        let (room, cursor) = (columns() - self.prompt.width() - 2, self.input.cursor());
        let mut before =
            shown(&mut self.input.value().chars().take(cursor).skip(cursor.saturating_sub(room)));
        while before.width() > room {
            before.remove(0);
        }
        let mut after = shown(&mut self.input.value().chars().skip(cursor).take(room));
        while before.width() + after.width() > room {
            after.pop();
        }
        let (prompt, column) = (styled(BOLD, self.prompt), self.prompt.width() + 2 + before.width());
        let text =
            format!("{}{above}{}{prompt} {before}{after}\x1b[{column}G", self.erasing(), rows.concat());
        self.drawn_rows = rows.len();
        // Not through `output`, which would strip the movements along with the colours.
        let mut stdout = io::stdout().lock();
        io::Write::write_all(&mut stdout, text.replace('\n', "\r\n").as_bytes())
            .and_then(|()| io::Write::flush(&mut stdout))
    }

    /// Takes harmless text with no styles, which may end in the middle of a line.
    pub fn stream(&mut self, text: &str) -> io::Result<()> {
        let (all, mut above) =
            (std::mem::take(&mut self.unfinished) + &text.replace('\t', "    "), String::new());
        for mut line in all.split_inclusive('\n') {
            while let Some(end) = wrap_at(line, columns()) {
                above = above + line[..end].trim_end() + "\n";
                line = &line[end..];
            }
            *if line.ends_with('\n') { &mut above } else { &mut self.unfinished } += line;
        }
        self.draw(&above)
    }

    /// Whole lines, which end the one that is being streamed.
    pub fn print(&mut self, lines: &str) -> io::Result<()> {
        let before = std::mem::take(&mut self.unfinished);
        self.draw(&format!("{before}{}{lines}\n", if before.is_empty() { "" } else { "\n" }))
    }

    pub fn set_state(&mut self, status: String, prompt: &'static str) -> io::Result<()> {
        if (&self.status, self.prompt) == (&status, prompt) {
            return Ok(());
        }
        (self.status, self.prompt) = (status, prompt);
        self.draw("")
    }

    fn recall(&mut self, steps_back: usize) {
        if let Some(position) = self.history.len().checked_sub(steps_back) {
            (self.recalled, self.input) =
                (steps_back, self.history.get(position).cloned().unwrap_or_default().into());
        }
    }

    pub fn insert(&mut self, text: &str) {
        let (value, cursor) = (self.input.value(), self.input.cursor());
        let (before, after) =
            value.split_at(value.char_indices().nth(cursor).map_or(value.len(), |(index, _)| index));
        self.input = Input::new([before, text, after].concat()).with_cursor(cursor + text.chars().count());
    }

    /// Safe to cancel.
    pub async fn hear(&mut self) -> io::Result<Heard> {
        loop {
            self.draw("")?;
            let Some(event) = self.events.next().await.transpose()? else { return Ok(Heard::End) };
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
                    return Ok(Heard::Line(line));
                }
                (KeyCode::Char('c'), KeyModifiers::CONTROL) if is_empty => return Ok(Heard::Interrupt),
                (KeyCode::Char('c'), KeyModifiers::CONTROL) => self.input.reset(),
                (KeyCode::Char('d'), KeyModifiers::CONTROL) if is_empty => return Ok(Heard::End),
                (KeyCode::Up, _) => self.recall(self.recalled + 1),
                (KeyCode::Down, _) if self.recalled > 0 => self.recall(self.recalled - 1),
                _ => drop(self.input.handle_event(&event)),
            }
        }
    }
}

impl Drop for Composer {
    fn drop(&mut self) {
        let last =
            if self.unfinished.is_empty() { String::new() } else { format!("{}\r\n", self.unfinished) };
        let closing = crossterm::style::Print(self.erasing() + &last);
        drop((execute!(io::stdout(), closing, DisableBracketedPaste), terminal::disable_raw_mode()));
    }
}
