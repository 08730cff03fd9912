//! Workers on the real protocol. Until the calm they fail, freeze, vanish and send stale verdicts.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, channel::mpsc};
use runstead_domain::{
    board::{BoardState, Command as Board},
    session::{Command, SessionState},
};
use runstead_proto::{
    Result, StreamName,
    v1::{work_request::Kind as Said, work_response::Kind as Told, *},
};

use super::{Life, below, one_in, pause, pick};
use crate::Request;

#[derive(Default)]
pub struct Desk {
    /// It goes up when the worker dies and another takes its place.
    incarnation: u32,
    runs: Vec<Assignment>,
}

pub async fn work(life: Life, number: usize) {
    loop {
        drop(converse(&life, number).await);
        pause(1000).await;
    }
}

async fn converse(life: &Life, number: usize) -> Result<()> {
    let (desk, (sender, requests)) = (&life.world.desks[number], mpsc::unbounded());
    let say = |said| drop(sender.unbounded_send(Ok(WorkRequest { kind: Some(said) })));
    let kinds = [TaskKind::Card, TaskKind::Node, TaskKind::Turn].map(i32::from).to_vec();
    let held = |run: &Assignment| HeldRun { run_token: run.run_token.clone(), steering_seq: 0 };
    say(Said::Hello(Hello {
        worker_id: format!("{number}.{}", desk.borrow().incarnation),
        offer: Some(Offer { kinds, ..Offer::default() }),
        slots: 2,
        runs: desk.borrow().runs.iter().map(held).collect(),
        ..Hello::default()
    }));
    let mut responses = life.runtime.work(&life.owner, requests);
    loop {
        let idle_ms = if desk.borrow().runs.is_empty() { 3_600_000 } else { 1 + below(400) };
        if let Ok(response) =
            tokio::time::timeout(Duration::from_millis(idle_ms as u64), responses.next()).await
        {
            match response.unwrap()?.kind.unwrap() {
                Told::Assignment(run) => desk.borrow_mut().runs.push(run),
                Told::VerdictTaken(taken) => {
                    desk.borrow_mut().runs.retain(|run| run.run_token != taken.run_token)
                }
                _ => {}
            }
            continue;
        }
        let Some(run) = pick(&desk.borrow().runs).cloned() else { continue };
        let (run_token, task) = (run.run_token, run.task.unwrap());
        say(Said::Pulse(0));
        let outcome = match if life.world.is_calm.get() { 99 } else { below(40) } {
            0 => {
                let incarnation = desk.borrow().incarnation + 1;
                desk.replace(Desk { incarnation, runs: Vec::new() });
                return Ok(());
            }
            1 => return Ok(()),
            2 => {
                pause(8000).await;
                RunOutcome::Completed
            }
            3..=8 => {
                say(Said::Output(RunOutput {
                    run_token,
                    number: 1,
                    text: "Working".into(),
                    prompt: run.prompt,
                    last: one_in(2),
                }));
                continue;
            }
            17..=18 => {
                let caller = Arc::new(life.runtime.run_caller(&run_token).unwrap());
                let stream = StreamName::board(&caller.run().unwrap().task.board)?;
                let note =
                    HeartbeatTaskRequest { task_id: task.id, note: "Alive".into(), ..Default::default() };
                drop(
                    life.runtime.command::<BoardState, _>(&stream, caller, note, Board::HeartbeatTask).await,
                );
                continue;
            }
            9..=16 => {
                pick([RunOutcome::Failed, RunOutcome::RateLimited, RunOutcome::Released, RunOutcome::Crashed])
                    .unwrap()
            }
            _ => RunOutcome::Completed,
        };
        if task.kind() == TaskKind::Turn && outcome == RunOutcome::Completed {
            drop(take_turn(life, &run_token, &task).await);
        }
        let handoff = Some(Handoff { result: "```json\n{}\n```".into(), ..Handoff::default() });
        say(Said::Verdict(Verdict { run_token, outcome: outcome.into(), handoff, ..Verdict::default() }));
    }
}

async fn take_turn(life: &Life, run_token: &str, task: &Task) -> Result<()> {
    let (runtime, stream) = (&life.runtime, StreamName::session(&task.session_id)?);
    let caller = Arc::new(runtime.run_caller(run_token).unwrap());
    runtime.require_running(caller.run().unwrap()).await?;
    let begin =
        runtime.command::<SessionState, _>(&stream, caller.clone(), Default::default(), Command::BeginTurn);
    let epoch = begin.await?.epoch;
    for command in [
        Command::TakeInput(TakeInputRequest { epoch, ..Default::default() }),
        Command::AppendReply(AppendReplyRequest { epoch, text: "Done.".into(), ..Default::default() }),
        Command::EndTurn(EndTurnRequest { epoch, ..Default::default() }),
    ] {
        runtime.run(&stream, caller.clone(), Request::<SessionState>::plain(command), 0).await?;
    }
    Ok(())
}
