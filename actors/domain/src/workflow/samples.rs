//! Making up agents' answers for a simulation. Each fits its node's schema, and has the values that later
//! nodes look for, so that the simulation reaches as much of the graph as it can.

use serde_json::{Value, json};

use crate::graph::{NodeDef, Plan, descend, schema, template, when};

/// A number in a path makes a list this long at most.
const LIST_LENGTH: usize = 100;

/// A value that a node hopes to find in an earlier node's output.
struct Expectation {
    reference: String,
    value: Value,
    wanted: Wanted,
}

/// Whether a node needs the expected value itself, or would accept any other value at that place.
#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    ThisValue,
    AnyValue,
}

/// Two items for a fan-out, with the fields that its goal uses.
fn items_for(def: &NodeDef) -> Value {
    let goal = def.fanout.as_ref().and_then(|fan_out| fan_out.goal.as_ref()).or(def.goal.as_ref());
    let fields = template::item_fields(goal.map_or("", String::as_str));
    let item = |number: u32| {
        if fields.is_empty() {
            return json!(format!("sample item {number}"));
        }
        fields.iter().map(|field| (field, format!("sample {field} {number}"))).collect()
    };
    (1..=2).map(item).collect()
}

/// A copy of the answer with the value at a path. It is `None` if something of another shape is in the way.
fn with_value_at(answer: &Value, path: &str, value: Value) -> Option<Value> {
    let mut changed = answer.clone();
    let mut place = &mut changed;
    for step in path.split('.') {
        let index = step.parse::<usize>().ok().filter(|index| *index < LIST_LENGTH);
        if place.is_null() {
            *place = if index.is_some() { json!([]) } else { json!({}) };
        }
        place = match place {
            Value::Object(object) => object.entry(step).or_insert(Value::Null),
            Value::Array(list) => {
                let index = index?;
                let filler = list.first().cloned().unwrap_or(Value::Null);
                list.resize(list.len().max(index + 1), filler);
                &mut list[index]
            }
            _ => return None,
        };
    }
    *place = value;
    Some(changed)
}

fn expectations(reader: &NodeDef) -> Vec<Expectation> {
    let mut all = Vec::new();
    let mut expect = |reference: &str, value: Value, wanted: Wanted| {
        all.push(Expectation { reference: reference.to_owned(), value, wanted });
    };
    if let Some(Ok(condition)) = reader.when.as_deref().map(when::parse) {
        for (reference, value) in condition.equalities() {
            expect(reference, value.clone(), Wanted::ThisValue);
        }
    }
    for (field, reference) in reader.references() {
        match field {
            "fanout.items_from" => expect(reference, items_for(reader), Wanted::ThisValue),
            "when" => expect(reference, json!(true), Wanted::AnyValue),
            _ => expect(reference, json!(format!("sample {reference}")), Wanted::AnyValue),
        }
    }
    for (id, paths) in &reader.requires {
        for path in paths {
            expect(&format!("{id}.{path}"), json!(format!("sample {id}.{path}")), Wanted::AnyValue);
        }
    }
    all
}

/// Makes up the answer of one agent node.
pub(super) fn answer(plan: &Plan, def: &NodeDef) -> Value {
    let answer_schema = def.answer_schema();
    let mut answer = if answer_schema.is_null() {
        json!({"result": format!("sample {}", def.id)})
    } else {
        schema::sample(answer_schema, &def.id)
    };
    // Later nodes read a fan-out's combined output, and not the answer of one item.
    if def.fanout.is_some() {
        return answer;
    }
    for Expectation { reference, value, wanted } in plan.nodes.iter().flat_map(expectations) {
        let Some((_, path)) = plan.resolve(&reference).filter(|(source, _)| source.id == def.id) else {
            continue;
        };
        if path.is_empty() && answer_schema.is_null() && value.is_array() {
            answer = value;
            continue;
        }
        // Where the schema left the choice open, the first node that needs a certain value decides it.
        let is_open = match descend(&answer, path) {
            None => true,
            Some(Value::String(text)) => wanted == Wanted::ThisValue && text.starts_with("sample "),
            Some(_) => false,
        };
        if is_open
            && let Some(changed) = with_value_at(&answer, path, value)
            && schema::violations(&changed, answer_schema).is_empty()
        {
            answer = changed;
        }
    }
    answer
}
