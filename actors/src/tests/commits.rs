//! What is shown and answered while commits are in flight, fail, or are sent again.

use std::ops::RangeInclusive;

use futures::FutureExt;
use runstead_store::{Fault, StoreError};

use super::*;

const DISK_FULL: Fault = Fault::Reject(StoreError::DiskFull { free_bytes: 0, needed_bytes: 1 });

fn streamed(counters: RangeInclusive<u64>) -> Vec<Request<SessionState>> {
    streamed_after(0, counters)
}

fn streamed_after(answered_through: u64, counters: RangeInclusive<u64>) -> Vec<Request<SessionState>> {
    let request = |counter: u64| {
        // Counter 3 is always refused.
        let request =
            if counter == 3 { AppendMessageRequest::default() } else { append_request(&counter.to_string()) };
        let identity = Identity::streamed(counter, answered_through, &request);
        Request::new(Command::AppendMessage(request), identity, None)
    };
    counters.map(request).collect()
}

impl Fixture {
    fn producer(&self) -> Arc<Producer> {
        Arc::new(Producer::new(&self.caller, "producer").unwrap())
    }

    /// Holds commits back, once the views have none of their own left to make.
    async fn hold(&self) {
        self.runtime.parts.listings.catch_up().await.unwrap();
        self.log.hold();
    }
}

#[tokio::test]
async fn commands_are_decided_ahead_of_the_disk_but_nothing_is_shown_before_it() {
    let fixture = Fixture::new().await;
    let mut frames = fixture.caught_up().await;
    fixture.hold().await;
    let mut first = fixture.submit(None, vec![Request::plain(append("one"))]).await;
    let mut refused =
        fixture.submit(None, vec![Request::new(append("stale"), Identity::None, Some(1))]).await;
    let mut second = fixture.submit(None, vec![Request::new(append("two"), Identity::None, Some(2))]).await;
    let mut read = Box::pin(fixture.state());
    assert!((&mut read).now_or_never().is_none());
    until(async || fixture.log.held_count() == 2).await;
    assert!(
        [&mut first, &mut refused, &mut second].into_iter().all(|pending| pending.now_or_never().is_none())
    );
    assert!(frames.next().now_or_never().is_none() && (&mut read).now_or_never().is_none());

    fixture.log.settle_one();
    assert_eq!(
        (first.await.unwrap()[0].as_ref().unwrap().seq, reason(refused.await.unwrap().remove(0))),
        (2, Some(Reason::SeqMismatch))
    );
    assert_eq!(records(frames.next().await.unwrap().unwrap()).len(), 1);
    assert!((&mut second).now_or_never().is_none() && (&mut read).now_or_never().is_none());
    fixture.log.resume();
    assert_eq!((second.await.unwrap()[0].as_ref().unwrap().seq, read.await.seq), (3, 3));
}

#[tokio::test]
async fn a_failed_commit_fails_those_behind_it_and_the_actor_is_rebuilt() {
    let fixture = Fixture::new().await;
    fixture.hold().await;
    fixture.log.inject(DISK_FULL);
    let first = fixture.submit(None, vec![fixture.with_id("a", "one")]).await;
    let second = fixture.submit(None, vec![fixture.with_id("b", "two")]).await;
    until(async || fixture.log.held_count() == 2).await;
    fixture.log.resume();
    assert_eq!(reason(first.await), Some(Reason::DiskFull));
    assert!(second.await.unwrap_err().is_failure());
    assert!(!fixture.send(fixture.with_id("b", "two")).await.unwrap().repeat);
    assert_eq!(fixture.texts().await, ["two"]);
}

#[tokio::test]
async fn a_commit_of_unknown_outcome_is_settled_by_its_id_and_still_reaches_subscribers() {
    let fixture = Fixture::new().await;
    let mut frames = fixture.caught_up().await;
    fixture.log.inject(Fault::LoseAcknowledgement);
    assert_eq!(reason(fixture.send(fixture.with_id("a", "once")).await), Some(Reason::Unavailable));
    assert_eq!(records(frames.next().await.unwrap().unwrap())[0].seq, 2);
    assert!(fixture.send(fixture.with_id("a", "once")).await.unwrap().repeat);
    assert_eq!(fixture.texts().await, ["once"]);
}

#[tokio::test]
async fn a_resent_command_gets_its_first_reply_in_flight_and_across_restarts() {
    let mut fixture = Fixture::new().await;
    fixture.hold().await;
    let racing = fixture.submit(None, (0..4).map(|_| fixture.with_id("a", "once")).collect()).await;
    let behind =
        fixture.submit(None, vec![fixture.with_id("a", "once"), Request::plain(append("later"))]).await;
    until(async || fixture.log.held_count() == 2).await;
    fixture.log.resume();
    let replies: Vec<_> =
        [racing.await.unwrap(), behind.await.unwrap()].concat().into_iter().map(Result::unwrap).collect();
    assert_eq!(
        replies.iter().map(|reply| reply.repeat).collect::<Vec<_>>(),
        [false, true, true, true, true, false]
    );
    fixture.restart().await;
    let again = fixture.send(fixture.with_id("a", "once")).await.unwrap();
    assert_eq!((again.repeat, again.seq, &again.body), (true, 2, &replies[0].body));
    assert_eq!(reason(fixture.send(fixture.with_id("a", "other")).await), Some(Reason::CommandIdReused));
    assert_eq!(fixture.texts().await, ["once", "later"]);
}

