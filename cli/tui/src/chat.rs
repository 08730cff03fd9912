//! The chat screen: a list of sessions, and one open conversation with its transcript and a text field.
//!
//! The rows of the session's stream hold its live state, such as the reply that is being written. Finished
//! messages are not among the rows, so a page of messages is read whenever the rows show that the messages
//! have changed.

use std::collections::HashMap;

use crossterm::event::{Event, KeyCode};
use futures::{StreamExt, TryStreamExt};
use ratatui::prelude::*;
use runstead_client::{Client, v1::*};
use runstead_proto::{prefix, suffix, word};

use crate::{
    answer::{AnswerDialog, ItemQuestion},
    app::{App, Screen},
    context::{AppContext, FollowedStream, rows},
    text::counted,
    widgets::{
        Focus, Selection, TextField, control_key, draw_hint, draw_panel, draw_scrolled, elapsed, key_code,
        one_line, wrapped,
    },
};

const PAGE_MESSAGES: u64 = 100;
/// A longer message is cut.
const SHOWN_BYTES: usize = 16 * 1024;
const SCROLL_LINES: usize = 10;

#[derive(Default)]
pub struct ChatScreen {
    sessions: Vec<SessionSummary>,
    selection: Selection,
    open: Option<Conversation>,
    /// Unsent text, by session.
    drafts: HashMap<String, TextField>,
}

/// The session that is open.
struct Conversation {
    id: String,
    followed: FollowedStream,
    /// One page of the transcript.
    messages: Vec<Message>,
    /// How many pages back from the end the messages are.
    pages_back: u64,
    requested_page: Page,
    /// How far the page is scrolled up from its end, in lines.
    lines_from_end: usize,
    is_at_top: bool,
    field: TextField,
}

/// Identifies a page of the transcript, so that it is read again only when it has changed.
#[derive(Clone, Default, PartialEq)]
struct Page {
    last_message_id: u64,
    /// Which messages are active. A rewind or a compaction changes it.
    view: Option<View>,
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

fn session_lines(summary: &SessionSummary) -> [Line<'static>; 2] {
    let Some(session) = &summary.session else { return Default::default() };
    let totals = summary.totals.unwrap_or_default();
    let mark = if summary.open_prompt_count > 0 { "  waits for you" } else { "" };
    let facts = format!(
        "{} {} · {} · {} ago",
        session.source,
        session.profile,
        counted(totals.message_count, "message"),
        elapsed(totals.last_active, None)
    );
    [Line::from(vec![one_line(title_of(session)).bold(), mark.yellow()]), one_line(&facts).dim().into()]
}

fn message_lines(message: &Message, columns: u16) -> Vec<Line<'static>> {
    let whole = message.text();
    let text = prefix(&whole, SHOWN_BYTES).trim();
    let dim = Style::new().dim();
    let style = if message.status() == MessageStatus::Active { Style::new() } else { dim };
    let mut lines = match (message.role.as_str(), message.attributes.get("outcome")) {
        ("tool", Some(outcome)) if outcome != "ok" => {
            vec![one_line(&format!("✗ {} {outcome}", message.tool_name)).yellow().into()]
        }
        ("tool", _) => Vec::new(),
        ("assistant", _) => wrapped(text, style, columns),
        ("user", _) if !message.summary => wrapped(&format!("\n> {text}\n\n"), style.bold(), columns),
        _ => wrapped(text, dim, columns),
    };
    if whole.len() > SHOWN_BYTES && message.role != "tool" {
        lines.push("… `runstead session replay` has the rest".dim().into());
    }
    for call in &message.tool_calls {
        lines.push(one_line(&format!("· {} {}", call.name, call.arguments)).dim().into());
    }
    lines
}

impl Conversation {
    /// The prompt, or else the connection operation, that waits for a person in this session. It is made
    /// from the session's rows, because the inbox's one page may not have it.
    fn waiting_item(&self) -> Option<InboxItem> {
        if let Some(prompt) = rows!(self.followed, Prompt).next() {
            let choices = match &prompt.kind {
                Some(prompt::Kind::Approval(approval)) => approval.choices().map(word).collect(),
                _ => Vec::new(),
            };
            return Some(InboxItem {
                id: prompt.id.clone(),
                stream: self.followed.stream.clone(),
                kind: Some(inbox_item::Kind::Prompt(prompt.clone())),
                choices,
                ..Default::default()
            });
        }
        let operation = rows!(self.followed, Connection).find(|operation| operation.seq > 0)?;
        Some(InboxItem {
            id: operation.id.clone(),
            stream: format!("connection/{}", operation.id),
            kind: Some(inbox_item::Kind::Connection(Connection::clone(operation))),
            ..Default::default()
        })
    }

