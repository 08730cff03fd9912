use crossterm::event::{Event, KeyCode};
use ratatui::prelude::*;
use runstead_client::v1::*;

use crate::{
    answer::{Answering, asked},
    app::{Link, Screen},
    widgets::{Selection, code, hint, one_line, panel},
};

const ITEMS: u32 = 500;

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

impl Screen for InboxScreen {
    fn refresh(&mut self, link: &mut Link) {
        let request = ListInboxRequest { page_size: ITEMS, ..Default::default() };
        link.read(
            async |client| client.call(request).await,
            |app, listed| {
                let mut gone =
                    app.inbox.items.iter().filter(|old| listed.items.iter().all(|item| item.id != old.id));
                if app.link.answering.take_if(|form| gone.any(|item| form.is_open_for(item))).is_some() {
                    app.link.notice = "That was answered elsewhere, or has ended".to_owned();
                }
                app.inbox.items = listed.items;
            },
        );
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect) {
        let inner = panel(frame, area, "What waits for a person", true);
        if self.selection.of(&self.items, |item| &item.id).is_none() {
            return hint(
                frame,
                inner,
                "Nothing waits for you. Questions, approvals, gates, blocked tasks and logins show up here.",
            );
        }
        self.selection.draw(frame, inner, &self.items, true, |item| {
            let (asked, title) =
                (asked(item), if item.title.is_empty() { &item.stream } else { &item.title });
            [
                Line::from(vec![format!("{:11}", asked.kind).yellow(), one_line(title).bold()]),
                Line::from(vec![" ".repeat(11).into(), one_line(&asked.text)]),
            ]
        });
    }

    fn is_typing(&self) -> bool {
        false
    }

    fn press(&mut self, event: &Event, link: &mut Link) {
        match self.selection.of(&self.items, |item| &item.id) {
            Some(item) if code(event) == KeyCode::Enter => Answering::open(item.clone(), link),
            _ => self.selection.press(event),
        }
    }

    fn keys(&self) -> &'static str {
        "↑↓ move · Enter answer · Tab next screen · q quit"
    }
}
