//! Runstead's side: the public client, with a token, against a gateway with its defaults.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use futures::{TryStreamExt, future::join_all, stream::BoxStream};
use runstead_client::{
    Client, Result,
    v1::{subscribe_response::Kind, *},
};

use crate::{IN_FLIGHT, SUBSCRIBERS, Work, gateway::Gateway, payload, report::Sample};

pub async fn new_session(client: &Client) -> String {
    client.call(CreateSessionRequest::default()).await.unwrap().session.unwrap().id
}

fn append(session_id: &str, index: usize) -> AppendMessageRequest {
    AppendMessageRequest {
        session_id: session_id.to_owned(),
        message: Some(Message::from_text("user", payload(index))),
        ..Default::default()
    }
}

/// Each with a command id, which the client adds.
pub async fn unary(client: &Client, session_id: &str, count: usize) -> Vec<Duration> {
    let mut latencies = Vec::with_capacity(count);
    for index in 0..count {
        let sent = Instant::now();
        client.call(append(session_id, index)).await.unwrap();
        latencies.push(sent.elapsed());
    }
    latencies
}

pub async fn pipelined(client: &Client, session_id: &str, count: usize, in_flight: usize) -> Vec<Duration> {
    let (pipeline, mut waiting, mut latencies) =
        (client.pipeline(), VecDeque::new(), Vec::with_capacity(count));
    while latencies.len() < count {
        while waiting.len() < in_flight && latencies.len() + waiting.len() < count {
            let request = append(session_id, latencies.len() + waiting.len());
            waiting.push_back((Instant::now(), pipeline.send(request).await.unwrap()));
        }
        let (sent, reply) = waiting.pop_front().unwrap();
        reply.await.unwrap();
        latencies.push(sent.elapsed());
    }
    latencies
}

/// Decodes records until `count` messages have come.
async fn receive(mut responses: BoxStream<'static, Result<SubscribeResponse>>, count: usize) {
    let mut received = 0;
    while received < count {
        if let Some(Kind::Frames(frames)) = responses.try_next().await.unwrap().unwrap().kind {
            received += frames.decoded().filter_map(|record| record.unwrap().into_message()).count();
        }
    }
    assert_eq!(received, count);
}

/// How long search takes to cover all that has been written.
pub async fn wait_for_search(gateway: &Gateway) -> Duration {
    let (client, started) = (gateway.client().await.retrying_for(Duration::MAX), Instant::now());
    client.call(DiscoverRequest { query: "0".to_owned(), ..Default::default() }).await.unwrap();
    started.elapsed()
}

pub async fn run(gateway: &Gateway, work: Work) -> Sample {
    let client = gateway.client().await;
    let session_id = new_session(&client).await;
    match work {
        Work::Appends { clients, each, is_unary } => {
            let writers = join_all(
                (0..clients).map(|_| async { (gateway.client().await, new_session(&client).await) }),
            )
            .await;
            let started = Instant::now();
            let write = |(client, id): (Client, String)| async move {
                if is_unary {
                    unary(&client, &id, each).await
                } else {
                    pipelined(&client, &id, each, 1).await
                }
            };
            let latencies = join_all(writers.into_iter().map(|writer| tokio::spawn(write(writer)))).await;
            Sample::since(
                started,
                clients * each,
                latencies.into_iter().flat_map(|each| each.unwrap()).collect(),
            )
        }
        Work::Pipelined { count } => {
            Sample::since(Instant::now(), count, pipelined(&client, &session_id, count, IN_FLIGHT).await)
        }
        Work::FanOut { count } => {
            let mut subscribers = Vec::new();
            for _ in 0..SUBSCRIBERS {
                let mut responses = gateway.client().await.follow(format!("session/{session_id}"));
                responses.try_next().await.unwrap();
                subscribers.push(tokio::spawn(receive(responses, count)));
            }
            let started = Instant::now();
            pipelined(&client, &session_id, count, IN_FLIGHT).await;
            join_all(subscribers).await.into_iter().for_each(|received| received.unwrap());
            Sample::since(started, count * SUBSCRIBERS, Vec::new())
        }
        Work::Replay { count } => {
            pipelined(&client, &session_id, count, IN_FLIGHT).await;
            wait_for_search(gateway).await;
            let subscription = Subscription {
                stream: format!("session/{session_id}"),
                start: Some(subscription::Start::AfterSeq(0)),
            };
            let started = Instant::now();
            receive(
                client.subscribe(SubscribeRequest { subscriptions: vec![subscription], no_follow: true }),
                count,
            )
            .await;
            Sample::since(started, count, Vec::new())
        }
    }
}
