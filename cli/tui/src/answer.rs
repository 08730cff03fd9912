//! Answering an item of the inbox, over whichever screen it was opened from.

use std::time::Instant;

use crossterm::event::{Event, KeyCode, KeyModifiers};
use ratatui::prelude::*;
use runstead_client::{
    Client, Result,
    v1::{inbox_item::Kind, *},
};
use runstead_proto::{time::timestamp, word};

use crate::{
    app::{App, Followed, Link, rows},
    card::{Card, Key},
    card_view::{key_of, picture},
    widgets::{Field, code, moved, panel, scrolled, span, wrapped},
};

pub struct Answering {
    item: InboxItem,
    form: Form,
    top: usize,
}

enum Form {
    Choice { position: Option<usize>, marked: Vec<usize>, field: Field, is_sent: bool },
    Card(Box<Card>, Followed),
}

/// What an item asks.
pub struct Asked {
    pub kind: &'static str,
    pub text: String,
    choices: Vec<String>,
    takes_several: bool,
    /// What typed words are.
    words: &'static str,
}

fn open_question(clarify: &Clarify) -> Option<&Question> {
    clarify.questions.iter().find(|question| question.answer.is_empty())
}

/// After the options comes a choice that marks typed words as other text.
fn gate_choices(gate: &Gate) -> Vec<String> {
    let mut choices = gate.options.clone();
    if !choices.is_empty() {
        choices.push("other: the words below".to_owned());
    }
    choices
}

pub fn asked(item: &InboxItem) -> Asked {
    let plain = |kind, text, choices, words| Asked { kind, text, choices, takes_several: false, words };
    match &item.kind {
        Some(Kind::Prompt(Prompt { kind: Some(prompt::Kind::Approval(own)), .. })) => {
            let covers = if own.pattern == own.action {
                String::new()
            } else {
                format!("\nsession and always cover: {}", own.pattern)
            };
            plain(
                "approval",
                format!("{}\n\n{}{covers}", own.action, own.description),
                own.choices().map(word).collect(),
                "A remark",
            )
        }
        Some(Kind::Prompt(Prompt { kind: Some(prompt::Kind::Clarify(own)), .. })) => {
            let Question { text, choices, multi_select, .. } =
                open_question(own).cloned().unwrap_or_default();
            Asked { takes_several: multi_select, ..plain("question", text, choices, "Your own words") }
        }
        Some(Kind::Gate(gate)) => plain(
            "gate",
            [&*gate.question, &gate.context, &gate.error].join("\n\n"),
            gate_choices(gate),
            if gate.options.is_empty() { "Your own words" } else { "Or choose other, and write here" },
        ),
        Some(Kind::Task(Task { hold: Some(hold), .. })) => {
            plain("blocked", hold.reason.clone(), vec!["unblock".to_owned()], "Your answer")
        }
        Some(Kind::Workflow(run)) => plain(
            "workflow",
            format!("It ended as {}: {}", word(run.status()), run.error),
            vec!["resume".to_owned(), "dismiss".to_owned()],
            "",
        ),
        Some(Kind::Schedule(schedule)) => plain(
            "schedule",
            format!("A slot may have fired since the backup ({})", schedule.summary),
            vec!["run".to_owned(), "skip".to_owned()],
            "",
        ),
        Some(Kind::Task(task)) => plain(
            "review",
            task.reviewers_words().unwrap_or_else(|| "It is ready for your review.".to_owned()),
            vec!["approve".to_owned()],
            "What must change",
        ),
        Some(Kind::Connection(card)) => {
            let rows = card.targets.iter().map(|target| {
                format!("{}: {}", target.name, crate::card_view::status(target, card.settled_by()))
            });
            plain("connection", rows.collect::<Vec<_>>().join("\n"), Vec::new(), "")
        }
        _ => plain("unknown", String::new(), Vec::new(), ""),
    }
}