    /// What comes after the last message: the unfinished reply, queued input, and the turn's status.
    fn live_lines(&self, columns: u16) -> Vec<Line<'static>> {
        let reply = self.followed.replica.rows().get("reply/text").map_or("", |row| &row.text);
        let mut lines = wrapped(suffix(reply, SHOWN_BYTES), Style::new(), columns);
        for message in rows!(self.followed, Input).filter_map(|input| input.message.as_ref()) {
            lines.push(one_line(&format!("queued: {}", message.text())).dim().into());
        }
        let turn = rows!(self.followed, Turn).next();
        if let Some(item) = self.waiting_item() {
            let question = ItemQuestion::of(&item);
            let text = format!("\n{}: {}\nPress Enter to answer.", question.kind, question.text.trim_end());
            lines.extend(wrapped(&text, Style::new().yellow(), columns));
        } else if turn.is_some_and(|turn| turn.status() == TurnStatus::Running) {
            lines.push("…".cyan().into());
        } else if rows!(self.followed, AgentCall).any(|call| call.wants_reply) {
            lines.push("waiting for an agent; `runstead agent` starts one".dim().into());
        } else if let Some(turn) = turn {
            lines.extend(wrapped(&turn.reason, Style::new().yellow(), columns));
        }
        lines
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect) {
        let [above, below] = Layout::vertical([Constraint::Fill(1), Constraint::Length(3)]).areas(area);
        let inner =
            draw_panel(frame, above, rows!(self.followed, Session).next().map_or("", title_of), Focus::Off);
        let mut lines: Vec<_> =
            self.messages.iter().flat_map(|message| message_lines(message, inner.width)).collect();
        if self.pages_back == 0 {
            lines.extend(self.live_lines(inner.width));
        } else {
            lines.push("PgDn has later messages".dim().into());
        }
        let hidden_count = lines.len().saturating_sub(inner.height.into());
        self.lines_from_end = self.lines_from_end.min(hidden_count);
        self.is_at_top = self.lines_from_end == hidden_count;
        let mut top = hidden_count - self.lines_from_end;
        draw_scrolled(frame, inner, lines, &mut top);
        self.field.draw(frame, below, "Message");
    }

    /// Sends what was typed. If that fails, the text is put back.
    fn send(&mut self, context: &mut AppContext) {
        let text = self.field.take();
        let session_id = self.id.clone();
        let request = AppendMessageRequest {
            session_id: session_id.clone(),
            message: Some(Message::from_text("user", text.clone())),
            wants_reply: true,
            ..Default::default()
        };
        self.lines_from_end = 0;
        self.pages_back = 0;
        context.send(
            async |client| client.call(request).await,
            move |app, outcome| {
                if outcome.is_err() {
                    app.chat.field_of(session_id).insert(&text);
                }
            },
        );
    }

    /// Scrolls up, or from the top of a page goes to the end of the page before.
    fn scroll_up(&mut self) {
        if self.is_at_top && self.requested_page.last_message_id > PAGE_MESSAGES {
            self.pages_back += 1;
            self.lines_from_end = 0;
        } else {
            self.lines_from_end = self.lines_from_end.saturating_add(SCROLL_LINES);
        }
    }

    /// Scrolls down, or from the end of a page goes to the top of the page after.
    fn scroll_down(&mut self) {
        if self.lines_from_end == 0 && self.pages_back > 0 {
            self.pages_back -= 1;
            self.lines_from_end = usize::MAX;
        } else {
            self.lines_from_end = self.lines_from_end.saturating_sub(SCROLL_LINES);
        }
    }

    fn press(&mut self, event: &Event, context: &mut AppContext) {
        if control_key(event) == Some('x') {
            return context
                .command(InterruptTurnRequest { session_id: self.id.clone(), ..Default::default() });
        }
        match key_code(event) {
            KeyCode::Enter if self.field.text().trim().is_empty() => {
                if let Some(item) = self.waiting_item() {
                    AnswerDialog::open(item, context);
                }
            }
            KeyCode::Enter => self.send(context),
            KeyCode::PageUp => self.scroll_up(),
            KeyCode::PageDown => self.scroll_down(),
            _ => self.field.press(event),
        }
    }
}

