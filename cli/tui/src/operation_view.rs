//! Showing a connection operation, which asks a person to connect some MCP servers or apps (its targets),
//! as styled lines of text, and reading the terminal's keys for its form.

use anstyle::{AnsiColor, Style};
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use runstead_client::v1::*;
use runstead_proto::word;

use crate::{
    operation_form::{Key, OperationForm, Position},
    text::{brief, counted, harmless},
};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
/// The most dots that stand for a secret.
const MASK_COLUMNS: usize = 24;

/// A target's state in words.
pub fn status(target: &Target, settled_by: SettledBy) -> String {
    let state = match target.state() {
        TargetState::NotConnected if target.committed && !target.detail.is_empty() => {
            "not waited for".to_owned()
        }
        TargetState::Pending if target.takes_approval() => {
            format!("waits for approval to {}", word(target.action()))
        }
        TargetState::Initiated if !target.connect_url.is_empty() => "waits for a login".to_owned(),
        TargetState::Pending | TargetState::Initiated => "connecting".to_owned(),
        TargetState::Connected if !target.discovery_error.is_empty() => {
            format!("connected, but its tools could not be listed: {}", target.discovery_error)
        }
        TargetState::Connected if target.kind() == TargetKind::Mcp => {
            format!("connected, with {}", counted(target.tool_count.into(), "tool"))
        }
        TargetState::NotConnected => match settled_by {
            SettledBy::Deadline => "left as it was at the deadline",
            SettledBy::Interrupt => "called off, and left as it was",
            _ => "left as it was",
        }
        .to_owned(),
        other => word(other),
    };
    if target.detail.is_empty() { state } else { format!("{state}: {}", target.detail) }
}

/// The symbol that goes before a target's name, and its style.
pub fn mark(target: &Target) -> (Style, &'static str) {
    match target.state() {
        TargetState::Connected => (AnsiColor::Green.on_default(), "✓"),
        TargetState::Failed | TargetState::Expired | TargetState::NotConnected => {
            (AnsiColor::Red.on_default(), "✗")
        }
        TargetState::Skipped => (DIM, "–"),
        _ if target.is_live() => (AnsiColor::Cyan.on_default(), "…"),
        _ => (AnsiColor::Yellow.on_default(), "?"),
    }
}

/// The target's login link, if it is http or https. The gateway checks that too, but the check is repeated
/// because the link opens in this machine's browser.
pub fn link(target: &Target) -> Option<&str> {
    Some(&*target.connect_url).filter(|url| runstead_proto::is_web_link(url))
}

fn field_line(field: &SetupField, draft: &str, is_focused: bool) -> String {
    let hint = match field {
        _ if !draft.is_empty() => String::new(),
        SetupField { is_set: true, .. } => " (kept as it is)".to_owned(),
        SetupField { default_value, .. } if !default_value.is_empty() => {
            format!(" (default: {})", brief(default_value, 60))
        }
        SetupField { required: false, .. } => " (optional)".to_owned(),
        _ => String::new(),
    };
    let value = if field.secret {
        "•".repeat(draft.chars().count().min(MASK_COLUMNS))
    } else {
        harmless(draft).replace('\n', " ")
    };
    let (pointer, cursor) = if is_focused { ("›", "▏") } else { (" ", "") };
    format!("  {pointer} {}: {value}{cursor}{hint}", brief(&field.name, 100))
}

/// Styled lines, and the index of the last one that must be in sight.
#[derive(Default)]
struct Lines {
    lines: Vec<(Style, String)>,
    focused: usize,
}

impl Lines {
    fn push(&mut self, style: Style, text: String) {
        self.lines.push((style, text));
    }

    fn push_focused(&mut self, style: Style, text: String) {
        self.focused = self.lines.len();
        self.push(style, text);
    }
}

