//! The values that a graph takes at launch: `params`, `run_context`, or whatever it refers to.

use std::collections::{BTreeMap, BTreeSet};

use runstead_proto::v1::Parameter;
use serde_json::Value;

use super::{
    Findings, Object, Purpose,
    binding::{Use, Values},
    findings::quoted,
    grammar::is_identifier,
};

pub(super) struct Contract {
    /// The key that declares it. Empty if none does.
    key: &'static str,
    slots: Vec<Parameter>,
    /// Put before the fields of findings, for an included graph.
    place: String,
}

pub(super) fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

impl Contract {
    pub fn of(graph: &Object, place: &str, findings: &mut Findings) -> Self {
        let mut contract = Self { key: "", slots: Vec::new(), place: place.to_owned() };
        if let Some(Value::Object(slots)) = graph.get("params") {
            contract.key = "params";
            if graph.contains_key("run_context") {
                findings.defect(
                    "",
                    &format!("{place}run_context"),
                    "a graph has `params` or `run_context`, not both",
                );
            }
            contract.slots = slots.iter().map(|(name, slot)| contract.slot(name, slot, findings)).collect();
        } else if let Some(declared) = graph.get("run_context") {
            contract.key = "run_context";
            let defaults =
                declared["defaults"].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
            let names: BTreeSet<_> = strings(&declared["required"]).chain(defaults).collect();
            let parameter = |name: &str| Parameter {
                name: name.to_owned(),
                default_value: declared["defaults"][name].as_str().map(str::to_owned),
                ..Parameter::default()
            };
            contract.slots = names.into_iter().map(parameter).collect();
        }
        for Parameter { name, .. } in contract.slots.iter().filter(|slot| !is_identifier(&slot.name)) {
            findings.defect(
                "",
                &contract.field(name),
                "a name has letters, digits and `_`, and no digit first",
            );
        }
        contract
    }

    fn field(&self, name: &str) -> String {
        format!("{}{}.{name}", self.place, if self.key.is_empty() { "run_context" } else { self.key })
    }

    fn slot(&self, name: &str, slot: &Value, findings: &mut Findings) -> Parameter {
        let parameter = Parameter {
            name: name.to_owned(),
            description: slot["desc"].as_str().unwrap_or_default().to_owned(),
            default_value: slot["default"].as_str().map(str::to_owned),
            choices: strings(&slot["domain"]).map(str::to_owned).collect(),
        };
        let (default, choices) = (parameter.default_value.as_ref(), &parameter.choices);
        let problem = match slot["kind"] == "pin" {
            true if default.is_some() || !choices.is_empty() => {
                "a pin has no `domain` or `default`; make it a tune"
            }
            false if choices.is_empty() => "a tune needs a `domain`",
            false if default.is_some_and(|default| !choices.contains(default)) => {
                "its `default` is not in its `domain`"
            }
            _ => return parameter,
        };
        findings.defect("", &self.field(name), problem);
        parameter
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.slots.iter().map(|slot| slot.name.as_str())
    }

    /// The values of a tune, if there is one with this name.
    pub fn domain(&self, name: &str) -> Option<&[String]> {
        self.slots
            .iter()
            .find(|slot| slot.name == name && !slot.choices.is_empty())
            .map(|slot| &slot.choices[..])
    }

    /// Adds the defaults.
    pub fn complete(&self, values: &mut Values, purpose: Purpose, findings: &mut Findings) {
        for Parameter { name, default_value, choices, .. } in &self.slots {
            let stand_in = choices.first().filter(|_| purpose == Purpose::Check);
            match (values.get(name), default_value.as_ref().or(stand_in)) {
                (Some(value), _) if !choices.is_empty() && !choices.contains(value) => {
                    let message = format!(
                        "it is one of {}, not {}",
                        choices.join(", "),
                        quoted(&value.as_str().into())
                    );
                    findings.suggest(
                        "",
                        &self.field(name),
                        message,
                        value,
                        choices.iter().map(String::as_str),
                    );
                }
                (None, Some(default)) => drop(values.insert(name.clone(), default.clone())),
                _ => {}
            }
        }
    }

    /// Holds the references and the `given` keys to the contract. `chosen` are the keys that only
    /// `where` and `by` use.
    pub fn audit<'a>(
        &self,
        given: impl Iterator<Item = &'a String>,
        uses: &BTreeMap<String, Vec<Use>>,
        chosen: &BTreeSet<String>,
        findings: &mut Findings,
    ) {
        let is_declared = |key: &str| self.names().any(|name| name == key);
        let is_used = |key: &str| uses.contains_key(key) || chosen.contains(key);
        let is_closed = self.key == "params" && !findings.is_spoiled("", &self.field(""));
        for key in given.filter(|key| !is_declared(key)) {
            if is_closed {
                findings.suggest("", &self.field(key), "the graph has no such parameter", key, self.names());
            } else if !is_used(key) {
                findings.warn(
                    "",
                    &self.field(key),
                    "a value was given for it, but the graph does not use it",
                );
            }
        }
        for (key, Use { node, field }) in uses.iter().filter_map(|(key, uses)| Some((key, uses.first()?))) {
            if is_closed && !is_declared(key) {
                findings.suggest(node, field, format!("`params` does not declare {key}"), key, self.names());
            }
        }
        for name in self.names().filter(|name| is_closed && !is_used(name)) {
            findings.defect("", &self.field(name), "nothing in the graph uses it");
        }
    }

    /// What the graph takes: the declared values, and then those that it only refers to.
    pub fn parameters(&self, uses: &BTreeMap<String, Vec<Use>>, meta: Option<&Value>) -> Vec<Parameter> {
        let undeclared =
            uses.keys().filter(|key| self.key != "params" && !self.names().any(|name| name == *key));
        let undeclared = undeclared.map(|name| Parameter { name: name.clone(), ..Parameter::default() });
        let described = |mut parameter: Parameter| {
            let shown = meta.and_then(|meta| meta["params"][&parameter.name]["desc"].as_str());
            if let Some(description) = shown.filter(|_| parameter.description.is_empty()) {
                runstead_proto::prefix(description, 1024).clone_into(&mut parameter.description);
            }
            parameter
        };
        self.slots.iter().cloned().chain(undeclared).map(described).collect()
    }

    pub fn require_values(
        &self,
        values: &Values,
        uses: &BTreeMap<String, Vec<Use>>,
        purpose: Purpose,
        findings: &mut Findings,
    ) {
        let missing = self.parameters(uses, None).into_iter().filter(|slot| !values.contains_key(&slot.name));
        for Parameter { name, .. } in missing.filter(|_| purpose != Purpose::Check) {
            findings.defect(
                "",
                &self.field(&name),
                format!("it has no value; give one with --set {name}=VALUE"),
            );
        }
    }
}
