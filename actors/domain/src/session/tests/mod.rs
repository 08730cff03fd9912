//! The fixture that the session's tests share, and tests of messages, titles, todos and tokens.

mod agent;
mod history;
mod prompts;
mod turns;

use prost::Message as _;
use runstead_proto::v1::*;

use super::{Command, SessionState};
use crate::{Caller, Changes, Context, Found, Kind, Stamp, settings, settings::Settings};

/// A session, with a stand-in for the engine that stores its cold rows and its messages.
struct Fixture {
    state: SessionState,
    settings: Settings,
    found: Found,
    caller: Caller,
    now: i64,
    seq: u64,
    messages: Vec<Message>,
}

fn apply<K: Kind<Settings = crate::settings::Settings>>(
    state: &mut K,
    command: K::Command,
    fixture: &Fixture,
) -> Result<(crate::Decision, Changes), Error> {
    let stream = runstead_proto::StreamName::session("s").unwrap();
    let Fixture { caller, settings, found, now, .. } = fixture;
    state.admit(&stream, caller, Some(&command))?;
    let decision = state.decide(
        command,
        &Context {
            stream: &stream,
            seq: fixture.seq,
            now: *now,
            caller,
            settings,
            entropy: fixture.seq,
            found,
        },
    )?;
    let mut changes = Changes::default();
    for (event, seq) in decision.events.iter().zip(fixture.seq + 1..) {
        state.check(&stream, event).unwrap();
        state.apply(event, &Stamp { seq, time: *now, author: &caller.author }, &mut changes);
    }
    assert!(K::from_rows(state.rows()) == *state, "the rows are the whole state");
    Ok((decision, changes))
}

fn caller(holder: Holder) -> Caller {
    Caller::of(&Token {
        name: "tester".into(),
        holder: holder.into(),
        tier: Tier::Owner.into(),
        ..Token::default()
    })
}

impl Fixture {
    fn new() -> Self {
        let mut fixture = Self {
            state: SessionState::default(),
            settings: Settings::default(),
            found: Found::default(),
            caller: caller(Holder::Person),
            now: 1,
            seq: 0,
            messages: Vec::new(),
        };
        fixture.configure(settings::Command::InstallOwner { secret_sha256: String::new() }).unwrap();
        fixture.run::<()>(Command::Create(CreateSessionRequest::default(), None)).unwrap();
        fixture
    }

    fn with_messages(count: usize) -> Self {
        let mut fixture = Self::new();
        for number in 1..=count {
            fixture.append("user", &number.to_string(), 0).unwrap();
        }
        fixture
    }

    fn configure(&mut self, command: settings::Command) -> Result<(), Reason> {
        let mut settings = self.settings.clone();
        apply(&mut settings, command, self).map_err(|error| error.reason())?;
        self.settings = settings;
        Ok(())
    }

    fn run<R: prost::Message + Default>(&mut self, command: Command) -> Result<R, Reason> {
        let mut state = self.state.clone();
        let (decision, changes) = apply(&mut state, command, self).map_err(|error| error.reason())?;
        self.state = state;
        self.seq += decision.events.len() as u64;
        self.found.rows.extend(changes.keyed.into_iter().filter_map(|(key, value)| Some((key, value?))));
        for event in decision.events {
            assert!(event.encoded_len() < runstead_proto::limits::FRAME_BYTES / 2);
            self.messages.extend(Record { event: Some(event), ..Record::default() }.into_message());
        }
        Ok(R::decode(decision.reply).unwrap())
    }

    fn send(&mut self, message: Message, epoch: u64) -> Result<AppendMessageResponse, Reason> {
        self.run(Command::AppendMessage(AppendMessageRequest {
            message: Some(message),
            epoch,
            ..Default::default()
        }))
    }

    fn append(&mut self, role: &str, text: &str, epoch: u64) -> Result<AppendMessageResponse, Reason> {
        self.send(Message::from_text(role, text), epoch)
    }