/// Gives the item again if it has further questions.
async fn send(
    client: Client,
    item: InboxItem,
    chosen: Vec<usize>,
    words: String,
) -> Result<Option<InboxItem>> {
    let (id, choices) = (item.stream.split_once('/').unwrap_or_default().1.to_owned(), asked(&item).choices);
    let mut values: Vec<_> = chosen.iter().filter_map(|position| choices.get(*position).cloned()).collect();
    values.extend((!words.is_empty()).then(|| words.clone()));
    match item.kind.clone() {
        Some(Kind::Prompt(Prompt { id: prompt_id, kind, .. })) => {
            let mut request = AnswerPromptRequest { session_id: id, prompt_id, ..Default::default() };
            match kind {
                Some(prompt::Kind::Approval(own)) => {
                    (request.choice, request.comment) = (
                        chosen.first().and_then(|position| own.choices.get(*position)).copied().unwrap_or(0),
                        words,
                    )
                }
                Some(prompt::Kind::Clarify(own)) => {
                    request.answers = Vec::from_iter(
                        open_question(&own)
                            .map(|question| Answer { question_id: question.id.clone(), values }),
                    )
                }
                None => {}
            }
            let open =
                client.call(request).await?.prompt.filter(|prompt| prompt.status() == PromptStatus::Open);
            return Ok(open.map(|prompt| InboxItem { kind: Some(Kind::Prompt(prompt)), ..item }));
        }
        Some(Kind::Gate(Gate { node_id, hold_id, options, .. })) => {
            let other = chosen.contains(&options.len());
            let answer = if other || !words.is_empty() { words } else { values.concat() };
            client
                .call(ReleaseGateRequest { workflow_id: id, options: None, node_id, answer, hold_id, other })
                .await?;
        }
        Some(Kind::Workflow(_)) if values == ["resume"] => {
            client.call(ResumeWorkflowRequest { workflow_id: id, options: None }).await?;
        }
        Some(Kind::Workflow(_)) if values == ["dismiss"] => {
            client.call(DismissWorkflowRequest { workflow_id: id, options: None }).await?;
        }
        Some(Kind::Schedule(_)) if values == ["run"] || values == ["skip"] => {
            client
                .call(ReleaseSlotRequest { schedule_id: id, options: None, skip: values == ["skip"] })
                .await?;
        }
        Some(Kind::Workflow(_) | Kind::Schedule(_)) => return Err(Error::invalid("choose with the arrows")),
        Some(Kind::Task(Task { id: task_id, hold: Some(hold), .. })) => drop(
            client
                .call(UnblockTaskRequest {
                    board: id,
                    options: None,
                    task_id,
                    answer: words,
                    hold_id: hold.id,
                })
                .await?,
        ),
        Some(Kind::Task(task)) if words.is_empty() => drop(
            client
                .call(CompleteTaskRequest {
                    board: id,
                    review_id: task.records.unwrap_or_default().run,
                    task_id: task.id,
                    ..Default::default()
                })
                .await?,
        ),
        Some(Kind::Task(task)) => drop(
            client
                .call(RequestChangesRequest {
                    board: id,
                    review_id: task.records.unwrap_or_default().run,
                    task_id: task.id,
                    reason: words,
                    ..Default::default()
                })
                .await?,
        ),
        Some(Kind::Connection(_)) | None => {}
    }
    Ok(None)
}

fn style_of(style: anstyle::Style) -> Style {
    let effects = [
        (anstyle::Effects::BOLD, Modifier::BOLD),
        (anstyle::Effects::DIMMED, Modifier::DIM),
        (anstyle::Effects::UNDERLINE, Modifier::UNDERLINED),
    ];
    let plain = effects
        .into_iter()
        .filter(|(effect, _)| style.get_effects().contains(*effect))
        .fold(Style::new(), |own, (_, modifier)| own.add_modifier(modifier));
    match style.get_fg_color() {
        Some(anstyle::Color::Ansi(colour)) => plain.fg(Color::Indexed(colour as u8)),
        _ => plain,
    }
}

impl Answering {
    pub fn open(item: InboxItem, link: &mut Link) {
        let form = match &item.kind {
            Some(Kind::Connection(copy)) => Form::Card(
                Box::new(Card::new(copy.clone(), &Default::default()).opened_by_key()),
                link.follow(format!("connection/{}", copy.id)),
            ),
            // With nothing chosen, a second Enter answers nothing.
            _ => Form::Choice { position: None, marked: Vec::new(), field: Field::default(), is_sent: false },
        };
        link.answering = Some(Self { item, form, top: 0 });
    }

    /// A card follows its own stream, and a form that was sent waits for its outcome.
    pub fn is_open_for(&self, item: &InboxItem) -> bool {
        self.item.id == item.id && matches!(self.form, Form::Choice { is_sent: false, .. })
    }

    pub fn followed(&mut self) -> Option<&mut Followed> {
        if let Form::Card(_, followed) = &mut self.form { Some(followed) } else { None }
    }

    pub fn take_frame(&mut self) {
        if let Form::Card(card, followed) = &mut self.form {
            rows!(followed, Connection).for_each(|copy| card.take_frame(Connection::clone(copy)));
        }
    }

    fn take_outcome(app: &mut App, item_id: &str, outcome: Result<Option<InboxItem>>) {
        let Some(answering) = app.link.answering.as_mut().filter(|answering| answering.item.id == item_id)
        else {
            return;
        };
        match (outcome, &mut answering.form) {
            (Ok(_), Form::Card(..)) => {}
            (Err(refusal), Form::Card(card, _)) => card.take_refusal(refusal.message),
            (Err(_), Form::Choice { is_sent, .. }) => *is_sent = false,
            (Ok(Some(rest)), _) => Self::open(rest, &mut app.link),
            (Ok(None), _) => app.link.answering = None,
        }
    }

