//! Announcing inbox items and finished workflow runs to one URL, signed as Standard Webhooks are.
//!
//! It follows the journal from a checkpoint, so an announcement survives a restart and may come twice.

use std::{convert::Infallible, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use hmac::{Hmac, Mac};
use prost::Message as _;
use reqwest::{StatusCode, Url};
use runstead_domain::{
    board::{self, BoardState},
    session::{self, SessionState},
    workflow::{WorkflowState, id_from},
};
use runstead_proto::{
    Result, StreamName,
    json::{Defaults, to_json},
    limits::MIB,
    v1::*,
};
use runstead_store::{Change, Commit, Position, StoreError};
use serde_json::{Value, json};

use crate::{
    Runtime,
    error::{corrupt_record, stored},
    now,
    projection::inbox::{card_item, gate_item, prompt_item, task_item},
};

const STREAM: &str = "projection/webhook-1";
const CHECKPOINT: &[u8] = b"c";
const CHANGES_PER_READ: usize = 1024;
/// With nothing to announce, the checkpoint moves this rarely.
const QUIET_COMMITS: u64 = 10_000;
const LAZINESS: Duration = Duration::from_millis(100);
const TIMEOUT: Duration = Duration::from_secs(10);
/// The pauses between the attempts at one announcement.
const PAUSES_S: [u64; 8] = [1, 2, 5, 10, 30, 60, 120, 300];
const LEAST_SECRET_BYTES: usize = 16;

pub struct Webhook {
    client: reqwest::Client,
    url: Url,
    signer: Hmac<sha2::Sha256>,
}

impl Webhook {
    /// The secret is `whsec_` and Base64, or any other text as it is.
    pub fn new(url: &str, secret: &str) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url =
            url.ok_or_else(|| Error::invalid("the webhook's url must begin with http:// or https://"))?;
        let key = secret
            .strip_prefix("whsec_")
            .map_or_else(|| Some(secret.into()), |encoded| BASE64.decode(encoded).ok());
        let signer =
            key.filter(|key| key.len() >= LEAST_SECRET_BYTES).and_then(|key| Hmac::new_from_slice(&key).ok());
        let unfit = || {
            Error::invalid(
                "the webhook's secret must have at least 16 bytes, as text or as whsec_ and Base64",
            )
        };
        let client = runstead_connectors::client_builder(&url)
            .timeout(TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .build();
        let client = client.map_err(|cause| {
            Error::new(Reason::Internal, format!("the webhook cannot be set up: {cause}"))
        })?;
        Ok(Self { client, url, signer: signer.ok_or_else(unfit)? })
    }

    async fn send(&self, id: &str, body: String) {
        for pause_s in PAUSES_S.into_iter().map(Some).chain([None]) {
            let seconds = now() / 1_000_000;
            let signature =
                self.signer.clone().chain_update(format!("{id}.{seconds}.{body}")).finalize().into_bytes();
            let request = self.client.post(self.url.clone()).header("content-type", "application/json");
            let request = request.header("webhook-id", id).header("webhook-timestamp", seconds);
            let request = request.header("webhook-signature", format!("v1,{}", BASE64.encode(signature)));
            // A URL may hold a secret of its own.
            let (problem, may_pass) =
                match request.body(body.clone()).send().await.map(|response| response.status()) {
                    Ok(status) if status.is_success() => return,
                    Ok(status @ (StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)) => {
                        (status.to_string(), true)
                    }
                    Ok(status) => (status.to_string(), status.is_server_error()),
                    Err(cause) => (cause.without_url().to_string(), true),
                };
            let Some(pause_s) = pause_s.filter(|_| may_pass) else {
                return tracing::error!(
                    id,
                    problem,
                    "the webhook did not take an announcement, which is dropped"
                );
            };
            tracing::warn!(id, problem, "an announcement will be sent again");
            tokio::time::sleep(Duration::from_secs(pause_s)).await;
        }
    }
}

/// Only the node that owns its stream announces.
pub async fn start(runtime: &Runtime, webhook: Option<Webhook>) -> Result<()> {
    if runtime.owns(STREAM) {
        resume(runtime, webhook.is_some()).await?;
    }
    let Some(webhook) = webhook else { return Ok(()) };
    let mut follower = Follower { runtime: runtime.clone(), webhook, position: 0, saved: 0 };
    runtime.spawn(async move {
        loop {
            let tenure = follower.runtime.tenure(STREAM).await;
            if let Some(Err(error)) = tenure.during(follower.follow()).await {
                tracing::error!(%error, "the webhook cannot follow the log");
                tenure.during(tokio::time::sleep(TIMEOUT)).await;
            }
        }
    });
    Ok(())
}

/// Where to go on from. What happens while no webhook is set is never announced.
async fn resume(runtime: &Runtime, is_set: bool) -> Result<Position> {
    let stored_row = runtime.log.row(STREAM, CHECKPOINT).await.map_err(stored)?;
    let checkpoint = stored_row.and_then(|row| row.first_chunk().copied()).map(u64::from_be_bytes);
    let position = checkpoint.unwrap_or(*runtime.log.position().borrow());
    if checkpoint.is_some() != is_set {
        save(runtime, is_set.then_some(position)).await?;
    }
    Ok(position)
}

async fn save(runtime: &Runtime, position: Option<Position>) -> Result<()> {
    let fence = runtime.log.claim(STREAM).await.map_err(stored)?.fence;
    let rows = vec![(CHECKPOINT.to_vec(), position.map(|position| position.to_be_bytes().to_vec().into()))];
    let commit = Commit {
        stream: STREAM.into(),
        fence,
        first_seq: 1,
        may_use_reserve: true,
        rows,
        ..Commit::default()
    };
    runtime.log.commit(commit).await.map(drop).map_err(stored)
}

struct Follower {
    runtime: Runtime,
    webhook: Webhook,
    position: Position,
    saved: Position,
}

impl Follower {
    async fn follow(&mut self) -> Result<Infallible> {
        self.saved = resume(&self.runtime, true).await?;
        self.position = self.position.max(self.saved);
        let (log, mut journal) = (self.runtime.log.clone(), self.runtime.log.position());
        loop {
            if *journal.borrow() <= self.position {
                drop(journal.wait_for(|end| *end > self.position).await);
                tokio::time::sleep(LAZINESS).await;
            }
            let end = *journal.borrow();
            let changes = match log.changes(self.position, CHANGES_PER_READ).await {
                Err(StoreError::Trimmed(_)) => {
                    tracing::error!("the webhook fell too far behind, and goes on from now");
                    Vec::new()
                }
                changes => changes.map_err(stored)?,
            };
            self.position = if changes.is_empty() { end } else { self.position };
            // The streams of one group commit share its position.
            for group in changes.chunk_by(|one, other| one.position == other.position) {
                let mut has_announced = false;
                for change in group {
                    has_announced |= match self.announce(change).await {
                        Err(error) if matches!(error.reason(), Reason::Purged | Reason::Corrupt) => false,
                        outcome => outcome?,
                    };
                }
                self.position = group[0].position;
                if has_announced || self.position >= self.saved + QUIET_COMMITS {
                    save(&self.runtime, Some(self.position)).await?;
                    self.saved = self.position;
                }
            }
        }
    }

    async fn announce(&self, change: &Change) -> Result<bool> {
        let (Ok(stream), Some(seqs)) = (change.stream.parse::<StreamName>(), &change.seqs) else {
            return Ok(false);
        };
        let (mut seq, mut has_announced) = (*seqs.start(), false);
        while seq <= *seqs.end() {
            let limit_bytes = if seq == *seqs.end() { 1 } else { MIB / 16 };
            let records =
                self.runtime.log.read(stream.as_str(), seq - 1, limit_bytes).await.map_err(stored)?;
            if records.is_empty() {
                break;
            }
            for bytes in records.into_iter().take((seqs.end() + 1 - seq) as usize) {
                let record = Record::decode(bytes).map_err(|cause| corrupt_record(&stream, seq, cause))?;
                if let Some((kind, data)) = self.news(&stream, &record).await? {
                    let time = to_json(&Record { time: record.time, ..Record::default() }, Defaults::Omit)
                        .remove("time");
                    let body = json!({"type": kind, "timestamp": time, "data": data}).to_string();
                    self.webhook.send(&id_from("msg", &[stream.as_str(), &seq.to_string()]), body).await;
                    has_announced = true;
                }
                seq += 1;
            }
        }
        Ok(has_announced)
    }

    async fn news(&self, stream: &StreamName, record: &Record) -> Result<Option<(&'static str, Value)>> {
        let runtime = &self.runtime;
        let item = match (
            record.workflow_event(),
            record.board_event(),
            record.event.as_ref().and_then(session::happened),
        ) {
            (Some(WorkflowEvent { kind: Some(workflow_event::Kind::Changed(workflow)), .. }), ..) => {
                // A run changes after its end too, when it is dismissed or loses its lane.
                let has_ended = workflow.status().is_finished() && workflow.finished_at == record.time;
                return Ok(has_ended.then(|| ("workflow.finished", to_json(workflow, Defaults::Keep).into())));
            }
            (Some(WorkflowEvent { node: Some(Node { gate: Some(gate), .. }), .. }), ..)
                if gate.hold_id == record.seq =>
            {
                Some(gate_item(stream, runtime.latest::<WorkflowState>(stream).await?.state.workflow(), gate))
            }
            (_, Some(BoardEvent { task: Some(task), .. }), _) if is_newly_waiting(task, record.seq) => {
                runtime
                    .latest::<BoardState>(stream)
                    .await?
                    .state
                    .awaits_person(task)
                    .then(|| task_item(stream, task))
            }
            (.., Some(session_event::Kind::PromptOpened(PromptOpened { prompt: Some(prompt) }))) => {
                let at = runtime.latest::<SessionState>(stream).await?;
                let is_open = at.state.open_prompts().any(|open| open.id == prompt.id);
                is_open.then(|| prompt_item(stream, at.state.session(), prompt))
            }
            _ => record
                .connection_event()
                .and_then(|event| card_item(stream, event.connection.as_ref()?))
                .filter(|_| record.seq == 1),
        };
        Ok(item.map(|item| ("inbox.item", to_json(&item, Defaults::Keep).into())))
    }
}

fn is_newly_waiting(task: &Task, seq: u64) -> bool {
    task.hold
        .as_ref()
        .map_or(task.status() == TaskStatus::Review && board::records(task).run == seq, |hold| hold.id == seq)
}
