//! The grammar of `wf/1` graphs, as tables of the keys that each object may have and the type of each.
//! A key that is not in its table is a defect. A key whose name ends in `!` is required.

use runstead_proto::limits::KIB;

use super::MAX_NODES;
use crate::workflow::limits::ITEMS;

/// What a value must be.
pub(super) enum Type {
    Any,
    Bool,
    /// A string of up to this many bytes.
    Text(usize),
    /// A string of up to this many bytes that is not blank.
    Filled(usize),
    /// A string that the function accepts. The text describes such strings, for messages.
    Name(fn(&str) -> bool, &'static str),
    /// One of these strings.
    OneOf(&'static [&'static str]),
    /// A whole number from the first to the second.
    Integer(u64, u64),
    /// A number of seconds above 0, and at most this.
    Seconds(f64),
    /// A number of seconds from 0 to a day.
    Pause,
    /// A list, with the type of its entries, and the fewest and the most that it may have.
    List(&'static Type, usize, usize),
    /// An object with keys of the author's choosing, and values of this type.
    Map(&'static Type),
    /// An object with the keys of these tables.
    Object(&'static [Keys]),
    /// The first type if the value is a string, and otherwise the second.
    TextOr(&'static Type, &'static Type),
    /// A JSON Schema for an agent's answer.
    Schema,
    /// A string that is a condition.
    When,
}

pub(super) type Keys = &'static [(&'static str, Type)];

use Type::*;

pub(super) const DAY_S: f64 = 86_400.0;
pub(super) const VALUE_BYTES: usize = 64 * KIB;
const PARENTS: usize = 256;
const UNLIMITED: u64 = i64::MAX as u64;

const LABEL: Type = Filled(KIB);
const LABELS: Type = List(&LABEL, 0, PARENTS);
const PROSE: Type = Text(128 * KIB);
const ARGV: Type = List(&Text(4 * KIB), 1, 256);
const BUDGET: Type = Object(&[&[("tokens!", Integer(1, UNLIMITED))]]);
const WAKE_TIER: Type = OneOf(&["full", "quiet", "silent"]);
pub(super) const ID: Type =
    Name(is_id, "up to 64 letters, digits, `_`, `.` and `-`, beginning with a letter or digit");
pub(super) const NODE_TYPE: Type = OneOf(&["agent", "gate", "echo", "join"]);

fn is_id(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

pub(super) fn is_identifier(text: &str) -> bool {
    (1..=64).contains(&text.len())
        && !text.starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn is_alias(text: &str) -> bool {
    (1..=24).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub(super) const GRAPH: &[Keys] = &[
    &[
        ("nodes", List(&Any, 0, MAX_NODES)),
        ("name", Filled(200)),
        ("description", PROSE),
        ("grammar", OneOf(&["wf/1"])),
        ("defaults", Object(&[DEFAULTS])),
        ("concurrency", Integer(1, UNLIMITED)),
        ("item_concurrency", Integer(1, UNLIMITED)),
        ("budget", BUDGET),
        ("result", LABEL),
        ("on_exit", TextOr(&LABEL, &Map(&Any))),
        ("params", Map(&Object(&[PARAMETER]))),
        ("run_context", Object(&[&[("required", LABELS), ("defaults", Map(&Filled(VALUE_BYTES)))]])),
        ("include", List(&Object(&[INCLUDE]), 0, 256)),
        ("provenance", Object(&[PROVENANCE])),
    ],
    GRAPH_OPTIONS,
];

/// The keys of a graph that are passed on to the worker of each node.
pub(super) const GRAPH_OPTIONS: Keys = &[
    ("model_policy", Object(&[&[("require_model", Any), ("forbidden_models", LABELS)]])),
    ("requires_plugin", Any),
    ("max_seats", Integer(0, 64)),
    ("wake_tier", WAKE_TIER),
    ("retry", Object(&[&[("mode", LABEL), ("resume_floor_s", Pause)]])),
];

pub(super) const META: &[Keys] = &[&[("description", PROSE), ("tags", LABELS), ("params", Any)]];

const PROVENANCE: Keys =
    &[("owner", Any), ("version", Any), ("source", Any), ("saved_at", Any), ("source_digest", Any)];

const PARAMETER: Keys = &[
    ("kind!", OneOf(&["pin", "tune"])),
    ("desc", Text(4 * KIB)),
    ("domain", List(&LABEL, 1, 256)),
    ("default", LABEL),
];

const INCLUDE: Keys = &[
    ("as!", Name(is_alias, "up to 24 letters, digits and `_`")),
    ("use", LABEL),
    ("seeds", Map(&Filled(VALUE_BYTES))),
    ("exports", Map(&ID)),
    // The included graph itself. A workflow stores it, so that a later save to the library cannot change it.
    ("graph", Map(&Any)),
];

/// The keys of an agent that `defaults` can fill.
const DEFAULTS: Keys = &[
    ("schema", Schema),
    ("timeout", Seconds(DAY_S)),
    ("max_turns", Integer(1, 200)),
    ("context", PROSE),
    ("retry", Object(&[&[("transient", Integer(0, 8)), ("bounded", Integer(0, 8))]])),
    ("reasoning", OneOf(&["none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"])),
    ("provider", LABEL),
    ("model", LABEL),
    ("require_route", Any),
    ("fallback_models", List(&Any, 0, 8)),
];

const COMMON: Keys = &[("id", Any), ("type", Any), ("after", LABELS)];
const VARIANTS: Keys = &[
    ("where", Object(&[&[("param!", LABEL), ("in!", List(&LABEL, 1, 256))]])),
    ("by", Map(&Map(&Map(&Any)))),
];
const EDGES: Keys = &[("after_partial", Bool), ("order_only", LABELS)];
const CONDITIONS: Keys =
    &[("requires", Map(&LABELS)), ("when", When), ("on_skip", OneOf(&["prune", "pass"]))];
/// The keys that declare a node's effects outside the workflow. They are only passed on to the worker.
const SIDE_EFFECTS: Keys = &[("publishes", Any), ("effects", List(&Any, 1, 8)), ("bead_close", Any)];

const FAN_OUT: Keys = &[
    ("items", List(&Any, 1, ITEMS)),
    ("items_from", LABEL),
    ("goal", Filled(128 * KIB)),
    ("schema", Schema),
    ("quorum", Integer(1, ITEMS as u64)),
    ("quorum_drain_s", Pause),
    ("precheck_argv", ARGV),
    ("ledger", Any),
];

const AGENT: Keys = &[
    ("goal", Filled(128 * KIB)),
    ("shape", OneOf(&["recon", "build", "review", "publish"])),
    ("inputs", LABELS),
    ("on_fail", LABEL),
    ("harvest_policy", OneOf(&["strict", "validate"])),
    ("budget", BUDGET),
    ("fanout", Object(&[FAN_OUT])),
    ("consolidate", Object(&[&[("from!", LABEL), ("batch", Integer(1, 256))]])),
    ("rework", Object(&[&[("to!", LABEL), ("max_iters", Integer(1, 8))]])),
    ("profile", LABEL),
    ("tier", LABEL),
    ("toolsets", TextOr(&LABEL, &List(&LABEL, 1, 256))),
    ("run_budget", Seconds(30.0 * DAY_S)),
    ("route_verified", Any),
    ("substrate_substituted", Any),
    ("resume_hint", Any),
    ("wake_tier", WAKE_TIER),
    ("max_api_calls", Integer(1, UNLIMITED)),
    ("max_input_tokens", Integer(1, UNLIMITED)),
    ("repo", LABEL),
    ("suite_proof", Any),
];

const WAIT: Keys = &[
    ("wait_s", Seconds(DAY_S)),
    ("until_argv", ARGV),
    ("every_s", Seconds(3600.0)),
    ("timeout_s", Seconds(DAY_S)),
];

const GATE: Keys = &[
    ("question", Text(16 * KIB)),
    ("context", Text(16 * KIB)),
    ("options", List(&LABEL, 0, 64)),
    ("default_option", LABEL),
    ("hold_timeout", Seconds(365.0 * DAY_S)),
    ("wait", Object(&[WAIT])),
    ("suite_proof", Any),
    ("wake_tier", WAKE_TIER),
];

pub(super) const NODE_KEYS: [(&str, &[Keys]); 4] = [
    ("agent", &[COMMON, VARIANTS, EDGES, CONDITIONS, SIDE_EFFECTS, DEFAULTS, AGENT]),
    ("gate", &[COMMON, VARIANTS, EDGES, CONDITIONS, GATE]),
    ("echo", &[COMMON, VARIANTS, EDGES, SIDE_EFFECTS, &[("output", Any)]]),
    ("join", &[COMMON, &[("keys", Map(&LABEL)), ("wait", OneOf(&["terminal", "any"]))]]),
];

/// Hermes Agent, the system that this dialect comes from, enforces these keys. Runstead only passes them on
/// to the worker, and warns of that.
pub(super) const UNENFORCED_KEYS: [&str; 5] = ["repo", "publishes", "suite_proof", "effects", "bead_close"];

/// The default `max_turns`, and the default `timeout` in seconds, of an agent with this `shape`.
pub(super) fn shape_limits(shape: &str) -> (u64, u64) {
    match shape {
        "recon" => (100, 2400),
        "review" => (65, 2400),
        "publish" => (75, 1500),
        _ => (65, 1500),
    }
}
