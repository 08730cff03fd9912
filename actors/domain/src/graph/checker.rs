//! Checking a workflow graph's JSON values against the grammar. What is malformed is reported and taken out,
//! so that the later steps can trust the rest.

use serde_json::Value;

use super::{
    Findings, Object,
    findings::{nearest, quoted},
    grammar::{self, DAY_S, Keys, Type},
    schema, when,
};

/// A message about an unknown key lists the valid keys, if there are at most this many.
const LISTED_KEYS: usize = 10;

/// Checks the values of one node, or of the graph's top level.
pub(super) struct Checker<'a> {
    pub findings: &'a mut Findings,
    /// The node that findings are about. It is empty for the graph's top level.
    pub node: &'a str,
}

fn within(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}

/// The keys of these tables, without the `!` that marks a required one, and their types.
fn entries(sets: &[Keys]) -> impl Iterator<Item = (&'static str, &'static Type)> + Clone {
    sets.iter().flat_map(|keys| keys.iter()).map(|(name, wanted)| (name.trim_end_matches('!'), wanted))
}

impl Checker<'_> {
    /// Reports a malformed value, and returns `false` for the caller to return.
    pub fn refuse(&mut self, path: &str, message: &str) -> bool {
        self.findings.malformed(self.node, path, message, "");
        false
    }

    /// Takes the unknown, malformed and null keys out of an object, and returns whether it still has the
    /// required ones.
    pub fn check_object(&mut self, object: &mut Object, sets: &[Keys], path: &str) -> bool {
        // A key that was written, though malformed or misspelt, is not also reported as missing.
        let mut attempted = Vec::new();
        object.retain(|key, value| match entries(sets).find(|(name, _)| name == key) {
            // Null stands for an absent key, except that it is a valid output of an echo.
            Some((name, _)) if value.is_null() => name == "output",
            Some((name, wanted)) => {
                attempted.push(name);
                self.check_value(value, wanted, &within(path, key))
            }
            None => {
                attempted.extend(self.report_unknown_key(key, sets, path));
                false
            }
        });
        let required =
            sets.iter().flat_map(|keys| keys.iter()).filter_map(|(name, _)| name.strip_suffix('!'));
        let missing: Vec<_> = required.filter(|name| !object.contains_key(*name)).collect();
        for name in missing.iter().filter(|name| !attempted.contains(name)) {
            self.refuse(&within(path, name), "it is missing");
        }
        missing.is_empty()
    }

    /// Returns the key that was probably meant, if there is one.
    fn report_unknown_key(&mut self, key: &str, sets: &[Keys], path: &str) -> Option<&'static str> {
        let field = within(path, key);
        let is_on_node = path.is_empty() && !self.node.is_empty();
        if is_on_node && let Some(other) = node_type_with_key(key) {
            self.refuse(&field, &format!("this type of node has no such key; {other} nodes do"));
            return None;
        }
        let synonym = match key {
            "depends_on" | "needs" | "deps" | "parents" => "after",
            "prompt" | "task" => "goal",
            "if" | "condition" => "when",
            "steps" => "nodes",
            other => other,
        };
        let known: Vec<_> = entries(sets).map(|(name, _)| name).collect();
        let meant = nearest(synonym, known.iter().copied());
        match meant {
            Some(name) => {
                self.findings.malformed(self.node, &field, "there is no such key", name);
                self.findings.mark_dropped(self.node, &within(path, name));
            }
            None if known.len() <= LISTED_KEYS => {
                self.refuse(&field, &format!("there is no such key; the keys here are {}", known.join(", ")));
            }
            None => {
                self.refuse(&field, "there is no such key");
            }
        }
        meant
    }

    /// Returns whether the value has the wanted type. If not, the caller takes it out.
    pub fn check_value(&mut self, value: &mut Value, wanted: &Type, path: &str) -> bool {
        // Some tools write every number with a point, so 3.0 is taken as 3.
        if matches!(wanted, Type::Integer(..))
            && value.is_f64()
            && let Some(number) = value.as_f64()
            && (number as u64) as f64 == number
        {
            *value = (number as u64).into();
        }
        let number = value.as_f64();
        let is_right = match (wanted, &mut *value) {
            (Type::Any, _) | (Type::Bool, Value::Bool(_)) => true,
            (Type::Text(limit) | Type::Filled(limit), Value::String(text)) if text.len() > *limit => {
                return self.refuse(path, &format!("it is {} bytes, over the limit of {limit}", text.len()));
            }
            (Type::Text(_), Value::String(_)) => true,
            (Type::Filled(_), Value::String(text)) => !text.trim().is_empty(),
            (Type::Name(is_valid, _), Value::String(text)) => is_valid(text),
            (Type::OneOf(words), Value::String(text)) => words.contains(&text.as_str()),
            (Type::Integer(least, most), value) => {
                value.as_u64().is_some_and(|n| (*least..=*most).contains(&n))
            }
            (Type::Seconds(most), _) => number.is_some_and(|seconds| seconds > 0.0 && seconds <= *most),
            (Type::Pause, _) => number.is_some_and(|seconds| (0.0..=DAY_S).contains(&seconds)),
            (Type::List(each, least, most), Value::Array(list)) => {
                return self.check_list(list, each, *least, *most, path);
            }
            (Type::Map(each), Value::Object(map)) => {
                map.retain(|key, value| self.check_value(value, each, &within(path, key)));
                true
            }
            (Type::Object(sets), Value::Object(object)) => return self.check_object(object, sets, path),
            (Type::TextOr(text, other), value) => {
                let wanted = if value.is_string() { text } else { other };
                return self.check_value(value, wanted, path);
            }
            (Type::Schema, value) => return schema::check(value, path, self),
            (Type::When, Value::String(text)) => match when::parse(text) {
                Ok(_) => true,
                Err(cause) => return self.refuse(path, &cause),
            },
            _ => false,
        };
        if !is_right {
            let meant = match (wanted, value.as_str()) {
                (Type::OneOf(words), Some(text)) => nearest(text, words.iter().copied()),
                _ => None,
            };
            let message = format!("it must be {}, not {}", describe(wanted), quoted(value));
            self.findings.malformed(self.node, path, &message, meant.unwrap_or_default());
        }
        is_right
    }

    fn check_list(&mut self, list: &mut [Value], each: &Type, least: usize, most: usize, path: &str) -> bool {
        if list.len() < least {
            return self.refuse(path, "it is empty");
        }
        if list.len() > most {
            return self.refuse(path, &format!("it has {} entries, over the limit of {most}", list.len()));
        }
        if matches!(each, Type::Any) {
            return true;
        }
        let mut are_all_right = true;
        for (index, entry) in list.iter_mut().enumerate() {
            are_all_right &= self.check_value(entry, each, &format!("{path}[{index}]"));
        }
        are_all_right
    }
}

