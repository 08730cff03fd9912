//! Tests of a connection operation's rules, by example and over random interleavings with its server.

#![allow(clippy::unwrap_used)]

use proptest::prelude::*;
use runstead_proto::v1::{TargetState::*, connection_event::Kind as Happened};

use super::*;
use crate::{
    Found, catalog,
    server::{self, ServerState, Step},
    settings::Settings,
};

const DEADLINE: Micros = 300_000_000;
/// One that needs a key, one that needs a login, and a managed connector.
const NAMES: [&str; 3] = ["github", "linear", "mail"];

/// An operation with the targets in [`NAMES`], and all its events so far.
struct Fixture {
    state: ConnectionState,
    events: Vec<ConnectionEvent>,
    now: Micros,
    caller: Caller,
}

fn with_context<T>(stream: &StreamName, now: Micros, caller: &Caller, act: impl FnOnce(&Context) -> T) -> T {
    act(&Context {
        stream,
        seq: 0,
        now,
        caller,
        settings: &Settings::default(),
        entropy: 0,
        found: &Found::default(),
    })
}

fn apply<K: Kind>(state: &mut K, event: &Event) {
    state.apply(event, &Stamp { seq: 0, time: 0, author: &Author::default() }, &mut Changes::default());
    // As after a restart.
    *state = K::from_rows(state.rows());
}

fn connected() -> Report {
    Report::Connected { tools: vec!["tool".into()], discovery_error: String::new() }
}

fn link() -> Report {
    Report::Link { url: "https://issuer.test/".into(), account_id: "account".into() }
}

fn reply(name: &str, skip: bool, secret_id: Option<&str>) -> Reply {
    let mut values = std::collections::BTreeMap::new();
    if name == "github"
        && let Some(id) = secret_id
    {
        let value = SetupValue { kind: Some(setup_value::Kind::SecretId(id.into())) };
        values.insert("GITHUB_TOKEN".to_owned(), value);
    }
    Reply { name: name.into(), skip, values }
}

impl Fixture {
    fn new() -> Self {
        let mut caller = Caller::system();
        caller.author.set_holder(Holder::Person);
        let actions = [ConnectionAction::Install, ConnectionAction::Install, ConnectionAction::Connect];
        let targets = NAMES
            .iter()
            .zip(actions)
            .map(|(name, action)| TargetSpec { name: name.to_string(), action: action.into() })
            .collect();
        let installed = |_: &str| Server { config: Some(ServerConfig::default()), ..Default::default() };
        let request = OpenConnectionRequest { targets, ..Default::default() };
        let prepared = with_context(&StreamName::connection("co_1").unwrap(), 0, &caller, |context| {
            prepare(&request, "default", None, installed, context)
        });
        let mut fixture = Self { state: ConnectionState::default(), events: Vec::new(), now: 0, caller };
        fixture.run(Command::Open(prepared.unwrap())).unwrap();
        fixture
    }

    /// Decides and applies a command, and returns the count of its events.
    fn run(&mut self, command: Command) -> Result<usize> {
        let decision = with_context(&StreamName::connection("co_1")?, self.now, &self.caller, |context| {
            self.state.decide(command, context)
        })?;
        for event in &decision.events {
            apply(&mut self.state, event);
            let Some(event::Kind::Connection(event)) = &event.kind else { unreachable!() };
            self.events.push(ConnectionEvent::clone(event));
        }
        Ok(decision.events.len())
    }

    fn answer(&mut self, replies: &[Reply]) -> usize {
        self.run(Command::Answer { replies: replies.to_vec(), move_on: false }).unwrap()
    }

    fn approve(&mut self, name: &str) -> usize {
        self.answer(&[reply(name, false, Some("first"))])
    }

    fn report(&mut self, name: &str, report: Report) -> usize {
        self.run(Command::Report(vec![(Try::of(self.target(name)), report)])).unwrap()
    }

    fn retry(&mut self, names: &[&str]) -> Result<usize, Reason> {
        let request = RetryTargetsRequest {
            names: names.iter().map(|name| name.to_string()).collect(),
            ..Default::default()
        };
        self.run(Command::RetryTargets(request)).map_err(|error| error.reason())
    }

    fn target(&self, name: &str) -> &Target {
        self.state.0.target(name).unwrap()
    }

    fn states(&self) -> [TargetState; 3] {
        NAMES.map(|name| self.target(name).state())
    }

    fn attempts(&self) -> Vec<Target> {
        let attempt =
            |effect: Effect<Work>| if let Work::Attempt(target) = effect.work { Some(*target) } else { None };
        self.state.effects().into_iter().filter_map(attempt).collect()
    }

