//! What actors do unasked: unloading, waking for deadlines, renewing leases, effects and snapshots.

use runstead_domain::{EffectId, settings};
use runstead_store::{Commit, Fault, StoreError};

use super::*;
use runstead_engine::{
    fold,
    host::{Host, Inputs},
};

fn ask(timeout_ms: u32) -> Command {
    Command::Ask(AskRequest {
        questions: vec![Question { text: "?".into(), ..Default::default() }],
        timeout_ms,
        ..Default::default()
    })
}

impl Fixture {
    fn is_loaded(&self) -> bool {
        self.sessions().is_loaded(&self.stream)
    }
}

#[tokio::test]
async fn an_idle_actor_unloads_and_a_deadline_wakes_it() {
    let fixture = Fixture::unloading_after(Duration::ZERO).await;
    fixture.run(ask(3_600_000)).await.unwrap();
    until(async || !fixture.is_loaded()).await;
    fixture.run(ask(1300)).await.unwrap();
    until(async || fixture.state().await.state.open_prompts().count() == 1 && !fixture.is_loaded()).await;
}

#[tokio::test]
async fn a_deadline_survives_a_restart_and_a_failed_commit() {
    let mut fixture = Fixture::new().await;
    fixture.run(ask(300)).await.unwrap();
    fixture.log.inject(Fault::Reject(StoreError::Closed));
    fixture.restart().await;
    until(async || fixture.state().await.state.open_prompts().count() == 0).await;
    assert_eq!(fixture.log.due(None, 9).await.unwrap(), []);
}

#[tokio::test]
async fn start_up_loads_only_the_actors_that_have_work() {
    let mut fixture = Fixture::new().await;
    fixture.run(ask(3_600_000)).await.unwrap();
    let sleeper = std::mem::replace(&mut fixture.stream, StreamName::session("busy").unwrap());
    fixture.run(Command::Create(CreateSessionRequest::default(), None)).await.unwrap();
    fixture
        .run(Command::BeginTurn(BeginTurnRequest { lease_ms: 3_600_000, ..Default::default() }))
        .await
        .unwrap();
    fixture.restart().await;
    until(async || fixture.is_loaded()).await;
    assert!(!fixture.sessions().is_loaded(&sleeper));
}

#[tokio::test]
async fn a_lease_is_renewed_without_a_record_and_gets_a_fresh_period_after_a_restart() {
    const LEASE: i64 = 5_000_000;
    let fixture = Fixture::new().await;
    fixture.run(Command::BeginTurn(BeginTurnRequest { lease_ms: 5000, ..Default::default() })).await.unwrap();
    fixture.runtime.stop().await;
    let restarted_at = runstead_engine::now() + 10 * LEASE;
    let mut host =
        Host::<SessionState>::load(&*fixture.log, fixture.stream.clone(), || restarted_at).await.unwrap();
    assert_eq!(host.next_alarm().unwrap(), restarted_at + LEASE);
    let caller = &*fixture.caller;
    let settings = &*fixture.runtime.settings.current();
    let inputs = Inputs { now: restarted_at + 7, entropy: 0, caller, producer: None, settings };
    host.handle(
        Request::plain(Command::RenewTurn(RenewTurnRequest { epoch: 1, ..Default::default() })),
        &Default::default(),
        &inputs,
    );
    assert!(host.seal(restarted_at + 8).is_none());
    assert_eq!(host.next_alarm().unwrap(), restarted_at + 7 + LEASE);
}

#[tokio::test]
async fn a_fork_that_a_restart_cut_short_finishes_by_itself() {
    let mut fixture = Fixture::new().await;
    fixture
        .submit(None, (0..3000).map(|number| Request::plain(append(&number.to_string()))).collect())
        .await
        .await
        .unwrap();
    let parent = fixture.texts().await;
    let fork = fixture.state().await.state.fork(0).unwrap();
    fixture.stream = StreamName::session("fork").unwrap();
    fixture.log.hold();
    let _created = fixture.submit(None, vec![Request::plain(Command::CreateFork(fork))]).await;
    until(async || fixture.log.settle_one() && fixture.log.head("session/fork").await.unwrap() > 1).await;
    assert!(fixture.log.head("session/fork").await.unwrap() < 3000);
    fixture.restart().await;
    until(async || fixture.state().await.state.session().copying.is_none()).await;
    assert_eq!((fixture.texts().await, fixture.problems().await), (parent, Vec::new()));
}

