//! The `cockpit_` tools, for an agent that operates the gateway. Their results are paged, have secrets
//! masked, and share one envelope: `ok`, a `verdict`, the `data`, and facts about the call.

mod checks;
mod reads;
mod settings;

use std::time::Duration;

pub use checks::{Doctor, Smoke};
pub use reads::{InspectRun, LogTail, Profiles, Status, Workers};
use runstead_client::{
    Result,
    v1::{Reason, Tier},
};
use runstead_proto::{limits::KIB, word};
use serde_json::{Value, json};
pub use settings::{ChangeSetting, Config};

use crate::results::{merged, redact, refusal, size_bytes, within};

/// The limit on one item of a page, whose texts are cut to fit.
const ITEM_BYTES: usize = 24 * KIB;
/// With the rest of its envelope, a result stays within 32 KiB.
const DATA_BYTES: usize = 31 * KIB;
const DEFAULT_LIMIT: usize = 25;

/// How healthy a tool found the thing that it looked at.
#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "snake_case")]
enum Health {
    Pass,
    Degraded,
    Fail,
    /// The caller was not allowed to look.
    Blocked,
}

/// A tool's result, before it is put in the envelope.
fn report(health: Health, data: Value) -> Value {
    json!({"verdict": health, "data": data})
}

/// One page of the items, which ends early if they are large. Each item is redacted before its text is
/// cut, because part of a secret would no longer be recognised.
fn page(items: Vec<Value>, limit: Option<usize>, offset: Option<usize>) -> Result<Value> {
    let total_count = items.len();
    let offset = offset.unwrap_or(0);
    let limit = limit.unwrap_or(DEFAULT_LIMIT).max(1);
    let mut kept = Vec::new();
    // The first KiB is set aside for the page's other fields.
    let mut used_bytes = KIB;
    for mut item in items.into_iter().skip(offset).take(limit) {
        redact(&mut item);
        let item = within(item, ITEM_BYTES)?;
        used_bytes += size_bytes(&item) + 1;
        if used_bytes > DATA_BYTES {
            break;
        }
        kept.push(item);
    }
    let end = offset.saturating_add(kept.len());
    let next_offset = if end < total_count { Some(end) } else { None };
    Ok(json!({
        "total_count": total_count,
        "returned_count": kept.len(),
        "truncated": next_offset.is_some(),
        "byte_limited": used_bytes > DATA_BYTES,
        "next_offset": next_offset,
        "items": kept,
    }))
}

/// Wraps a tool's result or error in the envelope, redacted and within the size limit.
pub fn envelope(outcome: Result<Value>, tier: Tier, duration: Duration) -> Value {
    let bounded = outcome.and_then(|mut result| {
        redact(&mut result);
        within(result, DATA_BYTES)
    });
    let mut body = match bounded {
        Ok(result) => merged(json!({"ok": true}), result),
        Err(error) => {
            let health =
                if error.reason() == Reason::PermissionDenied { Health::Blocked } else { Health::Fail };
            let mut refusal = merged(refusal(&error), report(health, Value::Null));
            redact(&mut refusal);
            refusal
        }
    };
    let redaction_count = body.to_string().matches(runstead_proto::secrets::MASK).count();
    body["tier"] = word(tier).into();
    body["redactions_applied"] = redaction_count.into();
    body["duration_ms"] = (duration.as_millis() as u64).into();
    body
}
