use futures::TryStreamExt;
use runstead_client::{Result, v1::*};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::found;
use crate::{
    results::{all_shown, merged, shown},
    tool::{Tool, declare},
    toolbox::Desk,
};

/// The shared settings, each with its value, default and meaning.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {}

impl Tool for Config {
    declare!("cockpit_config", Read, Cockpit);

    async fn run(self, desk: &Desk) -> Result<Value> {
        found("pass", json!({"settings": all_shown(&desk.client.call(ListConfigRequest {}).await?.entries)}))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or a whole number")]
enum Setting {
    Text(String),
    Number(u64),
}

/// Changes a shared setting, in two calls. The first, with no `expected_seq`, changes nothing and gives the diff and a
/// `seq`. The second has the same arguments and that as `expected_seq`, and gives the log's record as its receipt.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChangeSetting {
    key: String,
    /// Left out, it goes back to its default.
    value: Option<Setting>,
    expected_seq: Option<u64>,
}

async fn record(desk: &Desk, receipt: &Receipt) -> Result<Option<Record>> {
    let subscription = Subscription {
        stream: receipt.stream.clone(),
        start: Some(subscription::Start::AfterSeq(receipt.seq.saturating_sub(1))),
    };
    let first = desk
        .client
        .subscribe(SubscribeRequest { subscriptions: vec![subscription], no_follow: true })
        .try_next()
        .await?;
    let Some(subscribe_response::Kind::Frames(frames)) = first.and_then(|response| response.kind) else {
        return Ok(None);
    };
    frames.decoded().next().transpose()
}

impl Tool for ChangeSetting {
    declare!("cockpit_change_setting", ManageSettings, Cockpit);

    async fn run(self, desk: &Desk) -> Result<Value> {
        let value = self.value.map(|value| match value {
            Setting::Text(text) => text,
            Setting::Number(number) => number.to_string(),
        });
        let preview =
            desk.client.call(PreviewConfigRequest { key: self.key.clone(), value: value.clone() }).await?;
        let diff = json!({"key": self.key, "from": preview.old_value, "to": preview.new_value});
        if self.expected_seq.is_none() {
            return found(
                "pass",
                json!({"applied": false, "diff": diff, "seq": preview.seq, "next_action": "To apply it, call again with this seq as expected_seq."}),
            );
        }
        let options = Some(CommandOptions { command_id: String::new(), expected_seq: self.expected_seq });
        let receipt = desk
            .client
            .call(SetConfigRequest { key: self.key, options, value })
            .await?
            .receipt
            .unwrap_or_default();
        // A token that cannot read the settings' stream gets only the record's place in it.
        let record = record(desk, &receipt)
            .await
            .ok()
            .flatten()
            .map(|record| shown(&Record { changes: Vec::new(), ..record }));
        found(
            "pass",
            json!({"applied": true, "diff": diff, "receipt": merged(json!({"stream": receipt.stream, "seq": receipt.seq}), record.unwrap_or_default())}),
        )
    }
}
