use runstead_domain::{EffectId, settings};
use runstead_store::{Commit, Fault, StoreError};

use super::*;
use crate::fold;

fn ask(timeout_ms: u32) -> Command {
    Command::Ask(AskRequest {
        questions: vec![Question { text: "?".into(), ..Default::default() }],
        timeout_ms,
        ..Default::default()
    })
}

impl Rig {
    fn is_loaded(&self) -> bool {
        self.runtime.session_actors.is_loaded(&self.stream)
    }
}

#[tokio::test]
async fn an_idle_actor_unloads_and_a_deadline_wakes_it() {
    let rig = Rig::unloading_after(Duration::ZERO).await;
    rig.run(ask(3_600_000)).await.unwrap();
    until(async || !rig.is_loaded()).await;
    rig.run(ask(1300)).await.unwrap();
    until(async || rig.state().await.state.open_prompts().count() == 1 && !rig.is_loaded()).await;
}

#[tokio::test]
async fn a_deadline_survives_a_restart_and_a_failed_commit() {
    let mut rig = Rig::new().await;
    rig.run(ask(300)).await.unwrap();
    rig.log.inject(Fault::Reject(StoreError::Closed));
    rig.restart().await;
    until(async || rig.state().await.state.open_prompts().count() == 0).await;
    assert_eq!(rig.log.due(None, 9).await.unwrap(), []);
}

#[tokio::test]
async fn start_up_loads_only_the_actors_that_have_work() {
    let mut rig = Rig::new().await;
    rig.run(ask(3_600_000)).await.unwrap();
    let sleeper = std::mem::replace(&mut rig.stream, StreamName::session("busy").unwrap());
    rig.run(Command::Create(CreateSessionRequest::default(), None)).await.unwrap();
    rig.run(Command::BeginTurn(BeginTurnRequest { lease_ms: 3_600_000, ..Default::default() }))
        .await
        .unwrap();
    rig.restart().await;
    until(async || rig.is_loaded()).await;
    assert!(!rig.runtime.session_actors.is_loaded(&sleeper));
}

#[tokio::test]
async fn a_lease_is_renewed_without_a_record_and_gets_a_fresh_period_after_a_restart() {
    const LEASE: i64 = 5_000_000;
    let rig = Rig::new().await;
    rig.run(Command::BeginTurn(BeginTurnRequest { lease_ms: 5000, ..Default::default() })).await.unwrap();
    rig.runtime.stop().await;
    let restarted_at = crate::now() + 10 * LEASE;
    let mut host = crate::host::Host::<SessionState>::load(&*rig.log, rig.stream.clone(), || restarted_at)
        .await
        .unwrap();
    assert_eq!(host.next_alarm().unwrap(), restarted_at + LEASE);
    let (caller, settings) = (&*rig.caller, &*rig.runtime.settings());
    let occasion =
        crate::host::Occasion { now: restarted_at + 7, entropy: 0, caller, producer: None, settings };
    host.handle(
        Request::plain(Command::RenewTurn(RenewTurnRequest { epoch: 1, ..Default::default() })),
        &Default::default(),
        occasion,
    );
    assert!(host.seal(restarted_at + 8).is_none());
    assert_eq!(host.next_alarm().unwrap(), restarted_at + 7 + LEASE);
}

#[tokio::test]
async fn a_fork_that_a_restart_cut_short_finishes_by_itself() {
    let mut rig = Rig::new().await;
    rig.submit(None, (0..3000).map(|number| Request::plain(append(&number.to_string()))).collect())
        .await
        .await
        .unwrap();
    let (parent, fork) = (rig.texts().await, rig.state().await.state.fork(0).unwrap());
    rig.stream = StreamName::session("fork").unwrap();
    rig.log.hold();
    let _created = rig.submit(None, vec![Request::plain(Command::CreateFork(fork))]).await;
    until(async || rig.log.settle_one() && rig.log.head("session/fork").await.unwrap() > 1).await;
    assert!(rig.log.head("session/fork").await.unwrap() < 3000);
    rig.restart().await;
    until(async || rig.state().await.state.session().copying.is_none()).await;
    assert_eq!((rig.texts().await, rig.problems().await), (parent, Vec::new()));
}

#[tokio::test]
async fn an_effect_is_taken_once_and_names_its_cause() {
    let mut rig = Rig::new().await;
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
    let source = rig.stream.clone();
    let effect = || {
        Request::new(
            update(&["ls"], &[]),
            Identity::Effect { source: source.clone(), id: EffectId { seq: 4, index: 0 } },
            None,
        )
    };
    let seq = rig.runtime.change_settings(rig.caller.clone(), effect()).await.unwrap().seq;
    rig.runtime.change_settings(rig.caller.clone(), Request::plain(update(&[], &["ls"]))).await.unwrap();
    rig.restart().await;
    rig.log.sweep(i64::MAX, 0).await.unwrap();
    assert!(rig.runtime.change_settings(rig.caller.clone(), effect()).await.unwrap().repeat);
    assert!(rig.runtime.settings().profiles()["default"].allowed_patterns.is_empty());
    let record: Record =
        prost::Message::decode(rig.log.read("settings/main", seq - 1, 1).await.unwrap().remove(0)).unwrap();
    assert_eq!(record.cause, Some(RecordRef { stream: "session/s".into(), seq: 4 }));
}

#[tokio::test]
async fn waiting_for_a_prompt_does_not_keep_loading_its_actor() {
    let rig = Rig::unloading_after(Duration::ZERO).await;
    rig.run(ask(1500)).await.unwrap();
    let prompt_id = rig.state().await.state.open_prompts().next().unwrap().id.clone();
    let claim_count = async || rig.log.claim("count/claims").await.unwrap().fence.0;
    let (before, request) =
        (claim_count().await, GetPromptRequest { session_id: "s".into(), prompt_id, wait: true });
    let prompt = rig.runtime.get_prompt(rig.caller.clone(), request).await.unwrap().prompt.unwrap();
    assert!(prompt.status() == PromptStatus::TimedOut && claim_count().await - before < 10);
}

#[tokio::test]
async fn what_a_load_had_to_fold_is_spared_the_next_one_by_a_snapshot_that_verify_checks() {
    let mut rig = Rig::new().await;
    for _ in 0..12 {
        rig.run(append(&"x".repeat(1000))).await.unwrap();
    }
    assert_eq!(fold::snapshot_after(&*rig.log, &rig.stream, 0).await.unwrap(), None);
    rig.restart().await;
    let seq = rig.run(append("after the load")).await.unwrap().seq;
    let head = rig.run(append("and once more")).await.unwrap().seq;
    let (key, _) = fold::snapshot_after(&*rig.log, &rig.stream, 0).await.unwrap().unwrap();
    assert_eq!(key, fold::snapshot_key(seq));
    assert_eq!(fold::snapshot_after(&*rig.log, &rig.stream, seq).await.unwrap(), None);
    assert_eq!(rig.problems().await, []);

    let rows = vec![(key, Some(fold::encode_snapshot(&*rig.state().await.state, seq)))];
    rig.runtime.stop().await;
    let fence = rig.log.claim(rig.stream.as_str()).await.unwrap().fence;
    let wrong =
        Commit { stream: (&rig.stream).into(), fence, first_seq: head + 1, rows, ..Commit::default() };
    rig.log.commit(wrong).await.unwrap();
    let problems = rig.problems().await;
    assert!(matches!(&problems[..], [found] if found.seq == seq && found.message.contains("snapshot")));
}
