#![allow(clippy::unwrap_used)]

use proptest::{prelude::*, test_runner::RngSeed};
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

struct Desk {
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
    let values = secret_id.map(|id| {
        ("GITHUB_TOKEN".to_owned(), SetupValue { kind: Some(setup_value::Kind::SecretId(id.into())) })
    });
    Reply { name: name.into(), skip, values: values.into_iter().filter(|_| name == "github").collect() }
}

impl Desk {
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
        let mut desk = Self { state: ConnectionState::default(), events: Vec::new(), now: 0, caller };
        desk.run(Command::Open(prepared.unwrap())).unwrap();
        desk
    }

    /// Gives the count of its frames.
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
        self.run(Command::Retry(request)).map_err(|error| error.reason())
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
        let mut desk = Self::new();
        desk.approve("github");
        desk.report("github", Report::Failed("wrong key".into()));
        desk
    }
}

#[test]
fn invariant_03_nothing_that_a_client_says_connects_a_target() {
    let mut desk = Desk::new();
    for name in [NAMES, NAMES].concat() {
        desk.approve(name);
    }
    assert_eq!(desk.states(), [Initiated, Initiated, Pending]);
    desk.caller.author.set_holder(Holder::Agent);
    assert_eq!(desk.retry(&["github"]), Err(Reason::PermissionDenied));
    assert!(desk.run(Command::Answer { replies: Vec::new(), move_on: true }).is_err());
}

#[test]
fn invariant_04_each_write_raises_seq_and_carries_its_own_snapshot() {
    let mut desk = Desk::new();
    desk.answer(&NAMES.map(|name| reply(name, true, None)));
    let shown = |event: &ConnectionEvent| {
        event
            .connection
            .as_ref()
            .map(|own| (own.seq, own.targets.iter().filter(|target| target.is_resolved()).count()))
    };
    assert_eq!(
        desk.events.iter().filter_map(shown).collect::<Vec<_>>(),
        [(1, 0), (2, 1), (3, 2), (4, 3), (5, 3)]
    );
    assert_eq!(desk.state.0.settled_by(), SettledBy::AllResolved);
}

#[test]
fn invariant_05_seq_stops_at_the_settle_frame_and_no_work_is_left() {
    let mut desk = Desk::failed_once();
    desk.now = DEADLINE;
    assert_eq!([desk.run(Command::Expire), desk.run(Command::Expire)], [Ok(1), Ok(0)]);
    assert_eq!(
        (desk.state.0.seq, desk.state.0.settled_by()),
        (desk.events.len() as u64, SettledBy::Deadline)
    );
    assert!(desk.state.effects().is_empty() && desk.state.timer().is_none());
}

#[test]
fn invariant_08_after_settlement_moves_and_results_are_dropped_and_retries_refused() {
    let mut desk = Desk::failed_once();
    desk.approve("linear");
    desk.run(Command::Answer { replies: Vec::new(), move_on: true }).unwrap();
    assert_eq!(
        [
            desk.report("linear", connected()),
            desk.approve("github"),
            desk.answer(&[reply("mail", true, None)])
        ],
        [0; 3]
    );
    assert_eq!((desk.retry(&["github"]), desk.states()), (Err(Reason::AlreadyAnswered), [NotConnected; 3]));
}

#[test]
fn invariant_09_a_read_that_returns_after_a_skip_is_dropped() {
    let mut desk = Desk::new();
    desk.report("mail", link());
    desk.answer(&[reply("mail", true, None)]);
    assert_eq!((desk.report("mail", connected()), desk.target("mail").state()), (0, Skipped));
}

#[test]
fn invariant_10_a_skip_that_loses_to_a_connect_is_ignored_and_the_rest_applies() {
    let mut desk = Desk::new();
    desk.report("mail", connected());
    desk.answer(&[reply("mail", true, None), reply("unknown", true, None), reply("linear", true, None)]);
    assert_eq!(desk.states(), [Pending, Skipped, Connected]);
}

