//! Folding the whole log, folding from a snapshot, and following as a client all give the same state.

use std::collections::BTreeMap;

use proptest::prelude::*;
use runstead_domain::Kind;
use runstead_proto::{Replica, v1::subscription::Start};
use runstead_store::{Fault, Scan, StoreError};

use super::*;
use runstead_engine::fold::Fold;

type Rows = BTreeMap<String, Row>;

/// What to do, and two numbers to do it with.
type Step = (u8, u8, u8);

fn rows_of(state: &SessionState) -> Rows {
    state.rows().into_iter().map(|row| (row.key.clone(), row)).collect()
}

/// Mostly a command that fits the state, and sometimes one that does not.
fn command((kind, one, other): Step, at: &At<SessionState>) -> Command {
    let turn = at.state.summary(0).turn.filter(|turn| turn.status() == TurnStatus::Running);
    let epoch = match turn {
        Some(turn) if other % 8 != 0 => turn.epoch,
        _ => 0,
    };
    // The long ones bring on snapshots, blobs, and commits of several records.
    let text =
        "é€x".repeat(usize::from(other % 3 + 1)) + &" ".repeat([0, 0, 60_000, 70_000][usize::from(one % 4)]);
    let message_id = |number: u8| u64::from(number) % (at.state.message_count() + 1);
    let prompt_id =
        at.state.open_prompts().nth(usize::from(one % 2)).map(|prompt| prompt.id.clone()).unwrap_or_default();
    let todo = |id: u8| Todo {
        id: (id % 4).to_string(),
        content: one.to_string(),
        status: (other % 5).into(),
        parent_id: Some((other % 4).to_string()),
    };
    let question = Question { text: "?".into(), ..Default::default() };
    match kind % 20 {
        0..=2 => Command::AppendMessage(AppendMessageRequest {
            epoch: epoch * u64::from(other % 2),
            ..append_request(&text)
        }),
        3 | 4 => Command::BeginTurn(BeginTurnRequest {
            take_over_epoch: epoch,
            lease_ms: 3_600_000,
            ..Default::default()
        }),
        5..=7 => Command::AppendReply(AppendReplyRequest {
            epoch,
            reasoning: "hm".repeat(usize::from(other % 2)),
            text,
            ..Default::default()
        }),
        8 => Command::FinishReply(FinishReplyRequest { epoch, ..Default::default() }),
        9 => Command::EndTurn(EndTurnRequest { epoch, ..Default::default() }),
        10 => Command::InterruptTurn(InterruptTurnRequest::default()),
        11 => Command::TakeInput(TakeInputRequest { epoch, ..Default::default() }),
        12 => Command::Ask(AskRequest { epoch, questions: vec![question; 2], ..Default::default() }),
        13 => {
            let approval = Some(Approval { action: one.to_string(), ..Default::default() });
            Command::RequestApproval(RequestApprovalRequest { epoch, approval, ..Default::default() })
        }
        14 => {
            let answers =
                vec![Answer { question_id: (1 + other % 2).to_string(), values: vec!["yes".into()] }];
            Command::AnswerPrompt(AnswerPromptRequest { prompt_id, answers, ..Default::default() })
        }
        15 => Command::AnswerPrompt(AnswerPromptRequest {
            prompt_id,
            choice: [1, 2, 4][usize::from(other % 3)],
            ..Default::default()
        }),
        16 => Command::SetTodos(SetTodosRequest {
            todos: vec![todo(one), todo(other)],
            merge: one % 2 == 0,
            ..Default::default()
        }),
        17 => Command::Rewind(RewindRequest { epoch, message_id: message_id(one), ..Default::default() }),
        18 => {
            let summary = Some(Message::from_text("user", "summary"));
            Command::Compact(CompactRequest {
                epoch,
                first_message_id: message_id(one),
                summary,
                ..Default::default()
            })
        }
        _ if one < 8 => Command::EndSession(EndSessionRequest::default()),
        _ => Command::SetTitle(SetTitleRequest { title: one.to_string(), ..Default::default() }),
    }
}

async fn drain(fixture: &Fixture, start: Option<Start>, replica: &mut Replica) -> String {
    let mut responses = fixture.subscribe(start, false).await.unwrap();
    let mut cursor = String::new();
    while let Some(response) = responses.try_next().await.unwrap() {
        cursor.clone_from(&response.cursor);
        replica.apply(response).unwrap();
    }
    cursor
}

/// Returns the number of snapshots that the history made.
async fn check(steps: Vec<Step>) -> usize {
    let mut fixture = Fixture::new().await;
    // What the actor itself held after each step, and what a client that joined then was given.
    let mut joiners = Vec::new();
    for step in steps {
        match step.0 {
            250.. => fixture.restart().await,
            245.. => fixture.log.inject(Fault::LoseAcknowledgement),
            240.. => fixture.log.inject(Fault::Reject(StoreError::Closed)),
            _ => {}
        }
        // A refusal or a failure is part of the history too.
        fixture.run(command(step, &fixture.state().await)).await.ok();
        let mut replica = Replica::default();
        let cursor = drain(&fixture, None, &mut replica).await;
        joiners.push((fixture.state().await, replica, cursor));
    }

    let log = &*fixture.log;
    let head = fixture.state().await;
    let mut fold = Fold::<SessionState>::default();
    let mut folds = vec![Arc::default()];
    for bytes in log.read("session/s", 0, usize::MAX).await.unwrap() {
        fold.step(&fixture.stream, bytes).unwrap();
        assert!(
            Fold::<SessionState>::at(log, &fixture.stream, fold.seq).await.unwrap().state == fold.state,
            "snapshot plus tail, at {}",
            fold.seq
        );
        folds.push(Arc::new(fold.state.clone()));
    }
    assert!(fold.seq == head.seq && fold.state == *head.state);
    for (held, mut replica, cursor) in joiners {
        assert!(
            held.state == folds[held.seq as usize] && *replica.rows() == rows_of(&held.state),
            "joining at {}",
            held.seq
        );
        drain(&fixture, Some(Start::Cursor(cursor)), &mut replica).await;
        assert!(*replica.rows() == rows_of(&head.state), "resuming from {}", held.seq);
    }
    for seq in 0..=head.seq {
        let mut replica = Replica::default();
        if seq > 0 {
            let pages =
                fixture.sessions().snapshot(&fixture.stream, &fixture.caller, Some(seq)).await.unwrap();
            for page in pages {
                replica.apply_page(page.snapshot.unwrap()).unwrap();
            }
        }
        assert!(*replica.rows() == rows_of(&folds[seq as usize]), "the rows at {seq}");
        drain(&fixture, Some(Start::AfterSeq(seq)), &mut replica).await;
        assert!(replica.seq() == head.seq && *replica.rows() == rows_of(&head.state), "resuming after {seq}");
    }
    assert_eq!(fixture.problems().await, []);
    fixture.runtime.stop().await;
    log.scan("session/s", Scan::prefix("#s", 99)).await.unwrap().len()
}

#[test]
fn every_way_to_a_state_agrees() {
    let config = crate::properties::config(32);
    let tokio = tokio::runtime::Runtime::new().unwrap();
    let snapshot_count = std::cell::Cell::new(0);
    proptest!(config, |(steps in prop::collection::vec(any::<Step>(), 1..90))| {
        snapshot_count.set(snapshot_count.get() + tokio.block_on(check(steps)));
    });
    assert!(snapshot_count.get() >= 10, "the histories made only {} snapshots", snapshot_count.get());
}