#[tokio::test]
async fn resent_streamed_commands_get_their_first_replies_refusals_included() {
    let mut fixture = Fixture::new().await;
    let first = fixture.submit(Some(&fixture.producer()), streamed(1..=150)).await.await.unwrap();
    fixture.restart().await;
    let again = fixture.submit(Some(&fixture.producer()), streamed(1..=151)).await.await.unwrap();
    for (first, again) in first.into_iter().zip(&again) {
        assert_eq!(
            first.map(|reply| (true, reply.seq, reply.body)),
            again.clone().map(|reply| (reply.repeat, reply.seq, reply.body))
        );
    }
    assert!(again[2].is_err() && !again[150].as_ref().unwrap().repeat);
    let changed = Request::new(append("other"), Identity::streamed(7, 0, &append_request("other")), None);
    assert_eq!(
        reason(fixture.submit(Some(&fixture.producer()), vec![changed]).await.await.unwrap().remove(0)),
        Some(Reason::CommandIdReused)
    );
    assert_eq!(fixture.texts().await.len(), 150);
}

#[tokio::test]
async fn replies_that_a_producer_has_are_let_go_and_their_commands_still_never_run_twice() {
    let mut fixture = Fixture::new().await;
    for (answered_through, counters) in [(0, 4..=10), (10, 11..=20), (19, 21..=22)] {
        fixture
            .submit(Some(&fixture.producer()), streamed_after(answered_through, counters))
            .await
            .await
            .unwrap();
    }
    fixture.restart().await;
    let again = fixture.submit(Some(&fixture.producer()), streamed(4..=22)).await.await.unwrap();
    for (counter, outcome) in (4..).zip(again) {
        let expected = if counter <= 10 { Err(Reason::CommandIdReused) } else { Ok((true, counter - 2)) };
        assert_eq!(outcome.map(|reply| (reply.repeat, reply.seq)).map_err(|error| error.reason()), expected);
    }
    assert_eq!(fixture.texts().await.len(), 19);
}

#[tokio::test]
async fn after_a_failure_no_later_command_of_that_pipeline_overtakes_it() {
    let fixture = Fixture::new().await;
    let broken = fixture.producer();
    fixture.log.inject(DISK_FULL);
    assert_eq!(reason(fixture.submit(Some(&broken), streamed(1..=1)).await.await), Some(Reason::DiskFull));
    assert_eq!(
        reason(fixture.submit(Some(&broken), streamed(2..=2)).await.await.unwrap().remove(0)),
        Some(Reason::Unavailable)
    );
    fixture.submit(Some(&fixture.producer()), streamed(1..=2)).await.await.unwrap();
    assert_eq!(fixture.texts().await, ["1", "2"]);
}

#[tokio::test]
async fn a_panic_fails_its_own_batch_and_changes_nothing() {
    let fixture = Fixture::new().await;
    // No gateway would send this: the rules' limits do not cover an effect's result, and it outgrows a frame.
    let fork = fixture.run(append("one")).await.and(fixture.state().await.state.fork(0)).unwrap();
    let fixture = Fixture { stream: StreamName::session("fork").unwrap(), ..fixture };
    let oversized =
        Command::TakeCopies(Ok(vec![Message { id: 1, ..Message::from_text("user", "x".repeat(2 << 20)) }]));
    let batch = [Command::CreateFork(fork), oversized].map(Request::plain).into();
    assert_eq!(reason(fixture.submit(None, batch).await.await), Some(Reason::Internal));
    assert_eq!(fixture.run(Command::Create(CreateSessionRequest::default(), None)).await.unwrap().seq, 1);
}

#[tokio::test]
async fn an_undecodable_record_stops_its_actor_loudly_and_no_other() {
    use prost::Message as _;
    let unknown_event = Record {
        seq: 2,
        author: Some(Author::default()),
        event: Some(Event::default()),
        ..Default::default()
    };
    for bytes in [vec![0xFF; 9], unknown_event.encode_to_vec()] {
        let mut fixture = Fixture::new().await;
        fixture.run(append("one")).await.unwrap();
        fixture.runtime.parts.listings.catch_up().await.unwrap();
        fixture.log.corrupt("session/s", 2, bytes.into());
        fixture.restart().await;
        for (profile, expected) in [("default", Reason::Corrupt), ("other", Reason::NotFound)] {
            let limited =
                Arc::new(Caller::of(&Token { profiles: vec![profile.into()], ..Default::default() }));
            let read = fixture.sessions().visible(&fixture.stream, &limited).await;
            let written =
                fixture.sessions().run(&fixture.stream, &limited, Request::plain(append("x")), 0).await;
            assert_eq!([reason(read), reason(written)], [Some(expected); 2]);
        }
        let error = fixture.run(append("two")).await.unwrap_err();
        assert!(
            error.reason() == Reason::Corrupt && error.message.contains("record 2 of session/s"),
            "{error}"
        );
        assert_eq!(
            fixture
                .problems()
                .await
                .iter()
                .map(|problem| (problem.stream.as_str(), problem.seq))
                .collect::<Vec<_>>(),
            [("session/s", 2)]
        );
        let other = fixture
            .runtime
            .session
            .create_session(&fixture.caller, CreateSessionRequest::default())
            .await
            .unwrap();
        let listed = fixture
            .runtime
            .session
            .list_sessions(&fixture.caller, ListSessionsRequest::default())
            .await
            .unwrap()
            .sessions;
        assert_eq!(listed[0].session.as_ref().unwrap().id, other.session.unwrap().id);
    }
}

#[tokio::test]
async fn verify_finds_stored_rows_that_the_events_do_not_give() {
    use prost::Message as _;
    let fixture = Fixture::new().await;
    fixture.run(append("one")).await.unwrap();
    assert_eq!(fixture.problems().await, []);
    let record = Record::decode(fixture.log.read("session/s", 1, 1).await.unwrap().remove(0)).unwrap();
    fixture.log.corrupt("session/s", 2, Record { changes: Vec::new(), ..record }.encode_to_vec().into());
    assert!(fixture.problems().await[0].message.contains("rows are not what the events give"));
}
