//! Writers and subscribers that go on through faults, and whose histories are then checked against every
//! guarantee.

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
    v1::{subscription::Start, *},
};
use tokio::{sync::watch, task::JoinHandle};

use super::checkers::History;
use crate::helpers::*;

pub const SESSIONS: [&str; 4] = ["unary", "pipelined", "pipelined-large", "replies"];
const ACKNOWLEDGEMENTS_PER_ROUND: u64 = 20;

type Acknowledged = Vec<(u64, Vec<String>)>;

#[derive(Default)]
struct Progress {
    acknowledged: [AtomicU64; SESSIONS.len()],
    is_over: AtomicBool,
}

async fn write(client: Client, index: usize, progress: Arc<Progress>, pause: Duration) -> Acknowledged {
    let id = SESSIONS[index];
    let pipeline = client.pipeline();
    let mut acknowledged = Acknowledged::new();
    let mut waiting = VecDeque::new();
    let mut note = |receipt: Option<Receipt>, texts: Vec<String>| {
        acknowledged.push((receipt.unwrap().seq, texts));
        progress.acknowledged[index].fetch_add(1, Relaxed);
    };
    if id == "replies" {
        let begin = BeginTurnRequest { session_id: id.into(), lease_ms: 3_600_000, ..Default::default() };
        note(client.call(begin).await.unwrap().receipt, vec![String::new()]);
    }
    for number in 0.. {
        if progress.is_over.load(Relaxed) {
            break;
        }
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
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

/// Whether each session has been seen up to its last record. `ends` is `None` while the writers go on.
fn has_reached(histories: &[History], ends: Option<&[u64]>) -> bool {
    let Some(ends) = ends else { return false };
    histories.iter().zip(ends).all(|(history, end)| history.seen[0].len() as u64 >= *end)
}

/// Follows every session in one call, until `ends` gives their last records and it has seen them.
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
    while !has_reached(&histories, ends.borrow().as_deref()) {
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

/// The writers and subscribers that run while a test injects faults.
pub struct Load {
    progress: Arc<Progress>,
    writers: Vec<JoinHandle<Acknowledged>>,
    followers: Vec<JoinHandle<Vec<History>>>,
    ends: watch::Sender<Option<Vec<u64>>>,
}

impl Load {
    /// Each writer and subscriber has a client of its own, by its number. Writers `pause` between commands.
    pub async fn start(connect: impl AsyncFn(usize) -> Client, pause: Duration) -> Self {
        let patient = async |number| connect(number).await.retrying_for(Duration::from_secs(300));
        let mut load = Self {
            progress: Arc::default(),
            writers: Vec::new(),
            followers: Vec::new(),
            ends: watch::Sender::new(None),
        };
        for (index, id) in SESSIONS.iter().enumerate() {
            let client = patient(index).await;
            create(&client, id).await;
            load.writers.push(tokio::spawn(write(client, index, load.progress.clone(), pause)));
        }
        for number in 0..2 {
            load.followers.push(tokio::spawn(follow(patient(number).await, load.ends.subscribe())));
        }
        load
    }

    /// Waits until each writer has had more acknowledged than it can have had in flight.
    pub async fn advance(&self) {
        let counts = &self.progress.acknowledged;
        let goals = counts.each_ref().map(|count| count.load(Relaxed) + ACKNOWLEDGEMENTS_PER_ROUND);
        until(async || counts.iter().zip(goals).all(|(count, goal)| count.load(Relaxed) >= goal)).await;
    }

    /// Gives the histories, which lack the log.
    pub async fn finish(self) -> Vec<History> {
        self.progress.is_over.store(true, Relaxed);
        let acknowledged = try_join_all(self.writers).await.unwrap();
        self.ends
            .send_replace(Some(acknowledged.iter().map(|commands| commands.last().unwrap().0).collect()));
        let [histories, others] = try_join_all(self.followers).await.unwrap().try_into().ok().unwrap();
        let join = |((own, other), acknowledged): ((History, History), _)| History {
            seen: [own.seen, other.seen].concat(),
            acknowledged,
            ..own
        };
        histories.into_iter().zip(others).zip(acknowledged).map(join).collect()
    }
}

pub async fn check(histories: Vec<History>, client: &Client) {
    for mut history in histories {
        history.log = replay(client, &history.session_id, Start::AfterSeq(0)).await.unwrap();
        history.durable();
        history.ordered();
        history.atomic();
        history.resumable(client).await;
        history.replayable(client).await;
    }
}
