//! The form of a connection operation on a terminal. It is redrawn in place as the operation changes and
//! keys are pressed.

use std::{io, time::Duration};

use anstyle::Style;
use anyhow::{Context, Result};
use crossterm::{
    event::{DisableBracketedPaste, EnableBracketedPaste, EventStream},
    terminal,
};
use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream::FuturesUnordered};
use runstead_client::{Client, v1::*};
use runstead_tui::{
    operation_form::{Action, OperationForm},
    operation_view::{key_of, picture},
};
use unicode_width::UnicodeWidthChar;

use super::{env_file::Values, follow::Updates, relay::Relays};
use crate::{
    commands::stop_signal,
    output::{erase_lines, styled},
    when,
};

const OTHER_KEYS: &str = "Esc skip · Ctrl-D go on without the rest · Ctrl-C cancel";

/// The form's place on the terminal, which is in raw mode meanwhile. Dropping this erases the form, and
/// restores the terminal.
struct Screen {
    height: usize,
}

impl Screen {
    fn open() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        crossterm::execute!(io::stdout(), EnableBracketedPaste, crossterm::cursor::Hide)?;
        Ok(Self { height: 0 })
    }

    fn draw(&mut self, form: &OperationForm) -> io::Result<()> {
        let (columns, rows) =
            terminal::size().ok().filter(|(columns, rows)| *columns >= 20 && *rows >= 4).unwrap_or((80, 24));
        let (lines, focused) =
            picture(form, columns.into(), &when::show(form.connection.deadline), OTHER_KEYS);
        let lines: Vec<_> = lines.iter().map(|(style, text)| wrapped(text, *style, columns.into())).collect();
        let focused = lines[..=focused].iter().map(Vec::len).sum::<usize>() - 1;
        let lines = lines.concat();
        // Rows that scroll off the terminal cannot be redrawn, so only as many are printed as fit, up to the
        // focus.
        let room = usize::from(rows) - 1;
        let shown = &lines[(focused + 1).saturating_sub(room)..];
        let shown = &shown[..shown.len().min(room)];
        let text = erase_lines(self.height) + &shown.concat();
        self.height = shown.len();
        crossterm::execute!(io::stdout(), crossterm::style::Print(text))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // Nothing can be done here about a terminal that has gone away.
        let erase = crossterm::style::Print(erase_lines(self.height));
        crossterm::execute!(io::stdout(), erase, DisableBracketedPaste, crossterm::cursor::Show).ok();
        terminal::disable_raw_mode().ok();
    }
}

/// Splits a line into the rows that it takes on the terminal. Only the last row ends in a line break:
/// the terminal does the wrapping, so that a link stays whole.
fn wrapped(text: &str, style: Style, columns: usize) -> Vec<String> {
    let mut rows = Vec::new();
    let mut row = String::new();
    let mut used = 0;
    for c in text.replace('\t', " ").chars() {
        let width = c.width().unwrap_or(0);
        if used + width > columns {
            rows.push(coloured(style, &row));
            row.clear();
            used = 0;
        }
        used += width;
        row.push(c);
    }
    rows.push(coloured(style, &row) + "\r\n");
    rows
}

fn coloured(style: Style, text: &str) -> String {
    if anstream::AutoStream::choice(&io::stdout()) == anstream::ColorChoice::Never {
        text.to_owned()
    } else {
        styled(style, text)
    }
}

/// Runs the form, and returns the operation once it has settled.
pub async fn show(
    client: &Client,
    connection: Connection,
    values: &Values,
    mut updates: Updates,
    relays: &mut Relays,
) -> Result<Connection> {
    let mut form = OperationForm::new(connection, values);
    let mut screen = Screen::open()?;
    let mut keys = EventStream::new();
    let mut pending_calls = FuturesUnordered::<BoxFuture<Result<()>>>::new();
    let mut stop = Box::pin(stop_signal()?);
    while !form.connection.is_settled() {
        relays.listen_for(&form.connection).await;
        screen.draw(&form)?;
        let action = tokio::select! {
            update = updates.try_next() => {
                if let Some(update) = update? {
                    form.take_frame(update);
                }
                None
            }
            event = keys.next() => {
                let key = key_of(event.context("the terminal has closed")??);
                key.and_then(|key| form.press_at(key, std::time::Instant::now()))
            }
            Some(outcome) = pending_calls.next() => {
                if let Err(refusal) = outcome {
                    form.take_refusal(refusal.to_string());
                }
                None
            }
            () = &mut stop => Some(Action::Interrupt),
        };
        match action {
            Some(Action::Interrupt) => {
                return super::follow::interrupt(&client.retrying_for(Duration::ZERO), &form.connection)
                    .await;
            }
            Some(action) => {
                pending_calls.push(action.carry_out(client, &form.connection).map(|done| Ok(done?)).boxed())
            }
            None => {}
        }
    }
    Ok(form.connection)
}
