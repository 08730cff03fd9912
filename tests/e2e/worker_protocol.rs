//! The worker's stream, through the generated stubs.

use futures::{Stream, StreamExt, channel::mpsc, stream};
use runstead_client::{
    stubs::worker_service_client::WorkerServiceClient,
    v1::{work_request::Kind as FromWorker, work_response::Kind as FromGateway, *},
};
use tonic::Streaming;

use crate::{fleet::each, gateway::Gateway, helpers::*};

/// Connects under the same worker id every time, sends the messages in `sent`, and reads the welcome.
async fn connect(gateway: &Gateway, runs: &[&str], sent: Vec<FromWorker>) -> Streaming<WorkResponse> {
    connect_streaming(gateway, runs, stream::iter(sent)).await
}

async fn connect_streaming(
    gateway: &Gateway,
    runs: &[&str],
    sent: impl Stream<Item = FromWorker> + Send + 'static,
) -> Streaming<WorkResponse> {
    let runs = runs.iter().map(|token| HeldRun { run_token: token.to_string(), steering_seq: 0 }).collect();
    let hello = FromWorker::Hello(Hello { worker_id: "one".into(), slots: 1, runs, ..Hello::default() });
    let requests = stream::iter([hello]).chain(sent).map(|sent| WorkRequest { kind: Some(sent) });
    let request = bearing(&gateway.owner_token(), requests.chain(stream::pending()));
    let mut responses =
        WorkerServiceClient::new(gateway.channel().await).work(request).await.unwrap().into_inner();
    assert!(matches!(receive(&mut responses).await, FromGateway::Welcome(_)));
    responses
}

async fn receive(responses: &mut Streaming<WorkResponse>) -> FromGateway {
    responses.message().await.unwrap().unwrap().kind.unwrap()
}

#[tokio::test]
async fn what_a_restart_cut_off_is_sent_again_in_both_directions_and_counts_once() {
    let mut gateway = Gateway::started();
    let id = gateway.task("once", &[]);
    let mut responses = connect(&gateway, &[], Vec::new()).await;
    let FromGateway::Assignment(first) = receive(&mut responses).await else { panic!("no assignment") };
    let token = first.run_token.as_str();
    gateway.kill();
    gateway.start();
    let FromGateway::Assignment(again) = receive(&mut connect(&gateway, &[], Vec::new()).await).await else {
        panic!("no assignment")
    };
    assert_eq!((&again.run_token, &again.lease), (&first.run_token, &first.lease));

    let piece = FromWorker::Output(RunOutput {
        run_token: token.into(),
        number: 1,
        text: "said once".into(),
        ..RunOutput::default()
    });
    let verdict = FromWorker::Verdict(Verdict {
        run_token: token.into(),
        outcome: RunOutcome::Completed.into(),
        ..Verdict::default()
    });
    let answers = [
        (piece, FromGateway::OutputTaken(OutputTaken { run_token: token.into(), number: 1 })),
        (
            verdict,
            FromGateway::VerdictTaken(VerdictTaken {
                run_token: token.into(),
                status: TaskStatus::Done.into(),
            }),
        ),
    ];
    for (sent, expected) in answers.iter().flat_map(|answer| [answer; 2]) {
        gateway.kill();
        gateway.start();
        let mut responses = connect(&gateway, &[token], vec![sent.clone()]).await;
        let mut answer = receive(&mut responses).await;
        // A run that is listed after its end is revoked first.
        if matches!(answer, FromGateway::Revocation(_)) {
            answer = receive(&mut responses).await;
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
    let gateway = Gateway::started();
    let (sender, sent) = mpsc::unbounded();
    gateway.task("first", &[]);
    let mut responses = connect_streaming(&gateway, &[], sent).await;
    let FromGateway::Assignment(first) = receive(&mut responses).await else { panic!("no assignment") };
    sender.unbounded_send(FromWorker::Pulse(7)).unwrap();
    assert!(matches!(receive(&mut responses).await, FromGateway::Renewal(Renewal { pulse: 7, .. })));
    let run_token = first.run_token;
    let outcome = RunOutcome::Completed.into();
    sender.unbounded_send(FromWorker::Verdict(Verdict { run_token, outcome, ..Verdict::default() })).unwrap();
    assert!(matches!(receive(&mut responses).await, FromGateway::VerdictTaken(_)));
    gateway.task("second", &[]);
    let FromGateway::Assignment(second) = receive(&mut responses).await else { panic!("no assignment") };
    assert_eq!((first.pulse, second.pulse), (None, Some(7)));
}
