//! Subscribers that stall, leave, or come back with a cursor.

use runstead_proto::v1::subscription::Start;

use super::*;
use runstead_engine::cursor;

#[tokio::test]
async fn a_stalled_subscriber_delays_nobody_and_catches_up_from_the_log() {
    let fixture = Fixture::new().await;
    let mut stalled = fixture.caught_up().await;
    for number in 0..200 {
        fixture.run(append(&number.to_string())).await.unwrap();
    }
    let mut seqs = Vec::new();
    while seqs.len() < 200 {
        seqs.extend(records(stalled.next().await.unwrap().unwrap()).iter().map(|record| record.seq));
    }
    assert_eq!((seqs, fixture.runtime.parts.engine.metrics.log_fallbacks.get()), ((2..=201).collect(), 1));
    fixture.run(append("live again")).await.unwrap();
    assert_eq!(records(stalled.next().await.unwrap().unwrap())[0].seq, 202);
}

#[tokio::test]
async fn dropping_an_idle_subscription_frees_it() {
    let fixture = Fixture::new().await;
    let counts = || {
        (
            fixture.runtime.parts.engine.metrics.subscriptions.get(),
            fixture.runtime.parts.engine.hub.ring_count(),
        )
    };
    // The runtime itself follows the settings.
    until(async || counts() == (0, 1)).await;
    let subscriptions = [fixture.caught_up().await, fixture.caught_up().await];
    assert_eq!(counts(), (2, 2));
    drop(subscriptions);
    assert_eq!(counts(), (0, 1));
}

#[tokio::test]
async fn each_kind_of_bad_cursor_has_its_own_error() {
    let fixture = Fixture::new().await;
    let other = Fixture::new().await;
    let id = fixture.log.id();
    let first = fixture.log.read("session/s", 0, 1).await.unwrap().remove(0);
    let restored = runstead_store::LogId { incarnation: 9, ..id };
    for (start, expected) in [
        (Start::Cursor(cursor::cursor(id, &fixture.stream, 1, &first, 1)), None),
        (Start::Cursor(cursor::cursor(restored, &fixture.stream, 1, &first, 1)), None),
        (Start::Cursor("nonsense".into()), Some(Reason::CursorInvalid)),
        (Start::Cursor(cursor::position(id, 1)), Some(Reason::CursorInvalid)),
        (
            Start::Cursor(cursor::cursor(id, &StreamName::settings(), 1, &first, 1)),
            Some(Reason::CursorInvalid),
        ),
        (
            Start::Cursor(cursor::cursor(other.log.id(), &fixture.stream, 1, &first, 1)),
            Some(Reason::CursorForeign),
        ),
        (
            Start::Cursor(cursor::cursor(id, &fixture.stream, 1, b"another history", 1)),
            Some(Reason::CursorDiverged),
        ),
        (
            Start::Cursor(cursor::cursor(restored, &fixture.stream, 2, &first, 1)),
            Some(Reason::CursorDiverged),
        ),
        (Start::Cursor(cursor::cursor(id, &fixture.stream, 2, &first, 1)), Some(Reason::CursorPastHead)),
        (Start::AfterSeq(2), Some(Reason::CursorPastHead)),
    ] {
        assert_eq!(reason(fixture.subscribe(Some(start.clone()), false).await), expected, "{start:?}");
    }
}

#[tokio::test]
async fn resuming_across_a_change_of_row_version_gives_a_snapshot() {
    let fixture = Fixture::new().await;
    let first = fixture.log.read("session/s", 0, 1).await.unwrap().remove(0);
    let start = Start::Cursor(cursor::cursor(fixture.log.id(), &fixture.stream, 1, &first, 0));
    let response = fixture.subscribe(Some(start), false).await.unwrap().next().await.unwrap().unwrap();
    assert!(matches!(response.kind, Some(subscribe_response::Kind::Snapshot(page)) if page.first));
}

#[tokio::test]
async fn a_purge_ends_subscriptions_and_a_trimmed_feed_says_so() {
    let fixture = Fixture::new().await;
    let mut frames = fixture.caught_up().await;
    let watch =
        |cursor| {
            fixture.runtime.parts.listings.clone().watch_sessions(
                fixture.caller.clone(),
                WatchSessionsRequest { profile: String::new(), cursor },
            )
        };
    let mut feed = watch(String::new());
    let cursor = feed.next().await.unwrap().unwrap().cursor;
    fixture.runtime.admin.purge(&fixture.caller, PurgeRequest { stream: "session/s".into() }).await.unwrap();
    assert_eq!(
        (reason(frames.next().await.unwrap()), reason(fixture.run(append("late")).await)),
        (Some(Reason::Purged), Some(Reason::Purged))
    );
    assert_eq!(feed.next().await.unwrap().unwrap().purged_ids, ["s"]);
    let end = *fixture.log.position().borrow();
    fixture.log.sweep(0, end).await.unwrap();
    assert_eq!(reason(watch(cursor).try_collect::<Vec<_>>().await), Some(Reason::CursorExpired));
}

#[tokio::test]
async fn a_purge_leaves_the_listing_even_if_its_actor_has_yet_to_hear_of_it() {
    let fixture = Fixture::new().await;
    let listed = async || {
        fixture
            .runtime
            .session
            .list_sessions(&fixture.caller, ListSessionsRequest::default())
            .await
            .unwrap()
            .sessions
            .len()
    };
    assert_eq!(listed().await, 1);
    fixture.log.purge("session/s").await.unwrap();
    assert_eq!(listed().await, 0);
}