#[tokio::test]
async fn an_effect_is_taken_once_and_names_its_cause() {
    let mut fixture = Fixture::new().await;
    let update = |allow: &[&str], disallow: &[&str]| {
        let [allow_patterns, disallow_patterns] =
            [allow, disallow].map(|patterns| patterns.iter().map(|pattern| (*pattern).into()).collect());
        settings::Command::UpdateProfile(UpdateProfileRequest {
            name: "default".into(),
            allow_patterns,
            disallow_patterns,
            ..Default::default()
        })
    };
    let source = fixture.stream.clone();
    let effect = || {
        Request::new(
            update(&["ls"], &[]),
            Identity::Effect { source: source.clone(), id: EffectId { seq: 4, index: 0 } },
            None,
        )
    };
    let seq = fixture.runtime.settings.run_own(effect()).await.unwrap().seq;
    fixture.runtime.settings.run_own(Request::plain(update(&[], &["ls"]))).await.unwrap();
    fixture.restart().await;
    fixture.log.sweep(i64::MAX, 0).await.unwrap();
    assert!(fixture.runtime.settings.run_own(effect()).await.unwrap().repeat);
    assert!(fixture.runtime.settings.current().profiles()["default"].allowed_patterns.is_empty());
    let record: Record =
        prost::Message::decode(fixture.log.read("settings/main", seq - 1, 1).await.unwrap().remove(0))
            .unwrap();
    assert_eq!(record.cause, Some(RecordRef { stream: "session/s".into(), seq: 4 }));
}

#[tokio::test]
async fn waiting_for_a_prompt_does_not_keep_loading_its_actor() {
    let fixture = Fixture::unloading_after(Duration::ZERO).await;
    fixture.run(ask(1500)).await.unwrap();
    let prompt_id = fixture.state().await.state.open_prompts().next().unwrap().id.clone();
    let claim_count = async || fixture.log.claim("count/claims").await.unwrap().fence.0;
    let before = claim_count().await;
    let request = GetPromptRequest { session_id: "s".into(), prompt_id, wait: true };
    let prompt = fixture.runtime.session.get_prompt(&fixture.caller, request).await.unwrap().prompt.unwrap();
    assert!(prompt.status() == PromptStatus::TimedOut && claim_count().await - before < 10);
}

#[tokio::test]
async fn what_a_load_had_to_fold_is_spared_the_next_one_by_a_snapshot_that_verify_checks() {
    let mut fixture = Fixture::new().await;
    for _ in 0..12 {
        fixture.run(append(&"x".repeat(1000))).await.unwrap();
    }
    assert_eq!(fold::snapshot_after(&*fixture.log, &fixture.stream, 0).await.unwrap(), None);
    fixture.restart().await;
    let seq = fixture.run(append("after the load")).await.unwrap().seq;
    let head = fixture.run(append("and once more")).await.unwrap().seq;
    let (key, _) = fold::snapshot_after(&*fixture.log, &fixture.stream, 0).await.unwrap().unwrap();
    assert_eq!(key, fold::snapshot_key(seq));
    assert_eq!(fold::snapshot_after(&*fixture.log, &fixture.stream, seq).await.unwrap(), None);
    assert_eq!(fixture.problems().await, []);

    let rows = vec![(key, Some(fold::encode_snapshot(&*fixture.state().await.state, seq)))];
    fixture.runtime.stop().await;
    let fence = fixture.log.claim(fixture.stream.as_str()).await.unwrap().fence;
    let wrong =
        Commit { stream: (&fixture.stream).into(), fence, first_seq: head + 1, rows, ..Commit::default() };
    fixture.log.commit(wrong).await.unwrap();
    let problems = fixture.problems().await;
    assert!(matches!(&problems[..], [found] if found.seq == seq && found.message.contains("snapshot")));
}
