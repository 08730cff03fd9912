//! SIGKILL, again and again, under writers and subscribers. `KILL_ROUNDS` sets how often.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{TryStreamExt, future::try_join_all};
use runstead_client::{
    Client,
    stubs::stream_service_client::StreamServiceClient,
    v1::{subscription::Start, *},
};
use tokio::sync::watch;

use super::checkers::{History, isolated};
use crate::{gateway::Gateway, helpers::*};

const SESSIONS: [&str; 4] = ["unary", "pipelined", "pipelined-large", "replies"];
const ACKNOWLEDGEMENTS_PER_ROUND: u64 = 20;

type Acknowledged = Vec<(u64, Vec<String>)>;

#[derive(Default)]
struct Progress {
    acknowledged: [AtomicU64; SESSIONS.len()],
    is_over: AtomicBool,
}

async fn write(client: Client, index: usize, progress: Arc<Progress>) -> Acknowledged {
    let (id, pipeline) = (SESSIONS[index], client.pipeline());
    let (mut acknowledged, mut waiting) = (Acknowledged::new(), VecDeque::new());
    let mut note = |receipt: Option<Receipt>, texts: Vec<String>| {
        acknowledged.push((receipt.unwrap().seq, texts));
        progress.acknowledged[index].fetch_add(1, Relaxed);
    };
    if id == "replies" {
        let begin = BeginTurnRequest { session_id: id.into(), lease_ms: 3_600_000, ..Default::default() };
        note(client.call(begin).await.unwrap().receipt, vec![String::new()]);
    }
    for number in (0..).take_while(|_| !progress.is_over.load(Relaxed)) {
        let text =
            format!("{number}{}", "x".repeat(if id == "pipelined-large" { number * 997 % 9000 } else { 0 }));
        match id {
            "unary" => note(client.call(append(id, "user", &text)).await.unwrap().receipt, vec![text]),
            // Two records to a command.
            "replies" => {
                let delta = AppendReplyRequest {
                    session_id: id.into(),
                    epoch: 1,
                    reasoning: "hm".into(),
                    text: text.clone(),
                    options: None,
                };
                note(pipeline.send(delta).await.unwrap().await.unwrap().receipt, vec!["hm".into(), text]);
            }
            _ => waiting.push_back((pipeline.send(append(id, "user", &text)).await.unwrap(), text)),
        }
        if waiting.len() > 16
            && let Some((reply, text)) = waiting.pop_front()
        {
            note(reply.await.unwrap().receipt, vec![text]);
        }
    }
    for (reply, text) in waiting {
        note(reply.await.unwrap().receipt, vec![text]);
    }
    acknowledged
}

/// Follows every session in one call, until it has the heads that `ends` comes to give.
async fn follow(client: Client, mut ends: watch::Receiver<Option<Vec<u64>>>) -> Vec<History> {
    let subscriptions = SESSIONS
        .iter()
        .flat_map(|id| subscription(id, Some(Start::AfterSeq(0)), false).subscriptions)
        .collect();
    let mut responses = client.subscribe(SubscribeRequest { subscriptions, no_follow: false });
    let mut histories = Vec::from(SESSIONS.map(|id| History {
        session_id: id.into(),
        seen: vec![Vec::new()],
        ..Default::default()
    }));
    while ends.borrow().as_ref().is_none_or(|ends| {
        histories.iter().zip(ends).any(|(history, end)| (history.seen[0].len() as u64) < *end)
    }) {
        let response = tokio::select! {
            response = responses.try_next() => response.unwrap().unwrap(),
            _ = ends.changed() => continue,
        };
        let history = histories
            .iter_mut()
            .find(|history| response.stream == format!("session/{}", history.session_id))
            .unwrap();
        let cursor = response.cursor.clone();
        history.seen[0].extend(frames(response));
        history.cursors.insert(history.seen[0].len() as u64, cursor);
    }
    histories
}

