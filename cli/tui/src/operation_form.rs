//! The form in which a person answers a connection operation, which asks them to connect some MCP servers
//! or apps (its targets). It holds what they have typed, and turns their keys into actions. Both the
//! terminal UI and `runstead connect` use it, and `operation_view` draws it.

use std::{
    collections::BTreeMap,
    process::Stdio,
    time::{Duration, Instant},
};

use runstead_client::{Client, Result, v1::*};

use crate::operation_view;

/// A second press within this time counts as a repeat. It is longer than a keyboard waits before it repeats a
/// held key.
const REPEAT_WITHIN: Duration = Duration::from_millis(700);
const DRAFT_BYTES: usize = 16 * 1024;

/// What a key means to the form.
pub enum Key {
    Text(String),
    Backspace,
    Clear,
    Next,
    Previous,
    Enter,
    /// Leave the focused target unconnected.
    Skip,
    /// Go on without the targets that are not yet connected.
    Continue,
    /// Interrupt the whole operation.
    Cancel,
}

/// What a key asks the caller to do.
#[derive(PartialEq, Debug)]
pub enum Action {
    Answer(AnswerConnectionRequest),
    Interrupt,
    OpenLink(String),
    /// Finish a login with the address that the browser was redirected to.
    CompleteLogin(String),
}

impl Action {
    pub fn carry_out(
        self,
        client: &Client,
        connection: &Connection,
    ) -> impl Future<Output = Result<()>> + use<> {
        let client = client.clone();
        let connection_id = connection.id.clone();
        async move {
            match self {
                Self::Answer(request) => {
                    client.call(request).await?;
                }
                Self::Interrupt => {
                    client.call(InterruptConnectionRequest { connection_id, options: None }).await?;
                }
                Self::CompleteLogin(redirect_url) => {
                    client.call(CompleteLoginRequest { redirect_url }).await?;
                }
                Self::OpenLink(link) => open_link(link).await?,
            }
            Ok(())
        }
    }
}

async fn open_link(link: String) -> Result<()> {
    let opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let program = std::env::var_os("BROWSER").filter(|name| !name.is_empty()).unwrap_or(opener.into());
    let status = tokio::process::Command::new(program)
        .arg(link)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .status()
        .await;
    let cause = match status {
        Ok(status) if status.success() => return Ok(()),
        Ok(status) => status.to_string(),
        Err(error) => error.to_string(),
    };
    Err(Error::invalid(format!("No browser could be started here; copy the link into one ({cause})")))
}

/// A place that can have the focus.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// An index into the operation's targets.
    pub target: usize,
    /// An index into that target's fields, or `None` for the target itself.
    pub field: Option<usize>,
}

impl Position {
    pub fn of_field(target: usize, field: usize) -> Self {
        Self { target, field: Some(field) }
    }
}

/// A press of a key that answers, which is Enter or Skip.
#[derive(Clone, Copy)]
struct AnswerPress {
    time: Instant,
    /// The target that had the focus, or `None` for the press that opened the form.
    target: Option<usize>,
}

/// The operation's latest state, with what the person has typed and where the focus is.
pub struct OperationForm {
    pub connection: Connection,
    pub focus: Position,
    /// What has been typed. At a target itself, that is the pasted address that finishes a login.
    drafts: BTreeMap<Position, String>,
    /// An answer has been sent, and neither a newer state of the operation nor a refusal has followed it.
    is_locked: bool,
    /// The last key, if it was one that answers.
    last_answer: Option<AnswerPress>,
    pub notice: String,
}

impl OperationForm {
    /// `values` fills in fields by their names.
    pub fn new(connection: Connection, values: &BTreeMap<String, String>) -> Self {
        let mut drafts = BTreeMap::new();
        for (target_index, target) in connection.targets.iter().enumerate() {
            for (field_index, field) in target.fields.iter().enumerate() {
                if let Some(value) = values.get(&field.name) {
                    drafts.insert(Position::of_field(target_index, field_index), value.clone());
                }
            }
        }
        let mut form = Self {
            connection,
            focus: Position::default(),
            drafts,
            is_locked: false,
            last_answer: None,
            notice: String::new(),
        };
        form.correct_focus();
        form
    }

    /// Notes that Enter has just opened the form, so that a repeat of that key answers nothing.
    pub fn opened_by_key(self) -> Self {
        Self { last_answer: Some(AnswerPress { time: Instant::now(), target: None }), ..self }
    }

    pub fn draft(&self, position: Position) -> &str {
        self.drafts.get(&position).map_or("", String::as_str)
    }

