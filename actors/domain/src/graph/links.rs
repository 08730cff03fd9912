//! The rules that span several keys or several nodes, and the order that nodes are stored in.

use std::collections::HashSet;

use runstead_proto::{limits::KIB, v1::NodeType};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Findings, NodeDef, Object, OnFail, Plan, Purpose,
    grammar::GUARDS,
    plan::{CONCURRENCY, ITEM_CONCURRENCY},
    refs,
};
use crate::{settings::check_profile_name, workflow::limits};

/// A node's options for its worker, and a command.
const HANDED_ON_BYTES: usize = 8 * KIB;
const GATE_BYTES: usize = 96 * KIB;

fn read(graph: &Object) -> Result<Plan, serde_json::Error> {
    Plan::deserialize(graph).map(Plan::indexed)
}

/// Gives the JSON of the plan, unless there are defects.
pub(super) fn link(
    mut graph: Object,
    excluded: &HashSet<String>,
    purpose: Purpose,
    findings: &mut Findings,
) -> Option<String> {
    let launch_context = graph.shift_remove("launch_context").unwrap_or_default();
    graph.entry("name").or_insert("workflow".into());
    let whole = read(&graph).inspect_err(|cause| findings.defect("", "", cause.to_string())).ok()?;
    check_graph(&whole, &graph, findings);
    whole.nodes.iter().for_each(|node| Rules { plan: &whole, node, findings }.check(purpose));
    let order = order(&whole, findings);
    if !findings.defects.is_empty() {
        return None;
    }
    let mut written = graph.get_mut("nodes").and_then(Value::as_array_mut).map(std::mem::take)?;
    let (mut gone, mut follows_agent, mut nodes) = (excluded.clone(), HashSet::new(), Vec::new());
    for node in order.into_iter().map(|position| &whole.nodes[position]) {
        let is_gone = |parent: &NodeDef| gone.contains(&parent.id);
        let are_all_gone = |mut parents: Box<dyn Iterator<Item = &NodeDef> + '_>| {
            parents.next().is_some_and(is_gone) && parents.all(is_gone)
        };
        let guarded = node.guarded.iter().map(|position| &whole.nodes[*position]);
        if is_gone(node)
            || are_all_gone(Box::new(whole.data_parents(node)))
            || are_all_gone(Box::new(guarded))
        {
            gone.insert(node.id.clone());
            continue;
        }
        let Value::Object(mut own) = written[node.position].take() else { continue };
        if whole
            .parents(node)
            .any(|parent| !is_gone(parent) && (parent.is_agent() || follows_agent.contains(&parent.id)))
        {
            follows_agent.insert(&node.id);
        } else if let Some(added) =
            launch_context.as_str().filter(|added| node.is_agent() && !added.is_empty())
        {
            own.insert("context".to_owned(), format!("{}\n\n{added}", node.context).trim_start().into());
        }
        nodes.push(own);
    }
    let is_gone = |reference: &str| whole.resolve(reference).is_some_and(|(node, _)| gone.contains(&node.id));
    nodes.iter_mut().for_each(|node| refs::cut(node, &is_gone));
    graph.retain(|key, value| {
        !(["result", "on_exit"].contains(&key.as_str()) && value.as_str().is_some_and(is_gone))
    });
    graph.insert("nodes".to_owned(), nodes.into());
    if !gone.is_empty() {
        check_survivors(&read(&graph).ok()?, &is_gone, findings);
    }
    serde_json::to_string(&graph).ok()
}

