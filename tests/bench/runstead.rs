//! Runstead's side: the public client, with a token, against a gateway with its defaults.

use std::{
    collections::VecDeque,
    hint::black_box,
    time::{Duration, Instant},
};

use futures::{
    StreamExt, TryStreamExt,
    future::{join_all, try_join_all},
    stream::{self, BoxStream},
};
use runstead_client::{
    Client, Result,
    v1::{subscribe_response::Kind, *},
};

use crate::{gateway::Gateway, payload::payload, report::Sample, streams::IN_FLIGHT};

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

/// Appends messages one call at a time, and returns the latencies. The client adds a command id to each call.
pub async fn unary(client: &Client, session_id: &str, count: usize) -> Vec<Duration> {
    let mut latencies = Vec::with_capacity(count);
    for index in 0..count {
        let sent = Instant::now();
        client.call(append(session_id, index)).await.unwrap();
        latencies.push(sent.elapsed());
    }
    latencies
}

pub async fn new_sessions(client: &Client, count: usize) -> Vec<String> {
    stream::iter(0..count).map(|_| new_session(client)).buffered(64).collect().await
}

/// Appends a message to each of these sessions in turn, through one pipeline.
pub async fn pipelined_to(
    client: &Client,
    session_ids: impl Iterator<Item = &str>,
    in_flight: usize,
) -> Vec<Duration> {
    let pipeline = client.pipeline();
    let mut waiting = VecDeque::new();
    let mut latencies = Vec::new();
    let mut requests = session_ids.enumerate().map(|(index, id)| append(id, index)).fuse();
    loop {
        while waiting.len() < in_flight {
            let Some(request) = requests.next() else { break };
            waiting.push_back((Instant::now(), pipeline.send(request).await.unwrap()));
        }
        let Some((sent, reply)) = waiting.pop_front() else { return latencies };
        reply.await.unwrap();
        latencies.push(sent.elapsed());
    }
}

pub async fn pipelined(client: &Client, session_id: &str, count: usize, in_flight: usize) -> Vec<Duration> {
    pipelined_to(client, std::iter::repeat_n(session_id, count), in_flight).await
}

/// What a subscriber does with a record.
#[derive(Clone, Copy)]
pub enum Reading {
    /// It copies the message's text, as the peers' clients copy their payloads.
    Text,
    /// It decodes all: the author, the times, the event and the changed rows.
    Whole,
}

async fn receive(
    mut responses: BoxStream<'static, Result<SubscribeResponse>>,
    count: usize,
    reading: Reading,
) {
    let mut received = 0;
    while received < count {
        let Some(Kind::Frames(frames)) = responses.try_next().await.unwrap().unwrap().kind else { continue };
        received += match reading {
            Reading::Text => frames
                .texts()
                .filter(|said| !black_box(said.clone().unwrap().text.into_owned()).is_empty())
                .count(),
            Reading::Whole => frames.decoded().filter_map(|record| record.unwrap().into_message()).count(),
        };
    }
    assert_eq!(received, count);
}

/// How long search takes to cover all that has been written.
pub async fn wait_for_search(gateway: &Gateway) -> Duration {
    let client = gateway.client().await.retrying_for(Duration::MAX);
    let started = Instant::now();
    client.call(DiscoverRequest { query: "0".to_owned(), ..Default::default() }).await.unwrap();
    started.elapsed()
}

#[derive(Clone, Copy)]
pub enum Calls {
    Unary,
    /// With this many in flight.
    Streamed(usize),
}

/// Clients with connections and sessions of their own, shared out among the gateways.
pub async fn appends(gateways: &[Gateway], clients: usize, each: usize, calls: Calls) -> Sample {
    let connect = async |number: usize| {
        let client = gateways[number % gateways.len()].client().await;
        (new_session(&client).await, client)
    };
    Sample::of_all(join_all((0..clients).map(connect)).await.into_iter().map(|(id, client)| async move {
        match calls {
            Calls::Unary => unary(&client, &id, each).await,
            Calls::Streamed(in_flight) => pipelined(&client, &id, each, in_flight).await,
        }
    }))
    .await
}

/// Runs a trial and lets search catch up, so that indexing slows no other side's trial.
pub async fn settled(gateways: &[Gateway], trial: impl Future<Output = Sample>) -> Sample {
    let sample = trial.await;
    join_all(gateways.iter().map(wait_for_search)).await;
    tokio::time::sleep(Duration::from_millis(200)).await;
    sample
}

pub async fn fan_out(gateway: &Gateway, subscribers: usize, count: usize, reading: Reading) -> Sample {
    let client = gateway.client().await;
    let mut readers = Vec::new();
    let session_id = new_session(&client).await;
    for _ in 0..subscribers {
        let mut responses = gateway.client().await.follow(format!("session/{session_id}"));
        responses.try_next().await.unwrap();
        readers.push(tokio::spawn(receive(responses, count, reading)));
    }
    let started = Instant::now();
    let latencies = pipelined(&client, &session_id, count, IN_FLIGHT).await;
    try_join_all(readers).await.unwrap();
    Sample::since(started, count * subscribers, latencies)
}

pub async fn replay(client: &Client, session_id: &str, count: usize, reading: Reading) -> Sample {
    let stream = format!("session/{session_id}");
    let start = Some(subscription::Start::AfterSeq(0));
    let subscriptions = vec![Subscription { stream, start }];
    let started = Instant::now();
    receive(client.subscribe(SubscribeRequest { subscriptions, no_follow: true }), count, reading).await;
    Sample::since(started, count, vec![started.elapsed()])
}
