//! The keys of `wf/1`, and what each takes. Every set of keys is closed.

use runstead_proto::limits::KIB;

use super::NODES;
use crate::workflow::limits::ITEMS;

pub(super) enum Type {
    Any,
    Flag,
    /// Up to this many bytes.
    Text(usize),
    /// The same, and not blank.
    Filled(usize),
    /// What the function accepts, which the words describe.
    Name(fn(&str) -> bool, &'static str),
    Word(&'static [&'static str]),
    Whole(u64, u64),
    /// Above 0, and at most this.
    Seconds(f64),
    /// From 0 to a day.
    Pause,
    /// With the fewest and the most entries.
    List(&'static Type, usize, usize),
    /// An object with keys of the author's choosing.
    Map(&'static Type),
    Object(&'static [Keys]),
    /// The first if the value is a string, and otherwise the second.
    TextOr(&'static Type, &'static Type),
    Schema,
    When,
}

pub(super) type Keys = &'static [(&'static str, Type)];

use Type::*;

pub(super) const DAY_S: f64 = 86_400.0;
pub(super) const VALUE_BYTES: usize = 64 * KIB;
const PARENTS: usize = 256;
const NO_END: u64 = i64::MAX as u64;

const LABEL: Type = Filled(KIB);
const LABELS: Type = List(&LABEL, 0, PARENTS);
const PROSE: Type = Text(128 * KIB);
const ARGV: Type = List(&Text(4 * KIB), 1, 256);
const BUDGET: Type = Object(&[&[("tokens!", Whole(1, NO_END))]]);
const WAKE_TIER: Type = Word(&["full", "quiet", "silent"]);
pub(super) const ID: Type =
    Name(is_id, "up to 64 letters, digits, `_`, `.` and `-`, beginning with a letter or digit");
pub(super) const NODE_TYPE: Type = Word(&["agent", "gate", "echo", "join"]);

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

// A key that ends in `!` is required.

pub(super) const GRAPH: &[Keys] = &[
    &[
        ("nodes", List(&Any, 0, NODES)),
        ("name", Filled(200)),
        ("description", PROSE),
        ("grammar", Word(&["wf/1"])),
        ("defaults", Object(&[DEFAULTS])),
        ("concurrency", Whole(1, NO_END)),
        ("item_concurrency", Whole(1, NO_END)),
        ("budget", BUDGET),
        ("result", LABEL),
        ("on_exit", TextOr(&LABEL, &Map(&Any))),
        ("params", Map(&Object(&[SLOT]))),
        ("run_context", Object(&[&[("required", LABELS), ("defaults", Map(&Filled(VALUE_BYTES)))]])),
        ("include", List(&Object(&[INCLUDE]), 0, 256)),
        ("provenance", Object(&[PROVENANCE])),
    ],
    GRAPH_OPTIONS,
];

/// Handed to the worker.
pub(super) const GRAPH_OPTIONS: Keys = &[
    ("model_policy", Object(&[&[("require_model", Any), ("forbidden_models", LABELS)]])),
    ("requires_plugin", Any),
    ("max_seats", Whole(0, 64)),
    ("wake_tier", WAKE_TIER),
    ("retry", Object(&[&[("mode", LABEL), ("resume_floor_s", Pause)]])),
];

pub(super) const META: &[Keys] = &[&[("description", PROSE), ("tags", LABELS), ("params", Any)]];

const PROVENANCE: Keys =
    &[("owner", Any), ("version", Any), ("source", Any), ("saved_at", Any), ("source_digest", Any)];

const SLOT: Keys = &[
    ("kind!", Word(&["pin", "tune"])),
    ("desc", Text(4 * KIB)),
    ("domain", List(&LABEL, 1, 256)),
    ("default", LABEL),
];

const INCLUDE: Keys = &[
    ("as!", Name(is_alias, "up to 24 letters, digits and `_`")),
    ("use", LABEL),
    ("seeds", Map(&Filled(VALUE_BYTES))),
    ("exports", Map(&ID)),
    // The graph itself. A run's source has it, so that a later save cannot change the run.
    ("graph", Map(&Any)),
];

/// The keys of an agent that `defaults` can fill.
const DEFAULTS: Keys = &[
    ("schema", Schema),
    ("timeout", Seconds(DAY_S)),
    ("max_turns", Whole(1, 200)),
    ("context", PROSE),
    ("retry", Object(&[&[("transient", Whole(0, 8)), ("bounded", Whole(0, 8))]])),
    ("reasoning", Word(&["none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"])),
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
const EDGES: Keys = &[("after_partial", Flag), ("order_only", LABELS)];
const CONDITIONS: Keys = &[("requires", Map(&LABELS)), ("when", When), ("on_skip", Word(&["prune", "pass"]))];
const RECEIPTS: Keys = &[("publishes", Any), ("effects", List(&Any, 1, 8)), ("bead_close", Any)];

const FAN_OUT: Keys = &[
    ("items", List(&Any, 1, ITEMS)),
    ("items_from", LABEL),
    ("goal", Filled(128 * KIB)),
    ("schema", Schema),
    ("quorum", Whole(1, ITEMS as u64)),
    ("quorum_drain_s", Pause),
    ("precheck_argv", ARGV),
    ("ledger", Any),
];

const AGENT: Keys = &[
    ("goal", Filled(128 * KIB)),
    ("shape", Word(&["recon", "build", "review", "publish"])),
    ("inputs", LABELS),
    ("on_fail", LABEL),
    ("harvest_policy", Word(&["strict", "validate"])),
    ("budget", BUDGET),
    ("fanout", Object(&[FAN_OUT])),
    ("consolidate", Object(&[&[("from!", LABEL), ("batch", Whole(1, 256))]])),
    ("rework", Object(&[&[("to!", LABEL), ("max_iters", Whole(1, 8))]])),
    ("profile", LABEL),
    ("tier", LABEL),
    ("toolsets", TextOr(&LABEL, &List(&LABEL, 1, 256))),
    ("run_budget", Seconds(30.0 * DAY_S)),
    ("route_verified", Any),
    ("substrate_substituted", Any),
    ("resume_hint", Any),
    ("wake_tier", WAKE_TIER),
    ("max_api_calls", Whole(1, NO_END)),
    ("max_input_tokens", Whole(1, NO_END)),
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
    ("agent", &[COMMON, VARIANTS, EDGES, CONDITIONS, RECEIPTS, DEFAULTS, AGENT]),
    ("gate", &[COMMON, VARIANTS, EDGES, CONDITIONS, GATE]),
    ("echo", &[COMMON, VARIANTS, EDGES, RECEIPTS, &[("output", Any)]]),
    ("join", &[COMMON, &[("keys", Map(&LABEL)), ("wait", Word(&["terminal", "any"]))]]),
];

/// Hermes enforces these. Here they only reach the worker, which is worth a warning.
pub(super) const GUARDS: [&str; 5] = ["repo", "publishes", "suite_proof", "effects", "bead_close"];

/// Turns and seconds.
pub(super) fn shape_limits(shape: &str) -> (u64, u64) {
    match shape {
        "recon" => (100, 2400),
        "review" => (65, 2400),
        "publish" => (75, 1500),
        _ => (65, 1500),
    }
}
