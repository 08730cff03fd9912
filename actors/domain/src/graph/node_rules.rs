//! The checks of a node that the grammar cannot make, because they involve several keys or other nodes.

use runstead_proto::{limits::KIB, v1::NodeType};
use serde_json::Value;

use super::{FanOutDef, Findings, NodeDef, OnFail, Plan, Purpose, grammar::UNENFORCED_KEYS, warnings, when};
use crate::{settings::check_profile_name, workflow::limits};

/// The limit for a node's options for its worker, and for each of its commands.
const WORKER_INPUT_BYTES: usize = 8 * KIB;
/// The limit for a gate's question, context and options together.
const GATE_BYTES: usize = 96 * KIB;
pub(super) const UNENFORCED_WARNING: &str =
    "Runstead does not enforce this guard, and only hands it to the worker";

/// Adds the defects and warnings of one node to `findings`.
pub(super) fn check(plan: &Plan, node: &NodeDef, purpose: Purpose, findings: &mut Findings) {
    NodeChecker { plan, node, findings }.check(purpose);
}

struct NodeChecker<'a> {
    plan: &'a Plan,
    node: &'a NodeDef,
    findings: &'a mut Findings,
}

impl NodeChecker<'_> {
    fn defect(&mut self, field: &str, message: &str) {
        self.findings.defect(&self.node.id, field, message);
    }

    fn warn(&mut self, field: &str, message: &str) {
        self.findings.warn(&self.node.id, field, message);
    }

    /// Whether the field was malformed, and has been reported and taken out.
    fn was_dropped(&self, field: &str) -> bool {
        self.findings.was_dropped(&self.node.id, field)
    }

    fn report_unknown_node(&mut self, field: &str, reference: &str) {
        // If an include has failed, the unknown node may belong to the graph that is missing. That failure
        // has been reported already.
        if self.findings.was_dropped("", "include") {
            return;
        }
        let id = match reference.split_once('.') {
            Some((id, _path)) if field != "after" => id,
            _ => reference,
        };
        let note = if id == "out" { "; only a `when` writes `out.` before a reference" } else { "" };
        let message = format!("there is no node {id:?}{note}");
        self.findings.suggest(&self.node.id, field, message, id, self.plan.ids());
    }

    fn check(&mut self, purpose: Purpose) {
        let Self { plan, node, .. } = *self;
        if plan.node(&node.id).is_none_or(|first| first.position != node.position) {
            self.defect("id", "another node has this id");
        }
        self.check_edges();
        warnings::check(plan, node, self.findings);
        // The condition was valid as written, so only the renaming of included nodes can have broken it.
        if node.when.as_deref().is_some_and(|text| when::parse(text).is_err()) {
            self.defect("when", "it names an included node whose id has a `-`, which a `when` cannot do");
        }
        if node.on_skip.is_some() && node.when.is_none() && !self.was_dropped("when") {
            self.defect("on_skip", "it needs a `when`");
        }
        for key in UNENFORCED_KEYS {
            if node.for_worker.contains_key(key) {
                self.warn(key, UNENFORCED_WARNING);
            }
        }
        match node.node_type() {
            NodeType::Agent => self.check_agent(purpose),
            NodeType::Gate => self.check_gate(),
            NodeType::Join => {
                if node.keys.is_empty() {
                    self.defect("keys", "a join needs at least one, as {LABEL: REF}");
                }
            }
            NodeType::Echo | NodeType::Unspecified => {
                if node.output.to_string().len() > limits::OUTPUT_BYTES {
                    self.defect("output", "it is over the limit of 512 KiB");
                }
            }
        }
    }

    /// Checks that the nodes which it names exist, and that those which it reads come before it.
    fn check_edges(&mut self) {
        let Self { plan, node, .. } = *self;
        let unknown_parents: Vec<_> = node.after.iter().filter(|id| plan.node(id).is_none()).collect();
        for id in &unknown_parents {
            self.report_unknown_node("after", id);
        }
        // Where `after` is itself wrong, what comes before the node is not known.
        let is_after_valid = unknown_parents.is_empty() && !self.was_dropped("after");
        for id in &node.order_only {
            if is_after_valid && !node.after.contains(id) {
                self.defect("order_only", &format!("{id} is not in `after`"));
            }
        }
        let is_ancestor = plan.ancestors(node);
        for (field, reference) in node.references() {
            let Some((NodeDef { id, position, .. }, _)) = plan.resolve(reference) else {
                self.report_unknown_node(field, reference);
                continue;
            };
            if !is_after_valid {
                continue;
            }
            if field == "fanout.items_from" {
                if !node.after.contains(id) {
                    let message = format!("{id} must be in `after`, since items come from a direct parent");
                    self.defect(field, &message);
                }
            } else if !is_ancestor[*position] {
                self.defect(field, &format!("{id} does not come before this node; add it to `after`"));
            }
        }
    }

    fn check_agent(&mut self, purpose: Purpose) {
        let node = self.node;
        let has_goal = node.goal.is_some() || node.fanout.as_ref().is_some_and(supplies_goals);
        if !has_goal && !self.was_dropped("fanout") {
            self.defect("goal", "an agent needs one");
        }
        self.check_worker_options();
        self.check_profile(purpose);
        self.check_fallback();
        self.check_consolidate();
        self.check_rework(purpose);
        self.check_fan_out();
    }

    fn check_worker_options(&mut self) {
        let options = &self.node.for_worker;
        if options.contains_key("provider") && !options.contains_key("model") && !self.was_dropped("model") {
            self.defect("provider", "it needs a `model`");
        }
        if self.plan.options_json(self.node).len() > WORKER_INPUT_BYTES {
            self.defect("", "its options for the worker are over the limit of 8 KiB");
        }
        let model = options.get("model").and_then(Value::as_str);
        if model.is_some_and(|model| model.contains(char::is_control)) {
            self.defect("model", "it has a control character");
        }
    }

    fn check_profile(&mut self, purpose: Purpose) {
        let Some(name) = &self.node.profile else { return };
        // A name with a placeholder in it is known only at launch.
        if purpose == Purpose::Check && name.contains("{run.") {
            return;
        }
        if let Err(refusal) = check_profile_name(&name.to_lowercase()) {
            self.defect("profile", &refusal.message);
        }
    }

    fn check_fallback(&mut self) {
        let Self { plan, node, .. } = *self;
        let OnFail::Fallback(id) = node.on_fail() else { return };
        match plan.node(id) {
            Some(fallback) if fallback.is_agent() => {}
            Some(_) => self.defect("on_fail", &format!("{id} is not an agent")),
            None => {
                let message = format!("it must be skip, abort or the id of an agent, not {id:?}");
                self.findings.suggest(&node.id, "on_fail", message, id, plan.ids().chain(["skip", "abort"]));
            }
        }
    }

    fn check_consolidate(&mut self) {
        let Self { plan, node, .. } = *self;
        let Some(consolidate) = &node.consolidate else { return };
        let from = &consolidate.from;
        let is_parent = plan.data_parents(node).any(|parent| parent.id == *from);
        let is_fan_out = plan.node(from).is_some_and(|source| source.fanout.is_some())
            || self.findings.was_dropped(from, "fanout");
        if !is_parent || !is_fan_out {
            self.defect("consolidate.from", "it must name a fan-out that is in `after`");
        }
        if node.fanout.is_some() {
            self.defect("consolidate", "a node cannot also have a `fanout`");
        }
    }

    fn check_rework(&mut self, purpose: Purpose) {
        let Self { plan, node, .. } = *self;
        let Some(to) = node.rework["to"].as_str() else { return };
        let is_ancestor = plan.node(to).is_some_and(|to| plan.ancestors(node)[to.position]);
        if !is_ancestor {
            self.defect("rework.to", &format!("{to} does not come before this node"));
        }
        let message = "a graph with a loop cannot be launched; use `runstead workflow retry` or `amend`";
        match purpose {
            Purpose::Launch => self.defect("rework", message),
            Purpose::Check => self.warn("rework", message),
        }
    }

    fn check_fan_out(&mut self) {
        let Some(fan_out) = &self.node.fanout else { return };
        let count = fan_out.items.len();
        let has_items = count > 0;
        if has_items == fan_out.items_from.is_some() {
            self.defect("fanout", "it needs `items` or `items_from`, and not both");
        }
        if self.node.harvest_policy.is_some() {
            self.defect("harvest_policy", "it is for agents with no `fanout`");
        }
        if fan_out.quorum_drain_s.is_some() && fan_out.quorum.is_none() {
            self.defect("fanout.quorum_drain_s", "it needs a `quorum`");
        }
        if has_items && fan_out.quorum.is_some_and(|quorum| quorum as usize > count) {
            self.defect("fanout.quorum", &format!("it is more than the {count} items"));
        }
        if let Some(index) = fan_out.items.iter().position(|item| item.to_string().len() > limits::ITEM_BYTES)
        {
            self.defect(&format!("fanout.items[{index}]"), "it is over the limit of 64 KiB");
        }
        self.check_command("fanout.precheck_argv", &fan_out.precheck_argv);
    }

    fn check_command(&mut self, field: &str, argv: &[String]) {
        let joined = argv.concat();
        let is_program_blank = argv.first().is_some_and(|program| program.trim().is_empty());
        if is_program_blank || joined.contains('\0') {
            self.defect(field, "a command begins with its program, and has no NUL");
        }
        if joined.len() > WORKER_INPUT_BYTES {
            self.defect(field, "it is over the limit of 8 KiB");
        }
    }

    fn check_gate(&mut self) {
        let Self { plan, node, .. } = *self;
        let size_bytes = node.question.len() + node.context.len() + node.options.concat().len();
        if size_bytes > GATE_BYTES {
            self.defect("question", "with its context and options, it is over the limit of 96 KiB");
        }
        if let Some(wait) = node.wait() {
            if wait.wait_s.is_none() && wait.until_argv.is_empty() {
                self.defect("wait", "it needs `wait_s` or `until_argv`");
            }
            if node.default_option.is_some() {
                self.defect("default_option", "it is for gates with no `wait`");
            }
            self.check_command("wait.until_argv", &wait.until_argv);
            if node.hold_timeout.is_some() {
                self.warn("hold_timeout", "it does nothing beside `wait`; use `wait.timeout_s`");
            }
        } else if let Some(default) = &node.default_option
            && !self.was_dropped("options")
        {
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
        } else if node.has_only_when() && !plan.passes_when_gates && !self.was_dropped("wait") {
            let message = "a gate with only a `when` holds for a person when that is true; launch with \
                           --pass-when-gates to let it pass";
            self.warn("when", message);
        }
    }
}

/// Whether every item gets a goal even if the node has none.
fn supplies_goals(fan_out: &FanOutDef) -> bool {
    let has_goal = |item: &Value| item["goal"].is_string();
    fan_out.goal.is_some() || (!fan_out.items.is_empty() && fan_out.items.iter().all(has_goal))
}
