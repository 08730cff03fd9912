//! Made-up answers that fit a node's schema, and have what later nodes look for.

use serde_json::{Value, json};

use crate::graph::{NodeDef, Plan, descend, schema, template, when};

/// A number in a path makes a list this long at most.
const LIST_LENGTH: usize = 100;

fn items_for(def: &NodeDef) -> Value {
    let goal = def.fanout.as_ref().and_then(|own| own.goal.as_ref()).or(def.goal.as_ref());
    let fields = template::item_fields(goal.map_or("", String::as_str));
    let item = |number: u32| match fields.is_empty() {
        true => json!(format!("sample item {number}")),
        false => fields.iter().map(|field| (field, format!("sample {field} {number}"))).collect(),
    };
    (1..=2).map(item).collect()
}

/// Puts a value at a path, unless something of another shape is in the way.
fn plant(answer: &mut Value, path: &str, value: Value) -> Option<()> {
    let mut place = answer;
    for step in path.split('.') {
        let index = step.parse::<usize>().ok().filter(|index| *index < LIST_LENGTH);
        if place.is_null() {
            *place = if index.is_some() { json!([]) } else { json!({}) };
        }
        place = match place {
            Value::Object(object) => object.entry(step).or_insert(Value::Null),
            Value::Array(list) => {
                let (length, filler) =
                    (list.len().max(index? + 1), list.first().cloned().unwrap_or_default());
                list.resize(length, filler);
                list.get_mut(index?)?
            }
            _ => return None,
        };
    }
    *place = value;
    Some(())
}

/// What a node would like to find, by reference, and whether any other value would do.
fn wishes(reader: &NodeDef) -> Vec<(String, Value, bool)> {
    let condition = reader.when.as_deref().and_then(|text| when::parse(text).ok());
    let compared = condition
        .iter()
        .flat_map(when::Expr::equalities)
        .map(|(path, value)| (path.to_owned(), value.clone(), false));
    let required = reader
        .requires
        .iter()
        .flat_map(|(id, paths)| paths.iter().map(move |path| ("requires", format!("{id}.{path}"))));
    let read = reader.references().into_iter().map(|(field, reference)| (field, reference.to_owned()));
    let wish = |(field, reference): (&str, String)| match field {
        "fanout.items_from" => (reference, items_for(reader), false),
        "when" => (reference, json!(true), true),
        _ => (reference.clone(), json!(format!("sample {reference}")), true),
    };
    compared.chain(read.chain(required).map(wish)).collect()
}

pub(super) fn answer(plan: &Plan, def: &NodeDef) -> Value {
    let own = def.answer_schema();
    let mut answer = if own.is_null() {
        json!({"result": format!("sample {}", def.id)})
    } else {
        schema::sample(own, &def.id)
    };
    for (reference, value, takes_any) in plan.nodes.iter().filter(|_| def.fanout.is_none()).flat_map(wishes) {
        let Some((_, path)) = plan.resolve(&reference).filter(|(start, _)| start.id == def.id) else {
            continue;
        };
        // Where the schema left the choice open, the first node that cares makes it.
        let is_filler =
            |found: &Value| !takes_any && found.as_str().is_some_and(|text| text.starts_with("sample "));
        let mut changed = answer.clone();
        if path.is_empty() && own.is_null() && value.is_array() {
            answer = value;
        } else if descend(&answer, path).is_none_or(is_filler)
            && plant(&mut changed, path, value).is_some()
            && schema::violations(&changed, own).is_empty()
        {
            answer = changed;
        }
    }
    answer
}
