//! Limits of graphs, of the library, and of the outputs that nodes pass on.

use super::*;

const RUN: &str = "Workflow/RunWorkflow";
const DAY_S: usize = DAY_MS / 1000;

fn launch(graph: Value) -> Value {
    json!({"spec": {"graph_json": graph.to_string()}})
}

fn node(kind: &str, mut keys: Value) -> Value {
    let required = if kind == "agent" { "goal" } else { "question" };
    if keys[required].is_null() && keys["wait"].is_null() {
        keys[required] = "Go on?".into();
    }
    keys["id"] = "a".into();
    keys["type"] = kind.into();
    launch(json!({"nodes": [keys]}))
}

fn echoes(count: usize) -> Value {
    list(count, |number| json!({"id": format!("n{number}"), "type": "echo", "output": 1}))
}

fn guarded(when: String) -> Value {
    launch(
        json!({"nodes": [echoes(1)[0], {"id": "a", "type": "gate", "question": "Go on?", "after": ["n0"], "when": when}]}),
    )
}

#[tokio::test]
async fn limits_of_graphs() {
    let mut tester = LimitTester::new();
    let padded = |size: usize| {
        let graph = json!({"nodes": echoes(1)}).to_string();
        json!({"spec": {"graph_json": " ".repeat(size - graph.len()) + &graph}})
    };
    tester.check_limit(MIB, RUN, padded).await;
    let nested = |depth: usize| (3..depth).fold(json!(1), |inner, _| json!([inner]));
    tester
        .check_limit(100, RUN, |depth| {
            launch(json!({"nodes": [{"id": "a", "type": "echo", "output": nested(depth)}]}))
        })
        .await;
    tester.check_limit(128 * KIB, RUN, |size| node("agent", json!({"goal": text(size)}))).await;
    let bound = |size| {
        let mut request = node("agent", json!({"goal": "{run.a}"}));
        request["spec"]["bindings"] = json!({"a": text(size)});
        request
    };
    tester.check_limit(64 * KIB, RUN, bound).await;
    tester.check_limit(4 * KIB, RUN, |size| guarded(format!("out.n0 == '{}'", text(size - 12)))).await;
    tester
        .check_limit(32, RUN, |depth| guarded(format!("{}out.n0{}", "(".repeat(depth), ")".repeat(depth))))
        .await;
    for key in ["question", "context"] {
        tester.check_limit(16 * KIB, RUN, |size| node("gate", json!({key: text(size)}))).await;
    }
    tester.check_limit(64, RUN, |count| node("gate", json!({"options": names(count)}))).await;
    tester.check_limit(365 * DAY_S, RUN, |seconds| node("gate", json!({"hold_timeout": seconds}))).await;
    tester.check_limit(DAY_S, RUN, |seconds| node("gate", json!({"wait": {"wait_s": seconds}}))).await;
    tester
        .check_limit_with_overhead(8 * KIB, RUN, |size| {
            node("gate", json!({"wait": {"until_argv": ["echo", text(size / 2), text(size / 2)]}}))
        })
        .await;
    tester
        .check_limit_with_overhead(8 * KIB, RUN, |size| {
            node("agent", json!({"toolsets": list(size / 100, |_| json!(text(98)))}))
        })
        .await;
    for (key, limit) in [("timeout", DAY_S), ("max_turns", 200)] {
        tester.check_limit(limit, RUN, |most| node("agent", json!({key: most}))).await;
    }
    for (key, limit) in [("concurrency", 64), ("item_concurrency", 256)] {
        for most in [limit, limit + 1] {
            let report = tester
                .call("Workflow/ValidateWorkflow", launch(json!({"nodes": echoes(1), key: most})))
                .await;
            tester.expect(report["warnings"].to_string().contains(key) == (most > limit), report);
        }
    }
    let in_lane = |size| json!({"spec": node("gate", json!({}))["spec"], "lane_key": text(size)});
    tester.check_limit(128, RUN, in_lane).await;

    let id = tester.call(RUN, node("gate", json!({}))).await["workflow"]["id"].take();
    tester
        .check_limit(
            8 * KIB,
            "Workflow/ReleaseGate",
            |size| json!({"workflow_id": id, "node_id": "a", "answer": text(size)}),
        )
        .await;
    let workflows = tester.call_many(2, RUN, |_| node("agent", json!({}))).await;
    let steer = |index: usize, size| json!({"workflow_id": workflows[index]["workflow"]["id"], "node_id": "a", "text": text(size)});
    tester.fill_to_limit(100, 0, "Workflow/SteerNode", |_| steer(0, 1)).await;
    tester.check_limit_with_overhead(32 * KIB, "Workflow/SteerNode", |size| steer(1, size)).await;
    tester.finish();
}

