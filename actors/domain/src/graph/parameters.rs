//! The values that a graph takes at launch, and the checks that the right ones were given.
//!
//! A graph declares them in `params` or in `run_context`, or simply uses `{run.KEY}`. In `params`, a `pin`
//! takes any text, and a `tune` takes one of the values in its `domain`.

use std::collections::{BTreeMap, BTreeSet};

use runstead_proto::{prefix, v1::Parameter};
use serde_json::Value;

use super::{
    Findings, Object, Purpose,
    binding::{Use, Values},
    findings::quoted,
    grammar::is_identifier,
    json::{keys_of, strings},
};

const DESCRIPTION_BYTES: usize = 1024;

/// The parameters that one graph declares.
pub(super) struct Declarations {
    /// `params` or `run_context`. It is empty if the graph has neither.
    key: &'static str,
    parameters: Vec<Parameter>,
    /// For an included graph, this is put before the field of each finding.
    field_prefix: String,
}

impl Declarations {
    pub fn of(graph: &Object, field_prefix: &str, findings: &mut Findings) -> Self {
        let mut declared = Self { key: "", parameters: Vec::new(), field_prefix: field_prefix.to_owned() };
        if let Some(Value::Object(params)) = graph.get("params") {
            declared.key = "params";
            if graph.contains_key("run_context") {
                let field = format!("{field_prefix}run_context");
                findings.defect("", &field, "a graph has `params` or `run_context`, not both");
            }
            for (name, written) in params {
                let parameter = declared.read_param(name, written, findings);
                declared.parameters.push(parameter);
            }
        } else if let Some(written) = graph.get("run_context") {
            declared.key = "run_context";
            let defaults = &written["defaults"];
            let names: BTreeSet<_> = strings(&written["required"]).chain(keys_of(defaults)).collect();
            for name in names {
                declared.parameters.push(Parameter {
                    name: name.to_owned(),
                    default_value: defaults[name].as_str().map(str::to_owned),
                    ..Parameter::default()
                });
            }
        }
        for name in declared.names().filter(|name| !is_identifier(name)) {
            let message = "a name has letters, digits and `_`, and no digit first";
            findings.defect("", &declared.field(name), message);
        }
        declared
    }

    /// The field that a finding about this parameter names.
    fn field(&self, name: &str) -> String {
        let key = if self.key.is_empty() { "run_context" } else { self.key };
        format!("{}{key}.{name}", self.field_prefix)
    }

    /// Reads and checks one entry of `params`.
    fn read_param(&self, name: &str, written: &Value, findings: &mut Findings) -> Parameter {
        let default_value = written["default"].as_str().map(str::to_owned);
        let choices: Vec<_> = strings(&written["domain"]).map(str::to_owned).collect();
        let field = self.field(name);
        if written["kind"] == "pin" {
            if default_value.is_some() || !choices.is_empty() {
                findings.defect("", &field, "a pin has no `domain` or `default`; make it a tune");
            }
        } else if choices.is_empty() {
            findings.defect("", &field, "a tune needs a `domain`");
        } else if default_value.as_ref().is_some_and(|default| !choices.contains(default)) {
            findings.defect("", &field, "its `default` is not in its `domain`");
        }
        let description = written["desc"].as_str().unwrap_or_default().to_owned();
        Parameter { name: name.to_owned(), description, default_value, choices }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.parameters.iter().map(|parameter| parameter.name.as_str())
    }

    fn declares(&self, key: &str) -> bool {
        self.names().any(|name| name == key)
    }

    /// The values that a tune can take, if there is a tune with this name.
    pub fn domain(&self, name: &str) -> Option<&[String]> {
        let mut tunes = self.parameters.iter().filter(|parameter| !parameter.choices.is_empty());
        tunes.find(|tune| tune.name == name).map(|tune| &tune.choices[..])
    }

    /// Adds a default for each value that was not given, and checks the given ones against their domains.
    pub fn complete(&self, values: &mut Values, purpose: Purpose, findings: &mut Findings) {
        for Parameter { name, default_value, choices, .. } in &self.parameters {
            if let Some(value) = values.get(name) {
                if !choices.is_empty() && !choices.contains(value) {
                    let given = quoted(&value.as_str().into());
                    let message = format!("it is one of {}, not {given}", choices.join(", "));
                    let known = choices.iter().map(String::as_str);
                    findings.suggest("", &self.field(name), message, value, known);
                }
            } else if let Some(default) = default_value {
                values.insert(name.clone(), default.clone());
            } else if purpose == Purpose::Check
                && let Some(first) = choices.first()
            {
                // A graph that is only being checked still needs a value to choose its variants by.
                values.insert(name.clone(), first.clone());
            }
        }
    }

    /// Reports keys that are given or used but not declared, and declared ones that nothing uses.
    /// `variant_keys` are those that only `where` and `by` use.
    pub fn check_usage<'a>(
        &self,
        given: impl Iterator<Item = &'a String>,
        uses: &BTreeMap<String, Vec<Use>>,
        variant_keys: &BTreeSet<String>,
        findings: &mut Findings,
    ) {
        let is_used = |key: &str| uses.contains_key(key) || variant_keys.contains(key);
        // Only `params` claims to list every parameter, and only if none of its entries was dropped.
        let is_exhaustive = self.key == "params" && !findings.was_dropped("", &self.field(""));
        for key in given.filter(|key| !self.declares(key)) {
            if is_exhaustive {
                findings.suggest("", &self.field(key), "the graph has no such parameter", key, self.names());
            } else if !is_used(key) {
                let message = "a value was given for it, but the graph does not use it";
                findings.warn("", &self.field(key), message);
            }
        }
        if !is_exhaustive {
            return;
        }
        for (key, places) in uses {
            if !self.declares(key)
                && let Some(Use { node, field }) = places.first()
            {
                findings.suggest(node, field, format!("`params` does not declare {key}"), key, self.names());
            }
        }
        for name in self.names().filter(|name| !is_used(name)) {
            findings.defect("", &self.field(name), "nothing in the graph uses it");
        }
    }

    /// All that the graph takes: the declared parameters, and then those that it only uses. One with no
    /// description gets the one in `meta`.
    pub fn parameters(&self, uses: &BTreeMap<String, Vec<Use>>, meta: Option<&Value>) -> Vec<Parameter> {
        let mut parameters = self.parameters.clone();
        if self.key != "params" {
            for name in uses.keys().filter(|key| !self.declares(key)) {
                parameters.push(Parameter { name: name.clone(), ..Parameter::default() });
            }
        }
        let Some(meta) = meta else { return parameters };
        for parameter in &mut parameters {
            if parameter.description.is_empty()
                && let Some(description) = meta["params"][&parameter.name]["desc"].as_str()
            {
                parameter.description = prefix(description, DESCRIPTION_BYTES).to_owned();
            }
        }
        parameters
    }

    /// Reports each parameter that has no value.
    pub fn require_values(
        &self,
        values: &Values,
        uses: &BTreeMap<String, Vec<Use>>,
        findings: &mut Findings,
    ) {
        for Parameter { name, .. } in self.parameters(uses, None) {
            if !values.contains_key(&name) {
                let message = format!("it has no value; give one with --set {name}=VALUE");
                findings.defect("", &self.field(&name), message);
            }
        }
    }
}
