//! What a person has typed into a card, and what their keys mean.

use std::{
    collections::BTreeMap,
    process::Stdio,
    time::{Duration, Instant},
};

use runstead_client::{Client, Result, v1::*};

use crate::card_view as view;

/// Longer than a keyboard waits before it repeats a held key.
const REPEAT_WITHIN: Duration = Duration::from_millis(700);
const DRAFT_BYTES: usize = 16 * 1024;

pub enum Key {
    Text(String),
    Backspace,
    Clear,
    Next,
    Previous,
    Enter,
    Skip,
    Continue,
    Cancel,
}

#[derive(PartialEq, Debug)]
pub enum Deed {
    Answer(AnswerConnectionRequest),
    Interrupt,
    OpenLink(String),
    CompleteLogin(String),
}

impl Deed {
    pub fn carry_out(
        self,
        client: &Client,
        connection: &Connection,
    ) -> impl Future<Output = Result<()>> + use<> {
        let (client, connection_id) = (client.clone(), connection.id.clone());
        async move {
            match self {
                Self::Answer(request) => client.call(request).await.map(drop),
                Self::Interrupt => {
                    client.call(InterruptConnectionRequest { connection_id, options: None }).await.map(drop)
                }
                Self::CompleteLogin(redirect_url) => {
                    client.call(CompleteLoginRequest { redirect_url }).await.map(drop)
                }
                Self::OpenLink(link) => open_link(link).await,
            }
        }
    }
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
    status
        .ok()
        .filter(|status| status.success())
        .map(drop)
        .ok_or_else(|| Error::invalid("No browser could be started here; copy the link into one"))
}

/// A place for the focus: a target, and one of its fields or the row itself.
type Spot = (usize, Option<usize>);

pub struct Card {
    pub connection: Connection,
    pub focus: Spot,
    /// A row's own draft is a pasted redirect.
    drafts: BTreeMap<Spot, String>,
    /// An answer has been sent, and no frame has followed it.
    is_locked: bool,
    /// When the last key was one that answers, and on which row. That is `None` if it opened the card.
    last_answer: Option<(Instant, Option<usize>)>,
    pub notice: String,
}

impl Card {
    pub fn new(connection: Connection, values: &BTreeMap<String, String>) -> Self {
        let mut drafts = BTreeMap::new();
        for (row, target) in connection.targets.iter().enumerate() {
            drafts.extend(
                target.fields.iter().enumerate().filter_map(|(index, field)| {
                    Some(((row, Some(index)), values.get(&field.name)?.clone()))
                }),
            );
        }
        let mut card = Self {
            connection,
            focus: (0, None),
            drafts,
            is_locked: false,
            last_answer: None,
            notice: String::new(),
        };
        card.settle_focus();
        card
    }

    pub fn draft(&self, spot: Spot) -> &str {
        self.drafts.get(&spot).map_or("", String::as_str)
    }

    fn spots(&self) -> Vec<Spot> {
        let of_target = |(row, target): (usize, &Target)| match target.fields.len() {
            count if count > 0 && target.takes_approval() => {
                (0..count).map(|index| (row, Some(index))).collect()
            }
            _ => Vec::from_iter((!target.is_resolved()).then_some((row, None))),
        };
        self.connection.targets.iter().enumerate().flat_map(of_target).collect()
    }

    /// The focus leaves a target only when that is resolved.
    fn settle_focus(&mut self) {
        let spots = self.spots();
        if !spots.contains(&self.focus) {
            self.focus = spots
                .iter()
                .find(|spot| spot.0 >= self.focus.0)
                .or(spots.first())
                .copied()
                .unwrap_or_default();
        }
    }

    pub fn take_frame(&mut self, connection: Connection) {
        if connection.seq > self.connection.seq && !self.connection.is_settled() {
            (self.connection, self.is_locked) = (connection, false);
            self.notice.clear();
            self.settle_focus();
        }
    }

    pub fn take_refusal(&mut self, why: String) {
        (self.is_locked, self.notice) = (false, why);
    }

    fn step(&mut self, by: isize) {
        let spots = self.spots();
        if let Some(index) = spots.iter().position(|spot| *spot == self.focus) {
            self.focus = spots[(index as isize + by).rem_euclid(spots.len() as isize) as usize];
        }
    }

    fn send(&mut self, answers: Vec<TargetAnswer>, move_on: bool) -> Option<Deed> {
        let request = AnswerConnectionRequest {
            connection_id: self.connection.id.clone(),
            options: None,
            answers,
            move_on,
        };
        (!std::mem::replace(&mut self.is_locked, true)).then_some(Deed::Answer(request))
    }

    pub fn opened_by_key(self) -> Self {
        Self { last_answer: Some((Instant::now(), None)), ..self }
    }

    /// One gesture answers one thing. So a key that is held, or pressed twice, does nothing to a row that
    /// has only just come under the focus.
    pub fn press_at(&mut self, key: Key, now: Instant) -> Option<Deed> {
        let earlier = self.last_answer.take();
        if !matches!(key, Key::Enter | Key::Skip) {
            return self.press(key);
        }
        if let Some((time, row)) = earlier
            && row != Some(self.focus.0)
            && now - time < REPEAT_WITHIN
        {
            self.last_answer = Some((now, row));
            return None;
        }
        self.last_answer = Some((now, Some(self.focus.0)));
        self.press(key)
    }

