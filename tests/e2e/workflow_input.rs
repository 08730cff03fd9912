//! Reading graph files: encodings, defects, simulation, and the largest graph allowed.

use runstead_client::v1::*;
use serde_json::{Value, json};

use crate::{fleet::each, gateway::Gateway, helpers::reason, workflow_helpers::*};

#[test]
fn a_graph_reads_the_same_however_it_was_saved_and_needs_no_gateway() {
    let gateway = Gateway::unstarted();
    let clean = format!("{:#}", json!({"nodes": [agent("a", &[], json!({"goal": "café\nau lait"}))]}));
    let windows = format!("\u{FEFF}{}", clean.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let walks =
        [clean.into_bytes(), windows.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
            .map(|content| {
                gateway.file("graph.json", content);
                gateway.run(&["workflow", "simulate", "graph.json"])
            });
    assert!(walks[0].contains("café") && walks.iter().all(|walk| *walk == walks[0]));
    gateway.file("graph.json", "{\n  \"nodes\": [,]\n}");
    gateway.refuses(&["workflow", "validate", "graph.json"], "line 2, column 13");
    gateway.refuses(&["workflow", "validate", "absent.json"], "absent.json cannot be read");
}

#[test]
fn a_simulation_takes_other_answers_and_succeeds_whatever_its_verdict() {
    let gateway = Gateway::unstarted();
    let route = |id: &str| agent(id, &["ask"], json!({"when": format!("out.ask.answer == '{id}'")}));
    let timer = json!({"id": "day", "type": "gate", "wait": {"wait_s": 86_400}});
    let ask = json!({"id": "ask", "type": "gate", "after": ["day"], "options": ["left", "right"]});
    gateway.file("graph.json", json!({"nodes": [timer, ask, route("left"), route("right")]}).to_string());
    let end = |flags: &[&str]| {
        let end = gateway.json(&[&["workflow", "simulate", "graph.json"], flags].concat()).pop().unwrap();
        (end["path"].clone(), end["status"].clone())
    };
    assert_eq!(end(&[]), (json!(["day", "ask", "left"]), json!("done")));
    assert_eq!(
        end(&["--answer", "ask=right", "--fail", "right"]),
        (json!(["day", "ask", "right"]), json!("failed"))
    );
    gateway.refuses(&["workflow", "simulate", "graph.json", "--fail", "rihgt"], "did you mean right?");
}

#[tokio::test]
async fn a_graph_with_defects_gets_them_all_and_stores_nothing() {
    let gateway = Gateway::started();
    let graph = json!({"nodes": Vec::from_iter((0..20).map(|at| agent(&format!("n{at}"), &[], json!({"timout": 1}))))}).to_string();
    gateway.file("graph.json", &graph);
    let records = gateway.metric("runstead_records_total");
    for command in
        [&["workflow", "run"][..], &["workflow", "save"], &["schedule", "create", "1h", "--workflow"]]
    {
        let output = gateway.output(&[command, &["graph.json", "--json"]].concat(), b"");
        let said: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(
            (output.status.code(), each(&said["defects"], "suggestion")),
            (Some(1), vec!["timeout".to_owned(); 20])
        );
    }
    let client = gateway.client().await;
    for text in [graph, " ".repeat(2 << 20), "[".repeat(100_000)] {
        let spec =
            Some(WorkflowSpec { graph: Some(workflow_spec::Graph::GraphJson(text)), ..Default::default() });
        assert_eq!(
            reason(client.call(RunWorkflowRequest { spec, ..Default::default() }).await),
            Some(Reason::InvalidGraph)
        );
    }
    assert_eq!(gateway.metric("runstead_records_total"), records);
}

#[tokio::test]
async fn a_graph_at_the_limits_is_stored_followed_and_read_back() {
    let mut gateway = Gateway::started();
    let echo = |at: usize| json!({"id": format!("n{at}"), "type": "echo", "output": "é".repeat(480), "after": Vec::from_iter(at.checked_sub(1).map(|at| format!("n{at}")))});
    let last = json!({"id": "ask", "type": "gate", "after": ["n998"]});
    let id = gateway.launch(&json!({"nodes": Vec::from_iter((0..999).map(echo).chain([last]))}), &[]);
    gateway.kill();
    gateway.start();
    assert_eq!(gateway.settles(&id, "held")["nodes"].as_array().unwrap().len(), 1000);
    assert_eq!(gateway.run(&["workflow", "graph", &id]).matches("-->").count(), 999);
    gateway.run(&["verify"]);
}