#[tokio::test]
#[ignore = "slow unoptimised"]
async fn limits_of_large_graphs_and_the_library() {
    let mut tester = LimitTester::new();
    let save = "Library/SaveGraph";
    tester.check_limit(1000, RUN, |count| launch(json!({"nodes": echoes(count)}))).await;
    let saved = |name: &str, graph: Value| json!({"name": name, "graph_json": graph.to_string()});
    let including = |name: String| json!({"nodes": echoes(1), "include": [{"as": "a", "use": name}]});
    for count in [256, 257] {
        tester.call(save, saved(&format!("wide{count}"), json!({"nodes": echoes(count)}))).await;
    }
    tester.check_limit(256, RUN, |count| launch(including(format!("wide{count}")))).await;
    tester.call(save, saved("deep1", json!({"nodes": echoes(1)}))).await;
    for depth in 2..=5 {
        tester.call(save, saved(&format!("deep{depth}"), including(format!("deep{}", depth - 1)))).await;
    }
    tester.check_limit(4, RUN, |depth| launch(including(format!("deep{depth}")))).await;
    let grown = |count| {
        let agents =
            list(count, |number| json!({"id": format!("n{number}"), "type": "agent", "goal": "{run.a}"}));
        json!({"spec": {"graph_json": json!({"nodes": agents}).to_string(), "bindings": {"a": text(64 * KIB)}}})
    };
    tester.check_limit(2 * MIB, RUN, |size| grown(size.div_ceil(64 * KIB))).await;
    tester
        .check_limit(50_000, RUN, |count| {
            node("agent", json!({"fanout": {"items": list(count, |_| json!(1))}}))
        })
        .await;
    tester
        .check_limit_with_overhead(64 * KIB, RUN, |size| {
            node("agent", json!({"fanout": {"items": [text(size)]}}))
        })
        .await;
    let small = |name: &str| saved(name, json!({"nodes": echoes(1)}));
    tester.check_limit(64, save, |size| small(&text(size))).await;
    tester
        .check_limit(
            10,
            save,
            |count| json!({"name": "tagged", "graph_json": small("")["graph_json"], "tags": names(count)}),
        )
        .await;
    tester.fill_to_limit(1000, 9, save, |number| small(&format!("n{number}"))).await;
    tester.finish();
}

/// These limits are checked while a node runs, so exceeding one fails that node.
#[tokio::test]
#[ignore = "slow unoptimised"]
async fn limits_of_what_nodes_hand_on() {
    let mut tester = LimitTester::new();
    let fed = |items: Value| {
        let child = json!({"id": "b", "type": "agent", "after": ["a"], "fanout": {"items_from": "a.items", "goal": "Do {item}."}});
        launch(json!({"nodes": [{"id": "a", "type": "echo", "output": {"items": items}}, child]}))
    };
    for (request, limit) in
        [(fed(list(50_001, |_| json!(1))), "50000"), (fed(json!([text(64 * KIB + 1)])), "64 KiB")]
    {
        let id = tester.call(RUN, request).await["workflow"]["id"].take();
        let ended =
            tester.call("Workflow/AwaitWorkflow", json!({"workflow_id": id, "timeout_ms": 20_000})).await;
        let nodes = tester.call("Workflow/GetWorkflow", json!({"workflow_id": id})).await["nodes"].take();
        let error = nodes[1]["error"].to_string().replace(',', "");
        tester.expect(ended["workflow"]["status"] == "failed" && error.contains(limit), error);
    }
    tester
        .check_limit_with_overhead(512 * KIB, RUN, |size| {
            launch(json!({"nodes": [{"id": "a", "type": "echo", "output": text(size)}]}))
        })
        .await;
    tester.finish();
}
