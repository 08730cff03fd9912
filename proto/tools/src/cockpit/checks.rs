//! The `cockpit_doctor` tool, which finds stuck work, and `cockpit_smoke`, which tries each part of the
//! gateway.

use std::time::Instant;

use futures::TryStreamExt;
use runstead_client::{Result, v1::*};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Health, page, report};
use crate::{
    Severity,
    context::ToolContext,
    diagnose,
    results::required,
    tool::{Tool, declare},
};

/// Finds work that is stuck, and says what would release it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Doctor {
    /// Default 25.
    limit: Option<usize>,
    offset: Option<usize>,
}

impl Tool for Doctor {
    declare!("cockpit_doctor", Read, Cockpit);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let diagnoses = diagnose(&context.client).await?;
        let health = match diagnoses.first().map(|worst| worst.status) {
            None => Health::Pass,
            Some(Severity::Warning) => Health::Degraded,
            Some(Severity::Stuck) => Health::Fail,
        };
        let items = diagnoses.iter().map(|diagnosis| json!(diagnosis)).collect();
        Ok(report(health, page(items, self.limit, self.offset)?))
    }
}

/// Tries the gateway's store, boards, listings and search, and times each. It calls no model.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Smoke {
    /// Also write a message to a new session, replay it, find it by search, and archive the session. It needs the tier operate.
    #[serde(default)]
    write: bool,
}

/// Runs one check, and reports its outcome and how long it took.
async fn check<T>(name: &str, work: impl Future<Output = Result<T>>) -> Value {
    let started = Instant::now();
    let outcome = work.await;
    json!({
        "name": name,
        "ok": outcome.is_ok(),
        "duration_ms": started.elapsed().as_millis() as u64,
        "error": outcome.err().map(|error| error.message),
    })
}

fn ensure(condition: bool, message: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::new(Reason::Internal, message)) }
}

/// Fails if the gateway reports that it cannot write, as with a full disk. Nothing is written.
async fn store_takes_writes(context: &ToolContext) -> Result<()> {
    let status = context.client.call(GetStatusRequest {}).await?;
    ensure(status.write_problem.is_empty(), &status.write_problem)
}

/// Writes a unique word to a new session, and checks that both a replay and a search find it.
async fn round_trip(context: &ToolContext) -> Result<()> {
    let client = &context.client;
    let unique_word = format!("smoke{}", uuid::Uuid::now_v7().simple());
    let create = CreateSessionRequest {
        profile: context.scope.profile.clone(),
        title: "Smoke check".to_owned(),
        source: "smoke".to_owned(),
        ..Default::default()
    };
    let session_id = required(client.call(create).await?.session, "session")?.id;
    let append = AppendMessageRequest {
        session_id: session_id.clone(),
        message: Some(Message::from_text("user", &unique_word)),
        ..Default::default()
    };
    let receipt = required(client.call(append).await?.receipt, "receipt")?;
    let records: Vec<_> = client.records(&receipt.stream, receipt.seq).try_collect().await?;
    let search = DiscoverRequest { query: unique_word, min_position: receipt.position, ..Default::default() };
    let hits = client.call(search).await?.hits;
    client.call(ArchiveSessionRequest { session_id, ..Default::default() }).await?;
    ensure(records.len() as u64 == receipt.seq, "a replay lacked records")?;
    ensure(hits.len() == 1, "search did not find the message")
}

impl Tool for Smoke {
    declare!("cockpit_smoke", Read, Cockpit);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        if self.write {
            context.require(Permission::WriteSessions)?;
        }
        let client = &context.client;
        let list_tasks = ListTasksRequest { board: context.board(None), page_size: 1, ..Default::default() };
        let list_sessions = ListSessionsRequest { page_size: 1, ..Default::default() };
        let search = DiscoverRequest { query: "smoke".to_owned(), limit: 1, ..Default::default() };
        let mut checks = vec![
            check("store", store_takes_writes(context)).await,
            check("boards", client.call(list_tasks)).await,
            check("listings", client.call(list_sessions)).await,
            check("search", client.call(search)).await,
        ];
        if self.write {
            checks.push(check("write", round_trip(context)).await);
        }
        let health = if checks.iter().all(|check| check["ok"] == true) { Health::Pass } else { Health::Fail };
        Ok(report(health, json!({"checks": checks})))
    }
}
