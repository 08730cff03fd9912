//! Limits on how many subscriptions, workers, uploads and commands there can be at once.

use std::time::Duration;

use futures::future::join_all;
use runstead_client::{
    error_of,
    stubs::{
        blob_service_client::BlobServiceClient, stream_service_client::StreamServiceClient,
        worker_service_client::WorkerServiceClient,
    },
    v1::*,
};

use super::*;
use crate::helpers::{bearing, subscription, until};

#[tokio::test]
#[ignore = "slow unoptimised"]
async fn limits_of_subscriptions() {
    let tester = LimitTester::new();
    tester.call_many(250, "Session/CreateSession", |number| json!({"session_id": number.to_string()})).await;
    let follow = async |count: usize| {
        let subscriptions =
            (0..count).flat_map(|number| subscription(&number.to_string(), None, false).subscriptions);
        let request = SubscribeRequest { subscriptions: subscriptions.collect(), no_follow: false };
        let mut stub = StreamServiceClient::new(tester.gateway.channel().await);
        let mut responses =
            stub.subscribe(bearing(&tester.gateway.owner_token(), request)).await?.into_inner();
        responses.message().await.map(|_| responses)
    };
    let present = tester.gateway.metric("runstead_subscriptions") as usize;
    let mut held = Vec::new();
    for first in (present..100_000).step_by(250) {
        held.push(follow(250.min(100_000 - first)).await.unwrap());
    }
    assert_eq!(error_of(follow(1).await.unwrap_err()).reason(), Reason::Overloaded);
    held.pop();
    until(async || follow(1).await.is_ok()).await;
    tester.finish_under(1024);
}

#[tokio::test]
#[ignore = "slow unoptimised"]
async fn limits_of_workers() {
    let tester = LimitTester::new();
    let channels = join_all((0..100).map(|_| tester.gateway.channel())).await;
    let token = tester.gateway.owner_token();
    let join = async |number: usize| {
        let hello = Hello { worker_id: format!("w{number}"), ..Hello::default() };
        let said = stream::iter([WorkRequest { kind: Some(work_request::Kind::Hello(hello)) }])
            .chain(stream::pending());
        let mut stub = WorkerServiceClient::new(channels[number % channels.len()].clone());
        let mut responses = stub.work(bearing(&token, said)).await?.into_inner();
        responses.message().await.map(|_| responses)
    };
    let _held: Vec<_> = stream::iter(0..10_000).map(join).buffered(64).map(Result::unwrap).collect().await;
    let refusal = error_of(join(10_000).await.unwrap_err());
    assert!(refusal.message.contains("10000"), "{refusal}");
    tester.finish_under(1024);
}

#[tokio::test]
#[ignore = "waits for ten seconds"]
async fn limits_of_uploads() {
    let tester = LimitTester::new();
    tester.call("Session/CreateSession", json!({"session_id": "s"})).await;
    let channel = tester.gateway.channel().await;
    let token = tester.gateway.owner_token();
    let upload = async |_| {
        let scope = Some(BlobScope { kind: Some(blob_scope::Kind::Stream("session/s".into())) });
        let unfinished =
            stream::iter([PutBlobRequest { scope, data: vec![0; MIB].into() }]).chain(stream::pending());
        let mut stub = BlobServiceClient::new(channel.clone());
        let ended =
            tokio::time::timeout(Duration::from_secs(10), stub.put_blob(bearing(&token, unfinished))).await;
        ended.ok().map(|refusal| error_of(refusal.unwrap_err()).reason())
    };
    assert_eq!(
        Vec::from_iter(join_all((0..9).map(upload)).await.into_iter().flatten()),
        [Reason::Overloaded]
    );
    tester.finish();
}

/// Sends more commands than may be in progress at once, so that most must wait their turn.
#[tokio::test]
#[ignore = "slow unoptimised"]
async fn limits_of_commands_in_progress() {
    let tester = LimitTester::new();
    tester.call("Session/CreateSession", json!({"session_id": "s"})).await;
    let send = async |number: usize| {
        let request = crate::helpers::append("s", "tool", format!("{number:04}").repeat(MIB / 4));
        tester.gateway.client().await.call(request).await.unwrap()
    };
    join_all((0..300).map(send)).await;
    tester.finish_under(1024);
}