    /// The places that can now have the focus, in order.
    fn focusable(&self) -> Vec<Position> {
        let mut positions = Vec::new();
        for (index, target) in self.connection.targets.iter().enumerate() {
            if target.takes_approval() && !target.fields.is_empty() {
                positions.extend((0..target.fields.len()).map(|field| Position::of_field(index, field)));
            } else if !target.is_resolved() {
                positions.push(Position { target: index, field: None });
            }
        }
        positions
    }

    /// Moves the focus off a place that can no longer have it. It stays with its target unless that has
    /// been connected or skipped.
    fn correct_focus(&mut self) {
        let positions = self.focusable();
        if !positions.contains(&self.focus) {
            let next = positions.iter().find(|position| position.target >= self.focus.target);
            self.focus = next.or(positions.first()).copied().unwrap_or_default();
        }
    }

    /// Takes a newer state of the operation. An older one is ignored, as is any after it has settled.
    pub fn take_frame(&mut self, connection: Connection) {
        if connection.seq > self.connection.seq && !self.connection.is_settled() {
            self.connection = connection;
            self.is_locked = false;
            self.notice.clear();
            self.correct_focus();
        }
    }

    /// Shows why an action failed, and lets the person answer again.
    pub fn take_refusal(&mut self, why: String) {
        self.is_locked = false;
        self.notice = why;
    }

    fn move_focus(&mut self, by: isize) {
        let positions = self.focusable();
        if let Some(index) = positions.iter().position(|position| *position == self.focus) {
            self.focus = positions[(index as isize + by).rem_euclid(positions.len() as isize) as usize];
        }
    }

    /// The action that sends this request for the form's operation. `None` while an earlier answer is still
    /// on its way.
    fn answer(&mut self, request: AnswerConnectionRequest) -> Option<Action> {
        if self.is_locked {
            return None;
        }
        self.is_locked = true;
        let connection_id = self.connection.id.clone();
        Some(Action::Answer(AnswerConnectionRequest { connection_id, ..request }))
    }

    /// Handles a key. Enter or Skip that is held down, or pressed twice, does nothing to a target that
    /// has only just got the focus, so that nobody approves a target that they have not seen.
    pub fn press_at(&mut self, key: Key, now: Instant) -> Option<Action> {
        let earlier = self.last_answer.take();
        if !matches!(key, Key::Enter | Key::Skip) {
            return self.press(key);
        }
        if let Some(earlier) = earlier
            && earlier.target != Some(self.focus.target)
            && now - earlier.time < REPEAT_WITHIN
        {
            self.last_answer = Some(AnswerPress { time: now, ..earlier });
            return None;
        }
        self.last_answer = Some(AnswerPress { time: now, target: Some(self.focus.target) });
        self.press(key)
    }

    fn press(&mut self, key: Key) -> Option<Action> {
        if self.connection.is_settled() {
            return None;
        }
        let target = self.connection.targets.get(self.focus.target)?.clone();
        let takes_pasted_address =
            operation_view::link(&target).is_some() && target.kind() == TargetKind::Mcp;
        let takes_text = self.focus.field.is_some() || takes_pasted_address;
        match key {
            Key::Text(text) if self.draft(self.focus).len() + text.len() > DRAFT_BYTES => {
                "A value has at most 16 KiB.".clone_into(&mut self.notice)
            }
            Key::Text(text) if takes_text => self.drafts.entry(self.focus).or_default().push_str(&text),
            Key::Text(_) => {}
            Key::Backspace => {
                if let Some(draft) = self.drafts.get_mut(&self.focus) {
                    draft.pop();
                }
            }
            Key::Clear => {
                self.drafts.remove(&self.focus);
            }
            Key::Next => self.move_focus(1),
            Key::Previous => self.move_focus(-1),
            Key::Enter => return self.enter(&target),
            Key::Skip => {
                let skip = TargetAnswer { name: target.name, skip: true, ..Default::default() };
                return self.answer(AnswerConnectionRequest { answers: vec![skip], ..Default::default() });
            }
            Key::Continue => {
                return self.answer(AnswerConnectionRequest { move_on: true, ..Default::default() });
            }
            Key::Cancel => return Some(Action::Interrupt),
        }
        None
    }

