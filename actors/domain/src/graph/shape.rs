//! Checking values against the grammar. What is malformed is reported and taken out, so that the
//! later steps can trust the rest.

use serde_json::Value;

use super::{
    Findings, Object,
    findings::{nearest, quoted},
    grammar::{self, DAY_S, Keys, Type},
    schema, when,
};

const LISTED_KEYS: usize = 10;

pub(super) struct Checker<'a> {
    pub findings: &'a mut Findings,
    /// Empty for the top level.
    pub node: &'a str,
}

fn within(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}

fn entries(sets: &[Keys]) -> impl Iterator<Item = (&'static str, &'static Type)> + Clone {
    sets.iter().flat_map(|keys| keys.iter()).map(|(name, wanted)| (name.trim_end_matches('!'), wanted))
}

impl Checker<'_> {
    fn refuse(&mut self, path: &str, message: &str) -> bool {
        self.findings.malformed(self.node, path, message, "");
        false
    }

    /// Whether the object has its required keys.
    pub fn object(&mut self, object: &mut Object, sets: &[Keys], path: &str) -> bool {
        let mut meant = Vec::new();
        object.retain(|key, value| match entries(sets).find(|(name, _)| name == key) {
            Some((name, _)) if value.is_null() => name == "output",
            Some((name, wanted)) => {
                meant.push(name);
                self.value(value, wanted, &within(path, key))
            }
            None => {
                meant.extend(self.unknown_key(key, sets, path));
                false
            }
        });
        let required =
            sets.iter().flat_map(|keys| keys.iter()).filter_map(|(name, _)| name.strip_suffix('!'));
        let missing: Vec<_> = required.filter(|name| !object.contains_key(*name)).collect();
        for name in missing.iter().filter(|name| !meant.contains(name)) {
            self.refuse(&within(path, name), "it is missing");
        }
        missing.is_empty()
    }

    /// Gives the key that was probably meant.
    fn unknown_key(&mut self, key: &str, sets: &[Keys], path: &str) -> Option<&'static str> {
        let is_on_node = path.is_empty() && !self.node.is_empty();
        let mut types = grammar::NODE_KEYS.iter().filter(|_| is_on_node);
        let (message, meant) = match types.find(|(_, sets)| entries(sets).any(|(name, _)| name == key)) {
            Some((other, _)) => (format!("this type of node has no such key; {other} nodes do"), None),
            None => {
                let synonym = match key {
                    "depends_on" | "needs" | "deps" | "parents" => "after",
                    "prompt" | "task" => "goal",
                    "if" | "condition" => "when",
                    "steps" => "nodes",
                    other => other,
                };
                let known: Vec<_> = entries(sets).map(|(name, _)| name).collect();
                match nearest(synonym, known.iter().copied()) {
                    None if known.len() <= LISTED_KEYS => {
                        (format!("there is no such key; the keys here are {}", known.join(", ")), None)
                    }
                    meant => ("there is no such key".to_owned(), meant),
                }
            }
        };
        self.findings.malformed(self.node, &within(path, key), &message, meant.unwrap_or_default());
        meant.inspect(|name| self.findings.spoil(self.node, &within(path, name)))
    }

    pub fn value(&mut self, value: &mut Value, wanted: &Type, path: &str) -> bool {
        // Some tools write every number with a point.
        if let (Type::Whole(..), Some(number)) = (wanted, value.as_f64().filter(|_| value.is_f64()))
            && (number as u64) as f64 == number
        {
            *value = (number as u64).into();
        }
        let number = value.as_f64().unwrap_or(-1.0);
        let is_right = match (wanted, &mut *value) {
            (Type::Any, _) | (Type::Flag, Value::Bool(_)) => true,
            (Type::Text(limit) | Type::Filled(limit), Value::String(text)) if text.len() > *limit => {
                return self.refuse(path, &format!("it is {} bytes, over the limit of {limit}", text.len()));
            }
            (Type::Text(_), Value::String(_)) => true,
            (Type::Filled(_), Value::String(text)) => !text.trim().is_empty(),
            (Type::Name(is_valid, _), Value::String(text)) => is_valid(text),
            (Type::Word(words), Value::String(text)) => words.contains(&text.as_str()),
            (Type::Whole(least, most), value) => {
                value.as_u64().is_some_and(|n| (*least..=*most).contains(&n))
            }
            (Type::Seconds(most), _) => number > 0.0 && number <= *most,
            (Type::Pause, _) => (0.0..=DAY_S).contains(&number),
            (Type::List(each, least, most), Value::Array(list)) => {
                return self.list(list, each, (*least, *most), path);
            }
            (Type::Map(each), Value::Object(map)) => {
                map.retain(|key, value| self.value(value, each, &within(path, key)));
                true
            }
            (Type::Object(sets), Value::Object(object)) => return self.object(object, sets, path),
            (Type::TextOr(text, other), value) => {
                return self.value(value, if value.is_string() { text } else { other }, path);
            }
            (Type::Schema, value) => return schema::check(value, path, self),
            (Type::When, Value::String(text)) => {
                return when::parse(text).map_or_else(|cause| self.refuse(path, &cause), |_| true);
            }
            _ => false,
        };
        if !is_right {
            let meant = match (wanted, value.as_str()) {
                (Type::Word(words), Some(text)) => nearest(text, words.iter().copied()),
                _ => None,
            };
            let message = format!("it must be {}, not {}", describe(wanted), quoted(value));
            self.findings.malformed(self.node, path, &message, meant.unwrap_or_default());
        }
        is_right
    }

    fn list(&mut self, list: &mut [Value], each: &Type, (least, most): (usize, usize), path: &str) -> bool {
        if list.len() < least {
            return self.refuse(path, "it is empty");
        }
        if list.len() > most {
            return self.refuse(path, &format!("it has {} entries, over the limit of {most}", list.len()));
        }
        let entries = list.iter_mut().enumerate().filter(|_| !matches!(each, Type::Any));
        entries.fold(true, |is_right, (index, entry)| {
            self.value(entry, each, &format!("{path}[{index}]")) && is_right
        })
    }
}

