use std::collections::HashMap;

use crossterm::event::{Event, KeyCode, KeyModifiers};
use futures::TryStreamExt;
use ratatui::prelude::*;
use runstead_client::v1::*;
use runstead_proto::prefix;

use crate::{
    answer::{Answering, asked},
    app::{App, Followed, Link, Screen, rows},
    widgets::{Field, Selection, code, hint, one_line, panel, scrolled, span, wrapped},
};

const PAGE: u64 = 100;
const SHOWN_BYTES: usize = 16 * 1024;

#[derive(Default)]
pub struct ChatScreen {
    sessions: Vec<SessionSummary>,
    selection: Selection,
    open: Option<Open>,
    /// Unsent text, by session.
    drafts: HashMap<String, Field>,
}

struct Open {
    id: String,
    followed: Followed,
    messages: Vec<Message>,
    /// How many pages back from the end the messages are.
    pages_back: u64,
    /// What was last asked for: the last message, and the view of that time.
    asked_for: (u64, Option<View>),
    /// Lines above the end.
    lift: usize,
    is_at_top: bool,
    field: Field,
}

fn id_of(summary: &SessionSummary) -> &str {
    summary.session.as_ref().map_or("", |session| &session.id)
}

fn title_of(session: &Session) -> &str {
    [&session.title, &session.preview]
        .into_iter()
        .find(|text| !text.is_empty())
        .map_or("New session", String::as_str)
}

fn lines_of(message: &Message, columns: u16) -> Vec<Line<'static>> {
    let (whole, dim) = (message.text(), Style::new().dim());
    let (text, own) = (
        prefix(&whole, SHOWN_BYTES).trim(),
        if message.status() == MessageStatus::Active { Style::new() } else { dim },
    );
    let mut lines = match (message.role.as_str(), message.attributes.get("outcome")) {
        ("tool", Some(outcome)) if outcome != "ok" => {
            vec![one_line(&format!("✗ {} {outcome}", message.tool_name)).yellow().into()]
        }
        ("tool", _) => Vec::new(),
        ("assistant", _) => wrapped(text, own, columns),
        ("user", _) if !message.summary => wrapped(&format!("\n> {text}\n\n"), own.bold(), columns),
        _ => wrapped(text, dim, columns),
    };
    lines.extend(
        (whole.len() > SHOWN_BYTES && message.role != "tool")
            .then(|| "… `runstead session replay` has the rest".dim().into()),
    );
    lines.extend(
        message
            .tool_calls
            .iter()
            .map(|call| one_line(&format!("· {} {}", call.name, call.arguments)).dim().into()),
    );
    lines
}

impl Open {
    fn waiting(&self) -> Option<InboxItem> {
        let prompt = rows!(self.followed, Prompt).next().cloned().map(inbox_item::Kind::Prompt);
        let card = rows!(self.followed, Connection)
            .find(|card| card.seq > 0)
            .map(|card| inbox_item::Kind::Connection(Connection::clone(card)));
        Some(InboxItem {
            id: self.id.clone(),
            stream: self.followed.stream.clone(),
            kind: Some(prompt.or(card)?),
            ..Default::default()
        })
    }

    /// What comes after the last message.
    fn present(&self, columns: u16) -> Vec<Line<'static>> {
        let draft = self.followed.replica.rows().get("reply/text").map_or("", |row| &row.text);
        let mut lines = wrapped(
            &draft[draft.ceil_char_boundary(draft.len().saturating_sub(SHOWN_BYTES))..],
            Style::new(),
            columns,
        );
        let queued = rows!(self.followed, Input).filter_map(|input| input.message.as_ref());
        lines.extend(queued.map(|message| one_line(&format!("queued: {}", message.text())).dim().into()));
        let (turn, is_wanted) = (
            rows!(self.followed, Turn).next().cloned().unwrap_or_default(),
            rows!(self.followed, AgentCall).any(|call| call.wants_reply),
        );
        lines.extend(match self.waiting().map(|item| asked(&item)) {
            Some(asked) => wrapped(
                &format!("\n{}: {}\nPress Enter to answer.", asked.kind, asked.text.trim_end()),
                Style::new().yellow(),
                columns,
            ),
            None if turn.status() == TurnStatus::Running => vec!["…".cyan().into()],
            None if is_wanted => vec!["waiting for an agent; `runstead agent` starts one".dim().into()],
            None => wrapped(&turn.reason, Style::new().yellow(), columns),
        });
        lines
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect) {
        let [above, below] = Layout::vertical([Constraint::Fill(1), Constraint::Length(3)]).areas(area);
        let inner = panel(frame, above, rows!(self.followed, Session).next().map_or("", title_of), false);
        let mut lines: Vec<_> =
            self.messages.iter().flat_map(|message| lines_of(message, inner.width)).collect();
        lines.extend(if self.pages_back == 0 {
            self.present(inner.width)
        } else {
            vec!["PgDn has later messages".dim().into()]
        });
        let most = lines.len().saturating_sub(inner.height.into());
        (self.lift, self.is_at_top) = (self.lift.min(most), self.lift >= most);
        scrolled(frame, inner, lines, &mut (most - self.lift));
        self.field.draw(frame, below, "Message");
    }

    fn send(&mut self, link: &mut Link) {
        let (text, session_id) = (self.field.take(), self.id.clone());
        let request = AppendMessageRequest {
            session_id: session_id.clone(),
            message: Some(Message::from_text("user", text.clone())),
            wants_reply: true,
            ..Default::default()
        };
        (self.lift, self.pages_back) = (0, 0);
        link.send(
            async |client| client.call(request).await,
            move |app, outcome| match &mut app.chat.open {
                _ if outcome.is_ok() => {}
                Some(open) if open.id == session_id => open.field.insert(&text),
                _ => app.chat.drafts.entry(session_id).or_default().insert(&text),
            },
        );
    }
}

