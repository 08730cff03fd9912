//! Tests of compiling graphs: their defects, warnings, parameters, includes, conditions and schemas.

#![allow(clippy::unwrap_used)]

use proptest::prelude::*;
use runstead_proto::v1::WorkflowSpec;
use serde_json::{Value, json};

use super::*;

/// The tests' library has `pair`, `loop`, which includes itself, and `nested`, whose includes never end.
fn library_graph(name: &str) -> Option<Value> {
    match name {
        "pair" => Some(json!({"defaults": {"timeout": 7}, "nodes": [
            {"id": "a", "type": "agent", "goal": "see {run.topic}"},
            {"id": "b", "type": "agent", "goal": "x", "after": ["a"], "inputs": ["a.n"], "when": "out.a.n > 1"},
        ]})),
        "loop" => Some(json!({"include": [{"as": "again", "use": "loop"}]})),
        _ if name.starts_with("nested") => Some(json!({"include": [{"as": "n", "use": format!("{name}x")}]})),
        _ => None,
    }
}

fn report_of(text: &str, bindings: &[(&str, &str)], purpose: Purpose) -> Report {
    let read = async |name: String| Ok::<_, ()>(library_graph(&name).map(|graph| graph.to_string()));
    let spec = WorkflowSpec {
        bindings: bindings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
        ..Default::default()
    };
    let whole = Source::parse(text).and_then(|source| {
        let including = std::pin::pin!(source.bound(&spec).include(read));
        let std::task::Poll::Ready(whole) =
            including.poll(&mut std::task::Context::from_waker(std::task::Waker::noop()))
        else {
            unreachable!()
        };
        whole.unwrap()
    });
    whole.map_or_else(Report::of, |source| source.compile(purpose))
}

fn defects(graph: Value, bindings: &[(&str, &str)]) -> Vec<String> {
    report_of(&graph.to_string(), bindings, Purpose::Launch).defects.iter().map(ToString::to_string).collect()
}

#[track_caller]
fn plan(graph: Value, bindings: &[(&str, &str)]) -> Plan {
    report_of(&graph.to_string(), bindings, Purpose::Launch).accept().unwrap().0.plan
}

#[track_caller]
fn refuses(graph: Value, bindings: &[(&str, &str)], saying: &str) {
    let defects = defects(graph, bindings);
    assert!(defects.iter().any(|defect| defect.contains(saying)), "{defects:#?}");
}

fn agent(id: &str, extra: Value) -> Value {
    let mut node = json!({"id": id, "type": "agent", "goal": "work"});
    node.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    node
}

#[test]
fn every_defect_comes_at_once_with_its_place_and_what_was_meant() {
    let graph = json!({"concurency": 2, "result": "gate", "nodes": [
        agent("a", json!({"timout": 5, "max_turns": 201, "schema": {"type": "object", "pattern": "x"}})),
        agent("b", json!({"after": ["aa"], "shape": "buld"})),
        {"id": "gate", "type": "gate", "when": "out.a.x ==", "options": ["yes"], "default_option": "yess"},
        {"id": "a", "type": "echo", "output": 1},
    ]});
    let report = report_of(&graph.to_string(), &[], Purpose::Check);
    let mut found: Vec<_> =
        report.defects.iter().map(|defect| (&*defect.node, &*defect.field, &*defect.suggestion)).collect();
    found.sort_unstable();
    let expected = [
        ("", "concurency", "concurrency"),
        ("", "result", ""),
        ("a", "id", ""),
        ("a", "max_turns", ""),
        ("a", "schema.pattern", ""),
        ("a", "timout", "timeout"),
        ("b", "after", "a"),
        ("b", "shape", "build"),
        ("gate", "default_option", "yes"),
        ("gate", "when", ""),
    ];
    assert_eq!(found, expected);
    assert!(report.compiled.is_none());
}

