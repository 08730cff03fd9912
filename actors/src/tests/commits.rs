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

impl Rig {
    fn producer(&self) -> Arc<Producer> {
        Arc::new(Producer::new(&self.caller, "producer").unwrap())
    }

    /// Holds commits back, once the projections have none of their own left to make.
    async fn hold(&self) {
        self.runtime.catalog.catch_up("").await.unwrap();
        self.log.hold();
    }
}

#[tokio::test]
async fn commands_are_decided_ahead_of_the_disk_but_nothing_is_shown_before_it() {
    let rig = Rig::new().await;
    let mut frames = rig.caught_up().await;
    rig.hold().await;
    let mut first = rig.submit(None, vec![Request::plain(append("one"))]).await;
    let mut refused = rig.submit(None, vec![Request::new(append("stale"), Identity::None, Some(1))]).await;
    let mut second = rig.submit(None, vec![Request::new(append("two"), Identity::None, Some(2))]).await;
    let mut read = Box::pin(rig.state());
    assert!((&mut read).now_or_never().is_none());
    until(async || rig.log.held_count() == 2).await;
    assert!(
        [&mut first, &mut refused, &mut second].into_iter().all(|pending| pending.now_or_never().is_none())
    );
    assert!(frames.next().now_or_never().is_none() && (&mut read).now_or_never().is_none());

    rig.log.settle_one();
    assert_eq!(
        (first.await.unwrap()[0].as_ref().unwrap().seq, reason(refused.await.unwrap().remove(0))),
        (2, Some(Reason::SeqMismatch))
    );
    assert_eq!(records(frames.next().await.unwrap().unwrap()).len(), 1);
    assert!((&mut second).now_or_never().is_none() && (&mut read).now_or_never().is_none());
    rig.log.resume();
    assert_eq!((second.await.unwrap()[0].as_ref().unwrap().seq, read.await.seq), (3, 3));
}

#[tokio::test]
async fn a_failed_commit_fails_those_behind_it_and_the_actor_is_rebuilt() {
    let rig = Rig::new().await;
    rig.hold().await;
    rig.log.inject(DISK_FULL);
    let (first, second) = (
        rig.submit(None, vec![rig.with_id("a", "one")]).await,
        rig.submit(None, vec![rig.with_id("b", "two")]).await,
    );
    until(async || rig.log.held_count() == 2).await;
    rig.log.resume();
    assert_eq!(reason(first.await), Some(Reason::DiskFull));
    assert!(second.await.unwrap_err().is_failure());
    assert!(!rig.send(rig.with_id("b", "two")).await.unwrap().repeat);
    assert_eq!(rig.texts().await, ["two"]);
}

#[tokio::test]
async fn a_commit_of_unknown_outcome_is_settled_by_its_id_and_still_reaches_subscribers() {
    let rig = Rig::new().await;
    let mut frames = rig.caught_up().await;
    rig.log.inject(Fault::LoseAcknowledgement);
    assert_eq!(reason(rig.send(rig.with_id("a", "once")).await), Some(Reason::Unavailable));
    assert_eq!(records(frames.next().await.unwrap().unwrap())[0].seq, 2);
    assert!(rig.send(rig.with_id("a", "once")).await.unwrap().repeat);
    assert_eq!(rig.texts().await, ["once"]);
}

#[tokio::test]
async fn a_resent_command_gets_its_first_reply_in_flight_and_across_restarts() {
    let mut rig = Rig::new().await;
    rig.hold().await;
    let racing = rig.submit(None, (0..4).map(|_| rig.with_id("a", "once")).collect()).await;
    let behind = rig.submit(None, vec![rig.with_id("a", "once"), Request::plain(append("later"))]).await;
    until(async || rig.log.held_count() == 2).await;
    rig.log.resume();
    let replies: Vec<_> =
        [racing.await.unwrap(), behind.await.unwrap()].concat().into_iter().map(Result::unwrap).collect();
    assert_eq!(
        replies.iter().map(|reply| reply.repeat).collect::<Vec<_>>(),
        [false, true, true, true, true, false]
    );
    rig.restart().await;
    let again = rig.send(rig.with_id("a", "once")).await.unwrap();
    assert_eq!((again.repeat, again.seq, &again.body), (true, 2, &replies[0].body));
    assert_eq!(reason(rig.send(rig.with_id("a", "other")).await), Some(Reason::CommandIdReused));
    assert_eq!(rig.texts().await, ["once", "later"]);
}

#[tokio::test]
async fn resent_streamed_commands_get_their_first_replies_refusals_included() {
    let mut rig = Rig::new().await;
    let first = rig.submit(Some(&rig.producer()), streamed(1..=150)).await.await.unwrap();
    rig.restart().await;
    let again = rig.submit(Some(&rig.producer()), streamed(1..=151)).await.await.unwrap();
    for (first, again) in first.into_iter().zip(&again) {
        assert_eq!(
            first.map(|reply| (true, reply.seq, reply.body)),
            again.clone().map(|reply| (reply.repeat, reply.seq, reply.body))
        );
    }
    assert!(again[2].is_err() && !again[150].as_ref().unwrap().repeat);
    let changed = Request::new(append("other"), Identity::streamed(7, 0, &append_request("other")), None);
    assert_eq!(
        reason(rig.submit(Some(&rig.producer()), vec![changed]).await.await.unwrap().remove(0)),
        Some(Reason::CommandIdReused)
    );
    assert_eq!(rig.texts().await.len(), 150);
}

