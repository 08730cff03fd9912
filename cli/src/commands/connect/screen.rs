//! A card on a terminal, drawn over as frames and keys come.

use std::{io, process::Stdio, time::Duration};

use anstyle::Style;
use anyhow::{Context, Result};
use crossterm::{
    event::{self, DisableBracketedPaste, EnableBracketedPaste, Event, EventStream, KeyCode, KeyModifiers},
    terminal,
};
use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream::FuturesUnordered};
use runstead_client::{Client, v1::*};
use unicode_width::UnicodeWidthChar;

use super::{
    card::{Card, Deed, Key},
    env_file::Values,
    follow::Copies,
    relay::Relays,
    view,
};
use crate::{
    commands::stop_signal,
    output::{BOLD, DIM, brief, erasing, harmless, styled},
    when,
};

const MASK_COLUMNS: usize = 24;
const NO_BROWSER: &str = "No browser could be started here; copy the link into one";

/// Dropping it takes the card away, and gives the terminal back as it was.
struct Screen {
    height: usize,
}

impl Screen {
    fn open() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        crossterm::execute!(io::stdout(), EnableBracketedPaste, crossterm::cursor::Hide)
            .map(|()| Self { height: 0 })
    }

    fn draw(&mut self, card: &Card) -> io::Result<()> {
        let (columns, rows) =
            terminal::size().ok().filter(|(columns, rows)| *columns >= 20 && *rows >= 4).unwrap_or((80, 24));
        let (lines, focused) = picture(card, columns.into());
        // What has scrolled away cannot be drawn over.
        let room = usize::from(rows) - 1;
        let shown = &lines[(focused + 1).saturating_sub(room)..];
        let shown = &shown[..shown.len().min(room)];
        let picture = erasing(std::mem::replace(&mut self.height, shown.len())) + &shown.concat();
        crossterm::execute!(io::stdout(), crossterm::style::Print(picture))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        drop(crossterm::execute!(
            io::stdout(),
            crossterm::style::Print(erasing(self.height)),
            DisableBracketedPaste,
            crossterm::cursor::Show
        ));
        drop(terminal::disable_raw_mode());
    }
}

/// The terminal's rows for some harmless text. The terminal does the wrapping, so a link stays whole.
fn wrapped(text: &str, style: Style, columns: usize) -> Vec<String> {
    let (mut rows, mut used) = (vec![String::new()], 0);
    for c in text.chars().map(|c| if c == '\t' { ' ' } else { c }) {
        let width = c.width().unwrap_or(0);
        if used + width > columns {
            rows.push(String::new());
            used = 0;
        }
        used += width;
        rows.last_mut().into_iter().for_each(|row| row.push(c));
    }
    let last = rows.len() - 1;
    rows.into_iter()
        .enumerate()
        .map(|(index, row)| coloured(style, &row) + if index == last { "\r\n" } else { "" })
        .collect()
}

fn coloured(style: Style, text: &str) -> String {
    if anstream::AutoStream::choice(&io::stdout()) == anstream::ColorChoice::Never {
        text.to_owned()
    } else {
        styled(style, text)
    }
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

/// Only the focused target is shown in full. Also gives the last row that must be in sight.
fn picture(card: &Card, columns: usize) -> (Vec<String>, usize) {
    let (connection, mut rows, mut focused, mut enter) = (&card.connection, Vec::new(), 0, "");
    let mut put = |style: Style, text: &str| {
        rows.extend(wrapped(text, style, columns));
        rows.len() - 1
    };
    put(
        DIM,
        &format!(
            "Connecting for {}, until {}",
            brief(&connection.profile, 100),
            when::show(connection.deadline)
        ),
    );
    for (row, target) in connection.targets.iter().enumerate() {
        let ((style, mark), is_focused) = (view::mark(target), row == card.focus.0);
        let line = format!("{mark} {}  {}", target.name, view::status(target, connection.settled_by()));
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
        } else if let Some(link) = view::link(target) {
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
    put(DIM, &format!("{enter}Tab move · Esc skip · Ctrl-D go on without the rest · Ctrl-C cancel"));
    (rows, focused)
}

fn key_of(event: Event) -> Option<Key> {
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

async fn open_link(link: String) -> Result<()> {
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let mut browser = tokio::process::Command::new(
        std::env::var_os("BROWSER").filter(|name| !name.is_empty()).unwrap_or(usual.into()),
    );
    let status = browser
        .arg(link)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .status()
        .await;
    status.ok().filter(|status| status.success()).map(drop).context(NO_BROWSER)
}

/// Gives the operation once it has settled.
pub async fn show(
    client: &Client,
    connection: Connection,
    values: &Values,
    mut copies: Copies,
    relays: &mut Relays,
) -> Result<Connection> {
    let (mut card, mut screen, mut keys) =
        (Card::new(connection, values), Screen::open()?, EventStream::new());
    let (mut doing, mut stop) = (FuturesUnordered::<BoxFuture<Result<()>>>::new(), Box::pin(stop_signal()?));
    while !card.connection.is_settled() {
        relays.listen_for(&card.connection).await;
        screen.draw(&card)?;
        let deed = tokio::select! {
            copy = copies.try_next() => copy?.and_then(|copy| { card.take_frame(copy); None }),
            event = keys.next() => key_of(event.context("the terminal has closed")??).and_then(|key| card.press(key)),
            Some(outcome) = doing.next() => outcome.err().and_then(|refusal| { card.take_refusal(refusal.to_string()); None }),
            () = &mut stop => Some(Deed::Interrupt),
        };
        match deed {
            Some(Deed::Answer(request)) => {
                doing.push(client.call(request).map(|sent| Ok(sent.map(drop)?)).boxed())
            }
            Some(Deed::CompleteLogin(redirect_url)) => doing.push(
                client.call(CompleteLoginRequest { redirect_url }).map(|sent| Ok(sent.map(drop)?)).boxed(),
            ),
            Some(Deed::OpenLink(link)) => doing.push(open_link(link).boxed()),
            Some(Deed::Interrupt) => {
                return super::follow::interrupt(&client.retrying_for(Duration::ZERO), &card.connection)
                    .await;
            }
            None => {}
        }
    }
    Ok(card.connection)
}
