//! The dialog in which a person answers an inbox item. It covers the screen that it was opened from.
//!
//! Most items get a list of choices and a text field. A connection operation gets its own form, which
//! follows the operation's stream as its targets connect.

mod question;
mod send;

use std::time::Instant;

use crossterm::event::{Event, KeyCode};
pub use question::ItemQuestion;
use ratatui::prelude::*;
use runstead_client::{
    Result,
    v1::{inbox_item::Kind, *},
};
use runstead_proto::{time::timestamp, word};

use self::{question::TypedText, send::send_answer};
use crate::{
    app::App,
    context::{AppContext, FollowedStream, rows},
    operation_form::{Key, OperationForm},
    operation_view::{key_of, picture},
    widgets::{
        Focus, TextField, control_key, draw_panel, draw_scrolled, elapsed, key_code, position_after, wrapped,
    },
};

const OPERATION_KEY_HELP: &str = "Ctrl-S skip · Ctrl-D go on without the rest · Ctrl-X cancel";

/// An inbox item, and the form in which it is being answered.
pub struct AnswerDialog {
    item: InboxItem,
    form: Form,
}

enum Form {
    Choice(ChoiceForm),
    Operation(Box<OperationForm>, FollowedStream),
}

#[derive(Default)]
struct ChoiceForm {
    /// The highlighted choice. There is none at first, so that pressing Enter twice answers nothing.
    highlighted: Option<usize>,
    /// The choices that are ticked, where several can be given.
    marked: Vec<usize>,
    field: TextField,
    /// The first line that is in sight.
    top: usize,
    /// An answer is on its way, so Enter does not send another.
    is_sent: bool,
}

impl AnswerDialog {
    pub fn open(item: InboxItem, context: &mut AppContext) {
        let form = match &item.kind {
            Some(Kind::Connection(operation)) => {
                let form = OperationForm::new(operation.clone(), &Default::default()).opened_by_key();
                Form::Operation(Box::new(form), context.follow(format!("connection/{}", operation.id)))
            }
            _ => Form::Choice(ChoiceForm::default()),
        };
        context.dialog = Some(Self { item, form });
    }

    /// Whether the dialog should close when this item leaves the inbox. An operation's form stays to
    /// show how it ended, and a form that was sent waits for its own outcome.
    pub fn should_close_on_removal_of(&self, item: &InboxItem) -> bool {
        self.item.id == item.id && matches!(&self.form, Form::Choice(form) if !form.is_sent)
    }

    pub fn followed(&mut self) -> Option<&mut FollowedStream> {
        match &mut self.form {
            Form::Operation(_, followed) => Some(followed),
            Form::Choice(_) => None,
        }
    }

    /// Brings an operation's form up to date with its stream.
    pub fn take_frame(&mut self) {
        if let Form::Operation(form, followed) = &mut self.form {
            for operation in rows!(followed, Connection) {
                form.take_frame(Connection::clone(operation));
            }
        }
    }

    /// Handles the gateway's reply to an answer, if the dialog for that item is still open.
    fn take_outcome(app: &mut App, item_id: &str, outcome: Result<Option<InboxItem>>) {
        let Some(dialog) = app.context.dialog.as_mut().filter(|dialog| dialog.item.id == item_id) else {
            return;
        };
        match (outcome, &mut dialog.form) {
            (Ok(_), Form::Operation(..)) => {}
            (Err(refusal), Form::Operation(form, _)) => form.take_refusal(refusal.message),
            // `AppContext::send` has already put the error in the status line.
            (Err(_), Form::Choice(form)) => form.is_sent = false,
            (Ok(Some(with_next_question)), Form::Choice(_)) => {
                Self::open(with_next_question, &mut app.context)
            }
            (Ok(None), Form::Choice(_)) => app.context.dialog = None,
        }
    }

    /// Handles a key, and returns the dialog unless that closed it.
    pub fn press(mut self, event: &Event, context: &mut AppContext) -> Option<Self> {
        let item_id = self.item.id.clone();
        let then = move |app: &mut App, outcome| Self::take_outcome(app, &item_id, outcome);
        match (&mut self.form, key_code(event)) {
            (_, KeyCode::Esc) => return None,
            (Form::Operation(form, _), KeyCode::Enter) if form.connection.is_settled() => return None,
            (Form::Operation(form, _), _) => {
                if let Some(key) = operation_key(event)
                    && let Some(action) = form.press_at(key, Instant::now())
                {
                    let work = action.carry_out(&context.client, &form.connection);
                    context.send(async |_| work.await.map(|()| None), then);
                }
            }
            (Form::Choice(form), KeyCode::Enter) => match form.answer(&self.item) {
                None => "Choose with the arrows first, or type your answer.".clone_into(&mut context.notice),
                Some(_) if form.is_sent => {}
                Some((chosen, typed)) => {
                    form.is_sent = true;
                    let item = self.item.clone();
                    context.send(async |client| send_answer(client, item, chosen, typed).await, then);
                }
            },
            (Form::Choice(form), _) => form.press(event, &ItemQuestion::of(&self.item)),
        }
        Some(self)
    }

    pub fn draw(&mut self, frame: &mut Frame, area: Rect) {
        let question = ItemQuestion::of(&self.item);
        let title = format!("{}  {}", question.kind, self.item.title);
        match &mut self.form {
            Form::Operation(form, _) => draw_operation(frame, area, &title, form),
            Form::Choice(form) => form.draw(frame, area, &title, &question),
        }
    }

