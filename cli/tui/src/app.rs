//! The terminal UI's event loop. It takes keys, state frames, pushed listings and the results of calls, passes
//! them to the screens, and draws the current screen between a row of tabs and a status line.

use std::{io, time::Duration};

use crossterm::event::{
    DisableBracketedPaste, EnableBracketedPaste, Event, EventStream, KeyCode, KeyEventKind,
};
use futures::StreamExt;
use ratatui::{DefaultTerminal, prelude::*};
use runstead_client::{
    Client, Result,
    v1::{watch_listings_response::Page, *},
};
use tokio::time::{MissedTickBehavior, interval};

use crate::{
    answer::AnswerDialog, board::BoardScreen, chat::ChatScreen, context::AppContext, inbox::InboxScreen,
    listings, text::brief, widgets::control_key, workflows::WorkflowsScreen,
};

const WATCH_AGAIN_AFTER: Duration = Duration::from_secs(1);
const DRAW_INTERVAL: Duration = Duration::from_millis(30);

/// The content of one tab.
pub trait Screen {
    /// Starts following or reading whatever it now needs and lacks. It is called after every event while
    /// the screen is the current one, so a screen that is out of sight starts nothing.
    fn load(&mut self, _context: &mut AppContext) {}
    fn draw(&mut self, frame: &mut Frame, area: Rect);
    /// Whether a text field has the focus, so that digits and `q` are text and not shortcuts.
    fn is_typing(&self) -> bool;
    fn press(&mut self, event: &Event, context: &mut AppContext);
    /// The help for its keys, which the status line shows.
    fn key_help(&self) -> &'static str;
}

#[derive(Clone, Copy, PartialEq)]
enum Tab {
    Inbox,
    Chat,
    Board,
    Workflows,
}

impl Tab {
    const ALL: [Self; 4] = [Self::Inbox, Self::Chat, Self::Board, Self::Workflows];

    fn name(self) -> &'static str {
        match self {
            Self::Inbox => "Inbox",
            Self::Chat => "Chat",
            Self::Board => "Board",
            Self::Workflows => "Workflows",
        }
    }

    fn next(self) -> Self {
        Self::ALL[(self as usize + 1) % Self::ALL.len()]
    }

    fn previous(self) -> Self {
        Self::ALL[(self as usize + Self::ALL.len() - 1) % Self::ALL.len()]
    }
}

/// The state of the whole terminal UI.
pub struct App {
    pub context: AppContext,
    pub inbox: InboxScreen,
    pub chat: ChatScreen,
    pub board: BoardScreen,
    pub workflows: WorkflowsScreen,
    tab: Tab,
}

impl App {
    /// The current screen, borrowed together with the context that its methods take.
    fn screen(&mut self) -> (&mut dyn Screen, &mut AppContext) {
        let screen: &mut dyn Screen = match self.tab {
            Tab::Inbox => &mut self.inbox,
            Tab::Chat => &mut self.chat,
            Tab::Board => &mut self.board,
            Tab::Workflows => &mut self.workflows,
        };
        (screen, &mut self.context)
    }

    /// Passes a pushed page to the screen that shows its listing.
    fn take_listing(&mut self, response: WatchListingsResponse) {
        self.context.is_disconnected = false;
        match response.page {
            Some(Page::Inbox(page)) => self.inbox.take_listing(page, &mut self.context),
            Some(Page::Sessions(page)) => self.chat.take_listing(page),
            Some(Page::Boards(page)) => self.board.take_listing(page),
            Some(Page::Workflows(page)) => self.workflows.take_listing(page),
            // No other listing is asked for.
            _ => {}
        }
    }

    fn show_watch_error(&mut self, error: Error) {
        self.context.is_disconnected = error.is_transient();
        if !error.is_transient() {
            self.context.notice = error.message;
        }
    }

    /// Passes a subscription's response to whichever screen or dialog follows its stream.
    fn take_response(&mut self, response: SubscribeResponse) -> Result<()> {
        let followers = [
            self.context.dialog.as_mut().and_then(AnswerDialog::followed),
            self.chat.followed(),
            self.board.followed.as_mut(),
            self.workflows.followed.as_mut(),
        ];
        let followed = followers.into_iter().flatten().find(|followed| followed.stream == response.stream);
        if let Some(followed) = followed {
            followed.replica.apply(response)?;
        }
        self.chat.load_messages(&mut self.context);
        if let Some(dialog) = &mut self.context.dialog {
            dialog.take_frame();
        }
        Ok(())
    }

