//! Limits of the catalog, of connection operations, and of what an MCP server may send.

use super::*;

const ADD: &str = "Tool/AddToCatalog";

fn catalog(servers: impl IntoIterator<Item = (String, Value)>) -> Value {
    json!({"text": json!({"mcpServers": Value::from_iter(servers)}).to_string()})
}

fn servers(numbers: std::ops::Range<usize>) -> Value {
    catalog(numbers.map(|number| (format!("n{number}"), json!({"command": "true"}))))
}

fn server(name: &str, entry: Value) -> Value {
    catalog([(name.to_owned(), entry)])
}

#[tokio::test]
async fn limits_of_the_catalog_and_connection_operations() {
    let mut tester = LimitTester::new();
    let padded = |size: usize| {
        let file = servers(0..1)["text"].as_str().unwrap().to_owned();
        json!({"text": " ".repeat(size - file.len()) + &file})
    };
    tester.check_limit(MIB, ADD, padded).await;
    let nested = |depth: usize| (3..depth).fold(json!(1), |inner, _| json!([inner]));
    tester
        .check_limit(64, ADD, |depth| server("deep", json!({"command": "true", "other": nested(depth)})))
        .await;
    tester.check_limit(100, ADD, |count| servers(0..count)).await;
    let aliased = |size: usize| {
        let aliases = vec!["*a"; size.div_ceil(64 * KIB)].join(",");
        let file = format!("mcp_servers: {{a: {{command: &a 'true', other: [{aliases}]}}}}\n#");
        json!({"text": file.clone() + &text(64 * KIB - file.len())})
    };
    tester.check_limit_with_overhead(16 * MIB, ADD, aliased).await;
    tester.check_limit(40, ADD, |size| server(&text(size), json!({"command": "true"}))).await;
    tester
        .check_limit_with_overhead(8 * KIB, ADD, |size| {
            server("long", json!({"command": "true", "args": [text(size)]}))
        })
        .await;
    let fields = |count| list(count, |number| json!(format!("${{KEY{number}}}")));
    tester
        .check_limit(32, ADD, |count| server("keyed", json!({"command": "true", "args": fields(count)})))
        .await;
    tester
        .check_limit(16 * KIB, ADD, |size| {
            server("secret", json!({"command": "true", "env": {"API_KEY": "k".repeat(size)}}))
        })
        .await;

    let open = "Connection/OpenConnection";
    let target = |name: String| json!({"name": name, "action": "install"});
    tester
        .check_limit(16, open, |count| json!({"targets": list(count, |number| target(format!("n{number}")))}))
        .await;
    tester.call(ADD, server("asks", json!({"command": "true", "env": {"API_KEY": "${API_KEY}"}}))).await;
    let id = tester.call(open, json!({"targets": [target("asks".into())]})).await["connection"]["id"].take();
    let answer =
        |size| json!({"connection_id": id, "answers": [{"name": "asks", "values": {"API_KEY": text(size)}}]});
    tester.check_limit(16 * KIB, "Connection/AnswerConnection", answer).await;
    let callback = json!({"redirect_url": format!("http://localhost/callback?{}", text(16 * KIB + 1))});
    tester.refuses(16 * KIB, "Connection/CompleteLogin", callback).await;
    tester.finish();
}

#[tokio::test]
#[ignore = "slow unoptimised"]
async fn limits_of_what_a_server_sends() {
    let mut tester = LimitTester::new();
    let tool = |number: usize, size| json!({"name": format!("t{number}"), "description": text(size), "inputSchema": {"type": "object"}});
    tester.gateway.catalog(json!({"app": tester.gateway.scripted_server("files")}));
    tester.gateway.file("app.env", "KEY=unused");
    let install = ["connect", "install", "app", "--env-file", "app.env", "--yes"];
    let mut bulky = tool(0, 1);
    bulky["inputSchema"]["description"] = text(256 * KIB).into();
    for (listing, limit) in [
        (json!({"tools": list(2001, |number| tool(number, 1))}), "2000"),
        (json!({"tools": [bulky]}), "256 KiB"),
        (json!({"tools": [tool(0, 8 * MIB)]}), "8 MiB"),
        (json!({"tools": [], "nextCursor": "again"}), "100 pages"),
    ] {
        tester.gateway.file("tools", listing.to_string());
        let output = tester.gateway.output(&install, b"");
        let said = String::from_utf8_lossy(&output.stdout);
        tester.expect(said.contains(limit), said);
    }
    let tools = list(2000, |number| tool(number, if number == 0 { 16 * KIB + 1 } else { 1 }));
    tester.gateway.file("tools", json!({"tools": tools}).to_string());
    tester.gateway.run(&install);
    let descriptions = tester.gateway.column(&["tool", "list"], "description");
    let seen = (descriptions.len(), descriptions.iter().map(String::len).max());
    tester.expect(seen == (2000, Some(16 * KIB)), format!("{seen:?}"));
    for (size, is_taken) in [(3 * MIB / 2 - KIB, true), (3 * MIB / 2 + 1, false)] {
        tester.gateway.file("result", json!({"content": [{"type": "text", "text": text(size)}]}).to_string());
        let response = tester.post("Tool/CallTool", json!({"name": "mcp__app__t0"})).await.to_string();
        tester.expect((response.len() > size) == is_taken, response);
    }
    tester.call_many(9, ADD, |number| servers(100 * number..100 * (number + 1))).await;
    tester.fill_to_limit(1000, 901, ADD, |number| servers(1000 + number..1001 + number)).await;
    tester.finish();
}
