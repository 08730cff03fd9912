//! Writing the Markdown prompt that an agent gets for one attempt.

use runstead_proto::{Result, text, v1::*, word};
use serde_json::{Value, json};

use super::{
    Transaction,
    failure::Failure,
    inputs::{NAMED_CHARS, block},
    keys,
    limits::PROMPT_BYTES,
    outputs::{batch_indexes, item_output, item_value},
};
use crate::graph::{NodeDef, json::keys_of, schema, template};

/// A longer schema is shown only by its keys.
const SCHEMA_CHARS: usize = 4000;
const WORK_DIRECTORY: &str = "Your current directory is for this work alone, and is kept between attempts. \
    The directory in $RUNSTEAD_WORKFLOW_DIR is shared with the other nodes of this run on this machine.";
const HOW_TO_ANSWER: &str = "End your reply with exactly one fenced ```json block that holds your answer. \
    If you cannot do the work, answer {\"node_outcome\": \"failure\", \"reason\": \"...\"} instead.";

/// The node's goal, or for an item of a fan-out, the goal with the item's values filled in. A node has no
/// goal of its own only if its fan-out or all its items have one.
fn goal(def: &NodeDef, item: Option<&Item>) -> Result<String> {
    let node_goal = def.goal.as_deref();
    let (Some(fan_out), Some(item)) = (&def.fanout, item) else {
        return Ok(node_goal.unwrap_or_default().to_owned());
    };
    let value = item_value(item)?;
    let fill = |text: &str| template::for_item(text, &value, item.index, PROMPT_BYTES);
    if let Some(item_goal) = value["goal"].as_str() {
        // A goal that an agent wrote is data, and not a template.
        let item_goal = if fan_out.items_from.is_some() { item_goal.to_owned() } else { fill(item_goal) };
        return Ok(match node_goal {
            Some(node_goal) => format!("{}\n\n{item_goal}", fill(node_goal)),
            None => item_goal,
        });
    }
    let written = fan_out.goal.as_deref().or(node_goal).unwrap_or_default();
    let filled = fill(written);
    // With no placeholder, every item would get the same prompt.
    Ok(if filled == written { format!("{filled}\n\nYour item: {value}") } else { filled })
}

fn answer_shape(schema: &Value) -> String {
    if schema.is_null() {
        return String::new();
    }
    let compact = schema.to_string();
    let properties = &schema["properties"];
    let mut shape = if compact.chars().count() <= SCHEMA_CHARS {
        format!("```json\n{compact}\n```")
    } else {
        format!("Keys: {}", keys_of(properties).collect::<Vec<_>>().join(", "))
    };
    let describe = |key: &str| match properties[key]["type"].as_str() {
        Some(value_type) => format!("{key} ({value_type})"),
        None => key.to_owned(),
    };
    let required: Vec<_> = schema::required(schema).map(describe).collect();
    if !required.is_empty() {
        shape += &format!("\n\nRequired keys: {}.", required.join(", "));
    }
    section("Required answer shape", &shape)
}

fn section(title: &str, text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("## {title}\n\n{text}") }
}

/// Tells the agent if an earlier attempt was cut short.
fn preamble(tries: &Tries) -> String {
    match tries.last_error_class() {
        ErrorClass::Unspecified | ErrorClass::Schema => String::new(),
        class => format!(
            "An earlier attempt at this work did not finish ({}). Look at what it left in your directory, \
             and go on from there without doing anything twice.",
            word(class)
        ),
    }
}

impl Transaction<'_> {
    /// The inputs that were stored when the node opened, and then, for a batch, the items in it.
    fn prompt_inputs(&self, def: &NodeDef, item: Option<&Item>) -> Result<String, Failure> {
        let mut inputs = String::new();
        if let Some(row) = self.required_row(keys::inputs(&def.id), "the row with its inputs")? {
            inputs += &text::decode("the row with its inputs", &row).map_err(Failure::unreadable)?;
        }
        let (Some(consolidate), Some(batch)) = (&def.consolidate, item) else { return Ok(inputs) };
        // While the command is only being tried to learn which rows it reads, a batch that has not been
        // fetched is empty.
        if batch.item_json.is_empty() {
            return Ok(inputs);
        }
        let count = batch_indexes(batch).map_err(Failure::unreadable)?.len() as u32;
        for item in self.batch_items(def, batch.position, count)? {
            let value = item_value(&item).map_err(Failure::unreadable)?;
            let output = item_output(&item).map_err(Failure::unreadable)?;
            let label = format!("{} item {}", consolidate.from, item.index);
            inputs += &block(&label, &json!({"item": value, "output": output}), NAMED_CHARS);
        }
        Ok(inputs)
    }

    /// The prompt for an attempt at a node, or at one item of it. `tries` says how earlier attempts ended.
    pub fn prompt(&self, def: &NodeDef, item: Option<&Item>, tries: &Tries) -> Result<String, Failure> {
        let inputs = self.prompt_inputs(def, item)?;
        let lines = self.state.steering_lines(&def.id);
        let steering: String = lines.iter().map(|line| format!("- {}\n", line.text)).collect();
        let correction = match tries.correction.as_str() {
            "" => String::new(),
            errors => format!(
                "Your last answer was not accepted:\n{errors}\n\nGive it again, corrected. Do not repeat work that is done."
            ),
        };
        let parts = [
            preamble(tries),
            goal(def, item).map_err(Failure::unreadable)?,
            def.context.clone(),
            WORK_DIRECTORY.to_owned(),
            section("Inputs", &inputs),
            section("Steering", &steering),
            answer_shape(def.answer_schema()),
            HOW_TO_ANSWER.to_owned(),
            section("Correction", &correction),
        ];
        let parts: Vec<_> =
            parts.iter().map(|part| part.trim_end()).filter(|part| !part.is_empty()).collect();
        let prompt = parts.join("\n\n") + "\n";
        if prompt.len() > PROMPT_BYTES {
            return Err(Failure::new(ErrorClass::Inputs, "its prompt is over the limit of 220 KiB"));
        }
        Ok(prompt)
    }
}
