//! Tests of turns: who may write, streamed replies, and queued input.

use super::*;

impl Fixture {
    fn delta(&mut self, text: &str, epoch: u64) -> Result<(), Reason> {
        self.run(Command::AppendReply(AppendReplyRequest { text: text.into(), epoch, ..Default::default() }))
    }

    fn finish_reply(&mut self, epoch: u64) -> Result<(), Reason> {
        self.run(Command::FinishReply(FinishReplyRequest { epoch, ..Default::default() }))
    }
}

#[test]
fn one_writer_holds_the_turn_and_user_input_queues_behind_it() {
    let mut fixture = Fixture::new();
    let epoch = fixture.begin_turn(0).unwrap();
    assert_eq!(
        (fixture.begin_turn(0), fixture.append("assistant", "rival", 0)),
        (Err(Reason::TurnHeld), Err(Reason::TurnHeld))
    );
    fixture.delta("Hel", epoch).unwrap();
    assert!(fixture.append("user", "wait", 0).unwrap().queued);
    assert_eq!(fixture.append("tool", "too early", epoch), Err(Reason::WrongState));
    fixture.delta("lo", epoch).and(fixture.finish_reply(epoch)).unwrap();
    fixture.append("tool", "result", epoch).unwrap();
    let ended: EndTurnResponse =
        fixture.run(Command::EndTurn(EndTurnRequest { epoch, ..Default::default() })).unwrap();
    assert_eq!(
        (fixture.view(), ended.input_message_ids),
        (vec!["Hello".into(), "result".into(), "wait".into()], vec![3])
    );
    assert_eq!(fixture.delta("late", epoch), Err(Reason::TurnLost));
}

#[test]
fn a_writer_can_take_queued_input_between_replies() {
    let mut fixture = Fixture::new();
    let epoch = fixture.begin_turn(0).unwrap();
    fixture.append("user", "steer", 0).unwrap();
    let take = |epoch| Command::TakeInput(TakeInputRequest { epoch, ..Default::default() });
    assert_eq!(fixture.run::<()>(take(0)), Err(Reason::InvalidArgument));
    assert_eq!(fixture.run::<TakeInputResponse>(take(epoch)).unwrap().message_ids, [1]);
    assert!(fixture.run::<TakeInputResponse>(take(epoch)).unwrap().message_ids.is_empty());
}

#[test]
fn an_interrupt_or_a_vanished_writer_keeps_the_partial_text() {
    for close in [Command::InterruptTurn(InterruptTurnRequest::default()), Command::ExpireTurn { epoch: 1 }] {
        let mut fixture = Fixture::new();
        let epoch = fixture.begin_turn(0).unwrap();
        fixture.delta("half a sen", epoch).unwrap();
        fixture.run::<()>(close).unwrap();
        assert_eq!(
            (fixture.view(), fixture.messages[0].finish_reason.as_str()),
            (vec!["half a sen".into()], "interrupted")
        );
        assert_eq!(fixture.state.turn.as_ref().unwrap().status(), TurnStatus::Interrupted);
        assert_eq!(
            (fixture.delta("tence", epoch), fixture.state.lease_ids().len()),
            (Err(Reason::TurnLost), 0)
        );
    }
}

#[test]
fn a_successor_takes_over_by_raising_the_epoch() {
    let mut fixture = Fixture::new();
    let first = fixture.begin_turn(0).unwrap();
    fixture.delta("one, ", first).unwrap();
    let second = fixture.begin_turn(first).unwrap();
    assert_eq!(
        (fixture.delta("stale", first), fixture.begin_turn(first)),
        (Err(Reason::TurnLost), Err(Reason::TurnLost))
    );
    fixture.run::<()>(Command::ExpireTurn { epoch: first }).unwrap();
    fixture.delta("two", second).and(fixture.finish_reply(second)).unwrap();
    assert_eq!(fixture.view(), ["one, two"]);
}

#[test]
fn a_reply_and_the_queue_behind_it_have_limits() {
    let mut fixture = Fixture::new();
    let epoch = fixture.begin_turn(0).unwrap();
    for _ in 0..64 {
        fixture.append("user", "more", 0).unwrap();
    }
    assert_eq!(fixture.append("user", "more", 0), Err(Reason::LimitReached));
    fixture.delta(&"é".repeat(4 << 20), epoch).unwrap();
    assert_eq!(fixture.delta("x", epoch), Err(Reason::TooLarge));
    fixture.finish_reply(epoch).unwrap();
    assert_eq!(fixture.messages[0].parts[0].blob.as_ref().unwrap().size_bytes, 8 << 20);
}
