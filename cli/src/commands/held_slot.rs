//! A schedule's slot that a restore has held, as an item of the inbox.

use anyhow::{Result, bail};
use runstead_client::{Client, v1::*};
use serde_json::{Map, Value};

use super::inbox::open_item;
use crate::{
    output::{Output, brief, indented, object},
    when,
};

pub fn json(schedule: &Schedule) -> Map<String, Value> {
    open_item("schedule", "schedule", object(schedule))
}

pub fn describe(schedule: &Schedule) -> String {
    let slot = when::show(schedule.held_slot);
    let text =
        format!("Its slot at {slot} may have fired since the backup ({})\nrun | skip", schedule.summary);
    indented(&text, 2)
}

pub async fn answer(client: &Client, schedule: &Schedule, answer: &str, output: Output) -> Result<()> {
    let (skip, news) = match answer.to_lowercase().as_str() {
        "run" => (false, "fires now"),
        "skip" => (true, "skips that slot"),
        _ => bail!("answer a held slot with `run` or `skip`"),
    };
    let request = ReleaseSlotRequest { schedule_id: schedule.id.clone(), options: None, skip };
    let changed = client.call(request).await?.schedule.unwrap_or_default();
    Ok(output.show(object(&changed), || format!("{}  {news}", brief(&changed.id, 100)))?)
}