    pub fn key_help(&self) -> &'static str {
        match self.form {
            Form::Operation(..) => "Esc back, leaving it as it is",
            Form::Choice(_) if ItemQuestion::of(&self.item).is_multi_select => {
                "↑↓ choose · Space mark · Enter answer · Esc back"
            }
            Form::Choice(_) => "↑↓ choose · Enter answer · PgDn read on · Esc back",
        }
    }
}

impl ChoiceForm {
    /// The positions of the chosen choices, and the typed text. `None` if these do not yet make an answer.
    fn answer(&self, item: &InboxItem) -> Option<(Vec<usize>, String)> {
        let typed = self.field.text().trim().to_owned();
        let typed_text = ItemQuestion::of(item).typed_text;
        // Typed text takes the place of the highlighted choice, except where the two go together.
        let takes_both = matches!(typed_text, TypedText::Remark | TypedText::GateAnswer);
        let chosen = if !self.marked.is_empty() {
            self.marked.clone()
        } else if typed.is_empty() || takes_both {
            Vec::from_iter(self.highlighted)
        } else {
            Vec::new()
        };
        if chosen.is_empty() && (typed.is_empty() || typed_text == TypedText::Remark) {
            return None;
        }
        Some((chosen, typed))
    }

    fn press(&mut self, event: &Event, question: &ItemQuestion) {
        let can_mark = question.is_multi_select && self.field.text().is_empty();
        match (key_code(event), self.highlighted) {
            (KeyCode::PageUp | KeyCode::PageDown, _) => {
                self.top = position_after(self.top, event).unwrap_or(0)
            }
            (KeyCode::Up | KeyCode::Down, highlighted) => {
                let Some(last) = question.choices.len().checked_sub(1) else { return };
                let next = highlighted.and_then(|position| position_after(position, event));
                self.highlighted = Some(next.unwrap_or(0).min(last));
            }
            (KeyCode::Char(' '), Some(position)) if can_mark => {
                if self.marked.contains(&position) {
                    self.marked.retain(|marked| *marked != position);
                } else {
                    self.marked.push(position);
                }
            }
            _ => self.field.press(event),
        }
    }

    fn draw(&mut self, frame: &mut Frame, area: Rect, title: &str, question: &ItemQuestion) {
        let [above, below] = Layout::vertical([Constraint::Fill(1), Constraint::Length(3)]).areas(area);
        let inner = draw_panel(frame, above, title, Focus::Off);
        let mut lines = wrapped(&format!("{}\n\n", question.text.trim_end()), Style::new(), inner.width);
        for (position, choice) in question.choices.iter().enumerate() {
            let checkbox = if !question.is_multi_select {
                ""
            } else if self.marked.contains(&position) {
                "[x] "
            } else {
                "[ ] "
            };
            let style = if self.highlighted == Some(position) {
                Style::new().reversed()
            } else {
                Style::new().cyan()
            };
            lines.extend(wrapped(&format!(" {checkbox}{choice} "), style, inner.width));
        }
        draw_scrolled(frame, inner, lines, &mut self.top);
        self.field.draw(frame, below, question.field_title);
    }
}

/// Esc closes the dialog and Ctrl-C quits, so skipping and cancelling have other keys here than in
/// `runstead connect`.
fn operation_key(event: &Event) -> Option<Key> {
    match control_key(event) {
        Some('s') => Some(Key::Skip),
        Some('x') => Some(Key::Cancel),
        _ => key_of(event.clone()),
    }
}

fn draw_operation(frame: &mut Frame, area: Rect, title: &str, form: &OperationForm) {
    let inner = draw_panel(frame, area, title, Focus::On);
    let now = timestamp(jiff::Timestamp::now().as_microsecond());
    let deadline = format!("{} from now", elapsed(Some(now), form.connection.deadline));
    let (mut lines, focused) = picture(form, inner.width.into(), &deadline, OPERATION_KEY_HELP);
    if form.connection.is_settled() {
        // The first line has the deadline and the last has the keys, and neither applies any more.
        lines[0].1 = format!("Settled: {}", word(form.connection.settled_by()).replace('_', " "));
        lines.pop();
    }
    let wrapped_lines: Vec<_> =
        lines.iter().map(|(style, text)| wrapped(text, ratatui_style(*style), inner.width)).collect();
    let rows_through_focus: usize = wrapped_lines.iter().take(focused + 1).map(Vec::len).sum();
    let mut top = rows_through_focus.saturating_sub(inner.height.into());
    draw_scrolled(frame, inner, wrapped_lines.concat(), &mut top);
}

fn ratatui_style(style: anstyle::Style) -> Style {
    let effects = [
        (anstyle::Effects::BOLD, Modifier::BOLD),
        (anstyle::Effects::DIMMED, Modifier::DIM),
        (anstyle::Effects::UNDERLINE, Modifier::UNDERLINED),
    ];
    let mut converted = Style::new();
    for (effect, modifier) in effects {
        if style.get_effects().contains(effect) {
            converted = converted.add_modifier(modifier);
        }
    }
    if let Some(anstyle::Color::Ansi(colour)) = style.get_fg_color() {
        converted = converted.fg(Color::Indexed(colour as u8));
    }
    converted
}
