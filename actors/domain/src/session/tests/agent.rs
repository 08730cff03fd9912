use super::*;
use crate::RunScope;

impl Bench {
    fn want_reply(&mut self) -> Result<(), Reason> {
        let message = Some(Message::from_text("user", "Hello"));
        self.run(Command::AppendMessage(AppendMessageRequest {
            message,
            wants_reply: true,
            ..Default::default()
        }))
    }

    fn task(&self) -> TaskRef {
        self.state.agent_call.clone().unwrap().task.unwrap()
    }

    /// Its task is put on the board, and its run begins a turn or takes it over.
    fn agent_begins(&mut self) -> u64 {
        assert_eq!(self.state.effects().len(), 1);
        self.run::<()>(Command::AgentOrdered { task_id: self.task().id }).unwrap();
        let person = self.caller.clone();
        self.caller = Caller::of_run(RunScope { task: self.task(), lease_id: 1, profile: "default".into() });
        let epoch = self.begin_turn(self.state.running_turn().map_or(0, |turn| turn.epoch)).unwrap();
        self.caller = person;
        epoch
    }

    fn agent_ends(&mut self, task_id: String, outcome: RunOutcome) {
        self.run::<()>(Command::AgentEnded {
            task_id,
            run: Run { outcome: outcome.into(), ..Run::default() },
        })
        .unwrap();
    }

    fn close(&mut self, epoch: u64) {
        self.run::<()>(Command::EndTurn(EndTurnRequest { epoch, ..Default::default() })).unwrap();
    }
}

#[test]
fn input_that_misses_a_turn_gets_another_task_once_the_first_has_ended() {
    let mut bench = Bench::new();
    bench.want_reply().unwrap();
    let (first, epoch) = (bench.task().id, bench.agent_begins());
    bench.want_reply().unwrap();
    bench.close(epoch);
    assert!(bench.task().id == first && bench.state.effects().is_empty());
    bench.agent_ends(first.clone(), RunOutcome::Completed);
    let (second, epoch) = (bench.task().id, bench.agent_begins());
    bench.agent_ends(first, RunOutcome::Completed);
    assert_eq!(bench.task().id, second, "news that comes again is ignored");
    bench.close(epoch);
    bench.agent_ends(second, RunOutcome::Completed);
    assert_eq!(bench.state.agent_call, None);
}

#[test]
fn a_turn_that_loses_five_agents_fails() {
    let mut bench = Bench::new();
    bench.want_reply().unwrap();
    for _ in 0..5 {
        bench.agent_begins();
        bench.agent_ends(bench.task().id, RunOutcome::Crashed);
    }
    assert_eq!((bench.state.agent_call, bench.state.turn.unwrap().status()), (None, TurnStatus::Failed));
}

#[test]
fn no_agent_is_ordered_while_another_writer_holds_the_turn_or_for_a_token_that_makes_no_tasks() {
    let mut bench = Bench::new();
    let epoch = bench.begin_turn(0).unwrap();
    bench.want_reply().unwrap();
    assert!(bench.state.effects().is_empty());
    bench.close(epoch);
    bench.agent_begins();
    bench.caller =
        Caller::of(&Token { permissions: vec![Permission::WriteSessions.into()], ..Token::default() });
    assert_eq!(bench.want_reply(), Err(Reason::PermissionDenied));
}