    fn press(&mut self, key: Key) -> Option<Deed> {
        let target =
            self.connection.targets.get(self.focus.0).filter(|_| !self.connection.is_settled())?.clone();
        let takes_text =
            self.focus.1.is_some() || (view::link(&target).is_some() && target.kind() == TargetKind::Mcp);
        match key {
            Key::Text(text) if self.draft(self.focus).len() + text.len() > DRAFT_BYTES => {
                "A value has at most 16 KiB.".clone_into(&mut self.notice)
            }
            Key::Text(text) if takes_text => self.drafts.entry(self.focus).or_default().push_str(&text),
            Key::Text(_) => {}
            Key::Backspace => drop(self.drafts.get_mut(&self.focus).and_then(String::pop)),
            Key::Clear => drop(self.drafts.remove(&self.focus)),
            Key::Next => self.step(1),
            Key::Previous => self.step(-1),
            Key::Enter => return self.enter(&target),
            Key::Skip => {
                return self
                    .send(vec![TargetAnswer { name: target.name, skip: true, ..Default::default() }], false);
            }
            Key::Continue => return self.send(Vec::new(), true),
            Key::Cancel => return Some(Deed::Interrupt),
        }
        None
    }

    fn enter(&mut self, target: &Target) -> Option<Deed> {
        if let Some(link) = view::link(target) {
            let pasted = self.drafts.remove(&self.focus).filter(|text| !text.trim().is_empty());
            return Some(pasted.map_or_else(|| Deed::OpenLink(link.to_owned()), Deed::CompleteLogin));
        }
        if self.focus.1.is_some_and(|index| index + 1 < target.fields.len()) {
            self.step(1);
            return None;
        }
        let value = |(index, field): (usize, &SetupField)| {
            (field.name.clone(), self.draft((self.focus.0, Some(index))).to_owned())
        };
        let answer = TargetAnswer {
            name: target.name.clone(),
            skip: false,
            values: target.fields.iter().enumerate().map(value).collect(),
        };
        let lacks = |(index, field): &(usize, &SetupField)| {
            field.required
                && !field.is_set
                && field.default_value.is_empty()
                && self.draft((self.focus.0, Some(*index))).is_empty()
        };
        if let Some((index, _)) =
            target.fields.iter().enumerate().find(lacks).filter(|_| target.takes_approval())
        {
            self.focus.1 = Some(index);
        }
        target.takes_approval().then(|| self.send(vec![answer], false))?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(seq: u64, state: TargetState, connect_url: &str) -> Connection {
        let fields = ["A", "B"].map(|name| SetupField { name: name.into(), ..Default::default() }).into();
        let (attempt, connect_url) = ((state != TargetState::Pending).into(), connect_url.into());
        let target = Target {
            name: "one".into(),
            kind: TargetKind::Mcp.into(),
            state: state.into(),
            fields,
            attempt,
            connect_url,
            ..Default::default()
        };
        Connection { seq, targets: vec![target], ..Default::default() }
    }

    fn pending() -> Card {
        Card::new(frame(1, TargetState::Pending, ""), &BTreeMap::new())
    }

    #[test]
    fn an_enter_that_is_repeated_does_not_approve_the_card_that_it_opened() {
        let mut connection = frame(1, TargetState::Pending, "");
        connection.targets[0].fields.clear();
        let mut card = Card::new(connection, &BTreeMap::new()).opened_by_key();
        let opened_at = Instant::now();
        let mut press_after = |ms| card.press_at(Key::Enter, opened_at + Duration::from_millis(ms)).is_some();
        assert_eq!([0, 500, 1000, 2000].map(&mut press_after), [false, false, false, true]);
    }

    #[test]
    fn invariant_06_a_frame_that_is_not_newer_is_ignored_and_nothing_reopens_a_settled_card() {
        let mut card = pending();
        card.take_frame(frame(1, TargetState::Failed, ""));
        assert_eq!(card.connection, frame(1, TargetState::Pending, ""));
        card.take_frame(Connection {
            status: ConnectionStatus::Settled.into(),
            ..frame(2, TargetState::NotConnected, "")
        });
        card.take_frame(frame(3, TargetState::Pending, ""));
        assert_eq!((card.connection.seq, card.press(Key::Skip)), (2, None));
    }

    #[test]
    fn invariant_36_drafts_and_focus_outlast_frames_and_only_enter_opens_a_web_link() {
        let mut card = pending();
        assert_eq!(
            [Key::Text("a".into()), Key::Enter, Key::Text("b".into())].map(|key| card.press(key)),
            [None, None, None]
        );
        card.take_frame(frame(2, TargetState::Pending, ""));
        assert_eq!(card.focus, (0, Some(1)));
        card.take_frame(frame(3, TargetState::Initiated, "file:///etc/passwd"));
        assert_eq!(card.press(Key::Enter), None);
        card.take_frame(frame(4, TargetState::Initiated, "https://issuer.test/"));
        assert_eq!(card.press(Key::Enter), Some(Deed::OpenLink("https://issuer.test/".into())));
        card.take_frame(frame(5, TargetState::Failed, ""));
        assert_eq!([card.draft((0, Some(0))), card.draft((0, Some(1)))], ["a", "b"]);
    }

    #[test]
    fn invariant_37_consent_is_sent_once_until_a_newer_frame_or_a_refusal() {
        let mut card = pending();
        card.press(Key::Next);
        let sent = |card: &mut Card| [(); 2].map(|()| card.press(Key::Enter).is_some());
        assert_eq!(sent(&mut card), [true, false]);
        card.take_refusal("no".into());
        assert_eq!(sent(&mut card), [true, false]);
        card.take_frame(frame(1, TargetState::Pending, ""));
        assert_eq!(sent(&mut card), [false, false]);
        card.take_frame(frame(2, TargetState::Pending, ""));
        assert_eq!(sent(&mut card), [true, false]);
    }
}