    fn failed_once() -> Self {
        let mut fixture = Self::new();
        fixture.approve("github");
        fixture.report("github", Report::Failed("wrong key".into()));
        fixture
    }
}

#[test]
fn nothing_that_a_client_says_connects_a_target() {
    let mut fixture = Fixture::new();
    for name in [NAMES, NAMES].concat() {
        fixture.approve(name);
    }
    assert_eq!(fixture.states(), [Initiated, Initiated, Pending]);
    fixture.caller.author.set_holder(Holder::Agent);
    assert_eq!(fixture.retry(&["github"]), Err(Reason::PermissionDenied));
    assert!(fixture.run(Command::Answer { replies: Vec::new(), move_on: true }).is_err());
}

#[test]
fn each_write_raises_seq_and_carries_its_own_snapshot() {
    let mut fixture = Fixture::new();
    fixture.answer(&NAMES.map(|name| reply(name, true, None)));
    let shown = |event: &ConnectionEvent| {
        event
            .connection
            .as_ref()
            .map(|own| (own.seq, own.targets.iter().filter(|target| target.is_resolved()).count()))
    };
    assert_eq!(
        fixture.events.iter().filter_map(shown).collect::<Vec<_>>(),
        [(1, 0), (2, 1), (3, 2), (4, 3), (5, 3)]
    );
    assert_eq!(fixture.state.0.settled_by(), SettledBy::AllResolved);
}

#[test]
fn seq_stops_at_the_record_that_settles_and_no_work_is_left() {
    let mut fixture = Fixture::failed_once();
    fixture.now = DEADLINE;
    assert_eq!([fixture.run(Command::Expire), fixture.run(Command::Expire)], [Ok(1), Ok(0)]);
    assert_eq!(
        (fixture.state.0.seq, fixture.state.0.settled_by()),
        (fixture.events.len() as u64, SettledBy::Deadline)
    );
    assert!(fixture.state.effects().is_empty() && fixture.state.timer().is_none());
}

#[test]
fn after_settlement_moves_and_results_are_dropped_and_retries_refused() {
    let mut fixture = Fixture::failed_once();
    fixture.approve("linear");
    fixture.run(Command::Answer { replies: Vec::new(), move_on: true }).unwrap();
    assert_eq!(
        [
            fixture.report("linear", connected()),
            fixture.approve("github"),
            fixture.answer(&[reply("mail", true, None)])
        ],
        [0; 3]
    );
    assert_eq!(
        (fixture.retry(&["github"]), fixture.states()),
        (Err(Reason::AlreadyAnswered), [NotConnected; 3])
    );
}

#[test]
fn a_read_that_returns_after_a_skip_is_dropped() {
    let mut fixture = Fixture::new();
    fixture.report("mail", link());
    fixture.answer(&[reply("mail", true, None)]);
    assert_eq!((fixture.report("mail", connected()), fixture.target("mail").state()), (0, Skipped));
}

#[test]
fn a_skip_that_loses_to_a_connect_is_ignored_and_the_rest_applies() {
    let mut fixture = Fixture::new();
    fixture.report("mail", connected());
    fixture.answer(&[reply("mail", true, None), reply("unknown", true, None), reply("linear", true, None)]);
    assert_eq!(fixture.states(), [Pending, Skipped, Connected]);
}

#[test]
fn a_repeated_failure_names_the_watcher() {
    let mut fixture = Fixture::failed_once();
    fixture.retry(&["github"]).unwrap();
    fixture.report("github", Report::Failed("wrong key".into()));
    let mover = |event: &ConnectionEvent| {
        if let Some(Happened::Moved(moved)) = &event.kind { Some((moved.to(), moved.mover())) } else { None }
    };
    assert_eq!(
        fixture.events.iter().filter_map(mover).skip(1).collect::<Vec<_>>(),
        [(Failed, Mover::Watcher), (Initiated, Mover::User), (Failed, Mover::Watcher)]
    );
}

#[test]
fn an_approval_that_lacks_a_value_starts_nothing_and_names_it() {
    let mut fixture = Fixture::new();
    assert_eq!([(); 2].map(|()| fixture.answer(&[reply("github", false, None)])), [1, 1]);
    assert_eq!(
        (&*fixture.target("github").detail, fixture.attempts()),
        ("it needs GITHUB_TOKEN", Vec::new())
    );
    let stray =
        TargetAnswer { name: "github".into(), skip: false, values: [("hunter2".into(), "x".into())].into() };
    assert_eq!(
        Reply::of(stray, fixture.target("github")).unwrap_err().message,
        "github takes only GITHUB_TOKEN, and was given another"
    );
}

