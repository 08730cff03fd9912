//! The worker's stream, through the generated stubs.

use futures::{Stream, StreamExt, channel::mpsc, stream};
use runstead_client::{
    stubs::worker_service_client::WorkerServiceClient,
    v1::{work_request::Kind as Said, work_response::Kind as Told, *},
};
use tonic::Streaming;

use crate::{fleet::each, gateway::Gateway, helpers::*};

/// Connects as one and the same worker, says these things, and takes the welcome.
async fn connect(gateway: &Gateway, runs: &[&str], said: Vec<Said>) -> Streaming<WorkResponse> {
    converse(gateway, runs, stream::iter(said)).await
}

async fn converse(
    gateway: &Gateway,
    runs: &[&str],
    said: impl Stream<Item = Said> + Send + 'static,
) -> Streaming<WorkResponse> {
    let runs = runs.iter().map(|token| HeldRun { run_token: token.to_string(), steering_seq: 0 }).collect();
    let hello = Said::Hello(Hello { worker_id: "one".into(), slots: 1, runs, ..Hello::default() });
    let requests = stream::iter([hello]).chain(said).map(|said| WorkRequest { kind: Some(said) });
    let request = bearing(&gateway.owner_token(), requests.chain(stream::pending()));
    let mut responses =
        WorkerServiceClient::new(gateway.channel().await).work(request).await.unwrap().into_inner();
    assert!(matches!(told(&mut responses).await, Told::Welcome(_)));
    responses
}

async fn told(responses: &mut Streaming<WorkResponse>) -> Told {
    responses.message().await.unwrap().unwrap().kind.unwrap()
}

#[tokio::test]
async fn what_a_restart_cut_off_is_sent_again_in_both_directions_and_counts_once() {
    let mut gateway = Gateway::started();
    let (id, mut responses) = (gateway.task("once", &[]), connect(&gateway, &[], Vec::new()).await);
    let Told::Assignment(first) = told(&mut responses).await else { panic!("no assignment") };
    let token = first.run_token.as_str();
    gateway.kill();
    gateway.start();
    let Told::Assignment(again) = told(&mut connect(&gateway, &[], Vec::new()).await).await else {
        panic!("no assignment")
    };
    assert_eq!((&again.run_token, &again.lease), (&first.run_token, &first.lease));

    let piece = Said::Output(RunOutput {
        run_token: token.into(),
        number: 1,
        text: "said once".into(),
        ..RunOutput::default()
    });
    let verdict = Said::Verdict(Verdict {
        run_token: token.into(),
        outcome: RunOutcome::Completed.into(),
        ..Verdict::default()
    });
    let answers = [
        (piece, Told::OutputTaken(OutputTaken { run_token: token.into(), number: 1 })),
        (
            verdict,
            Told::VerdictTaken(VerdictTaken { run_token: token.into(), status: TaskStatus::Done.into() }),
        ),
    ];
    for (said, expected) in answers.iter().flat_map(|answer| [answer; 2]) {
        gateway.kill();
        gateway.start();
        let mut responses = connect(&gateway, &[token], vec![said.clone()]).await;
        let mut answer = told(&mut responses).await;
        // A run that is listed after its end is revoked first.
        if matches!(answer, Told::Revocation(_)) {
            answer = told(&mut responses).await;
        }
        assert_eq!(answer, *expected);
    }
    assert_eq!(
        (gateway.run(&["task", "log", &id]), each(&gateway.show(&id)["runs"], "outcome")),
        ("said once".into(), vec!["completed".into()])
    );
}

#[tokio::test]
async fn an_assignment_names_only_a_pulse_that_was_sent_before_its_lease_began() {
    let (gateway, (say, said)) = (Gateway::started(), mpsc::unbounded());
    gateway.task("first", &[]);
    let mut responses = converse(&gateway, &[], said).await;
    let Told::Assignment(first) = told(&mut responses).await else { panic!("no assignment") };
    say.unbounded_send(Said::Pulse(7)).unwrap();
    assert!(matches!(told(&mut responses).await, Told::Renewal(Renewal { pulse: 7, .. })));
    let (run_token, outcome) = (first.run_token, RunOutcome::Completed.into());
    say.unbounded_send(Said::Verdict(Verdict { run_token, outcome, ..Verdict::default() })).unwrap();
    assert!(matches!(told(&mut responses).await, Told::VerdictTaken(_)));
    gateway.task("second", &[]);
    let Told::Assignment(second) = told(&mut responses).await else { panic!("no assignment") };
    assert_eq!((first.pulse, second.pulse), (None, Some(7)));
}
