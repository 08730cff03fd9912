//! What the screens are drawn with. Each takes users' text as it is, and makes it harmless.

use crossterm::event::{Event, KeyCode};
use ratatui::{
    prelude::*,
    widgets::{Block, BorderType, List, ListItem, ListState, Padding, Paragraph},
};
use runstead_proto::time::{Timestamp, micros};
use tui_input::{Input, InputRequest, backend::crossterm::EventHandler};

use crate::text::{brief, harmless, wrap_at};

pub fn code(event: &Event) -> KeyCode {
    event.as_key_event().map_or(KeyCode::Null, |key| key.code)
}

pub fn one_line(text: &str) -> Span<'static> {
    brief(text, 400).into()
}

pub fn wrapped(text: &str, style: Style, columns: u16) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for mut line in harmless(text).replace('\t', "    ").lines() {
        while let Some(end) = wrap_at(line, usize::from(columns).max(4) + 1) {
            lines.push(Line::styled(line[..end].to_owned(), style));
            line = &line[end..];
        }
        lines.push(Line::styled(line.to_owned(), style));
    }
    lines
}

pub fn tone(status: &str) -> Style {
    match status {
        "done" | "completed" => Style::new().green(),
        "running" => Style::new().cyan(),
        "held" | "blocked" | "partial" => Style::new().yellow(),
        "failed" => Style::new().red(),
        "ready" | "review" => Style::new().magenta(),
        _ => Style::new().dim(),
    }
}

/// From one time to the other, or to now.
pub fn span(from: Option<Timestamp>, to: Option<Timestamp>) -> String {
    let end = to.map_or_else(|| jiff::Timestamp::now().as_microsecond(), |_| micros(to));
    match from.map(|_| (end - micros(from)).max(0) / 1_000_000) {
        None => String::new(),
        Some(seconds @ ..120) => format!("{seconds} s"),
        Some(seconds @ ..7200) => format!("{} min", seconds / 60),
        Some(seconds @ ..172_800) => format!("{} h", seconds / 3600),
        Some(seconds) => format!("{} days", seconds / 86_400),
    }
}

/// Draws a frame with a title, and gives the room in it.
pub fn panel(frame: &mut Frame, area: Rect, title: &str, is_focused: bool) -> Rect {
    let block = Block::bordered().border_type(BorderType::Rounded).padding(Padding::horizontal(1));
    let block =
        block.title(format!(" {} ", brief(title, area.width.saturating_sub(4).into())).not_dim().bold());
    let inner = block.inner(area);
    frame.render_widget(
        block.border_style(if is_focused { Style::new().cyan() } else { Style::new().dim() }),
        area,
    );
    inner
}

pub fn hint(frame: &mut Frame, area: Rect, text: &str) {
    frame.render_widget(Paragraph::new(wrapped(text, Style::new().dim(), area.width)), area);
}

/// Shows the lines from `top` on, and keeps that within them.
pub fn scrolled(frame: &mut Frame, area: Rect, lines: Vec<Line>, top: &mut usize) {
    *top = (*top).min(lines.len().saturating_sub(area.height.into()));
    frame.render_widget(
        Paragraph::new(Vec::from_iter(lines.into_iter().skip(*top).take(area.height.into()))),
        area,
    );
}

/// Where a key leads in a list, if it is one that moves.
pub fn moved(position: usize, event: &Event) -> Option<usize> {
    Some(match code(event) {
        KeyCode::Up | KeyCode::Char('k') => position.saturating_sub(1),
        KeyCode::Down | KeyCode::Char('j') => position.saturating_add(1),
        KeyCode::PageUp => position.saturating_sub(10),
        KeyCode::PageDown => position.saturating_add(10),
        KeyCode::Home => 0,
        KeyCode::End => usize::MAX,
        _ => return None,
    })
}

/// A place in a list, which stays with its item as others come and go.
#[derive(Default)]
pub struct Selection {
    id: String,
    position: usize,
}

impl Selection {
    pub fn of<'a, T>(&mut self, items: &'a [T], id: impl Fn(&T) -> &str) -> Option<&'a T> {
        self.position = items
            .iter()
            .position(|item| id(item) == self.id)
            .unwrap_or(self.position.min(items.len().saturating_sub(1)));
        items.get(self.position).inspect(|item| id(item).clone_into(&mut self.id))
    }

    pub fn press(&mut self, event: &Event) {
        if let Some(position) = moved(self.position, event) {
            *self = Self { id: String::new(), position };
        }
    }

    /// Only what is in sight is built.
    pub fn draw<T>(
        &self,
        frame: &mut Frame,
        area: Rect,
        items: &[T],
        is_focused: bool,
        entry: impl Fn(&T) -> [Line<'static>; 2],
    ) {
        let room = usize::from(area.height / 2).max(1);
        let first = self.position.min(items.len().saturating_sub(1)) / room * room;
        let list =
            List::new(items.iter().skip(first).take(room).map(|item| ListItem::new(Vec::from(entry(item)))));
        let mut state = ListState::default().with_selected(is_focused.then_some(self.position - first));
        frame.render_stateful_widget(list.highlight_style(Style::new().reversed()), area, &mut state);
    }
}

#[derive(Default)]
pub struct Field(Input);

impl Field {
    pub fn text(&self) -> &str {
        self.0.value()
    }

    pub fn take(&mut self) -> String {
        self.0.value_and_reset()
    }

    pub fn insert(&mut self, text: &str) {
        text.replace("\r\n", "\n")
            .chars()
            .for_each(|c| _ = self.0.handle(InputRequest::InsertChar(if c == '\r' { '\n' } else { c })));
    }

    pub fn press(&mut self, event: &Event) {
        match event {
            Event::Paste(text) => self.insert(text),
            _ => drop(self.0.handle_event(event)),
        }
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect, title: &str) {
        let inner = panel(frame, area, title, true);
        let shown = |text: String| Span::from(harmless(&text).replace('\n', "↵").replace('\t', " "));
        let (start, room) = (self.0.cursor().saturating_sub(inner.width.into()), usize::from(inner.width));
        let before = shown(self.text().chars().take(self.0.cursor()).skip(start).collect());
        let (column, after) =
            (before.width(), shown(self.text().chars().skip(self.0.cursor()).take(room).collect()));
        let scroll = (column + 1).saturating_sub(room);
        frame
            .render_widget(Paragraph::new(Line::from(vec![before, after])).scroll((0, scroll as u16)), inner);
        frame.set_cursor_position((inner.x + column.saturating_sub(scroll) as u16, inner.y));
    }
}