impl ChatScreen {
    pub fn followed(&mut self) -> Option<&mut Followed> {
        self.open.as_mut().map(|open| &mut open.followed)
    }

    fn enter(&mut self, id: String, link: &mut Link) {
        let (followed, field) =
            (link.follow(format!("session/{id}")), self.drafts.remove(&id).unwrap_or_default());
        self.open = Some(Open {
            id,
            followed,
            messages: Vec::new(),
            pages_back: 0,
            asked_for: (0, None),
            lift: 0,
            is_at_top: false,
            field,
        });
    }

    /// Reads the page of messages that the rows now call for.
    pub fn catch_up(&mut self, link: &mut Link) {
        let Some(open) = &mut self.open else { return };
        let count = rows!(open.followed, Totals).next().map_or(0, |totals| totals.message_count);
        let wanted =
            (count.saturating_sub(open.pages_back * PAGE), rows!(open.followed, View).next().cloned());
        if std::mem::replace(&mut open.asked_for, wanted.clone()) == wanted {
            return;
        }
        let (id, after_message_id) = (open.id.clone(), wanted.0.saturating_sub(PAGE));
        let request = ListMessagesRequest {
            session_id: id.clone(),
            all: true,
            after_message_id,
            page_size: PAGE as u32,
            ..Default::default()
        };
        let last_id = wanted.0;
        let fetch = async move |client: runstead_client::Client| {
            let messages = client.list(request);
            futures::StreamExt::take(messages, (last_id - after_message_id) as usize).try_collect().await
        };
        link.fetch(fetch, move |app: &mut App, messages| {
            if let Some(open) =
                app.chat.open.as_mut().filter(|open| open.id == id && open.asked_for == wanted)
            {
                open.messages = messages;
            }
        });
    }
}

impl Screen for ChatScreen {
    fn refresh(&mut self, link: &mut Link) {
        // Each run of a task has a session for its output, and these would drown the rest.
        let request = ListSessionsRequest { except_source: "task".to_owned(), ..Default::default() };
        link.read(
            async |client| client.call(request).await,
            |app, listed| app.chat.sessions = listed.sessions,
        );
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect) {
        if let Some(open) = &mut self.open {
            return open.draw(frame, area);
        }
        let inner = panel(frame, area, "Sessions", true);
        if self.selection.of(&self.sessions, id_of).is_none() {
            return hint(frame, inner, "No sessions yet. Press n to start a chat.");
        }
        self.selection.draw(frame, inner, &self.sessions, true, |summary| {
            let (session, totals) =
                (summary.session.clone().unwrap_or_default(), summary.totals.unwrap_or_default());
            let mark = if summary.open_prompt_count > 0 { "  waits for you" } else { "" };
            let facts = format!(
                "{} {} · {} · {} ago",
                session.source,
                session.profile,
                crate::text::counted(totals.message_count, "message"),
                span(totals.last_active, None)
            );
            [
                Line::from(vec![one_line(title_of(&session)).bold(), mark.yellow()]),
                one_line(&facts).dim().into(),
            ]
        });
    }

    fn is_typing(&self) -> bool {
        self.open.is_some()
    }

    fn press(&mut self, event: &Event, link: &mut Link) {
        let is_control = event.as_key_event().is_some_and(|key| key.modifiers == KeyModifiers::CONTROL);
        match (&mut self.open, code(event)) {
            (None, KeyCode::Char('n')) => {
                let request = CreateSessionRequest { source: "chat".to_owned(), ..Default::default() };
                link.send(
                    async |client| client.call(request).await,
                    |app, created| {
                        created
                            .into_iter()
                            .filter_map(|created| created.session)
                            .for_each(|session| app.chat.enter(session.id, &mut app.link));
                    },
                );
            }
            (None, KeyCode::Enter) => {
                let chosen =
                    self.selection.of(&self.sessions, id_of).map(|summary| id_of(summary).to_owned());
                chosen.into_iter().for_each(|id| self.enter(id, link));
            }
            (None, _) => self.selection.press(event),
            (Some(_), KeyCode::Esc) => self.drafts.extend(self.open.take().map(|open| (open.id, open.field))),
            (Some(open), KeyCode::Char('x')) if is_control => {
                link.command(InterruptTurnRequest { session_id: open.id.clone(), ..Default::default() })
            }
            (Some(open), KeyCode::Enter) if open.field.text().trim().is_empty() => {
                open.waiting().into_iter().for_each(|item| Answering::open(item, link))
            }
            (Some(open), KeyCode::Enter) => open.send(link),
            (Some(open), KeyCode::PageUp) if open.is_at_top && open.asked_for.0 > PAGE => {
                (open.pages_back, open.lift) = (open.pages_back + 1, 0)
            }
            (Some(open), KeyCode::PageDown) if open.lift == 0 && open.pages_back > 0 => {
                (open.pages_back, open.lift) = (open.pages_back - 1, usize::MAX)
            }
            (Some(open), KeyCode::PageUp) => open.lift = open.lift.saturating_add(10),
            (Some(open), KeyCode::PageDown) => open.lift = open.lift.saturating_sub(10),
            (Some(open), _) => open.field.press(event),
        }
        self.catch_up(link);
    }

    fn keys(&self) -> &'static str {
        match self.open {
            Some(_) => "Enter send · PgUp PgDn scroll · Ctrl-X interrupt · Esc sessions · Tab next screen",
            None => "↑↓ move · Enter open · n new chat · Tab next screen · q quit",
        }
    }
}
