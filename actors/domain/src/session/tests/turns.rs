use super::*;

impl Bench {
    fn delta(&mut self, text: &str, epoch: u64) -> Result<(), Reason> {
        self.run(Command::AppendReply(AppendReplyRequest { text: text.into(), epoch, ..Default::default() }))
    }

    fn finish_reply(&mut self, epoch: u64) -> Result<(), Reason> {
        self.run(Command::FinishReply(FinishReplyRequest { epoch, ..Default::default() }))
    }
}

#[test]
fn one_writer_holds_the_turn_and_user_input_queues_behind_it() {
    let mut bench = Bench::new();
    let epoch = bench.begin_turn(0).unwrap();
    assert_eq!(
        (bench.begin_turn(0), bench.append("assistant", "rival", 0)),
        (Err(Reason::TurnHeld), Err(Reason::TurnHeld))
    );
    bench.delta("Hel", epoch).unwrap();
    assert!(bench.append("user", "wait", 0).unwrap().queued);
    assert_eq!(bench.append("tool", "too early", epoch), Err(Reason::WrongState));
    bench.delta("lo", epoch).and(bench.finish_reply(epoch)).unwrap();
    bench.append("tool", "result", epoch).unwrap();
    let ended: EndTurnResponse =
        bench.run(Command::EndTurn(EndTurnRequest { epoch, ..Default::default() })).unwrap();
    assert_eq!(
        (bench.view(), ended.input_message_ids),
        (vec!["Hello".into(), "result".into(), "wait".into()], vec![3])
    );
    assert_eq!(bench.delta("late", epoch), Err(Reason::TurnLost));
}

#[test]
fn a_writer_can_take_queued_input_between_replies() {
    let mut bench = Bench::new();
    let epoch = bench.begin_turn(0).unwrap();
    bench.append("user", "steer", 0).unwrap();
    let take = |epoch| Command::TakeInput(TakeInputRequest { epoch, ..Default::default() });
    assert_eq!(bench.run::<()>(take(0)), Err(Reason::InvalidArgument));
    assert_eq!(bench.run::<TakeInputResponse>(take(epoch)).unwrap().message_ids, [1]);
    assert!(bench.run::<TakeInputResponse>(take(epoch)).unwrap().message_ids.is_empty());
}

#[test]
fn an_interrupt_or_a_vanished_writer_keeps_the_partial_text() {
    for close in [Command::InterruptTurn(InterruptTurnRequest::default()), Command::ExpireTurn { epoch: 1 }] {
        let mut bench = Bench::new();
        let epoch = bench.begin_turn(0).unwrap();
        bench.delta("half a sen", epoch).unwrap();
        bench.run::<()>(close).unwrap();
        assert_eq!(
            (bench.view(), bench.messages[0].finish_reason.as_str()),
            (vec!["half a sen".into()], "interrupted")
        );
        assert_eq!(bench.state.turn.as_ref().unwrap().status(), TurnStatus::Interrupted);
        assert_eq!((bench.delta("tence", epoch), bench.state.lease_ids().len()), (Err(Reason::TurnLost), 0));
    }
}

#[test]
fn a_successor_takes_over_by_raising_the_epoch() {
    let mut bench = Bench::new();
    let first = bench.begin_turn(0).unwrap();
    bench.delta("one, ", first).unwrap();
    let second = bench.begin_turn(first).unwrap();
    assert_eq!(
        (bench.delta("stale", first), bench.begin_turn(first)),
        (Err(Reason::TurnLost), Err(Reason::TurnLost))
    );
    bench.run::<()>(Command::ExpireTurn { epoch: first }).unwrap();
    bench.delta("two", second).and(bench.finish_reply(second)).unwrap();
    assert_eq!(bench.view(), ["one, two"]);
}

#[test]
fn a_reply_and_the_queue_behind_it_have_limits() {
    let mut bench = Bench::new();
    let epoch = bench.begin_turn(0).unwrap();
    (0..64).for_each(|_| drop(bench.append("user", "more", 0).unwrap()));
    assert_eq!(bench.append("user", "more", 0), Err(Reason::LimitReached));
    bench.delta(&"é".repeat(4 << 20), epoch).unwrap();
    assert_eq!(bench.delta("x", epoch), Err(Reason::TooLarge));
    bench.finish_reply(epoch).unwrap();
    assert_eq!(bench.messages[0].parts[0].blob.as_ref().unwrap().size_bytes, 8 << 20);
}