#[test]
fn broken_json_is_placed_by_line_and_character() {
    let defect = Source::parse("\u{FEFF}{\r\n \"né\": ]").unwrap_err();
    assert_eq!((defect.line, defect.column), (2, 8));
    assert!(Source::parse(r#"{"nodes": [], "nodes": []}"#).unwrap_err().message.contains("twice"));
    assert!(Source::parse(&"[".repeat(100_000)).is_err());
}

#[test]
fn structure_and_size_have_limits() {
    let chain = |count: usize| {
        let mut nodes = vec![agent("n0", json!({"after": []}))];
        for at in 1..count {
            nodes.push(agent(&format!("n{at}"), json!({"after": [format!("n{}", at - 1)]})));
        }
        nodes
    };
    assert_eq!(plan(json!({"nodes": chain(1000)}), &[]).node_count(), 1000);
    refuses(json!({"nodes": chain(1001)}), &[], "1000");
    refuses(
        json!({"nodes": [agent("a", json!({"after": ["b"]})), agent("b", json!({"after": ["a"]}))]}),
        &[],
        "a -> b -> a",
    );
    refuses(json!({"nodes": [agent("a", json!({"fanout": {"items": vec![0; 50_001]}}))]}), &[], "50000");
    refuses(json!({"nodes": [agent("a", json!({"when": "(".repeat(500) + "1"}))]}), &[], "nest");
    refuses(json!({"nodes": [agent("a", json!({"context": "x".repeat(1 << 20)}))]}), &[], "1 MiB");
    refuses(json!({"include": [{"as": "x", "use": "loop"}]}), &[], "loop -> loop");
    refuses(json!({"include": [{"as": "x", "use": "nested"}]}), &[], "at most 4 deep");
    refuses(
        json!({"nodes": [agent("a", json!({})), agent("b", json!({"inputs": ["a"]}))]}),
        &[],
        "add it to `after`",
    );
}

#[test]
fn rework_validates_but_does_not_launch() {
    let graph = json!({"nodes": [agent("a", json!({})), agent("b", json!({"after": ["a"], "rework": {"to": "a", "max_iters": 2}}))]});
    assert!(report_of(&graph.to_string(), &[], Purpose::Check).compiled.is_some());
    refuses(graph, &[], "loop");
}

#[test]
fn guards_and_bare_conditions_raise_warnings_and_options_reach_the_worker() {
    let graph = json!({"wake_tier": "quiet", "nodes": [
        agent("a", json!({"repo": "/r", "model": "worker", "toolsets": ["web"]})),
        {"id": "g", "type": "gate", "after": ["a"], "when": "out.a.ok"},
    ]});
    let (compiled, warnings) = report_of(&graph.to_string(), &[], Purpose::Launch).accept().unwrap();
    assert_eq!(Vec::from_iter(warnings.iter().map(|warning| &*warning.field)), ["repo", "when"]);
    assert!(warnings[1].message.contains("--pass-when-gates"));
    let options: Value = serde_json::from_str(&compiled.plan.options_json(&compiled.plan.nodes[0])).unwrap();
    assert_eq!(
        options,
        json!({"repo": "/r", "model": "worker", "toolsets": ["web"], "graph": {"wake_tier": "quiet"}})
    );
}

#[test]
fn limits_come_from_the_node_then_its_shape_then_the_defaults() {
    let nodes =
        [agent("own", json!({"timeout": 5, "shape": "recon"})), agent("bare", json!({"context": "mine"}))];
    let with = plan(json!({"defaults": {"timeout": 9, "context": "shared"}, "nodes": nodes}), &[]);
    assert_eq!(
        Vec::from_iter(with.nodes.iter().map(|node| (node.timeout, node.max_turns))),
        [(5.0, 100), (9.0, 65)]
    );
    assert_eq!(with.nodes[1].context, "shared\n\nmine");
    assert_eq!(plan(json!({"nodes": nodes}), &[]).nodes[1].timeout, 1500.0);
}

#[test]
fn bound_text_is_never_expanded_again() {
    let graph = json!({"nodes": [agent("a", json!({"goal": "{run.x} {run.y}"}))]});
    assert_eq!(
        plan(graph.clone(), &[("x", "{run.y}"), ("y", "{run.x}")]).nodes[0].goal.as_deref(),
        Some("{run.y} {run.x}")
    );
    refuses(graph.clone(), &[], "--set x=");
    refuses(graph, &[("x", "1")], "--set y=");
    for fan_out in [
        json!({"items": [1], "goal": "{run.x}"}),
        json!({"items": [{"goal": "{run.x}"}]}),
        json!({"items": [1]}),
    ] {
        refuses(
            json!({"nodes": [agent("a", json!({"goal": "{run.x}", "fanout": fan_out}))]}),
            &[("x", "{item}")],
            "brace",
        );
    }
    let seeded = json!({"include": [{"as": "p", "use": "pair", "seeds": {"topic": "{run.x}"}}]});
    assert_eq!(plan(seeded, &[("x", "{run.topic}")]).nodes[0].goal.as_deref(), Some("see {run.topic}"));
    let item = json!({"name": "{index}", "deep": {"list": [7]}});
    assert_eq!(
        template::for_item("{item.name} {name} {item.deep.list.0} {index} {other}", &item, 3, 99),
        "{index} {index} 7 3 {other}"
    );
}

#[test]
fn params_choose_nodes_and_variants() {
    let graph = json!({
        "params": {"who": {"kind": "pin"}, "depth": {"kind": "tune", "domain": ["fast", "full"], "default": "fast"}},
        "nodes": [
            agent("a", json!({"goal": "ask {run.who}", "by": {"depth": {"full": {"max_turns": 9}}}})),
            agent("extra", json!({"where": {"param": "depth", "in": ["full"]}})),
            agent("only_extra", json!({"after": ["extra"]})),
            agent("end", json!({"after": ["a", "extra"], "inputs": ["extra"]})),
        ],
    });
    let fast = plan(graph.clone(), &[("who", "me")]);
    assert_eq!(Vec::from_iter(fast.ids()), ["a", "end"]);
    assert_eq!((&fast.nodes[1].after, fast.nodes[1].inputs.len()), (&vec!["a".to_owned()], 0));
    let full = plan(graph.clone(), &[("who", "me"), ("depth", "full")]);
    assert_eq!((full.node_count(), full.nodes[0].max_turns), (4, 9));
    assert_eq!(defects(graph, &[("depth", "ful"), ("whom", "me")]).len(), 3);
}

#[test]
fn an_include_is_renamed_throughout_and_reached_by_its_exports() {
    let graph = json!({
        "include": [{"as": "p", "use": "pair", "seeds": {"topic": "tides"}, "exports": {"b": "found"}}],
        "nodes": [agent("end", json!({"after": ["found"], "inputs": ["found.x"]}))],
    });
    let plan = plan(graph, &[]);
    assert_eq!(Vec::from_iter(plan.ids()), ["p__a", "p__b", "end"]);
    assert_eq!((plan.nodes[0].goal.as_deref(), plan.nodes[0].timeout), (Some("see tides"), 1500.0));
    assert_eq!(
        (plan.nodes[1].when.as_deref(), &*plan.nodes[1].inputs[0]),
        (Some("out.p__a.n > 1"), "p__a.n")
    );
    assert_eq!(plan.nodes[2].inputs, ["p__b.x"]);
}

#[test]
fn conditions_have_pythons_meaning() {
    let output = json!({"a": {"n": 2, "s": "it's", "list": [], "yes": true}});
    let holds =
        |text: &str| when::parse(text)?.holds(&|path| descend(&output, path).cloned().unwrap_or_default());
    for text in [
        "out.a.yes == 1",
        "out.a.n >= 2.0",
        r"out.a.s == 'it\'s'",
        "not out.a.list",
        "out.a.gone == None",
        "0 or (1 and 'x')",
        "-1 < 0",
        "'a' < \"b\"",
    ] {
        assert_eq!(holds(text), Ok(true), "{text}");
    }
    for text in ["out.a.gone", "out.a.n == '2'", "not 1 == 1", "True and False"] {
        assert_eq!(holds(text), Ok(false), "{text}");
    }
    for text in ["out.a.gone > 1", "true or None < 1", "1 < 2 < 3", "out.a.n + 1", "null", "1 in 2", "'open"]
    {
        assert!(holds(text).is_err(), "{text}");
    }
}

#[test]
fn answers_are_held_to_the_schema_subset() {
    let schema = json!({"type": "object", "required": ["n", "tags", "word"], "properties": {
        "n": {"type": "integer"},
        "tags": {"type": "array", "minItems": 1, "maxItems": 2, "items": {"type": "string", "enum": ["a", "b"]}},
        "word": {"type": "string", "minLength": 2},
    }});
    let count = |answer: Value| schema::violations(&answer, &schema).len();
    assert_eq!(count(json!({"n": 1, "tags": ["a"], "word": "ok", "extra": 0})), 0);
    assert_eq!(count(schema::sample(&schema, "x")), 0);
    assert_eq!(count(json!({"n": true, "tags": ["c"], "word": " x "})), 3);
    assert_eq!(count(json!({"tags": []})), 3);
}

#[test]
fn a_drawing_keeps_text_as_text_and_the_starters_are_valid() {
    let drawn = plan(json!({"nodes": [{"id": "end", "type": "gate", "question": "\"]; click <b>"}]}), &[])
        .mermaid(&[]);
    assert_eq!(drawn, "flowchart TD\n  n0{{\"end<br>#34;#93;#59; click #60;b#62;\"}}");
    assert_eq!(library::starters().len(), 5);
}

/// Collects the JSON pointer of the value and of everything in it.
fn places(value: &Value, pointer: String, all: &mut Vec<String>) {
    match value {
        Value::Object(object) => {
            for (key, inner) in object {
                places(inner, format!("{pointer}/{key}"), all);
            }
        }
        Value::Array(list) => {
            for (index, inner) in list.iter().enumerate() {
                places(inner, format!("{pointer}/{index}"), all);
            }
        }
        _ => {}
    }
    all.push(pointer);
}

proptest! {
    #![proptest_config(crate::properties::config(1500))]

    /// Each change puts an odd value, or another part of the graph, in one place.
    #[test]
    fn a_damaged_graph_is_refused_or_runs_to_an_end(starter in 0..5_usize, changes in proptest::collection::vec(any::<(usize, usize)>(), 1..3)) {
        let mut graph: Value = serde_json::from_str(library::starter(&library::starters()[starter].name).unwrap()).unwrap();
        for (place, choice) in changes {
            let mut all = Vec::new();
            places(&graph, String::new(), &mut all);
            let odd = [json!(null), json!(-1), json!(1e308), json!(""), json!("{run.x}"), json!([]), json!({}), json!([[]]), json!(true)];
            let value = odd.get(choice % (2 * odd.len())).or(graph.pointer(&all[choice % all.len()])).unwrap().clone();
            *graph.pointer_mut(&all[place % all.len()]).unwrap() = value;
        }
        let report = report_of(&graph.to_string(), &[], Purpose::Check);
        prop_assert_ne!(report.compiled.is_some(), !report.defects.is_empty());
        if let Some(compiled) = report.compiled {
            let simulation = crate::workflow::simulate(compiled, &Default::default()).unwrap();
            prop_assert!(simulation.workflow.status().is_finished());
        }
    }
}

#[test]
fn includes_are_checked_as_they_will_run() {
    let inner = json!({"nodes": [agent("fan-out", json!({"goal": "{run.t}", "fanout": {"items": [1]}}))]});
    let include =
        json!([{"as": "a", "graph": inner, "seeds": {"t": "{run.topic}"}, "exports": {"fan-out": "fan"}}]);
    let report = report_of(&json!({"include": include}).to_string(), &[], Purpose::Check);
    assert_eq!((report.defects.len(), &*report.parameters[0].name), (0, "topic"));
    let reader = agent("b", json!({"after": ["fan"], "when": "out.fan.items"}));
    refuses(json!({"include": include, "nodes": [reader]}), &[("topic", "x")], "has a `-`");
}

#[test]
fn reading_what_will_not_be_there_raises_a_warning() {
    let schema =
        json!({"type": "object", "properties": {"verdict": {"type": "string", "enum": ["pass", "fail"]}}});
    let graph = json!({"nodes": [
        agent("a", json!({"schema": schema})),
        {"id": "g", "type": "gate", "options": ["yes"]},
        agent("b", json!({"after": ["a", "g"], "when": "out.a.verdikt or out.a.verdict == 'PASS' or out.g.answer == 'yes'"})),
        agent("c", json!({"goal": "{itme}", "fanout": {"items": [1]}})),
    ]});
    let warnings = report_of(&graph.to_string(), &[], Purpose::Check).warnings;
    let endings = ["did you mean verdict?", "one of pass, fail, and not \"PASS\"", "did you mean item?"];
    assert!(
        warnings.len() == 3
            && warnings.iter().zip(endings).all(|(warning, end)| warning.message.ends_with(end)),
        "{warnings:#?}"
    );
}