#[test]
fn invariant_15_a_repeated_failure_names_the_watcher() {
    let mut desk = Desk::failed_once();
    desk.retry(&["github"]).unwrap();
    desk.report("github", Report::Failed("wrong key".into()));
    let mover = |event: &ConnectionEvent| {
        if let Some(Happened::Moved(moved)) = &event.kind { Some((moved.to(), moved.mover())) } else { None }
    };
    assert_eq!(
        desk.events.iter().filter_map(mover).skip(1).collect::<Vec<_>>(),
        [(Failed, Mover::Watcher), (Initiated, Mover::User), (Failed, Mover::Watcher)]
    );
}

#[test]
fn invariant_18_an_approval_that_lacks_a_value_starts_nothing_and_names_it() {
    let mut desk = Desk::new();
    assert_eq!([(); 2].map(|()| desk.answer(&[reply("github", false, None)])), [1, 1]);
    assert_eq!((&*desk.target("github").detail, desk.attempts()), ("it needs GITHUB_TOKEN", Vec::new()));
    let stray =
        TargetAnswer { name: "github".into(), skip: false, values: [("hunter2".into(), "x".into())].into() };
    assert_eq!(
        Reply::of(stray, desk.target("github")).unwrap_err().message,
        "github takes only GITHUB_TOKEN, and was given another"
    );
}

#[test]
fn invariant_19_a_retry_runs_its_own_kind_of_work_with_the_approved_values() {
    let mut desk = Desk::failed_once();
    desk.report("mail", link());
    desk.report("mail", Report::Expired);
    let refused =
        [&["github", "mail"][..], &["linear"], &["other"], &[]].map(|names| desk.retry(names).unwrap_err());
    assert_eq!(
        refused,
        [Reason::InvalidArgument, Reason::WrongState, Reason::NotFound, Reason::InvalidArgument]
    );
    assert_eq!([desk.retry(&["github"]), desk.retry(&["mail"])], [Ok(1); 2]);
    assert_eq!(
        desk.attempts()
            .iter()
            .map(|own| (own.attempt, own.values["GITHUB_TOKEN"].secret_id()))
            .collect::<Vec<_>>(),
        [(2, Some("first"))]
    );
    assert!(
        desk.state
            .effects()
            .iter()
            .any(|effect| matches!(&effect.work, Work::Mint(apps) if apps[0].attempt == 2))
    );
}

#[test]
fn invariant_20_approving_a_failed_row_retries_with_the_new_values() {
    let mut desk = Desk::failed_once();
    desk.answer(&[reply("github", false, Some("second"))]);
    assert_eq!(desk.attempts()[0].values["GITHUB_TOKEN"].secret_id(), Some("second"));
    assert_eq!(
        desk.run(Command::Report(vec![(Try { target: "github".into(), number: 1 }, connected())])),
        Ok(0)
    );
}

#[test]
fn invariant_24_a_failed_install_asks_for_its_fields_again() {
    let desk = Desk::failed_once();
    let Target { fields, .. } = desk.target("github");
    assert!(desk.target("github").takes_approval());
    assert_eq!(*fields, [SetupField { is_set: true, ..catalog::built_in()[2].fields[0].clone() }]);
}

#[test]
fn invariant_28_a_skip_or_an_interrupt_against_a_commit_has_one_winner() {
    for (commits_first, interrupts) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut desk = Desk::new();
        desk.approve("linear");
        if commits_first {
            desk.report("linear", Report::Committing);
        }
        let skip = Command::Answer { replies: vec![reply("linear", true, None)], move_on: false };
        desk.run(if interrupts { Command::Interrupt(Default::default()) } else { skip }).unwrap();
        desk.report("linear", Report::Committing);
        let target = desk.target("linear");
        assert_eq!(
            [wants(&desk.state.0, &Try::of(target)), target.detail.contains("is kept")],
            [commits_first; 2]
        );
    }
}

#[test]
fn invariant_35_an_error_with_no_message_becomes_readable_and_so_does_a_link_that_is_not_for_the_web() {
    let mut desk = Desk::new();
    desk.approve("linear");
    desk.report("linear", Report::Failed(" \n".into()));
    desk.report("mail", Report::Link { url: "javascript://%0Aalert(1)".into(), account_id: String::new() });
    assert_eq!(desk.target("linear").detail, "it failed, and did not say why");
    assert_eq!((desk.target("mail").state(), &*desk.target("mail").connect_url), (Failed, ""));
}

