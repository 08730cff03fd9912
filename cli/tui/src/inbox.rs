//! The inbox screen, which lists all that waits for a person. Enter opens the dialog that answers an item.

use crossterm::event::{Event, KeyCode};
use ratatui::prelude::*;
use runstead_client::v1::*;

use crate::{
    answer::{AnswerDialog, ItemQuestion},
    app::Screen,
    context::AppContext,
    widgets::{Focus, Selection, draw_hint, draw_panel, key_code, one_line},
};

#[derive(Default)]
pub struct InboxScreen {
    items: Vec<InboxItem>,
    selection: Selection,
}

impl InboxScreen {
    pub fn count(&self) -> usize {
        self.items.len()
    }

    /// Shows a new list of items, and closes the dialog if its item is no longer among them. A dialog that
    /// has sent its answer, or that shows a connection's progress, stays open to show the outcome.
    pub fn take_listing(&mut self, page: ListInboxResponse, context: &mut AppContext) {
        if let Some(dialog) = &context.dialog {
            let mut gone = self.items.iter().filter(|old| page.items.iter().all(|item| item.id != old.id));
            if gone.any(|item| dialog.should_close_on_removal_of(item)) {
                context.dialog = None;
                context.notice = "That was answered elsewhere, or has ended".to_owned();
            }
        }
        self.items = page.items;
    }
}

impl Screen for InboxScreen {
    fn draw(&mut self, frame: &mut Frame, area: Rect) {
        let inner = draw_panel(frame, area, "What waits for a person", Focus::On);
        if self.selection.selected(&self.items, |item| &item.id).is_none() {
            return draw_hint(
                frame,
                inner,
                "Nothing waits for you. Questions, approvals, gates, blocked tasks and logins show up here.",
            );
        }
        self.selection.draw(frame, inner, &self.items, Focus::On, |item| {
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
