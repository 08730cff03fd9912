//! The loop: keys, frames and results in, and a picture out.

use std::{io, time::Duration};

use crossterm::event::{
    DisableBracketedPaste, EnableBracketedPaste, Event, EventStream, KeyCode, KeyEventKind, KeyModifiers,
};
use futures::{
    FutureExt, StreamExt, TryStreamExt,
    future::LocalBoxFuture,
    stream::{AbortHandle, BoxStream, FuturesUnordered, SelectAll},
};
use ratatui::{DefaultTerminal, prelude::*};
use runstead_client::{Client, Replica, Result, v1::*};

use crate::{
    answer::Answering, board::BoardScreen, chat::ChatScreen, inbox::InboxScreen, text::brief,
    workflows::WorkflowsScreen,
};

/// Listings are no streams, so they are read again this often.
const LISTINGS_EVERY: Duration = Duration::from_secs(1);
const DRAW_EVERY: Duration = Duration::from_millis(30);
const COMMANDS_RETRY_FOR: Duration = Duration::from_secs(15);
const TABS: [&str; 4] = ["Inbox", "Chat", "Board", "Workflows"];

type Update = Box<dyn FnOnce(&mut App)>;

pub trait Screen {
    /// Reads its listings.
    fn refresh(&mut self, link: &mut Link);
    fn draw(&mut self, frame: &mut Frame, area: Rect);
    /// Whether it takes every key, as text.
    fn is_typing(&self) -> bool;
    fn press(&mut self, event: &Event, link: &mut Link);
    fn keys(&self) -> &'static str;
}

/// A stream's rows, kept current until this is dropped.
pub struct Followed {
    pub stream: String,
    pub replica: Replica,
    abort: AbortHandle,
}

impl Drop for Followed {
    fn drop(&mut self) {
        self.abort.abort();
    }
}

/// The values of one type among a stream's rows.
macro_rules! rows {
    ($followed:expr, $variant:ident) => {
        $followed.replica.rows().values().filter_map(|row| match &row.value {
            Some(row::Value::$variant(value)) => Some(value),
            _ => None,
        })
    };
}
pub(crate) use rows;

/// What a screen reaches the gateway with.
pub struct Link {
    pub client: Client,
    /// Whatever is being answered, over any screen.
    pub answering: Option<Answering>,
    pub notice: String,
    is_away: bool,
    reads: FuturesUnordered<LocalBoxFuture<'static, Update>>,
    calls: FuturesUnordered<LocalBoxFuture<'static, Update>>,
    frames: SelectAll<BoxStream<'static, Result<SubscribeResponse>>>,
}

impl Link {
    /// One try, since the next refresh reads it again.
    pub fn read<T: 'static>(
        &mut self,
        work: impl AsyncFnOnce(Client) -> Result<T> + 'static,
        then: impl FnOnce(&mut App, T) + 'static,
    ) {
        let client = self.client.retrying_for(Duration::ZERO);
        let finish = |outcome: Result<T>| -> Update {
            Box::new(move |app| {
                app.link.is_away = outcome.as_ref().is_err_and(Error::is_transient);
                match outcome {
                    Ok(value) => then(app, value),
                    Err(error) if !error.is_transient() => app.link.notice = error.message,
                    Err(_) => {}
                }
            })
        };
        self.reads.push(async move { finish(work(client).await) }.boxed_local());
    }

    /// A read that nothing repeats. While it waits for the gateway, the listings go on and notice that.
    pub fn fetch<T: 'static>(
        &mut self,
        work: impl AsyncFnOnce(Client) -> Result<T> + 'static,
        then: impl FnOnce(&mut App, T) + 'static,
    ) {
        let client = self.client.retrying_for(Duration::MAX);
        let finish = |outcome: Result<T>| -> Update {
            Box::new(move |app| match outcome {
                Ok(value) => then(app, value),
                Err(error) => app.link.notice = error.message,
            })
        };
        self.calls.push(async move { finish(work(client).await) }.boxed_local());
    }

    /// A refusal is shown, and `then` gets the outcome too.
    pub fn send<T: 'static>(
        &mut self,
        work: impl AsyncFnOnce(Client) -> Result<T> + 'static,
        then: impl FnOnce(&mut App, Result<T>) + 'static,
    ) {
        let client = self.client.retrying_for(COMMANDS_RETRY_FOR);
        let finish = |outcome: Result<T>| -> Update {
            Box::new(move |app| {
                app.link.notice =
                    outcome.as_ref().err().map(|error| error.message.clone()).unwrap_or_default();
                then(app, outcome);
                app.refresh();
            })
        };
        self.calls.push(async move { finish(work(client).await) }.boxed_local());
    }

    pub fn command(&mut self, request: impl runstead_client::Call) {
        self.send(async move |client| client.call(request).await, |_, _| ());
    }

    pub fn follow(&mut self, stream: String) -> Followed {
        let (frames, abort) =
            futures::stream::abortable(self.client.retrying_for(Duration::MAX).follow(&stream));
        self.frames.push(frames.boxed());
        Followed { stream, replica: Replica::default(), abort }
    }
}

pub struct App {
    pub link: Link,
    pub inbox: InboxScreen,
    pub chat: ChatScreen,
    pub board: BoardScreen,
    pub workflows: WorkflowsScreen,
    tab: usize,
}

