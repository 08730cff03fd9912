use runstead_proto::v1::subscription::Start;

use super::*;
use crate::cursor;

#[tokio::test]
async fn a_stalled_subscriber_delays_nobody_and_catches_up_from_the_log() {
    let rig = Rig::new().await;
    let mut stalled = rig.caught_up().await;
    for number in 0..200 {
        rig.run(append(&number.to_string())).await.unwrap();
    }
    let mut seqs = Vec::new();
    while seqs.len() < 200 {
        seqs.extend(records(stalled.next().await.unwrap().unwrap()).iter().map(|record| record.seq));
    }
    assert_eq!((seqs, rig.runtime.metrics.log_fallbacks.get()), ((2..=201).collect(), 1));
    rig.run(append("live again")).await.unwrap();
    assert_eq!(records(stalled.next().await.unwrap().unwrap())[0].seq, 202);
}

#[tokio::test]
async fn dropping_an_idle_subscription_frees_it() {
    let rig = Rig::new().await;
    let counts = || (rig.runtime.metrics.subscriptions.get(), rig.runtime.hub.ring_count());
    // The runtime itself follows the settings.
    until(async || counts() == (0, 1)).await;
    let subscriptions = [rig.caught_up().await, rig.caught_up().await];
    assert_eq!(counts(), (2, 2));
    drop(subscriptions);
    assert_eq!(counts(), (0, 1));
}

#[tokio::test]
async fn each_kind_of_bad_cursor_has_its_own_error() {
    let (rig, other) = (Rig::new().await, Rig::new().await);
    let (id, first) = (rig.log.id(), rig.log.read("session/s", 0, 1).await.unwrap().remove(0));
    let restored = runstead_store::LogId { incarnation: 9, ..id };
    for (start, expected) in [
        (Start::Cursor(cursor::cursor(id, &rig.stream, 1, &first, 1)), None),
        (Start::Cursor(cursor::cursor(restored, &rig.stream, 1, &first, 1)), None),
        (Start::Cursor("nonsense".into()), Some(Reason::CursorInvalid)),
        (Start::Cursor(cursor::position(id, 1)), Some(Reason::CursorInvalid)),
        (
            Start::Cursor(cursor::cursor(id, &StreamName::settings(), 1, &first, 1)),
            Some(Reason::CursorInvalid),
        ),
        (
            Start::Cursor(cursor::cursor(other.log.id(), &rig.stream, 1, &first, 1)),
            Some(Reason::CursorForeign),
        ),
        (
            Start::Cursor(cursor::cursor(id, &rig.stream, 1, b"another history", 1)),
            Some(Reason::CursorDiverged),
        ),
        (Start::Cursor(cursor::cursor(restored, &rig.stream, 2, &first, 1)), Some(Reason::CursorDiverged)),
        (Start::Cursor(cursor::cursor(id, &rig.stream, 2, &first, 1)), Some(Reason::CursorPastHead)),
        (Start::AfterSeq(2), Some(Reason::CursorPastHead)),
    ] {
        assert_eq!(reason(rig.subscribe(Some(start.clone()), false).await), expected, "{start:?}");
    }
}

#[tokio::test]
async fn resuming_across_a_change_of_row_version_gives_a_snapshot() {
    let rig = Rig::new().await;
    let first = rig.log.read("session/s", 0, 1).await.unwrap().remove(0);
    let start = Start::Cursor(cursor::cursor(rig.log.id(), &rig.stream, 1, &first, 0));
    let response = rig.subscribe(Some(start), false).await.unwrap().next().await.unwrap().unwrap();
    assert!(matches!(response.kind, Some(subscribe_response::Kind::Snapshot(page)) if page.first));
}

#[tokio::test]
async fn a_purge_ends_subscriptions_and_a_trimmed_feed_says_so() {
    let rig = Rig::new().await;
    let mut frames = rig.caught_up().await;
    let watch = |cursor| {
        rig.runtime
            .watch_sessions(rig.caller.clone(), WatchSessionsRequest { profile: String::new(), cursor })
    };
    let mut feed = watch(String::new());
    let cursor = feed.next().await.unwrap().unwrap().cursor;
    rig.runtime.purge("session/s").await.unwrap();
    assert_eq!(
        (reason(frames.next().await.unwrap()), reason(rig.run(append("late")).await)),
        (Some(Reason::Purged), Some(Reason::Purged))
    );
    assert_eq!(feed.next().await.unwrap().unwrap().purged_ids, ["s"]);
    let end = *rig.log.position().borrow();
    rig.log.sweep(0, end).await.unwrap();
    assert_eq!(reason(watch(cursor).try_collect::<Vec<_>>().await), Some(Reason::CursorExpired));
}

#[tokio::test]
async fn a_purge_leaves_the_listing_even_if_its_actor_has_yet_to_hear_of_it() {
    let rig = Rig::new().await;
    let listed = async || {
        rig.runtime.list_sessions(&rig.caller, ListSessionsRequest::default()).await.unwrap().sessions.len()
    };
    assert_eq!(listed().await, 1);
    rig.log.purge("session/s").await.unwrap();
    assert_eq!(listed().await, 0);
}
