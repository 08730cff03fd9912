//! Writes and parses Runstead's own export of a session. It is JSON Lines: a header, and then each record,
//! after the blobs that it needs.
//!
//! A record's row changes are left out. They are derived from its event, so an import derives them again.

use std::collections::HashSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::TryStreamExt;
use runstead_client::{Client, Result, v1::*};
use runstead_proto::{
    blob::sha256,
    json::{self, Defaults},
};
use serde_json::{Map, Value, json};

use crate::missing_from_reply;

/// The header's field that marks a file as an export, and holds the format's version.
const MARK: &str = "runstead_export";
const VERSION: u64 = 1;

/// Passes every line of a session's export to `write`.
pub async fn export<E: From<Error>>(
    client: &Client,
    session_id: &str,
    mut write: impl FnMut(Value) -> Result<(), E>,
) -> Result<(), E> {
    let response = client.call(GetSessionRequest { session_id: session_id.to_owned(), at_seq: None }).await?;
    let summary = response.summary.ok_or_else(|| missing_from_reply("summary"))?;
    let profile = summary.session.ok_or_else(|| missing_from_reply("session"))?.profile;
    let stream = format!("session/{session_id}");
    write(json!({ MARK: VERSION, "stream": stream, "profile": profile, "record_count": summary.seq }))?;
    let mut records = client.records(&stream, summary.seq);
    let mut written_blobs = HashSet::new();
    while let Some(record) = records.try_next().await? {
        let record = Record { changes: Vec::new(), row_version: 0, ..record };
        for blob in record.blobs() {
            let is_new = written_blobs.insert(blob.sha256.clone());
            if is_new {
                let data = client.get_blob(blob_scope::Kind::Stream(stream.clone()), &blob.sha256).await?;
                write(json!({ "blob": { "sha256": blob.sha256, "data": BASE64_STANDARD.encode(data) } }))?;
            }
        }
        write(json!({ "record": json::to_json(&record, Defaults::Omit) }))?;
    }
    Ok(())
}

/// One line of an export.
#[allow(clippy::large_enum_variant)]
pub enum Line {
    Header { stream: String, profile: String, record_count: u64 },
    Blob(Bytes),
    Record(Record),
}

impl Line {
    pub fn is_export_line(row: &Map<String, Value>) -> bool {
        row.contains_key(MARK) || (row.len() == 1 && (row.contains_key("blob") || row.contains_key("record")))
    }

    pub fn parse(row: Map<String, Value>) -> Result<Self, String> {
        let row = Value::from(row);
        let text = |pointer: &str| {
            row.pointer(pointer).and_then(Value::as_str).ok_or_else(|| format!("{pointer} is missing"))
        };
        if let Some(record) = row.get("record") {
            return json::from_json(record).map(Self::Record).map_err(|error| error.message);
        }
        if row.get("blob").is_some() {
            let data = BASE64_STANDARD
                .decode(text("/blob/data")?)
                .map_err(|cause| format!("the blob is not base64: {cause}"))?;
            if sha256(&data) != text("/blob/sha256")? {
                return Err("the blob does not match its hash".to_owned());
            }
            return Ok(Self::Blob(data.into()));
        }
        if row[MARK] != VERSION {
            return Err(format!(
                "this export has version {}, and this runstead reads {VERSION}; upgrade it",
                row[MARK]
            ));
        }
        let record_count = row["record_count"].as_u64().ok_or("/record_count is missing")?;
        Ok(Self::Header {
            stream: text("/stream")?.to_owned(),
            profile: text("/profile")?.to_owned(),
            record_count,
        })
    }
}
