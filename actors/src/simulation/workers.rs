//! Workers on the real protocol. Until the faults stop they fail, freeze, vanish and send stale verdicts.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, channel::mpsc};
use runstead_domain::{board::Command as Board, session::Command};
use runstead_engine::Request;
use runstead_proto::{
    Result, StreamName,
    rpc::Rpc,
    v1::{work_request::Kind as Said, work_response::Kind as Told, *},
};

use super::{Gateway, below, one_in, pause, pick};

#[derive(Default)]
pub struct WorkerState {
    /// It goes up when the worker dies and another takes its place.
    incarnation: u32,
    runs: Vec<Assignment>,
}

pub async fn work(gateway: Gateway, number: usize) {
    loop {
        // However the connection ends, the worker comes back.
        work_until_disconnected(&gateway, number).await.ok();
        pause(1000).await;
    }
}

async fn work_until_disconnected(gateway: &Gateway, number: usize) -> Result<()> {
    let worker = &gateway.world.workers[number];
    let (sender, requests) = mpsc::unbounded();
    let say = |said| {
        // The next read shows that the gateway has hung up.
        sender.unbounded_send(Ok(WorkRequest { kind: Some(said) })).ok();
    };
    let kinds = [TaskKind::Card, TaskKind::Node, TaskKind::Turn].map(i32::from).to_vec();
    let held = |run: &Assignment| HeldRun { run_token: run.run_token.clone(), steering_seq: 0 };
    say(Said::Hello(Hello {
        worker_id: format!("{number}.{}", worker.borrow().incarnation),
        offer: Some(Offer { kinds, ..Offer::default() }),
        slots: 2,
        runs: worker.borrow().runs.iter().map(held).collect(),
        ..Hello::default()
    }));
    let mut responses = gateway.runtime.worker.work(&gateway.owner, requests.boxed()).await?;
    loop {
        let idle_ms = if worker.borrow().runs.is_empty() { 3_600_000 } else { 1 + below(400) };
        if let Ok(response) =
            tokio::time::timeout(Duration::from_millis(idle_ms as u64), responses.next()).await
        {
            match response.unwrap()?.kind.unwrap() {
                Told::Assignment(run) => worker.borrow_mut().runs.push(run),
                Told::VerdictTaken(taken) => {
                    worker.borrow_mut().runs.retain(|run| run.run_token != taken.run_token)
                }
                _ => {}
            }
            continue;
        }
        let Some(run) = pick(&worker.borrow().runs).cloned() else { continue };
        let run_token = run.run_token;
        let task = run.task.unwrap();
        say(Said::Pulse(0));
        let choice = if gateway.world.is_calm.get() { 99 } else { below(40) };
        let outcome = match choice {
            0 => {
                let incarnation = worker.borrow().incarnation + 1;
                worker.replace(WorkerState { incarnation, runs: Vec::new() });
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
                let caller = Arc::new(gateway.runtime.authorizer.run_caller(&run_token).unwrap());
                let stream = StreamName::board(&caller.run().unwrap().task.board)?;
                let note =
                    HeartbeatTaskRequest { task_id: task.id, note: "Alive".into(), ..Default::default() };
                // The run may be over, and its verdict is then refused too.
                gateway.kinds().boards.command(&stream, &caller, note, Board::HeartbeatTask).await.ok();
                continue;
            }
            9..=16 => {
                pick([RunOutcome::Failed, RunOutcome::RateLimited, RunOutcome::Released, RunOutcome::Crashed])
                    .unwrap()
            }
            _ => RunOutcome::Completed,
        };
        if task.kind() == TaskKind::Turn && outcome == RunOutcome::Completed {
            // A turn that was refused is for the session to deal with.
            take_turn(gateway, &run_token, &task).await.ok();
        }
        let handoff = Some(Handoff { result: "```json\n{}\n```".into(), ..Handoff::default() });
        say(Said::Verdict(Verdict { run_token, outcome: outcome.into(), handoff, ..Verdict::default() }));
    }
}

async fn take_turn(gateway: &Gateway, run_token: &str, task: &Task) -> Result<()> {
    let sessions = &gateway.kinds().sessions;
    let stream = StreamName::session(&task.session_id)?;
    let caller = Arc::new(gateway.runtime.authorizer.run_caller(run_token).unwrap());
    gateway.runtime.authorizer.authorize(&caller, &BeginTurnRequest::METHOD).await?;
    let begin = sessions.command(&stream, &caller, Default::default(), Command::BeginTurn);
    let epoch = begin.await?.epoch;
    for command in [
        Command::TakeInput(TakeInputRequest { epoch, ..Default::default() }),
        Command::AppendReply(AppendReplyRequest { epoch, text: "Done.".into(), ..Default::default() }),
        Command::EndTurn(EndTurnRequest { epoch, ..Default::default() }),
    ] {
        sessions.run(&stream, &caller, Request::plain(command), 0).await?;
    }
    Ok(())
}