/// The form as styled lines, and the index of the last line that must be in sight. Only the focused
/// target is shown in full. The first line has the deadline, and the last has the keys.
pub fn picture(
    form: &OperationForm,
    columns: usize,
    deadline: &str,
    other_keys: &str,
) -> (Vec<(Style, String)>, usize) {
    let connection = &form.connection;
    let mut lines = Lines::default();
    let mut enter_help = "";
    lines.push(DIM, format!("Connecting for {}, until {deadline}", brief(&connection.profile, 100)));
    for (index, target) in connection.targets.iter().enumerate() {
        let (style, mark) = mark(target);
        let heading = format!("{mark} {}  {}", target.name, status(target, connection.settled_by()));
        if index != form.focus.target {
            lines.push(style, brief(&heading, columns));
            continue;
        }
        lines.push_focused(style.bold(), brief(&heading, usize::MAX));
        if target.takes_approval() {
            push_approval(&mut lines, form, target);
        } else if let Some(link) = link(target) {
            push_login(&mut lines, form, target, link);
        }
        enter_help = help_for_enter(form, target);
    }
    if !form.notice.is_empty() {
        lines.push(BOLD, brief(&form.notice, 600));
    }
    lines.push(DIM, format!("{enter_help}Tab move · {other_keys}"));
    (lines.lines, lines.focused)
}

/// Adds what the focused target would do, and the fields that it needs.
fn push_approval(lines: &mut Lines, form: &OperationForm, target: &Target) {
    let about = format!("{}\n{}", target.summary, target.instructions);
    for line in harmless(&about).trim().lines() {
        lines.push_focused(DIM, format!("    {line}"));
    }
    for (index, field) in target.fields.iter().enumerate() {
        if !field.prompt.is_empty() {
            lines.push(DIM, format!("    {}", brief(&field.prompt, 400)));
        }
        let position = Position::of_field(form.focus.target, index);
        let is_focused = position == form.focus;
        let line = field_line(field, form.draft(position), is_focused);
        if is_focused {
            lines.push_focused(BOLD, line);
        } else {
            lines.push(Style::new(), line);
        }
    }
}

/// Adds the focused target's login link and, for an MCP server, the place to paste a redirect.
fn push_login(lines: &mut Lines, form: &OperationForm, target: &Target, link: &str) {
    lines.push_focused(Style::new().underline(), link.to_owned());
    if target.kind() == TargetKind::Mcp {
        let dots = "•".repeat(form.draft(form.focus).len().min(MASK_COLUMNS));
        lines.push(DIM, format!("    If the browser ends at an error, paste its address: {dots}"));
    }
}

/// What Enter does to the focused target, as the start of the line of keys.
fn help_for_enter(form: &OperationForm, target: &Target) -> &'static str {
    if target.takes_approval() {
        let is_on_last_field = form.focus.field.is_none_or(|index| index + 1 == target.fields.len());
        if !is_on_last_field {
            "Enter next · "
        } else if target.can_retry() {
            "Enter try again · "
        } else {
            "Enter approve · "
        }
    } else if link(target).is_none() {
        ""
    } else if form.draft(form.focus).is_empty() {
        "Enter open the link · "
    } else {
        "Enter finish the login · "
    }
}

/// What an event of the terminal means to the form, if anything.
pub fn key_of(event: Event) -> Option<Key> {
    let (code, modifiers) = match event {
        Event::Paste(text) => {
            return Some(Key::Text(text.replace("\r\n", "\n").replace('\r', "\n").trim().to_owned()));
        }
        Event::Key(event::KeyEvent { code, modifiers, .. }) => (code, modifiers),
        _ => return None,
    };
    Some(match (code, modifiers.contains(KeyModifiers::CONTROL)) {
        (KeyCode::Char('c'), true) => Key::Cancel,
        (KeyCode::Char('d'), true) => Key::Continue,
        (KeyCode::Char('u' | 'w'), true) => Key::Clear,
        (KeyCode::Enter, _) | (KeyCode::Char('j'), true) => Key::Enter,
        (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => Key::Backspace,
        (KeyCode::Char(c), false) => Key::Text(c.into()),
        (KeyCode::Tab | KeyCode::Down, _) => Key::Next,
        (KeyCode::BackTab | KeyCode::Up, _) => Key::Previous,
        (KeyCode::Esc, _) => Key::Skip,
        _ => return None,
    })
}
