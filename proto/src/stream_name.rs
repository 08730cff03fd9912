use std::{fmt, str::FromStr, sync::Arc};

use crate::{Result, home_board, limits::ID_BYTES, v1::Error};

const BOARD: &str = "board";
const BOARD_ID_BYTES: usize = 64;
const CONNECTION: &str = "connection";
const SERVER: &str = "server";
const SCHEDULE: &str = "schedule";
const WORKFLOW: &str = "workflow";
const SESSION: &str = "session";
const SETTINGS: &str = "settings";

/// A well-formed `KIND/ID`. Cheap to clone.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Debug)]
pub struct StreamName(Arc<str>);

impl StreamName {
    pub fn session(id: &str) -> Result<Self> {
        Self::new(SESSION, id)
    }

    pub fn board(id: &str) -> Result<Self> {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let home = home_board(id);
        if home.len() <= BOARD_ID_BYTES
            && home.starts_with(is_plain)
            && home.chars().all(|c| is_plain(c) || "-_".contains(c))
        {
            return Self::new(BOARD, id);
        }
        let message = format!(
            "{id:?} cannot name a board; use up to {BOARD_ID_BYTES} lower-case letters, digits, - and _, \
             beginning with a letter or digit"
        );
        Err(Error::invalid(message).with_value(id))
    }

    pub fn workflow(id: &str) -> Result<Self> {
        Self::new(WORKFLOW, id)
    }

    pub fn schedule(id: &str) -> Result<Self> {
        Self::new(SCHEDULE, id)
    }

    pub fn connection(id: &str) -> Result<Self> {
        Self::new(CONNECTION, id)
    }

    /// No profile's name has a dot.
    pub fn server(profile: &str, name: &str) -> Result<Self> {
        Self::new(SERVER, &format!("{profile}.{name}"))
    }

    pub fn settings() -> Self {
        Self(format!("{SETTINGS}/main").into())
    }

    pub fn new(kind: &str, id: &str) -> Result<Self> {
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
        Ok(Self([kind, "/", id].concat().into()))
    }

    pub fn kind(&self) -> &str {
        self.0.split_once('/').map_or("", |(kind, _)| kind)
    }

    pub fn id(&self) -> &str {
        self.0.split_once('/').map_or("", |(_, id)| id)
    }

    pub fn is_session(&self) -> bool {
        self.kind() == SESSION
    }

    pub fn is_board(&self) -> bool {
        self.kind() == BOARD
    }

    pub fn is_workflow(&self) -> bool {
        self.kind() == WORKFLOW
    }

    pub fn is_schedule(&self) -> bool {
        self.kind() == SCHEDULE
    }

    pub fn is_connection(&self) -> bool {
        self.kind() == CONNECTION
    }

    pub fn is_server(&self) -> bool {
        self.kind() == SERVER
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for StreamName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once('/') {
            Some((kind @ (SESSION | WORKFLOW | SCHEDULE | CONNECTION | SERVER), id) | (kind @ SETTINGS, id @ "main")) => Self::new(kind, id),
            Some((BOARD, id)) => Self::board(id),
            _ => Err(Error::invalid(format!(
                "{text:?} is not a stream; write session/ID, board/ID, workflow/ID, schedule/ID, connection/ID, server/PROFILE.NAME or settings/main"
            ))
            .with_value(text)),
        }
    }
}

impl From<&StreamName> for Arc<str> {
    fn from(name: &StreamName) -> Self {
        name.0.clone()
    }
}

impl fmt::Display for StreamName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