fn check_graph(plan: &Plan, graph: &Object, findings: &mut Findings) {
    if plan.nodes.iter().all(|node| plan.is_exit(node)) && !findings.is_spoiled("", "include") {
        findings.defect("", "nodes", "a graph needs at least one node");
    }
    for (key, id) in [("result", &plan.result), ("on_exit", &plan.on_exit)] {
        match id.as_deref().map(|id| (id, plan.node(id))) {
            Some((id, None)) => findings.suggest("", key, format!("there is no node {id:?}"), id, plan.ids()),
            Some((id, Some(node))) if key == "result" && (node.is_gate() || plan.is_exit(node)) => {
                findings.defect(
                    "",
                    key,
                    format!("{id} cannot be the result, since it is a gate or runs on exit"),
                );
            }
            Some((id, Some(node))) if key == "on_exit" => {
                let is_solo = node.is_agent() && node.fanout.is_none() && node.on_fail.is_none();
                let is_linked = plan.nodes.iter().any(|other| other.parents.contains(&node.position));
                if !is_solo || is_linked || !node.parents.is_empty() {
                    let message = format!(
                        "{id} must be an agent with no `after`, `fanout` or `on_fail`, and none after it"
                    );
                    findings.defect("", key, message);
                }
            }
            _ => {}
        }
    }
    for (key, cap) in [("concurrency", CONCURRENCY), ("item_concurrency", ITEM_CONCURRENCY)] {
        if graph.get(key).and_then(Value::as_u64).is_some_and(|asked| asked > cap as u64) {
            findings.warn("", key, format!("it is held to the limit of {cap}"));
        }
    }
    if graph.get("max_seats").and_then(Value::as_u64).is_some_and(|seats| (1..4).contains(&seats)) {
        findings.defect("", "max_seats", "it must be 0, or from 4 to 64");
    }
    for key in ["model_policy", "requires_plugin"].into_iter().filter(|key| graph.contains_key(*key)) {
        findings.warn("", key, "Runstead does not enforce this guard, and only hands it to the worker");
    }
}

/// What `where` leaves must still make a graph.
fn check_survivors(plan: &Plan, is_gone: &dyn Fn(&str) -> bool, findings: &mut Findings) {
    if plan.nodes.iter().all(|node| plan.is_exit(node)) {
        findings.defect("", "nodes", "with these values, `where` leaves no node");
    }
    for node in &plan.nodes {
        let (ancestors, source) = (plan.ancestors(node), node.consolidate.as_ref());
        for (field, reference) in
            node.references().into_iter().chain(source.map(|own| ("consolidate.from", &*own.from)))
        {
            let is_reached = plan.resolve(reference).is_some_and(|(start, _)| ancestors[start.position]);
            let reads_as_none = field == "when" && is_gone(reference);
            if !(is_reached || reads_as_none) {
                findings.defect(
                    &node.id,
                    field,
                    format!("with these values, `where` cuts it off from {reference}"),
                );
            }
        }
    }
}

/// Positions with parents first, and otherwise as they were written.
fn order(plan: &Plan, findings: &mut Findings) -> Vec<usize> {
    let (mut order, mut is_seen) = (Vec::new(), vec![false; plan.nodes.len()]);
    let (exit, others): (Vec<_>, Vec<_>) = plan.nodes.iter().partition(|node| plan.is_exit(node));
    for start in others.into_iter().chain(exit) {
        let is_new = !std::mem::replace(&mut is_seen[start.position], true);
        let mut way = Vec::from_iter(is_new.then(|| (start, plan.parents(start))));
        while let Some((node, parents)) = way.last_mut() {
            let Some(parent) = parents.next() else {
                order.push(node.position);
                way.pop();
                continue;
            };
            if !std::mem::replace(&mut is_seen[parent.position], true) {
                way.push((parent, plan.parents(parent)));
            } else if let Some(from) = way.iter().position(|(node, _)| node.position == parent.position) {
                let ids: Vec<_> = way[from..].iter().map(|(node, _)| node.id.as_str()).collect();
                let message = format!("it waits for itself: {} -> {}", ids.join(" -> "), parent.id);
                let is_fallback = way[from..].iter().any(|(node, _)| !node.guarded.is_empty());
                let note =
                    if is_fallback { " (a node waits for those whose `on_fail` names it)" } else { "" };
                findings.defect(&parent.id, "after", message + note);
            }
        }
    }
    order
}

struct Rules<'a> {
    plan: &'a Plan,
    node: &'a NodeDef,
    findings: &'a mut Findings,
}

