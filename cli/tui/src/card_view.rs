//! A card in words and lines, and its keys.

use anstyle::{AnsiColor, Style};
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use runstead_client::v1::*;
use runstead_proto::word;

use crate::{
    card::{Card, Key},
    text::{brief, counted, harmless},
};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const MASK_COLUMNS: usize = 24;

pub fn status(target: &Target, settled_by: SettledBy) -> String {
    let said = match target.state() {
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
    if target.detail.is_empty() { said } else { format!("{said}: {}", target.detail) }
}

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

/// The gateway lets no other kind through, but it is this machine's browser that would be aimed.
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

/// Only the focused target is shown in full. Also gives the last line that must be in sight.
pub fn picture(
    card: &Card,
    columns: usize,
    deadline: &str,
    other_keys: &str,
) -> (Vec<(Style, String)>, usize) {
    let (connection, mut rows, mut focused, mut enter) = (&card.connection, Vec::new(), 0, "");
    let mut put = |style: Style, text: &str| {
        rows.push((style, text.to_owned()));
        rows.len() - 1
    };
    put(DIM, &format!("Connecting for {}, until {}", brief(&connection.profile, 100), deadline));
    for (row, target) in connection.targets.iter().enumerate() {
        let ((style, mark), is_focused) = (mark(target), row == card.focus.0);
        let line = format!("{mark} {}  {}", target.name, status(target, connection.settled_by()));
        if !is_focused {
            put(style, &brief(&line, columns));
            continue;
        }
        focused = put(style.bold(), &brief(&line, usize::MAX));
        if target.takes_approval() {
            harmless(&format!("{}\n{}", target.summary, target.instructions))
                .trim()
                .lines()
                .for_each(|line| focused = put(DIM, &format!("    {line}")));
            for (index, field) in target.fields.iter().enumerate() {
                let (spot, is_focused) = ((row, Some(index)), card.focus.1 == Some(index));
                if !field.prompt.is_empty() {
                    put(DIM, &format!("    {}", brief(&field.prompt, 400)));
                }
                let last = put(
                    if is_focused { BOLD } else { Style::new() },
                    &field_line(field, card.draft(spot), is_focused),
                );
                focused = if is_focused { last } else { focused };
            }
            let is_last = card.focus.1.is_none_or(|index| index + 1 == target.fields.len());
            enter = if !is_last {
                "Enter next · "
            } else if target.can_retry() {
                "Enter try again · "
            } else {
                "Enter approve · "
            };
        } else if let Some(link) = link(target) {
            focused = put(Style::new().underline(), link);
            let pasted = card.draft(card.focus);
            enter = if pasted.is_empty() { "Enter open the link · " } else { "Enter finish the login · " };
            if target.kind() == TargetKind::Mcp {
                put(
                    DIM,
                    &format!(
                        "    If the browser ends at an error, paste its address: {}",
                        "•".repeat(pasted.len().min(MASK_COLUMNS))
                    ),
                );
            }
        }
    }
    if !card.notice.is_empty() {
        put(BOLD, &brief(&card.notice, 600));
    }
    put(DIM, &format!("{enter}Tab move · {other_keys}"));
    (rows, focused)
}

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