/// The first type of node that has this key.
fn node_type_with_key(key: &str) -> Option<&'static str> {
    let has_key = |sets: &[Keys]| entries(sets).any(|(name, _)| name == key);
    grammar::NODE_KEYS.into_iter().find(|(_, sets)| has_key(sets)).map(|(node_type, _)| node_type)
}

fn describe(wanted: &Type) -> String {
    match wanted {
        Type::Any => "anything".to_owned(),
        Type::Bool => "true or false".to_owned(),
        Type::Text(_) | Type::When => "a string".to_owned(),
        Type::Filled(_) => "a string that is not blank".to_owned(),
        Type::Name(_, description) => (*description).to_owned(),
        Type::OneOf(words) => format!("one of {}", words.join(", ")),
        Type::Integer(least, most) if *most > u32::MAX.into() => format!("a whole number, {least} or more"),
        Type::Integer(least, most) => format!("a whole number from {least} to {most}"),
        Type::Seconds(most) => format!("seconds, above 0 and at most {most}"),
        Type::Pause => format!("seconds, from 0 to {DAY_S}"),
        Type::List(..) => "a list".to_owned(),
        Type::Map(_) | Type::Object(_) | Type::Schema => "an object".to_owned(),
        Type::TextOr(text, other) => format!("{}, or {}", describe(text), describe(other)),
    }
}

/// Checks the entry `index` of `nodes`, whose id will have `prefix` put before it. A node with no id returns
/// `None`. One with no usable type becomes an echo, so that references to it are not taken for defects too.
pub(super) fn check_node(
    value: Value,
    index: usize,
    prefix: &str,
    findings: &mut Findings,
) -> Option<Object> {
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
            Some(value) => checker.check_value(value, wanted, key),
            None => checker.refuse(key, &format!("it is missing; it must be {}", describe(wanted))),
        };
    }
    if !check_node_keys(&mut node, "", &mut checker) {
        node.retain(|key, value| {
            key == "id" || (key == "after" && serde_json::from_value::<Vec<String>>(value.clone()).is_ok())
        });
        node.extend([("type".to_owned(), "echo".into()), ("output".to_owned(), Value::Null)]);
    }
    id.is_some().then_some(node)
}

/// Checks the keys that go with the node's type, and corrects a misspelt type. It returns `false` if the type
/// is not known.
pub(super) fn check_node_keys(node: &mut Object, path: &str, checker: &mut Checker) -> bool {
    let Some(written) = node.get("type").and_then(Value::as_str) else { return false };
    let meant = nearest(written, grammar::NODE_KEYS.map(|(name, _)| name));
    let Some((name, sets)) = grammar::NODE_KEYS.into_iter().find(|(name, _)| Some(*name) == meant) else {
        return false;
    };
    node.insert("type".to_owned(), name.into());
    checker.check_object(node, sets, path)
}
