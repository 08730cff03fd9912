//! Tests with the graphs that the hermes-workflows project has published, which are used unchanged.

use std::{collections::BTreeSet, path::PathBuf};

use serde_json::{Value, json};

use crate::gateway::Gateway;

struct Case {
    file: &'static str,
    flags: &'static [&'static str],
    /// What the agents say beyond what their schemas ask, by node.
    answers: &'static str,
    /// The gates that hold, in order, each with the arguments that answer it.
    releases: &'static [(&'static str, &'static str)],
    /// The nodes that end `done`. The rest are skipped.
    done: &'static str,
    /// The starts of agents. Where a quorum cuts a race short, its items are left out.
    starts: &'static str,
}

const CASE: Case = Case { file: "", flags: &[], answers: "{}", releases: &[], done: "", starts: "" };
const AUTHORED: &str = r#"{"author": {"verdict": "authored"}}"#;

#[rustfmt::skip]
const CASES: &[Case] = &[
    Case { file: "admission-lap.workflow.json", flags: &["--set=BEAD=b-1", "--set=SCRATCH=/s"], answers: AUTHORED,
           releases: &[("gate-armed", "go")], done: "author gate-armed rubric report", starts: "author report rubric" },
    Case { file: "admission-lap.workflow.json", flags: &["--set=BEAD=b-1", "--set=SCRATCH=/s", "--set=depth=full", "--pass-when-gates"],
           answers: AUTHORED, done: "author gate-armed rubric peer-rubric report", starts: "author peer-rubric report rubric", ..CASE },
    Case { file: "approve-publish.json", releases: &[("approve", "rewrite")],
           done: "draft approve rewrite_gate rewrite", starts: "draft rewrite", ..CASE },
    Case { file: "branch-on-verdict.json", answers: r#"{"judge": {"verdict": "ship"}}"#,
           done: "judge ship_it join", starts: "join judge ship_it", ..CASE },
    Case { file: "branch-on-verdict.json", answers: r#"{"judge": {"verdict": "hold"}}"#, releases: &[("hold", "stop")],
           done: "judge hold escalate join", starts: "escalate join judge", ..CASE },
    Case { file: "bulk-transform.workflow.json", flags: &["--set=work_root=/w"],
           done: "roster transform audit", starts: "audit transform.0 transform.1 transform.2", ..CASE },
    Case { file: "crew-shape.workflow.json", done: "orders crew verify closeout", starts: "closeout crew.0 crew.1 crew.2 crew.3 verify", ..CASE },
    Case { file: "human-atom.json", flags: &["--set=record=r-1"], releases: &[("gate-is-decision", "go"), ("ask-owner", "--other take the first")],
           done: "intake gate-is-decision ask-owner capture", starts: "capture intake", ..CASE },
    Case { file: "portable-review.workflow.json", flags: &["--set=target_dir=/t"], answers: r#"{"recon": {"files": ["a.rs", "b.rs"]}}"#,
           done: "recon review summary", starts: "recon review.0 review.1 summary", ..CASE },
    Case { file: "pr-review-light.json", flags: &["--set=base_ref=main", "--set=pr_ref=pr", "--set=repo_dir=/r"],
           answers: r#"{"collect": {"files": ["a.rs", "b.rs"]}}"#, done: "collect lens synth", starts: "collect lens.0 lens.1 synth", ..CASE },
    Case { file: "queue-executor.json", flags: &["--set=done_contract=none", "--set=executor_rule=gently", "--set=work_queue=/q"],
           answers: r#"{"intake": {"items": [{"id": "q-7", "title": "Oil", "work": "the hinge"}]}}"#,
           done: "intake lanes verify tally", starts: "intake lanes.0 tally verify", ..CASE },
    Case { file: "quorum-probe.workflow.json", done: "catalog probe_race probe_coverage reconcile report",
           starts: "probe_coverage.0 probe_coverage.1 probe_coverage.2 reconcile report", ..CASE },
    Case { file: "test-first-feature-slice.json", flags: &["--set=repo_dir=/r", "--set=slice=sorting", "--set=test_cmd=make"],
           done: "red green verify", starts: "green red verify", ..CASE },
];

/// The smallest value that fits a schema.
fn fitting(schema: &Value) -> Value {
    let required = schema["required"].as_array().into_iter().flatten().map(|key| key.as_str().unwrap());
    match (schema["enum"].get(0), schema["type"].as_str()) {
        (Some(first), _) => first.clone(),
        (_, Some("object")) => required.map(|key| (key, fitting(&schema["properties"][key]))).collect(),
        (_, Some("array")) => json!([fitting(&schema["items"])]),
        (_, Some("boolean")) => json!(true),
        (_, Some("integer" | "number")) => json!(1),
        _ => json!("some words"),
    }
}

fn run(case: &Case, path: &str) {
    let gateway = Gateway::started();
    let (file, extra): (Value, Value) =
        (serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap(), case.answers.parse().unwrap());
    let graph = file.get("graph").unwrap_or(&file);
    for node in graph["nodes"].as_array().unwrap() {
        let schemas = [&node["fanout"]["schema"], &node["schema"], &graph["defaults"]["schema"]];
        let id = node["id"].as_str().unwrap();
        let mut answer = schemas.into_iter().find(|schema| schema.is_object()).map_or(json!({}), fitting);
        answer.as_object_mut().unwrap().extend(extra[id].as_object().cloned().unwrap_or_default());
        gateway.script(id, &format!("answer '{answer}'"));
    }
    gateway.run(&["workflow", "validate", path]);
    assert_eq!(gateway.json(&["workflow", "simulate", path]).pop().unwrap()["status"], "done", "{path}");
    let _agents = gateway.agents(&[]);
    let id = gateway.run(&[&["workflow", "run", path], case.flags].concat());
    for (gate, answer) in case.releases {
        gateway.settles(&id, "held");
        let mut arguments = vec!["workflow", "release", &id, gate];
        arguments.extend(answer.split(' '));
        gateway.run(&arguments);
    }
    let workflow = gateway.settles(&id, "done");
    let done = workflow["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|node| node["status"] == "done")
        .map(|node| node["id"].as_str().unwrap());
    assert_eq!(Vec::from_iter(done).join(" "), case.done, "{path}");
    let (raced, starts): (Vec<_>, Vec<_>) =
        gateway.starts().into_iter().partition(|start| start.starts_with("probe_race"));
    assert!(starts.join(" ") == case.starts && raced.len() != 1, "{path}: {starts:?}");
    for prompt in starts.iter().map(|start| gateway.read(&format!("{start}.prompt"))) {
        assert!(!prompt.contains("{run.") && !prompt.contains("{item"), "{path}: {prompt}");
    }
}

#[test]
#[ignore = "needs WORKFLOW_SAMPLES: a folder with the published graphs"]
fn every_published_graph_validates_simulates_and_ends_done() {
    let folder = PathBuf::from(std::env::var_os("WORKFLOW_SAMPLES").unwrap());
    let names =
        std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    assert_eq!(
        BTreeSet::from_iter(names.filter(|name| name.ends_with(".json"))),
        CASES.iter().map(|case| case.file.to_owned()).collect()
    );
    for case in CASES {
        run(case, folder.join(case.file).to_str().unwrap());
    }
}