    fn begin_turn(&mut self, take_over_epoch: u64) -> Result<u64, Reason> {
        let begun = self.run::<BeginTurnResponse>(Command::BeginTurn(BeginTurnRequest {
            take_over_epoch,
            ..Default::default()
        }));
        begun.map(|response| response.epoch)
    }

    /// What the model sees.
    fn view(&self) -> Vec<String> {
        let active = self.state.view().active();
        active
            .spans()
            .iter()
            .flat_map(|span| span.first..=span.last)
            .map(|id| self.messages[id as usize - 1].text())
            .collect()
    }

    fn set_todos(&mut self, todos: &[(&str, &str, Option<&str>)], merge: bool) -> Result<u64, Reason> {
        let todo = |(id, content, parent): &(&str, &str, Option<&str>)| Todo {
            id: (*id).into(),
            content: (*content).into(),
            parent_id: parent.map(Into::into),
            status: 0,
        };
        let request =
            SetTodosRequest { todos: todos.iter().map(todo).collect(), merge, ..Default::default() };
        self.run::<SetTodosResponse>(Command::SetTodos(request)).map(|response| response.revision)
    }
}

#[test]
fn an_ended_session_takes_no_message_and_keeps_its_first_reason() {
    let mut fixture = Fixture::new();
    for reason in ["first", "second"] {
        fixture
            .run::<()>(Command::EndSession(EndSessionRequest { reason: reason.into(), ..Default::default() }))
            .unwrap();
    }
    assert_eq!(fixture.state.session().end_reason, "first");
    assert_eq!(
        (fixture.append("user", "late", 0), fixture.begin_turn(0)),
        (Err(Reason::SessionEnded), Err(Reason::SessionEnded))
    );
}

#[test]
fn a_repeated_key_is_stored_once_even_while_queued() {
    let mut fixture = Fixture::new();
    let keyed = |key: &str| Message { key: key.into(), ..Message::from_text("user", "hi") };
    fixture.send(keyed("a"), 0).unwrap();
    fixture.begin_turn(0).unwrap();
    fixture.send(keyed("b"), 0).unwrap();
    let stored = fixture.send(keyed("a"), 0).unwrap();
    let queued = fixture.send(keyed("b"), 0).unwrap();
    assert!(stored.duplicate && stored.message_id == 1 && queued.duplicate && queued.queued);
    assert_eq!((fixture.messages.len(), fixture.state.inputs.len()), (1, 1));
}

#[test]
fn titles_are_cleaned_limited_and_numbered() {
    let mut fixture = Fixture::new();
    let mut title = |title: &str, only_if_blank| {
        let request = SetTitleRequest { title: title.into(), only_if_blank, ..Default::default() };
        fixture.run::<SetTitleResponse>(Command::SetTitle(request)).map(|response| response.title)
    };
    assert_eq!(title(" a\u{1b}\u{202E}b \n c ", true), Ok("ab c".into()));
    assert_eq!(title("generated", true), Ok("ab c".into()));
    assert_eq!(title(&"é".repeat(101), false), Err(Reason::TooLarge));
    assert_eq!(super::successor_title("Plan #2", &["Plan #3"]), "Plan #4");
    assert_eq!(super::successor_title(&"x".repeat(100), &[]), "x".repeat(97) + " #2");
}

#[test]
fn large_fields_become_blobs_until_the_message_fits_a_record() {
    let mut fixture = Fixture::new();
    let text = |size: usize| Part::new(PartKind::Text, "x".repeat(size));
    fixture
        .send(
            Message { role: "tool".into(), parts: vec![text(65_536), text(65_537)], ..Default::default() },
            0,
        )
        .unwrap();
    assert_eq!(
        fixture.messages[0].parts.iter().map(|part| part.blob.is_some()).collect::<Vec<_>>(),
        [false, true]
    );
    fixture
        .send(Message { role: "tool".into(), parts: vec![text(60_000); 40], ..Default::default() }, 0)
        .unwrap();
    assert_eq!(fixture.messages[1].blobs().count(), 36);
    let unknown = Part {
        blob: Some(BlobRef { sha256: "0".repeat(64), size_bytes: 1, ..Default::default() }),
        ..text(0)
    };
    assert_eq!(
        fixture.send(Message { role: "tool".into(), parts: vec![unknown], ..Default::default() }, 0),
        Err(Reason::NotFound)
    );
}

