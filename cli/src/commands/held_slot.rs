//! A held slot as an item of the inbox. A slot is one time at which a schedule is due. A restore holds a slot
//! that may have fired since the backup, and a person says whether to run or skip it.

use anyhow::Result;
use runstead_client::v1::*;
use serde_json::{Map, Value};

use super::inbox::open_item;
use crate::{
    output::{Output, brief, indented, object},
    when,
};

pub fn json(schedule: &Schedule) -> Map<String, Value> {
    open_item("schedule", "schedule", object(schedule))
}

pub fn describe(schedule: &Schedule, choices: &str) -> String {
    let slot = when::show(schedule.held_slot);
    let text =
        format!("Its slot at {slot} may have fired since the backup ({})\n{choices}", schedule.summary);
    indented(&text, 2)
}

pub fn show_answered(schedule: &Schedule, was_skipped: bool, output: Output) -> Result<()> {
    let news = if was_skipped { "skips that slot" } else { "fires now" };
    Ok(output.show(object(schedule), || format!("{}  {news}", brief(&schedule.id, 100)))?)
}
