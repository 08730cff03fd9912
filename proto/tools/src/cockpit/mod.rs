//! Tools for whoever operates the gateway. Their results share one envelope, are redacted, and are paged.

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

const ITEM_BYTES: usize = 24 * KIB;
/// With the rest of its envelope, a result stays within 32 KiB.
const DATA_BYTES: usize = 31 * KIB;
const USUAL_LIMIT: usize = 25;

/// A tool's result. The verdict is `pass`, `degraded` or `fail`.
fn found(verdict: &str, data: Value) -> Result<Value> {
    Ok(json!({"verdict": verdict, "data": data}))
}

/// Items are dropped from the end until the page fits. Each is redacted before it is cut.
fn page(items: Vec<Value>, limit: Option<usize>, offset: Option<usize>) -> Result<Value> {
    let (total_count, offset, limit) =
        (items.len(), offset.unwrap_or(0), limit.unwrap_or(USUAL_LIMIT).max(1));
    let (mut kept, mut used_bytes, mut is_full) = (Vec::new(), KIB, false);
    for mut item in items.into_iter().skip(offset).take(limit) {
        redact(&mut item);
        let item = within(item, ITEM_BYTES)?;
        used_bytes += size_bytes(&item) + 1;
        is_full = used_bytes > DATA_BYTES;
        if is_full {
            break;
        }
        kept.push(item);
    }
    let next_offset = Some(offset.saturating_add(kept.len())).filter(|next| *next < total_count);
    Ok(
        json!({"total_count": total_count, "returned_count": kept.len(), "truncated": next_offset.is_some(), "byte_limited": is_full, "next_offset": next_offset, "items": kept}),
    )
}

pub fn envelope(outcome: Result<Value>, tier: Tier, duration: Duration) -> Value {
    let bounded = outcome.and_then(|mut result| {
        redact(&mut result);
        within(result, DATA_BYTES)
    });
    let body = match bounded {
        Ok(result) => merged(json!({"ok": true}), result),
        Err(error) => {
            let mut refusal = merged(
                refusal(&error),
                json!({"verdict": if error.reason() == Reason::PermissionDenied { "blocked" } else { "fail" }, "data": null}),
            );
            redact(&mut refusal);
            refusal
        }
    };
    let redactions = body.to_string().matches(runstead_proto::secrets::MASK).count();
    merged(
        body,
        json!({"tier": word(tier), "redactions_applied": redactions, "duration_ms": duration.as_millis() as u64}),
    )
}