#[test]
fn a_retry_runs_its_own_kind_of_work_with_the_approved_values() {
    let mut fixture = Fixture::failed_once();
    fixture.report("mail", link());
    fixture.report("mail", Report::Expired);
    let refused = [&["github", "mail"][..], &["linear"], &["other"], &[]]
        .map(|names| fixture.retry(names).unwrap_err());
    assert_eq!(
        refused,
        [Reason::InvalidArgument, Reason::WrongState, Reason::NotFound, Reason::InvalidArgument]
    );
    assert_eq!([fixture.retry(&["github"]), fixture.retry(&["mail"])], [Ok(1); 2]);
    assert_eq!(
        fixture
            .attempts()
            .iter()
            .map(|own| (own.attempt, own.values["GITHUB_TOKEN"].secret_id()))
            .collect::<Vec<_>>(),
        [(2, Some("first"))]
    );
    assert!(
        fixture
            .state
            .effects()
            .iter()
            .any(|effect| matches!(&effect.work, Work::CreateAccounts(apps) if apps[0].attempt == 2))
    );
}

#[test]
fn approving_a_failed_row_retries_with_the_new_values() {
    let mut fixture = Fixture::failed_once();
    fixture.answer(&[reply("github", false, Some("second"))]);
    assert_eq!(fixture.attempts()[0].values["GITHUB_TOKEN"].secret_id(), Some("second"));
    assert_eq!(
        fixture.run(Command::Report(vec![(Try { target: "github".into(), number: 1 }, connected())])),
        Ok(0)
    );
}

#[test]
fn a_failed_install_asks_for_its_fields_again() {
    let fixture = Fixture::failed_once();
    let Target { fields, .. } = fixture.target("github");
    assert!(fixture.target("github").takes_approval());
    assert_eq!(*fields, [SetupField { is_set: true, ..catalog::built_in()[2].fields[0].clone() }]);
}

#[test]
fn a_skip_or_an_interrupt_against_a_commit_has_one_winner() {
    for (commits_first, interrupts) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut fixture = Fixture::new();
        fixture.approve("linear");
        if commits_first {
            fixture.report("linear", Report::Committing);
        }
        let skip = Command::Answer { replies: vec![reply("linear", true, None)], move_on: false };
        fixture
            .run(if interrupts { Command::InterruptConnection(Default::default()) } else { skip })
            .unwrap();
        fixture.report("linear", Report::Committing);
        let target = fixture.target("linear");
        assert_eq!(
            [wants(&fixture.state.0, &Try::of(target)), target.detail.contains("is kept")],
            [commits_first; 2]
        );
    }
}

#[test]
fn an_error_with_no_message_becomes_readable_and_so_does_a_link_that_is_not_for_the_web() {
    let mut fixture = Fixture::new();
    fixture.approve("linear");
    fixture.report("linear", Report::Failed(" \n".into()));
    fixture
        .report("mail", Report::Link { url: "javascript://%0Aalert(1)".into(), account_id: String::new() });
    assert_eq!(fixture.target("linear").detail, "it failed, and did not say why");
    assert_eq!((fixture.target("mail").state(), &*fixture.target("mail").connect_url), (Failed, ""));
}

/// The contract's table, written apart from the one that the rules use.
const MOVES: &str = "pending>initiated watcher, pending>failed watcher, initiated>connected watcher, initiated>failed watcher, \
    pending>skipped user, initiated>skipped user, failed>skipped user, failed>initiated user";
const CONNECTOR_MOVES: &str = "initiated>expired clock, expired>initiated user, expired>skipped user";

