//! The inbox screen, which lists all that waits for a person. Enter opens the dialog that answers an item.

use crossterm::event::{Event, KeyCode};
use ratatui::prelude::*;
use runstead_client::v1::*;

use crate::{
    answer::{AnswerDialog, ItemQuestion},
    app::{App, Screen},
    context::AppContext,
    widgets::{Selection, draw_hint, draw_panel, key_code, one_line},
};

const MAX_ITEMS: u32 = 500;

#[derive(Default)]
pub struct InboxScreen {
    items: Vec<InboxItem>,
    selection: Selection,
}

impl InboxScreen {
    pub fn count(&self) -> usize {
        self.items.len()
    }
}

/// Shows a new list of items, and closes the dialog if its item is no longer among them.
fn replace_items(app: &mut App, items: Vec<InboxItem>) {
    if let Some(dialog) = &app.context.dialog {
        let mut gone = app.inbox.items.iter().filter(|old| items.iter().all(|item| item.id != old.id));
        if gone.any(|item| dialog.closes_without(item)) {
            app.context.dialog = None;
            app.context.notice = "That was answered elsewhere, or has ended".to_owned();
        }
    }
    app.inbox.items = items;
}

impl Screen for InboxScreen {
    fn refresh(&mut self, context: &mut AppContext) {
        let request = ListInboxRequest { page_size: MAX_ITEMS, ..Default::default() };
        context
            .poll(async |client| client.call(request).await, |app, listed| replace_items(app, listed.items));
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect) {
        let inner = draw_panel(frame, area, "What waits for a person", true);
        if self.selection.selected(&self.items, |item| &item.id).is_none() {
            return draw_hint(
                frame,
                inner,
                "Nothing waits for you. Questions, approvals, gates, blocked tasks and logins show up here.",
            );
        }
        self.selection.draw(frame, inner, &self.items, true, |item| {
            let question = ItemQuestion::of(item);
            let title = if item.title.is_empty() { &item.stream } else { &item.title };
            [
                Line::from(vec![format!("{:11}", question.kind).yellow(), one_line(title).bold()]),
                Line::from(vec![" ".repeat(11).into(), one_line(&question.text)]),
            ]
        });
    }

    fn is_typing(&self) -> bool {
        false
    }

    fn press(&mut self, event: &Event, context: &mut AppContext) {
        match self.selection.selected(&self.items, |item| &item.id) {
            Some(item) if key_code(event) == KeyCode::Enter => AnswerDialog::open(item.clone(), context),
            _ => self.selection.press(event),
        }
    }

    fn key_help(&self) -> &'static str {
        "↑↓ move · Enter answer · Tab next screen · q quit"
    }
}