impl App {
    fn screen(&mut self) -> (&mut dyn Screen, &mut Link) {
        let screens: [&mut dyn Screen; 4] =
            [&mut self.inbox, &mut self.chat, &mut self.board, &mut self.workflows];
        (
            screens.into_iter().nth(self.tab % TABS.len()).expect("there is a screen for each tab"),
            &mut self.link,
        )
    }

    fn refresh(&mut self) {
        if self.tab != 0 {
            self.inbox.refresh(&mut self.link);
        }
        let (screen, link) = self.screen();
        screen.refresh(link);
    }

    fn take(&mut self, response: SubscribeResponse) -> Result<()> {
        let answering = self.link.answering.as_mut().and_then(Answering::followed);
        let all =
            [answering, self.chat.followed(), self.board.followed.as_mut(), self.workflows.followed.as_mut()];
        if let Some(followed) = all.into_iter().flatten().find(|followed| followed.stream == response.stream)
        {
            followed.replica.apply(response)?;
        }
        self.chat.catch_up(&mut self.link);
        self.link.answering.iter_mut().for_each(Answering::take_frame);
        Ok(())
    }

    /// Says whether to go on.
    fn press(&mut self, event: &Event) -> bool {
        let key = event.as_key_event().filter(|key| key.kind != KeyEventKind::Release);
        if key.is_none() && !event.is_paste() {
            return true;
        } else if key
            .is_some_and(|key| key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL)
        {
            return false;
        }
        self.link.notice.clear();
        if let Some(answering) = self.link.answering.take() {
            self.link.answering = answering.press(event, &mut self.link);
            return true;
        }
        self.tab = match (key.map(|key| key.code), self.screen().0.is_typing()) {
            (Some(KeyCode::Tab), _) => (self.tab + 1) % TABS.len(),
            (Some(KeyCode::BackTab), _) => (self.tab + TABS.len() - 1) % TABS.len(),
            (Some(KeyCode::Char(digit @ '1'..='4')), false) => digit as usize - '1' as usize,
            (Some(KeyCode::Char('q')), false) => return false,
            _ => {
                let (screen, link) = self.screen();
                screen.press(event, link);
                return true;
            }
        };
        self.refresh();
        true
    }

    fn draw(&mut self, frame: &mut Frame) {
        let [top, _, body, bottom] = Layout::vertical([
            Constraint::Length(1),
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(1),
        ])
        .areas(frame.area());
        let tab = |(index, name): (usize, &&str)| {
            let count = Some(self.inbox.count())
                .filter(|count| index == 0 && *count > 0)
                .map(|count| format!(" ({count})"));
            let label = format!(" {} {name}{} ", index + 1, count.unwrap_or_default());
            if index == self.tab { label.cyan().reversed().bold() } else { label.into() }
        };
        frame.render_widget(
            Line::from_iter([" Runstead  ".bold()].into_iter().chain(TABS.iter().enumerate().map(tab))),
            top,
        );
        let (screen, link) = self.screen();
        let keys = match &mut link.answering {
            Some(answering) => answering.draw(frame, body.inner(Margin::new(1, 0))),
            None => {
                screen.draw(frame, body.inner(Margin::new(1, 0)));
                screen.keys()
            }
        };
        let status = match (link.is_away, link.notice.as_str()) {
            (true, _) => " Reconnecting to the gateway… ".yellow().reversed(),
            (_, "") => format!(" {keys}").dim(),
            (_, notice) => format!(" {}", brief(notice, bottom.width.into())).red(),
        };
        frame.render_widget(status, bottom);
    }

    async fn run(&mut self, terminal: &mut DefaultTerminal) -> io::Result<()> {
        let (mut events, mut listings, mut frames) =
            (EventStream::new(), tokio::time::interval(LISTINGS_EVERY), tokio::time::interval(DRAW_EVERY));
        frames.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut is_stale = true;
        loop {
            tokio::select! {
                _ = frames.tick(), if is_stale => {
                    terminal.draw(|frame| self.draw(frame))?;
                    is_stale = false;
                    continue;
                }
                event = events.next() => {
                    if !event.transpose()?.is_some_and(|event| self.press(&event)) {
                        return Ok(());
                    }
                }
                _ = listings.tick() => {
                    if self.link.reads.is_empty() {
                        self.refresh();
                    }
                }
                Some(update) = self.link.reads.next() => update(self),
                Some(update) = self.link.calls.next() => update(self),
                Some(response) = self.link.frames.try_next().map(Result::transpose) => {
                    if let Err(error) = response.and_then(|response| self.take(response)) {
                        self.link.notice = error.message;
                    }
                }
            }
            is_stale = true;
        }
    }
}

/// Until the person leaves, or `stop` resolves.
pub async fn run(client: Client, board: String, stop: impl Future<Output = ()>) -> io::Result<()> {
    let (reads, calls, frames) = Default::default();
    let mut app = App {
        link: Link { client, answering: None, notice: String::new(), is_away: false, reads, calls, frames },
        inbox: InboxScreen::default(),
        chat: ChatScreen::default(),
        board: BoardScreen::new(board),
        workflows: WorkflowsScreen::default(),
        tab: 0,
    };
    let mut terminal = ratatui::try_init()?;
    drop(crossterm::execute!(io::stdout(), EnableBracketedPaste));
    let outcome = tokio::select! {
        outcome = app.run(&mut terminal) => outcome,
        () = stop => Ok(()),
    };
    drop(crossterm::execute!(io::stdout(), DisableBracketedPaste));
    ratatui::try_restore().and(outcome)
}