    /// `None` once it is closed.
    pub fn press(mut self, event: &Event, link: &mut Link) -> Option<Self> {
        let (asked, item, id) = (asked(&self.item), self.item.clone(), self.item.id.clone());
        let then = move |app: &mut App, outcome| Self::take_outcome(app, &id, outcome);
        let control = event
            .as_key_event()
            .filter(|key| key.modifiers == KeyModifiers::CONTROL)
            .and_then(|key| key.code.as_char());
        match (&mut self.form, code(event)) {
            (_, KeyCode::Esc) => return None,
            (Form::Card(card, _), KeyCode::Enter) if card.connection.is_settled() => return None,
            (Form::Card(card, _), _) => {
                let key = match control {
                    Some('s') => Some(Key::Skip),
                    Some('x') => Some(Key::Cancel),
                    _ => key_of(event.clone()),
                };
                if let Some(doing) = key
                    .and_then(|key| card.press_at(key, Instant::now()))
                    .map(|deed| deed.carry_out(&link.client, &card.connection))
                {
                    link.send(async |_| doing.await.map(|()| None), then);
                }
            }
            (_, KeyCode::PageUp | KeyCode::PageDown) => self.top = moved(self.top, event).unwrap_or(0),
            (Form::Choice { position, .. }, KeyCode::Up | KeyCode::Down) => {
                *position = asked
                    .choices
                    .len()
                    .checked_sub(1)
                    .map(|last| position.and_then(|own| moved(own, event)).unwrap_or(0).min(last))
            }
            (Form::Choice { position: Some(position), marked, field, .. }, KeyCode::Char(' '))
                if asked.takes_several && field.text().is_empty() =>
            {
                match marked.iter().position(|own| own == position) {
                    Some(index) => drop(marked.remove(index)),
                    None => marked.push(*position),
                }
            }
            (Form::Choice { position, marked, field, is_sent }, KeyCode::Enter) => {
                let (words, is_approval) = (field.text().trim().to_owned(), asked.kind == "approval");
                let chosen = if marked.is_empty() {
                    let takes_both = is_approval || asked.kind == "gate";
                    if words.is_empty() || takes_both { Vec::from_iter(*position) } else { Vec::new() }
                } else {
                    marked.clone()
                };
                if chosen.is_empty() && (words.is_empty() || is_approval) {
                    "Choose with the arrows first, or type your answer.".clone_into(&mut link.notice);
                } else if !std::mem::replace(is_sent, true) {
                    link.send(async |client| send(client, item, chosen, words).await, then);
                }
            }
            (Form::Choice { field, .. }, _) => field.press(event),
        }
        Some(self)
    }

    /// Gives its keys.
    pub fn draw(&mut self, frame: &mut Frame, area: Rect) -> &'static str {
        let asked = asked(&self.item);
        let title = format!("{}  {}", asked.kind, self.item.title);
        match &self.form {
            Form::Card(card, _) => {
                let (inner, now) =
                    (panel(frame, area, &title, true), timestamp(jiff::Timestamp::now().as_microsecond()));
                let deadline = format!("{} from now", span(Some(now), card.connection.deadline));
                let (mut lines, focused) = picture(
                    card,
                    inner.width.into(),
                    &deadline,
                    "Ctrl-S skip · Ctrl-D go on without the rest · Ctrl-X cancel",
                );
                if card.connection.is_settled() {
                    lines[0].1 = format!("Settled: {}", word(card.connection.settled_by()).replace('_', " "));
                    lines.pop();
                }
                let lines: Vec<_> =
                    lines.iter().map(|(style, text)| wrapped(text, style_of(*style), inner.width)).collect();
                self.top = lines
                    .iter()
                    .take(focused + 1)
                    .map(Vec::len)
                    .sum::<usize>()
                    .saturating_sub(inner.height.into());
                scrolled(frame, inner, lines.concat(), &mut self.top);
                "Esc back, leaving it as it is"
            }
            Form::Choice { position, marked, field, .. } => {
                let [above, below] =
                    Layout::vertical([Constraint::Fill(1), Constraint::Length(3)]).areas(area);
                let inner = panel(frame, above, &title, false);
                let mut lines = wrapped(&format!("{}\n\n", asked.text.trim_end()), Style::new(), inner.width);
                for (index, choice) in asked.choices.iter().enumerate() {
                    let mark = if !asked.takes_several {
                        ""
                    } else if marked.contains(&index) {
                        "[x] "
                    } else {
                        "[ ] "
                    };
                    let style =
                        if *position == Some(index) { Style::new().reversed() } else { Style::new().cyan() };
                    lines.extend(wrapped(&format!(" {mark}{choice} "), style, inner.width));
                }
                scrolled(frame, inner, lines, &mut self.top);
                field.draw(frame, below, asked.words);
                if asked.takes_several {
                    "↑↓ choose · Space mark · Enter answer · Esc back"
                } else {
                    "↑↓ choose · Enter answer · PgDn read on · Esc back"
                }
            }
        }
    }
}