/// The contract's table, written apart from the one that the rules use.
const MOVES: &str = "pending>initiated watcher, pending>failed watcher, initiated>connected watcher, initiated>failed watcher, \
    pending>skipped user, initiated>skipped user, failed>skipped user, failed>initiated user";
const CONNECTOR_MOVES: &str = "initiated>expired clock, expired>initiated user, expired>skipped user";

/// Linear's server, moved along as the gateway would, but at any moment.
fn drive(server: &mut ServerState, desk: &mut Desk, step: u8) {
    let (target, deadline) = (desk.target("linear").clone(), desk.state.0.deadline);
    let attempt = server.server().attempt.clone().unwrap_or_default();
    let own = Try { target: target.name.clone(), number: attempt.number };
    let command = match (step, attempt.stage()) {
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
            desk.run(Command::Report(vec![(own.clone(), Report::Committing)])).unwrap();
            let commit = server::Command::Advance(attempt.id.clone(), Step::Commit { keeps_grant: false });
            if wants(&desk.state.0, &own) { commit } else { server::Command::End { attempt_id: attempt.id } }
        }
        (_, AttemptStage::Committed) => {
            return desk.run(Command::Report(vec![(own, connected())])).map(drop).unwrap();
        }
        _ => return,
    };
    let is_callback = matches!(command, server::Command::CallBack { .. });
    let decided = with_context(
        &StreamName::server("default", "linear").unwrap(),
        desk.now,
        &Caller::system(),
        |context| server.decide(command, context),
    );
    assert!(
        !is_callback
            || decided.is_ok()
                == (step == 1
                    && server
                        .server()
                        .attempt
                        .as_ref()
                        .is_some_and(|own| own.stage() == AttemptStage::AwaitingLogin)
                    && desk.now < DEADLINE)
    );
    decided.iter().flat_map(|decision| &decision.events).for_each(|event| apply(server, event));
}

fn act(desk: &mut Desk, server: &mut ServerState, (kind, which, lag): (u8, usize, u32)) {
    let name = NAMES[which];
    let attempt = Try { target: name.into(), number: desk.target(name).attempt.saturating_sub(lag / 3) };
    let report = |report| Command::Report(vec![(attempt.clone(), report)]);
    let command = match kind {
        0 => Command::Answer { replies: vec![reply(name, lag == 0, None)], move_on: true },
        1 => Command::Interrupt(Default::default()),
        2 => return desk.now = DEADLINE - Micros::from(lag % 2),
        3..6 => Command::Expire,
        6..10 => Command::Answer { replies: vec![reply(name, true, None)], move_on: false },
        10..24 => {
            Command::Answer { replies: vec![reply(name, false, (lag > 0).then_some("key"))], move_on: false }
        }
        24..30 => Command::Retry(RetryTargetsRequest { names: vec![name.into()], ..Default::default() }),
        30..36 => report(link()),
        36..42 => report(Report::Failed("no".into())),
        42..47 => report(Report::Expired),
        47..50 => report(Report::Committing),
        50..55 => report(connected()),
        _ => return drive(server, desk, kind % 5),
    };
    drop(desk.run(command));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_interleaving_makes_an_illegal_move_or_changes_a_settled_card(acts in prop::collection::vec((0..100_u8, 0..3_usize, 0..4_u32), 1..80)) {
        let (mut desk, mut server) = (Desk::new(), ServerState::default());
        for each in acts {
            let (before, revision) = (desk.state.0.clone(), server.server().revision);
            act(&mut desk, &mut server, each);
            prop_assert!(!before.is_settled() || desk.state.0 == before);
            prop_assert!(desk.now < DEADLINE || desk.state.0.seq <= before.seq + 1);
            let linear = desk.target("linear");
            prop_assert!(server.server().revision == revision || linear.state() != Skipped || linear.detail.contains("is kept"));
        }
        for pair in desk.events.windows(2) {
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
