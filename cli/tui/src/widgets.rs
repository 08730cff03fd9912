//! The pieces that the screens are drawn with: panels, wrapped text, lists and a text field. Each takes
//! text as a user wrote it, and spells out its control characters.

use crossterm::event::{Event, KeyCode, KeyModifiers};
use ratatui::{
    prelude::*,
    widgets::{Block, BorderType, List, ListItem, ListState, Padding, Paragraph},
};
use runstead_proto::time::{Timestamp, micros};
use tui_input::{Input, InputRequest, backend::crossterm::EventHandler};

use crate::text::{brief, harmless, wrap_at};

/// The key of an event, or `KeyCode::Null` if it is not a key's event.
pub fn key_code(event: &Event) -> KeyCode {
    event.as_key_event().map_or(KeyCode::Null, |key| key.code)
}

/// The character that was pressed with Ctrl and no other modifier.
pub fn control_key(event: &Event) -> Option<char> {
    let key = event.as_key_event()?;
    if key.modifiers == KeyModifiers::CONTROL { key.code.as_char() } else { None }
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

pub fn status_style(status: &str) -> Style {
    match status {
        "done" | "completed" => Style::new().green(),
        "running" => Style::new().cyan(),
        "held" | "blocked" | "partial" => Style::new().yellow(),
        "failed" => Style::new().red(),
        "ready" | "review" => Style::new().magenta(),
        _ => Style::new().dim(),
    }
}

/// The time from `from` to `to`, or to now, such as `3 min`. It is empty without `from`.
pub fn elapsed(from: Option<Timestamp>, to: Option<Timestamp>) -> String {
    if from.is_none() {
        return String::new();
    }
    let end = if to.is_some() { micros(to) } else { jiff::Timestamp::now().as_microsecond() };
    let seconds = (end - micros(from)).max(0) / 1_000_000;
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        7200..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}

/// Whether a panel or a list has the keyboard's focus, and is therefore highlighted.
#[derive(Clone, Copy, PartialEq)]
pub enum Focus {
    On,
    Off,
}

/// Draws a border with a title, and returns the area inside it.
pub fn draw_panel(frame: &mut Frame, area: Rect, title: &str, focus: Focus) -> Rect {
    let title = format!(" {} ", brief(title, area.width.saturating_sub(4).into()));
    let block = Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(if focus == Focus::On { Style::new().cyan() } else { Style::new().dim() })
        .padding(Padding::horizontal(1))
        .title(title)
        .not_dim()
        .bold();
    let inner = block.inner(area);
    frame.render_widget(block, area);
    inner
}

pub fn draw_hint(frame: &mut Frame, area: Rect, text: &str) {
    frame.render_widget(Paragraph::new(wrapped(text, Style::new().dim(), area.width)), area);
}

/// Draws the lines from `top` on. It first lowers `top` if that is scrolled past their end.
pub fn draw_scrolled(frame: &mut Frame, area: Rect, lines: Vec<Line>, top: &mut usize) {
    *top = (*top).min(lines.len().saturating_sub(area.height.into()));
    let visible: Vec<_> = lines.into_iter().skip(*top).take(area.height.into()).collect();
    frame.render_widget(Paragraph::new(visible), area);
}

/// The position in a list after this key, or `None` if the key does not move. It may be past the end.
pub fn position_after(position: usize, event: &Event) -> Option<usize> {
    Some(match key_code(event) {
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
    /// The selected item. If that has left the list, the one now at its position becomes selected.
    pub fn selected<'a, T>(&mut self, items: &'a [T], id_of: impl Fn(&T) -> &str) -> Option<&'a T> {
        let found = items.iter().position(|item| id_of(item) == self.id);
        self.position = found.unwrap_or(self.position.min(items.len().saturating_sub(1)));
        let item = items.get(self.position)?;
        id_of(item).clone_into(&mut self.id);
        Some(item)
    }

    pub fn press(&mut self, event: &Event) {
        if let Some(position) = position_after(self.position, event) {
            *self = Self { id: String::new(), position };
        }
    }

    /// Draws the page of the list that has the selection, at two lines an item.
    pub fn draw<T>(
        &self,
        frame: &mut Frame,
        area: Rect,
        items: &[T],
        focus: Focus,
        lines_of: impl Fn(&T) -> [Line<'static>; 2],
    ) {
        let page_size = usize::from(area.height / 2).max(1);
        let first = self.position.min(items.len().saturating_sub(1)) / page_size * page_size;
        let page = items.iter().skip(first).take(page_size);
        let list = List::new(page.map(|item| ListItem::new(Vec::from(lines_of(item)))));
        let selected = if focus == Focus::On { Some(self.position - first) } else { None };
        let mut state = ListState::default().with_selected(selected);
        frame.render_stateful_widget(list.highlight_style(Style::new().reversed()), area, &mut state);
    }
}

/// A text input on one line. A line break in it is shown as `↵`.
#[derive(Default)]
pub struct TextField(Input);

impl TextField {
    pub fn text(&self) -> &str {
        self.0.value()
    }

    pub fn take(&mut self) -> String {
        self.0.value_and_reset()
    }

    pub fn insert(&mut self, text: &str) {
        for c in text.replace("\r\n", "\n").replace('\r', "\n").chars() {
            self.0.handle(InputRequest::InsertChar(c));
        }
    }

    pub fn press(&mut self, event: &Event) {
        match event {
            Event::Paste(text) => self.insert(text),
            _ => {
                self.0.handle_event(event);
            }
        }
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect, title: &str) {
        let inner = draw_panel(frame, area, title, Focus::On);
        let shown = |text: String| Span::from(harmless(&text).replace('\n', "↵").replace('\t', " "));
        let width = usize::from(inner.width);
        let cursor = self.0.cursor();
        // Only the characters that could be in sight on either side of the cursor are measured.
        let before = shown(self.text().chars().take(cursor).skip(cursor.saturating_sub(width)).collect());
        let after = shown(self.text().chars().skip(cursor).take(width).collect());
        let cursor_column = before.width();
        let scroll = (cursor_column + 1).saturating_sub(width);
        let paragraph = Paragraph::new(Line::from(vec![before, after])).scroll((0, scroll as u16));
        frame.render_widget(paragraph, inner);
        frame.set_cursor_position((inner.x + cursor_column.saturating_sub(scroll) as u16, inner.y));
    }
}