    /// Handles an event of the terminal. It returns `false` when the person quits.
    fn press(&mut self, event: &Event) -> bool {
        let key = event.as_key_event().filter(|key| key.kind != KeyEventKind::Release);
        if key.is_none() && !event.is_paste() {
            return true;
        }
        if control_key(event) == Some('c') {
            return false;
        }
        self.context.notice.clear();
        if let Some(dialog) = self.context.dialog.take() {
            self.context.dialog = dialog.press(event, &mut self.context);
            return true;
        }
        let is_typing = self.screen().0.is_typing();
        self.tab = match key.map(|key| key.code) {
            Some(KeyCode::Tab) => self.tab.next(),
            Some(KeyCode::BackTab) => self.tab.previous(),
            Some(KeyCode::Char(digit @ '1'..='4')) if !is_typing => Tab::ALL[digit as usize - '1' as usize],
            Some(KeyCode::Char('q')) if !is_typing => return false,
            _ => {
                let (screen, context) = self.screen();
                screen.press(event, context);
                return true;
            }
        };
        true
    }

    fn tab_bar(&self) -> Line<'static> {
        let mut spans = vec![" Runstead  ".bold()];
        for tab in Tab::ALL {
            let mut label = format!(" {} {} ", tab as usize + 1, tab.name());
            if tab == Tab::Inbox && self.inbox.count() > 0 {
                label += &format!("({}) ", self.inbox.count());
            }
            spans.push(if tab == self.tab { label.cyan().reversed().bold() } else { label.into() });
        }
        Line::from(spans)
    }

    fn draw(&mut self, frame: &mut Frame) {
        let [top, _, body, bottom] = Layout::vertical([
            Constraint::Length(1),
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(1),
        ])
        .areas(frame.area());
        frame.render_widget(self.tab_bar(), top);
        let body = body.inner(Margin::new(1, 0));
        let (screen, context) = self.screen();
        let key_help = match &mut context.dialog {
            Some(dialog) => {
                dialog.draw(frame, body);
                dialog.key_help()
            }
            None => {
                screen.draw(frame, body);
                screen.key_help()
            }
        };
        let status = if context.is_disconnected {
            " Reconnecting to the gateway… ".yellow().reversed()
        } else if context.notice.is_empty() {
            format!(" {key_help}").dim()
        } else {
            format!(" {}", brief(&context.notice, bottom.width.into())).red()
        };
        frame.render_widget(status, bottom);
    }

    async fn run(&mut self, terminal: &mut DefaultTerminal) -> io::Result<()> {
        let mut events = EventStream::new();
        let mut pages = listings::watch(&self.context.client, Duration::ZERO);
        let mut draw_timer = interval(DRAW_INTERVAL);
        draw_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut needs_drawing = true;
        loop {
            tokio::select! {
                _ = draw_timer.tick(), if needs_drawing => {
                    terminal.draw(|frame| self.draw(frame))?;
                    needs_drawing = false;
                    continue;
                }
                event = events.next() => {
                    let Some(event) = event.transpose()? else { return Ok(()) };
                    if !self.press(&event) {
                        return Ok(());
                    }
                }
                Some(response) = pages.next() => match response {
                    Ok(response) => self.take_listing(response),
                    Err(error) => {
                        self.show_watch_error(error);
                        pages = listings::watch(&self.context.client, WATCH_AGAIN_AFTER);
                    }
                },
                Some(update) = self.context.calls.next() => update(self),
                Some(response) = self.context.subscriptions.next() => {
                    if let Err(error) = response.and_then(|response| self.take_response(response)) {
                        self.context.notice = error.message;
                    }
                }
            }
            let (screen, context) = self.screen();
            screen.load(context);
            needs_drawing = true;
        }
    }
}

/// Runs the terminal UI until the person quits, or `stop` resolves.
pub async fn run(client: Client, board: String, stop: impl Future<Output = ()>) -> io::Result<()> {
    let mut app = App {
        context: AppContext::new(client),
        inbox: InboxScreen::default(),
        chat: ChatScreen::default(),
        board: BoardScreen::new(board),
        workflows: WorkflowsScreen::default(),
        tab: Tab::Inbox,
    };
    let mut terminal = ratatui::try_init()?;
    // Without bracketed paste, pasted text still arrives, as keys.
    crossterm::execute!(io::stdout(), EnableBracketedPaste).ok();
    let outcome = tokio::select! {
        outcome = app.run(&mut terminal) => outcome,
        () = stop => Ok(()),
    };
    // The rest of the terminal's state must be restored even if this fails.
    crossterm::execute!(io::stdout(), DisableBracketedPaste).ok();
    ratatui::try_restore().and(outcome)
}