/// Linear's server, moved along as the gateway would, but at any moment.
fn drive(server: &mut ServerState, fixture: &mut Fixture, step: u8) {
    let target = fixture.target("linear").clone();
    let deadline = fixture.state.0.deadline;
    let attempt = server.server().attempt.clone().unwrap_or_default();
    let own = Try { target: target.name.clone(), number: attempt.number };
    let attempt_stage = attempt.stage();
    let command = match (step, attempt_stage) {
        (0, _) if target.is_live() => server::Command::Begin {
            connection_id: "co_1".into(),
            target,
            force: false,
            deadline: deadline.map(|time| runstead_proto::time::micros(Some(time))),
        },
        (1, _) => server::Command::CallBack { state_sha256: attempt.id.clone(), outcome: Ok("code".into()) },
        (2, _) => server::Command::CallBack { state_sha256: "wrong".into(), outcome: Ok("code".into()) },
        (_, AttemptStage::Connecting) => server::Command::Advance(
            attempt.id.clone(),
            Step::AwaitLogin {
                login_id: "login".into(),
                state_sha256: attempt.id,
                connect_url: String::new(),
            },
        ),
        (_, AttemptStage::Redeeming) => {
            fixture.run(Command::Report(vec![(own.clone(), Report::Committing)])).unwrap();
            let commit = server::Command::Advance(attempt.id.clone(), Step::Commit { keeps_grant: false });
            if wants(&fixture.state.0, &own) {
                commit
            } else {
                server::Command::End { attempt_id: attempt.id }
            }
        }
        (_, AttemptStage::Committed) => {
            fixture.run(Command::Report(vec![(own, connected())])).unwrap();
            return;
        }
        _ => return,
    };
    let is_callback = matches!(command, server::Command::CallBack { .. });
    let decided = with_context(
        &StreamName::server("default", "linear").unwrap(),
        fixture.now,
        &Caller::system(),
        |context| server.decide(command, context),
    );
    if is_callback {
        let awaits_login = attempt_stage == AttemptStage::AwaitingLogin;
        assert_eq!(decided.is_ok(), step == 1 && awaits_login && fixture.now < DEADLINE);
    }
    for event in decided.iter().flat_map(|decision| &decision.events) {
        apply(server, event);
    }
}

/// Does one random thing: `kind` picks it, `which` picks the target, and `lag` varies its details.
fn act(fixture: &mut Fixture, server: &mut ServerState, (kind, which, lag): (u8, usize, u32)) {
    let name = NAMES[which];
    let attempt = Try { target: name.into(), number: fixture.target(name).attempt.saturating_sub(lag / 3) };
    let report = |report| Command::Report(vec![(attempt.clone(), report)]);
    let command = match kind {
        0 => Command::Answer { replies: vec![reply(name, lag == 0, None)], move_on: true },
        1 => Command::InterruptConnection(Default::default()),
        2 => {
            fixture.now = DEADLINE - Micros::from(lag % 2);
            return;
        }
        3..6 => Command::Expire,
        6..10 => Command::Answer { replies: vec![reply(name, true, None)], move_on: false },
        10..24 => {
            Command::Answer { replies: vec![reply(name, false, (lag > 0).then_some("key"))], move_on: false }
        }
        24..30 => {
            Command::RetryTargets(RetryTargetsRequest { names: vec![name.into()], ..Default::default() })
        }
        30..36 => report(link()),
        36..42 => report(Report::Failed("no".into())),
        42..47 => report(Report::Expired),
        47..50 => report(Report::Committing),
        50..55 => report(connected()),
        _ => return drive(server, fixture, kind % 5),
    };
    // A random command may well be refused.
    fixture.run(command).ok();
}

proptest! {
    #![proptest_config(crate::properties::config(1000))]

    #[test]
    fn no_interleaving_makes_an_illegal_move_or_changes_a_settled_operation(acts in prop::collection::vec((0..100_u8, 0..3_usize, 0..4_u32), 1..80)) {
        let mut fixture = Fixture::new();
        let mut server = ServerState::default();
        for each in acts {
            let before = fixture.state.0.clone();
            let revision = server.server().revision;
            act(&mut fixture, &mut server, each);
            prop_assert!(!before.is_settled() || fixture.state.0 == before);
            prop_assert!(fixture.now < DEADLINE || fixture.state.0.seq <= before.seq + 1);
            let linear = fixture.target("linear");
            prop_assert!(server.server().revision == revision || linear.state() != Skipped || linear.detail.contains("is kept"));
        }
        for pair in fixture.events.windows(2) {
            let [before, after] = [0, 1].map(|index| pair[index].connection.clone().unwrap());
            prop_assert_eq!((after.seq, after.deadline, before.is_settled()), (before.seq + 1, before.deadline, false));
            for (old, new) in before.targets.iter().zip(&after.targets) {
                match &pair[1].kind {
                    Some(Happened::Moved(moved)) if moved.target == old.name && old.state != new.state => {
                        let [from, to] = [old.state(), new.state()].map(runstead_proto::word);
                        let made = format!("{from}>{to} {}", runstead_proto::word(moved.mover()));
                        prop_assert!(MOVES.contains(&made) || (old.name == "mail" && CONNECTOR_MOVES.contains(&made)), "{made}");
                    }
                    Some(Happened::Moved(moved)) => prop_assert!(old == new || (moved.target == old.name && !old.is_resolved())),
                    _ if old.is_resolved() => prop_assert!(after.is_settled() && old == new),
                    _ => prop_assert!(after.is_settled() && new.state() == NotConnected),
                }
            }
        }
    }
}
