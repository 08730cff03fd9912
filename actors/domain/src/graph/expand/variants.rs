//! Varying a node by the value of a tune, which is a parameter with a fixed list of values. `where` keeps
//! the node only for some values, and `by` patches it for each.

use serde_json::Value;

use super::{Expander, Scope};
use crate::graph::{
    Object, binding,
    checker::{self, Checker},
    json::{merge, strings},
};

impl Expander<'_> {
    /// Marks the node as excluded if its `where` does not list the tune's value.
    pub(super) fn apply_where(&mut self, name: &str, node: &mut Object, scope: &mut Scope) {
        let Some(condition) = node.shift_remove("where") else { return };
        // The grammar has dropped any `where` that lacks a `param`.
        let Some(tune) = condition["param"].as_str() else { return };
        let listed = &condition["in"];
        let Some(value) = self.tune_value(name, "where", tune, strings(listed), scope) else { return };
        if !strings(listed).any(|allowed| allowed == value) {
            self.excluded.insert(name.to_owned());
        }
    }

    /// Merges into the node the patch that its `by` has for each tune's value. The patches for the other
    /// values are checked too.
    pub(super) fn apply_by(&mut self, name: &str, node: &mut Object, scope: &mut Scope) {
        let Some(Value::Object(by)) = node.shift_remove("by") else { return };
        for (tune, patches) in &by {
            let Value::Object(patches) = patches else { continue };
            let chosen = self.tune_value(name, "by", tune, patches.keys().map(String::as_str), scope);
            let node_type = node["type"].clone();
            for (value, patch) in patches {
                let path = format!("by.{tune}.{value}");
                scope.variant_keys.extend(binding::keys_in(patch));
                let Value::Object(mut fields) = patch.clone() else { continue };
                if ["id", "type", "where", "by"].iter().any(|key| fields.contains_key(*key)) {
                    self.findings.defect(name, &path, "a patch cannot change `id`, `type`, `where` or `by`");
                    continue;
                }
                // A null deletes a field. The check removes nulls, so they are set aside first.
                let deleted: Object =
                    fields.clone().into_iter().filter(|(_, value)| value.is_null()).collect();
                fields.insert("type".to_owned(), node_type.clone());
                let mut checker = Checker { findings: self.findings, node: name };
                checker::check_node_keys(&mut fields, &path, &mut checker);
                if chosen.as_ref() == Some(value) {
                    merge(node, fields.into_iter().chain(deleted).collect());
                }
            }
        }
    }

    /// Returns a tune's value, and checks that the values which a node has `listed` for it are in its domain.
    fn tune_value<'v>(
        &mut self,
        name: &str,
        field: &str,
        tune: &str,
        listed: impl Iterator<Item = &'v str>,
        scope: &mut Scope,
    ) -> Option<String> {
        scope.variant_keys.insert(tune.to_owned());
        let Some(domain) = scope.declared.domain(tune) else {
            self.findings.defect(name, field, format!("`params` has no tune {tune:?}"));
            return None;
        };
        for value in listed {
            if !domain.iter().any(|allowed| allowed == value) {
                let message = format!("{value:?} is not in the domain of {tune}");
                self.findings.suggest(name, field, message, value, domain.iter().map(String::as_str));
            }
        }
        scope.values.get(tune).cloned()
    }
}
