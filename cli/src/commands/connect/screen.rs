//! A card on a terminal, drawn over as frames and keys come.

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
    card::{Card, Deed},
    card_view::{key_of, picture},
};
use unicode_width::UnicodeWidthChar;

use super::{env_file::Values, follow::Copies, relay::Relays};
use crate::{
    commands::stop_signal,
    output::{erasing, styled},
    when,
};

const OTHER_KEYS: &str = "Esc skip · Ctrl-D go on without the rest · Ctrl-C cancel";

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
        let (lines, focused) =
            picture(card, columns.into(), &when::show(card.connection.deadline), OTHER_KEYS);
        let lines: Vec<_> = lines.iter().map(|(style, text)| wrapped(text, *style, columns.into())).collect();
        let (focused, lines) = (lines[..=focused].iter().map(Vec::len).sum::<usize>() - 1, lines.concat());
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
            event = keys.next() => key_of(event.context("the terminal has closed")??).and_then(|key| card.press_at(key, std::time::Instant::now())),
            Some(outcome) = doing.next() => outcome.err().and_then(|refusal| { card.take_refusal(refusal.to_string()); None }),
            () = &mut stop => Some(Deed::Interrupt),
        };
        match deed {
            Some(Deed::Interrupt) => {
                return super::follow::interrupt(&client.retrying_for(Duration::ZERO), &card.connection)
                    .await;
            }
            Some(deed) => doing.push(deed.carry_out(client, &card.connection).map(|done| Ok(done?)).boxed()),
            None => {}
        }
    }
    Ok(card.connection)
}
