//! Hashes of each node's definition. An amendment compares them to tell which finished work is still valid.
//! They are stored, so how they are computed must not change.

use runstead_proto::blob::sha256;
use serde_json::Value;

use super::Plan;

const HASH_DIGITS: usize = 16;
/// Changing these keys does not make finished work stale.
const UNHASHED_KEYS: [&str; 9] = [
    "max_turns",
    "timeout",
    "run_budget",
    "shape",
    "budget",
    "require_route",
    "route_verified",
    "substrate_substituted",
    "resume_hint",
];
/// Changing these keys of `fanout` does not make a finished item stale.
const ITEM_LIST_KEYS: [&str; 4] = ["items", "quorum", "quorum_drain_s", "ledger"];

#[derive(Clone)]
pub(crate) struct Fingerprints {
    /// Covers the node's own definition.
    pub own: String,
    /// Covers its definition and those of its ancestors.
    pub whole: String,
    /// Like `whole`, but leaves out which items a fan-out has and how many of them must succeed.
    pub per_item: String,
}

fn short_hash(text: &str) -> String {
    sha256(text.as_bytes())[..HASH_DIGITS].to_owned()
}

fn remove_keys(value: &mut Value, keys: &[&str]) {
    if let Value::Object(object) = value {
        object.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

impl Plan {
    /// The fingerprints of each node, by position. `json` is the text that the plan was read from.
    pub(crate) fn fingerprints(&self, json: &str) -> Vec<Fingerprints> {
        let mut all = Vec::<Fingerprints>::new();
        // Text that is not a graph gives a plan with no nodes, which needs no fingerprints.
        let Ok(mut graph) = serde_json::from_str::<Value>(json) else { return all };
        graph.sort_all_objects();
        let Some(Value::Array(definitions)) = graph.get_mut("nodes") else { return all };
        for (node, definition) in self.nodes.iter().zip(definitions) {
            let mut parents: Vec<_> = self.parents(node).collect();
            parents.sort_by_key(|parent| &parent.id);
            let mut inherited = String::new();
            for parent in parents.iter().filter_map(|parent| all.get(parent.position)) {
                // This is the symbol for a unit separator. It keeps one parent's hash apart from the next.
                inherited.push('\u{241F}');
                inherited.push_str(&parent.whole);
            }

            remove_keys(definition, &UNHASHED_KEYS);
            let own = short_hash(&definition.to_string());
            if let Some(fan_out) = definition.get_mut("fanout") {
                remove_keys(fan_out, &ITEM_LIST_KEYS);
            }
            let without_items = short_hash(&definition.to_string());

            let whole = short_hash(&format!("{own}{inherited}"));
            let per_item = short_hash(&format!("{without_items}{inherited}"));
            all.push(Fingerprints { own, whole, per_item });
        }
        all
    }
}
