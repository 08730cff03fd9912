//! The `cockpit_config` and `cockpit_change_setting` tools, which read and change the shared settings.

use futures::TryStreamExt;
use runstead_client::{Result, v1::*};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Health, report};
use crate::{
    context::ToolContext,
    results::{merged, required, to_array, to_value},
    tool::{Tool, declare},
};

/// The shared settings, each with its value, default and meaning.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {}

impl Tool for Config {
    declare!("cockpit_config", Read, Cockpit);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let entries = context.client.call(ListConfigRequest {}).await?.entries;
        Ok(report(Health::Pass, json!({"settings": to_array(&entries)})))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or a whole number")]
enum Setting {
    Text(String),
    Number(u64),
}

/// Changes a shared setting, in two calls. Without `expected_seq` it only returns the diff and a `seq`. To
/// apply it, call again with that as `expected_seq`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChangeSetting {
    key: String,
    /// Left out, it goes back to its default.
    value: Option<Setting>,
    expected_seq: Option<u64>,
}

/// Reads the record that a command wrote. The command's receipt says where in the log it is.
async fn read_record(context: &ToolContext, receipt: &Receipt) -> Result<Option<Record>> {
    let subscription = Subscription {
        stream: receipt.stream.clone(),
        start: Some(subscription::Start::AfterSeq(receipt.seq.saturating_sub(1))),
    };
    let request = SubscribeRequest { subscriptions: vec![subscription], no_follow: true };
    let first = context.client.subscribe(request).try_next().await?;
    let Some(subscribe_response::Kind::Frames(frames)) = first.and_then(|response| response.kind) else {
        return Ok(None);
    };
    frames.decoded().next().transpose()
}

impl Tool for ChangeSetting {
    declare!("cockpit_change_setting", ManageSettings, Cockpit);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let value = self.value.map(|value| match value {
            Setting::Text(text) => text,
            Setting::Number(number) => number.to_string(),
        });
        let preview =
            context.client.call(PreviewConfigRequest { key: self.key.clone(), value: value.clone() }).await?;
        let diff = json!({"key": self.key, "from": preview.old_value, "to": preview.new_value});
        if self.expected_seq.is_none() {
            let data = json!({
                "applied": false,
                "diff": diff,
                "seq": preview.seq,
                "next_action": "To apply it, call again with this seq as expected_seq.",
            });
            return Ok(report(Health::Pass, data));
        }
        let options = Some(CommandOptions { command_id: String::new(), expected_seq: self.expected_seq });
        let changed = context.client.call(SetConfigRequest { key: self.key, options, value }).await?;
        let receipt = required(changed.receipt, "receipt")?;
        let mut shown_receipt = json!({"stream": receipt.stream, "seq": receipt.seq});
        // If the record cannot be read, as with a token that may not read the settings' stream, only its
        // place is shown. The change has been made, so the call must not fail.
        if let Ok(Some(record)) = read_record(context, &receipt).await {
            shown_receipt = merged(shown_receipt, to_value(&Record { changes: Vec::new(), ..record }));
        }
        Ok(report(Health::Pass, json!({"applied": true, "diff": diff, "receipt": shown_receipt})))
    }
}
