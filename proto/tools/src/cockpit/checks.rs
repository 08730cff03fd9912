use std::time::Instant;

use futures::TryStreamExt;
use runstead_client::{Result, v1::*};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{found, page};
use crate::{
    Severity, diagnose,
    tool::{Tool, declare},
    toolbox::Desk,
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

    async fn run(self, desk: &Desk) -> Result<Value> {
        let diagnoses = diagnose(&desk.client).await?;
        let verdict = diagnoses
            .first()
            .map_or("pass", |worst| if worst.status == Severity::Stuck { "fail" } else { "degraded" });
        found(
            verdict,
            page(diagnoses.iter().map(|diagnosis| json!(diagnosis)).collect(), self.limit, self.offset)?,
        )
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

async fn check<T>(name: &str, work: impl Future<Output = Result<T>>) -> Value {
    let (started, outcome) = (Instant::now(), work.await);
    json!({"name": name, "ok": outcome.is_ok(), "duration_ms": started.elapsed().as_millis() as u64, "error": outcome.err().map(|error| error.message)})
}

fn expect(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(Reason::Internal, otherwise)) }
}

async fn round_trip(desk: &Desk) -> Result<()> {
    let (client, query) = (&desk.client, format!("smoke{}", uuid::Uuid::now_v7().simple()));
    let create = CreateSessionRequest {
        profile: desk.scope.profile.clone(),
        title: "Smoke check".to_owned(),
        source: "smoke".to_owned(),
        ..Default::default()
    };
    let session_id = client.call(create).await?.session.unwrap_or_default().id;
    let append = AppendMessageRequest {
        session_id: session_id.clone(),
        message: Some(Message::from_text("user", &query)),
        ..Default::default()
    };
    let receipt = client.call(append).await?.receipt.unwrap_or_default();
    let records: Vec<_> = client.records(&receipt.stream, receipt.seq).try_collect().await?;
    let hits = client
        .call(DiscoverRequest { query, min_position: receipt.position, ..Default::default() })
        .await?
        .hits;
    client.call(ArchiveSessionRequest { session_id, ..Default::default() }).await?;
    expect(records.len() as u64 == receipt.seq, "a replay lacked records")?;
    expect(hits.len() == 1, "search did not find the message")
}

impl Tool for Smoke {
    declare!("cockpit_smoke", Read, Cockpit);

    async fn run(self, desk: &Desk) -> Result<Value> {
        self.write.then(|| desk.require(Permission::WriteSessions)).transpose()?;
        let client = &desk.client;
        let takes_writes = async {
            client
                .call(GetStatusRequest {})
                .await
                .and_then(|status| expect(status.write_problem.is_empty(), &status.write_problem))
        };
        let mut checks = vec![
            check("store", takes_writes).await,
            check(
                "boards",
                client.call(ListTasksRequest { board: desk.board(None), page_size: 1, ..Default::default() }),
            )
            .await,
            check("listings", client.call(ListSessionsRequest { page_size: 1, ..Default::default() })).await,
            check(
                "search",
                client.call(DiscoverRequest { query: "smoke".to_owned(), limit: 1, ..Default::default() }),
            )
            .await,
        ];
        if self.write {
            checks.push(check("write", round_trip(desk)).await);
        }
        found(
            if checks.iter().all(|check| check["ok"] == true) { "pass" } else { "fail" },
            json!({"checks": checks}),
        )
    }
}
