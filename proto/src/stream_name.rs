//! The names of streams, and the kinds of actor that they belong to.

use std::{fmt, str::FromStr, sync::Arc};

use crate::{Result, home_board, limits::ID_BYTES, v1::Error};

const BOARD_ID_BYTES: usize = 64;
const SETTINGS_ID: &str = "main";

/// What a stream is about. Each kind has its own rules and its own type of state.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Debug)]
pub enum StreamKind {
    Session,
    Board,
    Workflow,
    Schedule,
    Connection,
    Server,
    Settings,
}

impl StreamKind {
    pub const ALL: [Self; 7] = [
        Self::Session,
        Self::Board,
        Self::Workflow,
        Self::Schedule,
        Self::Connection,
        Self::Server,
        Self::Settings,
    ];

    /// What its streams' names have before the slash.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Session => "session",
            Self::Board => "board",
            Self::Workflow => "workflow",
            Self::Schedule => "schedule",
            Self::Connection => "connection",
            Self::Server => "server",
            Self::Settings => "settings",
        }
    }
}

impl fmt::Display for StreamKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// A well-formed `KIND/ID`. Cheap to clone.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Debug)]
pub struct StreamName {
    text: Arc<str>,
    kind: StreamKind,
}

impl StreamName {
    pub fn session(id: &str) -> Result<Self> {
        Self::new(StreamKind::Session, id)
    }

    pub fn board(id: &str) -> Result<Self> {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let home = home_board(id);
        if home.len() <= BOARD_ID_BYTES
            && home.starts_with(is_plain)
            && home.chars().all(|c| is_plain(c) || "-_".contains(c))
        {
            return Self::new(StreamKind::Board, id);
        }
        let message = format!(
            "{id:?} cannot name a board; use up to {BOARD_ID_BYTES} lower-case letters, digits, - and _, \
             beginning with a letter or digit"
        );
        Err(Error::invalid(message).with_value(id))
    }

    pub fn workflow(id: &str) -> Result<Self> {
        Self::new(StreamKind::Workflow, id)
    }

    pub fn schedule(id: &str) -> Result<Self> {
        Self::new(StreamKind::Schedule, id)
    }

    pub fn connection(id: &str) -> Result<Self> {
        Self::new(StreamKind::Connection, id)
    }

    /// The stream of a profile's MCP server. No profile's name has a dot, so the id is unambiguous.
    pub fn server(profile: &str, name: &str) -> Result<Self> {
        Self::new(StreamKind::Server, &format!("{profile}.{name}"))
    }

    pub fn settings() -> Self {
        let kind = StreamKind::Settings;
        Self { text: format!("{kind}/{SETTINGS_ID}").into(), kind }
    }

    fn new(kind: StreamKind, id: &str) -> Result<Self> {
        if id.is_empty() {
            return Err(Error::invalid(format!("the {kind} id is empty")));
        }
        if id.len() > ID_BYTES {
            return Err(Error::too_large(&format!("the {kind} id"), id.len(), ID_BYTES));
        }
        if id.chars().any(char::is_control) {
            return Err(
                Error::invalid(format!("the {kind} id {id:?} has a control character")).with_value(id)
            );
        }
        Ok(Self { text: [kind.as_str(), "/", id].concat().into(), kind })
    }

    pub fn kind(&self) -> StreamKind {
        self.kind
    }

    pub fn id(&self) -> &str {
        &self.text[self.kind.as_str().len() + 1..]
    }

    pub fn is_session(&self) -> bool {
        self.kind == StreamKind::Session
    }

    pub fn is_board(&self) -> bool {
        self.kind == StreamKind::Board
    }

    pub fn is_workflow(&self) -> bool {
        self.kind == StreamKind::Workflow
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl FromStr for StreamName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unknown = || {
            let message = format!(
                "{text:?} is not a stream; write session/ID, board/ID, workflow/ID, schedule/ID, connection/ID, \
                 server/PROFILE.NAME or settings/main"
            );
            Error::invalid(message).with_value(text)
        };
        let (word, id) = text.split_once('/').ok_or_else(unknown)?;
        let kind = StreamKind::ALL.into_iter().find(|kind| kind.as_str() == word).ok_or_else(unknown)?;
        match kind {
            StreamKind::Board => Self::board(id),
            StreamKind::Settings if id != SETTINGS_ID => Err(unknown()),
            _ => Self::new(kind, id),
        }
    }
}

impl From<&StreamName> for Arc<str> {
    fn from(name: &StreamName) -> Self {
        name.text.clone()
    }
}

impl fmt::Display for StreamName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}
