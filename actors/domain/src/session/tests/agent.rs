//! Tests of calling an agent to answer in a session.

use super::*;
use crate::RunScope;

impl Fixture {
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
    let mut fixture = Fixture::new();
    fixture.want_reply().unwrap();
    let first = fixture.task().id;
    let epoch = fixture.agent_begins();
    fixture.want_reply().unwrap();
    fixture.close(epoch);
    assert!(fixture.task().id == first && fixture.state.effects().is_empty());
    fixture.agent_ends(first.clone(), RunOutcome::Completed);
    let second = fixture.task().id;
    let epoch = fixture.agent_begins();
    fixture.agent_ends(first, RunOutcome::Completed);
    assert_eq!(fixture.task().id, second, "news that comes again is ignored");
    fixture.close(epoch);
    fixture.agent_ends(second, RunOutcome::Completed);
    assert_eq!(fixture.state.agent_call, None);
}

#[test]
fn a_turn_that_loses_five_agents_fails() {
    let mut fixture = Fixture::new();
    fixture.want_reply().unwrap();
    for _ in 0..5 {
        fixture.agent_begins();
        fixture.agent_ends(fixture.task().id, RunOutcome::Crashed);
    }
    assert_eq!((fixture.state.agent_call, fixture.state.turn.unwrap().status()), (None, TurnStatus::Failed));
}

#[test]
fn no_agent_is_ordered_while_another_writer_holds_the_turn_or_for_a_token_that_makes_no_tasks() {
    let mut fixture = Fixture::new();
    let epoch = fixture.begin_turn(0).unwrap();
    fixture.want_reply().unwrap();
    assert!(fixture.state.effects().is_empty());
    fixture.close(epoch);
    fixture.agent_begins();
    fixture.caller =
        Caller::of(&Token { permissions: vec![Permission::WriteSessions.into()], ..Token::default() });
    assert_eq!(fixture.want_reply(), Err(Reason::PermissionDenied));
}