/// A subscription on a connection of its own, which nobody reads.
async fn stall(gateway: &Gateway, session_id: &str, after_seq: u64) -> tonic::Streaming<SubscribeResponse> {
    let request =
        bearing(&gateway.owner_token(), subscription(session_id, Some(Start::AfterSeq(after_seq)), false));
    StreamServiceClient::new(gateway.channel().await).subscribe(request).await.unwrap().into_inner()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_guarantee_holds_through_repeated_kills() {
    let rounds = std::env::var("KILL_ROUNDS").map_or(15, |rounds| rounds.parse().unwrap());
    let mut gateway = Gateway::unstarted();
    gateway.configure("cache_mib = 4");
    gateway.start();
    let patient = async |gateway: &Gateway| gateway.client().await.retrying_for(Duration::from_secs(300));
    let (client, progress, (ends, ends_seen)) =
        (patient(&gateway).await, Arc::new(Progress::default()), watch::channel(None));
    let (mut writers, mut followers) = (Vec::new(), Vec::new());
    for id in SESSIONS {
        create(&client, id).await;
    }
    for index in 0..SESSIONS.len() {
        writers.push(tokio::spawn(write(patient(&gateway).await, index, progress.clone())));
    }
    for _ in 0..2 {
        followers.push(tokio::spawn(follow(patient(&gateway).await, ends_seen.clone())));
    }
    for round in 0..rounds {
        let _stalled = stall(&gateway, "pipelined-large", 0).await;
        let goals =
            progress.acknowledged.each_ref().map(|count| count.load(Relaxed) + ACKNOWLEDGEMENTS_PER_ROUND);
        until(async || {
            progress.acknowledged.iter().zip(goals).all(|(count, goal)| count.load(Relaxed) >= goal)
        })
        .await;
        gateway.kill();
        if round % 3 == 0 {
            // And once more, somewhere in the middle of recovery.
            gateway.spawn();
            tokio::time::sleep(Duration::from_millis(5 + round * 13 % 120)).await;
            gateway.kill();
        }
        gateway.start();
    }
    progress.is_over.store(true, Relaxed);
    let acknowledged = try_join_all(writers).await.unwrap();
    ends.send(Some(acknowledged.iter().map(|commands| commands.last().unwrap().0).collect())).unwrap();
    let [histories, others] = try_join_all(followers).await.unwrap().try_into().ok().unwrap();
    gateway.kill();
    gateway.run(&["verify"]);
    gateway.start();

    for ((mut history, other), acknowledged) in histories.into_iter().zip(others).zip(acknowledged) {
        history.seen.extend(other.seen);
        history.acknowledged = acknowledged;
        history.log = replay(&client, &history.session_id, Start::AfterSeq(0)).await.unwrap();
        history.durable();
        history.ordered();
        history.atomic();
        history.resumable(&client).await;
        history.replayable(&client).await;
    }
    outrun_a_stalled_subscriber(&gateway, &client).await;
}

async fn outrun_a_stalled_subscriber(gateway: &Gateway, client: &Client) {
    const MESSAGES: u64 = 2000;
    const MESSAGE_KIB: u64 = 60;
    create(client, "flood").await;
    let message = Some(Message {
        role: "tool".into(),
        parts: vec![Part::new(PartKind::Opaque, "x".repeat(MESSAGE_KIB as usize * 1024))],
        ..Default::default()
    });
    let flood = async |count| {
        for _ in 0..count {
            client
                .call(AppendMessageRequest { message: message.clone(), ..append("flood", "", "") })
                .await
                .unwrap();
        }
        client.call(DiscoverRequest { query: "settled".into(), ..Default::default() }).await.unwrap();
        gateway.resident_kib()
    };
    // The first part fills the caches.
    let before_kib = flood(MESSAGES / 4).await;
    let mut stalled = stall(gateway, "flood", 1 + MESSAGES / 4).await;
    let grown_kib = flood(MESSAGES)
        .await
        .zip(before_kib)
        .map(|(after_kib, before_kib)| after_kib.saturating_sub(before_kib));
    let mut next_seq = 2 + MESSAGES / 4;
    while next_seq < 2 + MESSAGES / 4 + MESSAGES {
        for record in frames(stalled.message().await.unwrap().unwrap()) {
            assert_eq!(<Record as prost::Message>::decode(record).unwrap().seq, next_seq);
            next_seq += 1;
        }
    }
    isolated(MESSAGES * MESSAGE_KIB, grown_kib, gateway.metric("runstead_log_fallbacks_total"));
}