    /// Enter opens or finishes a login, goes to the next field, or on the last field approves the target.
    fn enter(&mut self, target: &Target) -> Option<Action> {
        if let Some(link) = operation_view::link(target) {
            return Some(match self.drafts.remove(&self.focus) {
                Some(pasted) if !pasted.trim().is_empty() => Action::CompleteLogin(pasted),
                _ => Action::OpenLink(link.to_owned()),
            });
        }
        if self.focus.field.is_some_and(|index| index + 1 < target.fields.len()) {
            self.move_focus(1);
            return None;
        }
        if !target.takes_approval() {
            return None;
        }
        let mut answer = TargetAnswer { name: target.name.clone(), ..Default::default() };
        let mut missing = Vec::new();
        for (index, field) in target.fields.iter().enumerate() {
            let draft = self.draft(Position::of_field(self.focus.target, index));
            if field.required && !field.is_set && field.default_value.is_empty() && draft.is_empty() {
                missing.push(index);
            }
            answer.values.insert(field.name.clone(), draft.to_owned());
        }
        // The answer is sent all the same, so that the gateway says what is missing.
        if let Some(first) = missing.first() {
            self.focus.field = Some(*first);
        }
        self.answer(AnswerConnectionRequest { answers: vec![answer], ..Default::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(seq: u64, state: TargetState, connect_url: &str) -> Connection {
        let fields = ["A", "B"].map(|name| SetupField { name: name.into(), ..Default::default() }).into();
        let target = Target {
            name: "one".into(),
            kind: TargetKind::Mcp.into(),
            state: state.into(),
            fields,
            attempt: (state != TargetState::Pending).into(),
            connect_url: connect_url.into(),
            ..Default::default()
        };
        Connection { seq, targets: vec![target], ..Default::default() }
    }

    fn pending() -> OperationForm {
        OperationForm::new(frame(1, TargetState::Pending, ""), &BTreeMap::new())
    }

    #[test]
    fn an_enter_that_is_repeated_does_not_approve_the_operation_that_it_opened() {
        let mut connection = frame(1, TargetState::Pending, "");
        connection.targets[0].fields.clear();
        let mut form = OperationForm::new(connection, &BTreeMap::new()).opened_by_key();
        let opened_at = Instant::now();
        let mut press_after = |ms| form.press_at(Key::Enter, opened_at + Duration::from_millis(ms)).is_some();
        assert_eq!([0, 500, 1000, 2000].map(&mut press_after), [false, false, false, true]);
    }

    #[test]
    fn a_frame_that_is_not_newer_is_ignored_and_nothing_reopens_a_settled_operation() {
        let mut form = pending();
        form.take_frame(frame(1, TargetState::Failed, ""));
        assert_eq!(form.connection, frame(1, TargetState::Pending, ""));
        form.take_frame(Connection {
            status: ConnectionStatus::Settled.into(),
            ..frame(2, TargetState::NotConnected, "")
        });
        form.take_frame(frame(3, TargetState::Pending, ""));
        assert_eq!(form.connection.seq, 2);
        assert_eq!(form.press(Key::Skip), None);
    }

    #[test]
    fn drafts_and_focus_outlast_frames_and_only_enter_opens_a_web_link() {
        let mut form = pending();
        assert_eq!(
            [Key::Text("a".into()), Key::Enter, Key::Text("b".into())].map(|key| form.press(key)),
            [None, None, None]
        );
        form.take_frame(frame(2, TargetState::Pending, ""));
        assert_eq!(form.focus, Position::of_field(0, 1));
        form.take_frame(frame(3, TargetState::Initiated, "file:///etc/passwd"));
        assert_eq!(form.press(Key::Enter), None);
        form.take_frame(frame(4, TargetState::Initiated, "https://issuer.test/"));
        assert_eq!(form.press(Key::Enter), Some(Action::OpenLink("https://issuer.test/".into())));
        form.take_frame(frame(5, TargetState::Failed, ""));
        assert_eq!([form.draft(Position::of_field(0, 0)), form.draft(Position::of_field(0, 1))], ["a", "b"]);
    }

    #[test]
    fn consent_is_sent_once_until_a_newer_frame_or_a_refusal() {
        let mut form = pending();
        form.press(Key::Next);
        let sent = |form: &mut OperationForm| [(); 2].map(|()| form.press(Key::Enter).is_some());
        assert_eq!(sent(&mut form), [true, false]);
        form.take_refusal("no".into());
        assert_eq!(sent(&mut form), [true, false]);
        form.take_frame(frame(1, TargetState::Pending, ""));
        assert_eq!(sent(&mut form), [false, false]);
        form.take_frame(frame(2, TargetState::Pending, ""));
        assert_eq!(sent(&mut form), [true, false]);
    }
}