impl ChatScreen {
    pub fn take_listing(&mut self, page: ListSessionsResponse) {
        self.sessions = page.sessions;
    }

    pub fn followed(&mut self) -> Option<&mut FollowedStream> {
        self.open.as_mut().map(|open| &mut open.followed)
    }

    /// A session's text field, whether or not the session is open.
    fn field_of(&mut self, session_id: String) -> &mut TextField {
        match &mut self.open {
            Some(open) if open.id == session_id => &mut open.field,
            _ => self.drafts.entry(session_id).or_default(),
        }
    }

    fn open_session(&mut self, id: String, context: &mut AppContext) {
        self.open = Some(Conversation {
            followed: context.follow(format!("session/{id}")),
            field: self.drafts.remove(&id).unwrap_or_default(),
            id,
            messages: Vec::new(),
            pages_back: 0,
            requested_page: Page::default(),
            lines_from_end: 0,
            is_at_top: false,
        });
    }

    fn close_session(&mut self) {
        if let Some(open) = self.open.take() {
            self.drafts.insert(open.id, open.field);
        }
    }

    /// Reads the page of messages that should now be shown, unless it has already been asked for.
    pub fn load_messages(&mut self, context: &mut AppContext) {
        let Some(open) = &mut self.open else { return };
        let message_count = rows!(open.followed, Totals).next().map_or(0, |totals| totals.message_count);
        let page = Page {
            last_message_id: message_count.saturating_sub(open.pages_back * PAGE_MESSAGES),
            view: rows!(open.followed, View).next().cloned(),
        };
        if open.requested_page == page {
            return;
        }
        open.requested_page = page.clone();
        let session_id = open.id.clone();
        let after_message_id = page.last_message_id.saturating_sub(PAGE_MESSAGES);
        let count = (page.last_message_id - after_message_id) as usize;
        let request = ListMessagesRequest {
            session_id: session_id.clone(),
            all: true,
            after_message_id,
            page_size: PAGE_MESSAGES as u32,
            ..Default::default()
        };
        let read = async move |client: Client| client.list(request).take(count).try_collect().await;
        context.fetch(read, move |app: &mut App, messages| {
            // The person may have gone to another session or page meanwhile.
            if let Some(open) = &mut app.chat.open
                && open.id == session_id
                && open.requested_page == page
            {
                open.messages = messages;
            }
        });
    }
}

fn create_session(context: &mut AppContext) {
    let request = CreateSessionRequest { source: "chat".to_owned(), ..Default::default() };
    context.send(
        async |client| client.call(request).await,
        |app, outcome| {
            if let Ok(CreateSessionResponse { session: Some(session), .. }) = outcome {
                app.chat.open_session(session.id, &mut app.context);
            }
        },
    );
}

impl Screen for ChatScreen {
    fn draw(&mut self, frame: &mut Frame, area: Rect) {
        if let Some(open) = &mut self.open {
            return open.draw(frame, area);
        }
        let inner = draw_panel(frame, area, "Sessions", Focus::On);
        if self.selection.selected(&self.sessions, id_of).is_none() {
            return draw_hint(frame, inner, "No sessions yet. Press n to start a chat.");
        }
        self.selection.draw(frame, inner, &self.sessions, Focus::On, session_lines);
    }

    fn is_typing(&self) -> bool {
        self.open.is_some()
    }

    fn press(&mut self, event: &Event, context: &mut AppContext) {
        match (&mut self.open, key_code(event)) {
            (None, KeyCode::Char('n')) => create_session(context),
            (None, KeyCode::Enter) => {
                if let Some(summary) = self.selection.selected(&self.sessions, id_of) {
                    self.open_session(id_of(summary).to_owned(), context);
                }
            }
            (None, _) => self.selection.press(event),
            (Some(_), KeyCode::Esc) => self.close_session(),
            (Some(open), _) => open.press(event, context),
        }
        self.load_messages(context);
    }

    fn key_help(&self) -> &'static str {
        match self.open {
            Some(_) => "Enter send · PgUp PgDn scroll · Ctrl-X interrupt · Esc sessions · Tab next screen",
            None => "↑↓ move · Enter open · n new chat · Tab next screen · q quit",
        }
    }
}