impl Rules<'_> {
    fn require(&mut self, holds: bool, field: &str, message: &str) {
        if !holds {
            self.findings.defect(&self.node.id, field, message);
        }
    }

    fn warn(&mut self, field: &str, message: &str) {
        self.findings.warn(&self.node.id, field, message);
    }

    fn is_spoiled(&self, field: &str) -> bool {
        self.findings.is_spoiled(&self.node.id, field)
    }

    fn unknown(&mut self, field: &str, reference: &str) {
        // It may be a node of a graph that could not be included.
        if !self.findings.is_spoiled("", "include") {
            let id =
                if field == "after" { reference } else { reference.split('.').next().unwrap_or_default() };
            let note = if id == "out" { "; only a `when` writes `out.` before a reference" } else { "" };
            self.findings.suggest(
                &self.node.id,
                field,
                format!("there is no node {id:?}{note}"),
                id,
                self.plan.ids(),
            );
        }
    }

    fn check(&mut self, purpose: Purpose) {
        let (plan, node) = (self.plan, self.node);
        let first = plan.node(&node.id).map(|first| first.position);
        self.require(first == Some(node.position), "id", "another node has this id");
        self.edges();
        super::hints::check(plan, node, self.findings);
        let is_readable = node.when.as_deref().is_none_or(|text| super::when::parse(text).is_ok());
        self.require(
            is_readable,
            "when",
            "it names an included node whose id has a `-`, which a `when` cannot do",
        );
        self.require(
            node.on_skip.is_none() || node.when.is_some() || self.is_spoiled("when"),
            "on_skip",
            "it needs a `when`",
        );
        for guard in GUARDS.into_iter().filter(|guard| node.for_worker.contains_key(*guard)) {
            self.warn(guard, "Runstead does not enforce this guard, and only hands it to the worker");
        }
        match node.node_type() {
            NodeType::Agent => self.agent(purpose),
            NodeType::Gate => self.gate(),
            NodeType::Join => {
                self.require(!node.keys.is_empty(), "keys", "a join needs at least one, as {LABEL: REF}")
            }
            _ => self.require(
                node.output.to_string().len() <= limits::OUTPUT_BYTES,
                "output",
                "it is over the limit of 512 KiB",
            ),
        }
    }

    fn edges(&mut self) {
        let (plan, node) = (self.plan, self.node);
        let strays: Vec<_> = node.after.iter().filter(|id| plan.node(id).is_none()).collect();
        strays.iter().for_each(|id| self.unknown("after", id));
        let (is_known, ancestors) = (strays.is_empty() && !self.is_spoiled("after"), plan.ancestors(node));
        for id in node.order_only.iter().filter(|id| is_known && !node.after.contains(id)) {
            self.require(false, "order_only", &format!("{id} is not in `after`"));
        }
        for (field, reference) in node.references() {
            match plan.resolve(reference) {
                None => self.unknown(field, reference),
                Some((start, _)) if field == "fanout.items_from" => {
                    let message =
                        format!("{} must be in `after`, since items come from a direct parent", start.id);
                    self.require(!is_known || node.after.contains(&start.id), field, &message);
                }
                Some((start, _)) => {
                    let message = format!("{} does not come before this node; add it to `after`", start.id);
                    self.require(!is_known || ancestors[start.position], field, &message);
                }
            }
        }
    }

    fn agent(&mut self, purpose: Purpose) {
        let (plan, node) = (self.plan, self.node);
        let supplies_goal = |own: &super::FanOutDef| {
            own.goal.is_some()
                || (!own.items.is_empty() && own.items.iter().all(|item| item["goal"].is_string()))
        };
        let has_goal = node.goal.is_some() || node.fanout.as_ref().is_some_and(supplies_goal);
        self.require(has_goal || self.is_spoiled("fanout"), "goal", "an agent needs one");
        let has = |key: &str| node.for_worker.contains_key(key);
        self.require(
            !has("provider") || has("model") || self.is_spoiled("model"),
            "provider",
            "it needs a `model`",
        );
        self.require(
            plan.options_json(node).len() <= HANDED_ON_BYTES,
            "",
            "its options for the worker are over the limit of 8 KiB",
        );
        let model = node.for_worker.get("model").and_then(Value::as_str).unwrap_or_default();
        self.require(!model.contains(char::is_control), "model", "it has a control character");
        let profile =
            node.profile.as_deref().filter(|name| purpose == Purpose::Launch || !name.contains("{run."));
        if let Some(Err(refusal)) = profile.map(|name| check_profile_name(&name.to_lowercase())) {
            self.require(false, "profile", &refusal.message);
        }
        if let OnFail::Run(id) = node.on_fail() {
            match plan.node(id) {
                Some(fallback) => {
                    self.require(fallback.is_agent(), "on_fail", &format!("{id} is not an agent"))
                }
                None => {
                    let message = format!("it must be skip, abort or the id of an agent, not {id:?}");
                    self.findings.suggest(
                        &node.id,
                        "on_fail",
                        message,
                        id,
                        plan.ids().chain(["skip", "abort"]),
                    );
                }
            }
        }
        if let Some(source) = &node.consolidate {
            let is_fan_out = plan.node(&source.from).is_some_and(|from| from.fanout.is_some());
            let is_parent = plan.data_parents(node).any(|parent| parent.id == source.from);
            let is_right = is_parent && (is_fan_out || self.findings.is_spoiled(&source.from, "fanout"));
            self.require(is_right, "consolidate.from", "it must name a fan-out that is in `after`");
            self.require(node.fanout.is_none(), "consolidate", "a node cannot also have a `fanout`");
        }
        if let Some(to) = node.rework["to"].as_str() {
            let is_ancestor = plan.node(to).is_some_and(|to| plan.ancestors(node)[to.position]);
            self.require(is_ancestor, "rework.to", &format!("{to} does not come before this node"));
            let message = "a graph with a loop cannot be launched; use `runstead workflow retry` or `amend`";
            if purpose == Purpose::Launch {
                self.require(false, "rework", message)
            } else {
                self.warn("rework", message)
            }
        }
        self.fan_out();
    }

    fn fan_out(&mut self) {
        let Some(own) = &self.node.fanout else { return };
        self.require(
            own.items.is_empty() == own.items_from.is_some(),
            "fanout",
            "it needs `items` or `items_from`, and not both",
        );
        self.require(
            self.node.harvest_policy.is_none(),
            "harvest_policy",
            "it is for agents with no `fanout`",
        );
        self.require(
            own.quorum.is_some() || own.quorum_drain_s.is_none(),
            "fanout.quorum_drain_s",
            "it needs a `quorum`",
        );
        let count = own.items.len();
        let is_reachable = count == 0 || own.quorum.is_none_or(|quorum| quorum as usize <= count);
        self.require(is_reachable, "fanout.quorum", &format!("it is more than the {count} items"));
        if let Some(index) = own.items.iter().position(|item| item.to_string().len() > limits::ITEM_BYTES) {
            self.require(false, &format!("fanout.items[{index}]"), "it is over the limit of 64 KiB");
        }
        self.command("fanout.precheck_argv", &own.precheck_argv);
    }

    fn command(&mut self, field: &str, argv: &[String]) {
        let is_usable =
            argv.first().is_none_or(|program| !program.trim().is_empty()) && !argv.concat().contains('\0');
        self.require(is_usable, field, "a command begins with its program, and has no NUL");
        self.require(argv.concat().len() <= HANDED_ON_BYTES, field, "it is over the limit of 8 KiB");
    }

    fn gate(&mut self) {
        let (plan, node) = (self.plan, self.node);
        let size_bytes = node.question.len() + node.context.len() + node.options.concat().len();
        self.require(
            size_bytes <= GATE_BYTES,
            "question",
            "with its context and options, it is over the limit of 96 KiB",
        );
        if let Some(wait) = node.wait() {
            self.require(
                wait.wait_s.is_some() || !wait.until_argv.is_empty(),
                "wait",
                "it needs `wait_s` or `until_argv`",
            );
            self.require(node.default_option.is_none(), "default_option", "it is for gates with no `wait`");
            self.command("wait.until_argv", &wait.until_argv);
            if node.hold_timeout.is_some() {
                self.warn("hold_timeout", "it does nothing beside `wait`; use `wait.timeout_s`");
            }
        } else if let Some(default) = node.default_option.as_ref().filter(|_| !self.is_spoiled("options")) {
            if !node.options.contains(default) {
                let options = node.options.iter().map(String::as_str);
                self.findings.suggest(
                    &node.id,
                    "default_option",
                    "it is not one of `options`",
                    default,
                    options,
                );
            }
        } else if node.has_only_when() && !plan.passes_when_gates && !self.is_spoiled("wait") {
            self.warn("when", "a gate with only a `when` holds for a person when that is true; launch with --pass-when-gates to let it pass");
        }
    }
}