#[tokio::test]
async fn replies_that_a_producer_has_are_let_go_and_their_commands_still_never_run_twice() {
    let mut rig = Rig::new().await;
    for (answered_through, counters) in [(0, 4..=10), (10, 11..=20), (19, 21..=22)] {
        rig.submit(Some(&rig.producer()), streamed_after(answered_through, counters)).await.await.unwrap();
    }
    rig.restart().await;
    let again = rig.submit(Some(&rig.producer()), streamed(4..=22)).await.await.unwrap();
    for (counter, outcome) in (4..).zip(again) {
        let expected = if counter <= 10 { Err(Reason::CommandIdReused) } else { Ok((true, counter - 2)) };
        assert_eq!(outcome.map(|reply| (reply.repeat, reply.seq)).map_err(|error| error.reason()), expected);
    }
    assert_eq!(rig.texts().await.len(), 19);
}

#[tokio::test]
async fn after_a_failure_no_later_command_of_that_pipeline_overtakes_it() {
    let rig = Rig::new().await;
    let broken = rig.producer();
    rig.log.inject(DISK_FULL);
    assert_eq!(reason(rig.submit(Some(&broken), streamed(1..=1)).await.await), Some(Reason::DiskFull));
    assert_eq!(
        reason(rig.submit(Some(&broken), streamed(2..=2)).await.await.unwrap().remove(0)),
        Some(Reason::Unavailable)
    );
    rig.submit(Some(&rig.producer()), streamed(1..=2)).await.await.unwrap();
    assert_eq!(rig.texts().await, ["1", "2"]);
}

#[tokio::test]
async fn a_panic_fails_its_own_batch_and_changes_nothing() {
    let rig = Rig::new().await;
    // No gateway would send this: the rules' limits do not cover an effect's result, and it outgrows a frame.
    let fork = rig.run(append("one")).await.and(rig.state().await.state.fork(0)).unwrap();
    let rig = Rig { stream: StreamName::session("fork").unwrap(), ..rig };
    let oversized =
        Command::TakeCopies(Ok(vec![Message { id: 1, ..Message::from_text("user", "x".repeat(2 << 20)) }]));
    let batch = [Command::CreateFork(fork), oversized].map(Request::plain).into();
    assert_eq!(reason(rig.submit(None, batch).await.await), Some(Reason::Internal));
    assert_eq!(rig.run(Command::Create(CreateSessionRequest::default(), None)).await.unwrap().seq, 1);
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
        let mut rig = Rig::new().await;
        rig.run(append("one")).await.unwrap();
        rig.runtime.catalog.catch_up("").await.unwrap();
        rig.log.corrupt("session/s", 2, bytes.into());
        rig.restart().await;
        for (profile, expected) in [("default", Reason::Corrupt), ("other", Reason::NotFound)] {
            let limited =
                Arc::new(Caller::of(&Token { profiles: vec![profile.into()], ..Default::default() }));
            let read = rig.runtime.state::<SessionState>(&rig.stream, &limited, None).await;
            let written =
                rig.runtime.run(&rig.stream, limited, Request::<SessionState>::plain(append("x")), 0).await;
            assert_eq!([reason(read), reason(written)], [Some(expected); 2]);
        }
        let error = rig.run(append("two")).await.unwrap_err();
        assert!(
            error.reason() == Reason::Corrupt && error.message.contains("record 2 of session/s"),
            "{error}"
        );
        assert_eq!(
            rig.problems()
                .await
                .iter()
                .map(|problem| (problem.stream.as_str(), problem.seq))
                .collect::<Vec<_>>(),
            [("session/s", 2)]
        );
        let (other, _) =
            rig.runtime.create_session(rig.caller.clone(), CreateSessionRequest::default()).await.unwrap();
        let listed =
            rig.runtime.list_sessions(&rig.caller, ListSessionsRequest::default()).await.unwrap().sessions;
        assert_eq!(listed[0].session.as_ref().unwrap().id, other.id());
    }
}

#[tokio::test]
async fn verify_finds_stored_rows_that_the_events_do_not_give() {
    use prost::Message as _;
    let rig = Rig::new().await;
    rig.run(append("one")).await.unwrap();
    assert_eq!(rig.problems().await, []);
    let record = Record::decode(rig.log.read("session/s", 1, 1).await.unwrap().remove(0)).unwrap();
    rig.log.corrupt("session/s", 2, Record { changes: Vec::new(), ..record }.encode_to_vec().into());
    assert!(rig.problems().await[0].message.contains("rows are not what the events give"));
}

#[tokio::test(start_paused = true)]
async fn admission_is_bounded() {
    let log = Arc::new(MemoryLog::default());
    let runtime = start(&log, Duration::ZERO).await;
    let everything = runtime.admit(1, usize::MAX / 2).await.unwrap();
    assert_eq!(reason(runtime.admit(1, 0).await), Some(Reason::Overloaded));
    drop(everything);
    assert!(runtime.admit(1, 0).await.is_ok());
}
