//! What an agent is told for one attempt, as Markdown.

use runstead_proto::{v1::*, word};
use serde_json::{Value, json};

use super::{
    Draft,
    advance::Failure,
    inputs::{NAMED_CHARS, block},
    keys,
    limits::PROMPT_BYTES,
    outputs::parsed,
};
use crate::graph::{NodeDef, schema, template};

const SCHEMA_CHARS: usize = 4000;
const WORK_DIRECTORY: &str = "Your current directory is for this work alone, and is kept between attempts. \
    The directory in $RUNSTEAD_WORKFLOW_DIR is shared with the other nodes of this run on this machine.";
const HOW_TO_ANSWER: &str = "End your reply with exactly one fenced ```json block that holds your answer. \
    If you cannot do the work, answer {\"node_outcome\": \"failure\", \"reason\": \"...\"} instead.";

fn goal(def: &NodeDef, item: Option<&Item>) -> String {
    let (Some(fan_out), Some(item)) = (&def.fanout, item) else {
        return def.goal.clone().unwrap_or_default();
    };
    let value = parsed(&item.item_json);
    let fill = |text: &str| template::for_item(text, &value, item.index, PROMPT_BYTES);
    match (value["goal"].as_str(), def.goal.as_deref()) {
        (Some(own), shared) => {
            // A goal that an agent wrote is data, and not a template.
            let own = if fan_out.items_from.is_some() { own.to_owned() } else { fill(own) };
            shared.map(|shared| fill(shared) + "\n\n").unwrap_or_default() + &own
        }
        (None, shared) => {
            let written = fan_out.goal.as_deref().or(shared).unwrap_or_default();
            let filled = fill(written);
            // With no placeholder, every item would get the same prompt.
            if filled == written { format!("{filled}\n\nYour item: {value}") } else { filled }
        }
    }
}

fn answer_shape(schema: &Value) -> String {
    if schema.is_null() {
        return String::new();
    }
    let (compact, properties) = (schema.to_string(), &schema["properties"]);
    let shape = match compact.chars().count() {
        ..=SCHEMA_CHARS => format!("```json\n{compact}\n```"),
        _ => format!(
            "Keys: {}",
            Vec::from_iter(properties.as_object().into_iter().flatten().map(|(key, _)| &**key)).join(", ")
        ),
    };
    let describe = |key: &str| {
        properties[key]["type"].as_str().map_or_else(|| key.to_owned(), |own| format!("{key} ({own})"))
    };
    let required: Vec<_> = schema::required(schema).map(describe).collect();
    let required = if required.is_empty() {
        String::new()
    } else {
        format!("\n\nRequired keys: {}.", required.join(", "))
    };
    format!("## Required answer shape\n\n{shape}{required}")
}

fn section(title: &str, text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("## {title}\n\n{text}") }
}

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

impl Draft<'_> {
    fn batch(&self, def: &NodeDef, batch: Option<&Item>) -> String {
        let Some((own, batch)) = def.consolidate.as_ref().zip(batch) else { return String::new() };
        let count = parsed(&batch.item_json).as_array().map_or(0, Vec::len) as u32;
        let show = |item: &Item| {
            let value = json!({"item": parsed(&item.item_json), "output": parsed(&item.output_json)});
            block(&format!("{} item {}", own.from, item.index), &value, NAMED_CHARS)
        };
        self.batch_items(def, batch.position, count).iter().map(show).collect()
    }

    pub fn prompt(&self, def: &NodeDef, item: Option<&Item>, tries: &Tries) -> Result<String, Failure> {
        let inputs = self.cold(keys::inputs(&def.id)).unwrap_or_default();
        let steering = self.state.steering.get(def.id.as_str()).into_iter().flat_map(|own| &own.lines);
        let correction = match tries.correction.as_str() {
            "" => String::new(),
            errors => format!(
                "Your last answer was not accepted:\n{errors}\n\nGive it again, corrected. Do not repeat work that is done."
            ),
        };
        let parts = [
            preamble(tries),
            goal(def, item),
            def.context.clone(),
            WORK_DIRECTORY.to_owned(),
            section("Inputs", &(String::from_utf8_lossy(&inputs).into_owned() + &self.batch(def, item))),
            section("Steering", &steering.map(|line| format!("- {}\n", line.text)).collect::<String>()),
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