fn describe(wanted: &Type) -> String {
    match wanted {
        Type::Any => "anything".to_owned(),
        Type::Flag => "true or false".to_owned(),
        Type::Text(_) | Type::When => "a string".to_owned(),
        Type::Filled(_) => "a string that is not blank".to_owned(),
        Type::Name(_, description) => (*description).to_owned(),
        Type::Word(words) => format!("one of {}", words.join(", ")),
        Type::Whole(least, most) if *most > u32::MAX.into() => format!("a whole number, {least} or more"),
        Type::Whole(least, most) => format!("a whole number from {least} to {most}"),
        Type::Seconds(most) => format!("seconds, above 0 and at most {most}"),
        Type::Pause => format!("seconds, from 0 to {DAY_S}"),
        Type::List(..) => "a list".to_owned(),
        Type::Map(_) | Type::Object(_) | Type::Schema => "an object".to_owned(),
        Type::TextOr(text, other) => format!("{}, or {}", describe(text), describe(other)),
    }
}

/// Checks the entry `index` of `nodes`, whose id will have `prefix` put before it. One with no
/// usable type stays as a stand-in, so that references to it are not taken for defects too.
pub(super) fn node(value: Value, index: usize, prefix: &str, findings: &mut Findings) -> Option<Object> {
    let place = format!("{prefix}nodes[{index}]");
    let Value::Object(mut node) = value else {
        findings.malformed("", &place, &format!("it must be an object, not {}", quoted(&value)), "");
        return None;
    };
    let id = node.get("id").and_then(Value::as_str).filter(|id| !id.is_empty()).map(str::to_owned);
    let name = id.as_ref().map_or(place, |id| format!("{prefix}{id}"));
    let mut checker = Checker { findings, node: &name };
    for (key, wanted) in [("id", &grammar::ID), ("type", &grammar::NODE_TYPE)] {
        match node.get_mut(key) {
            Some(value) => checker.value(value, wanted, key),
            None => checker.refuse(key, &format!("it is missing; it must be {}", describe(wanted))),
        };
    }
    if !keys_of_node(&mut node, "", &mut checker) {
        node.retain(|key, value| {
            key == "id" || (key == "after" && serde_json::from_value::<Vec<String>>(value.clone()).is_ok())
        });
        node.extend([("type".to_owned(), "echo".into()), ("output".to_owned(), Value::Null)]);
    }
    id.map(|_| node)
}

/// Checks the keys that go with the node's type. `false` if that is not known.
pub(super) fn keys_of_node(node: &mut Object, path: &str, checker: &mut Checker) -> bool {
    let written = node.get("type").and_then(Value::as_str).unwrap_or_default();
    let meant = nearest(written, grammar::NODE_KEYS.map(|(name, _)| name));
    let Some((name, sets)) = grammar::NODE_KEYS.into_iter().find(|(name, _)| Some(*name) == meant) else {
        return false;
    };
    node.insert("type".to_owned(), name.into());
    checker.object(node, sets, path)
}