#[test]
fn usage_adds_up_and_must_be_a_real_amount() {
    let mut fixture = Fixture::new();
    let costing = |cost_usd| Message {
        usage: Some(Usage { input_tokens: u64::MAX, cost_usd, ..Default::default() }),
        ..Message::from_text("assistant", "")
    };
    fixture.send(costing(0.25), 0).and(fixture.send(costing(0.5), 0)).unwrap();
    assert_eq!(fixture.state.totals.usage, costing(0.75).usage);
    assert_eq!(
        [-1.0, f64::NAN].map(|cost| fixture.send(costing(cost), 0).err()),
        [Some(Reason::InvalidArgument); 2]
    );
}

#[test]
fn todos_replace_merge_nest_and_count_only_real_changes() {
    let mut fixture = Fixture::new();
    let list = [("a", "old", None), ("b", "child", Some("a")), ("a", "new", None), ("c", "lost", Some("z"))];
    assert_eq!((fixture.set_todos(&list, false), fixture.set_todos(&list, false)), (Ok(1), Ok(1)));
    assert_eq!(fixture.set_todos(&[("a", "", Some("b")), ("d", "last", Some("d"))], true), Ok(2));
    let todos = fixture.state.todo_order.ids.iter().map(|id| &fixture.state.todos[id]);
    let shown: Vec<_> =
        todos.map(|todo| (todo.content.as_str(), todo.parent_id.as_deref(), todo.status())).collect();
    let pending = TodoStatus::Pending;
    assert_eq!(
        shown,
        [
            ("new", None, pending),
            ("child", Some("a"), pending),
            ("lost", None, pending),
            ("last", None, pending)
        ]
    );
    assert_eq!(fixture.set_todos(&[("e", "", None)], true), Err(Reason::InvalidArgument));
    assert_eq!((fixture.set_todos(&[], false), fixture.state.todos.len()), (Ok(3), 0));
}

#[test]
fn a_token_gets_no_more_than_its_maker_has_or_its_limit_allows() {
    let mut fixture = Fixture::new();
    let create = |holder: Holder, tier: Tier, profiles: &[&str]| {
        let profiles = profiles.iter().map(|name| (*name).into()).collect();
        let token = Token {
            name: "new".into(),
            holder: holder.into(),
            tier: tier.into(),
            profiles,
            secret_sha256: "a".repeat(64),
            ..Default::default()
        };
        settings::Command::CreateToken(CreateTokenRequest { token: Some(token), options: None })
    };
    assert_eq!(
        fixture.configure(create(Holder::Person, Tier::Owner, &["default"])),
        Err(Reason::InvalidArgument)
    );
    assert_eq!(fixture.configure(create(Holder::Person, Tier::Read, &["absent"])), Err(Reason::NotFound));
    assert_eq!(fixture.configure(create(Holder::System, Tier::Read, &[])), Err(Reason::InvalidArgument));
    let permissions = vec![Permission::ManageTokens.into()];
    fixture.caller = Caller::of(&Token {
        holder: Holder::Agent.into(),
        tier: Tier::Read.into(),
        permissions,
        ..Default::default()
    });
    assert_eq!(fixture.configure(create(Holder::Agent, Tier::Operate, &[])), Err(Reason::PermissionDenied));
    assert_eq!(fixture.configure(create(Holder::Person, Tier::Read, &[])), Err(Reason::PermissionDenied));
    assert_eq!(fixture.configure(create(Holder::Agent, Tier::Read, &["default"])), Ok(()));
}
