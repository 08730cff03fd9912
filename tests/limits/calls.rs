//! Limits of requests, pages, searches and settings.

use super::*;

#[tokio::test]
async fn limits_of_calls_and_searches() {
    let mut tester = LimitTester::new();
    tester
        .check_limit(128, "Session/CreateSession", |size| json!({"options": {"command_id": text(size)}}))
        .await;
    tester
        .call_many(257, "Session/CreateSession", |number| json!({"session_id": format!("n{number}")}))
        .await;
    let message = json!({"role": "user", "parts": [{"kind": "text", "text": format!("{}a", text(128))}]});
    let command = |number: usize| json!({"counter": number + 1, "append_message": {"session_id": "n0", "message": message}});
    tester
        .check_limit(
            128,
            "Session/Pipeline",
            |size| json!({"producer_id": text(size), "commands": list(1, command)}),
        )
        .await;
    tester
        .check_limit(
            1024,
            "Session/Pipeline",
            |count| json!({"producer_id": "p", "commands": list(count, command)}),
        )
        .await;
    let import = |count| json!({"session": {"id": "old"}, "messages": list(count, |number| json!({"role": "user", "source_id": number.to_string(), "parts": message["parts"]}))});
    tester.check_limit(1024, "Session/ImportSession", import).await;
    let follow = |count| json!({"no_follow": true, "subscriptions": list(count, |number| json!({"stream": format!("session/n{number}")}))});
    tester.check_limit(64, "Stream/Subscribe", follow).await;
    let client = tester.gateway.client().await;
    for count in [256, 257] {
        let one = |number| crate::helpers::subscription(&format!("n{number}"), None, true).subscriptions;
        let request = runstead_client::v1::SubscribeRequest {
            subscriptions: (0..count).flat_map(one).collect(),
            no_follow: true,
        };
        let first = client.subscribe(request).next().await.unwrap();
        tester.expect(first.is_ok() == (count == 256), format!("{first:?}"));
    }

    let discover = "Search/Discover";
    tester.check_limit(KIB, discover, |size| json!({"query": text(size)})).await;
    tester
        .check_limit(16, discover, |count| json!({"query": "a", "roles": list(count, |_| json!("user"))}))
        .await;
    tester
        .check_limit(
            20,
            discover,
            |count| json!({"query": "a", "filter": {"exclude_session_ids": names(count)}}),
        )
        .await;
    let found = tester
        .call(discover, json!({"query": format!("{}b", text(128)), "limit": 101, "each_session": true}))
        .await;
    tester.expect(found["hits"].as_array().is_some_and(|hits| (1..=100).contains(&hits.len())), &found);
    tester.finish();
}

#[tokio::test]
async fn limits_of_settings() {
    let mut tester = LimitTester::new();
    let update = "Settings/UpdateProfile";
    tester.check_limit(64, "Settings/CreateProfile", |size| json!({"name": text(size)})).await;
    tester
        .check_limit(
            64,
            "Settings/CreateToken",
            |size| json!({"token": {"name": text(size), "tier": "read"}}),
        )
        .await;
    let scoped = |count| json!({"token": {"name": "scoped", "tier": "read", "boards": names(count)}});
    tester.check_limit(256, "Settings/CreateToken", scoped).await;
    tester.check_limit(256, update, |count| json!({"name": "default", "allow_patterns": names(count)})).await;
    let members = |count| list(count, |number| json!(format!("mcp__a__t{number}")));
    tester.check_limit(128, update, |count| json!({"name": "default", "define_toolsets": [{"name": "n0", "members": members(count)}]})).await;
    let toolset = |number| json!({"name": format!("n{number}"), "members": ["web"]});
    tester
        .check_limit(64, update, |count| json!({"name": "default", "define_toolsets": list(count, toolset)}))
        .await;
    tester.finish();
}

#[tokio::test]
#[ignore = "slow unoptimised"]
async fn limits_of_requests_pages_profiles_and_tokens() {
    let mut tester = LimitTester::new();
    let create = "Session/CreateSession";
    tester.refuses(24 * MIB, create, format!("{{}}{}", " ".repeat(24 * MIB - 1))).await;
    let padded = tester.post(create, format!("{{}}{}", " ".repeat(24 * MIB - 2))).await;
    tester.expect(padded["error"].is_null(), padded);
    tester.check_limit_with_overhead(16 * MIB, create, |size| json!({"system_prompt": text(size)})).await;
    tester.refuses(MIB, create, format!("[{}0]", "0,".repeat(MIB))).await;
    let deep = tester.post(create, format!("{}{}", "[".repeat(129), "]".repeat(129))).await;
    tester.expect(deep["error"]["reason"] == "invalid_argument", deep);
    let large = tester.gateway.posting(&tester.gateway.owner_token(), "/mcp", " ".repeat(36 * MIB + 1));
    let large = large
        .header("content-type", "application/json")
        .header("accept", "application/json, text/event-stream");
    let status = large.send().await.map(|response| response.status().as_u16());
    tester.expect(!status.as_ref().is_ok_and(|status| *status != 413), format!("{status:?}"));

    tester.call_many(1001, create, |number| json!({"session_id": format!("n{number}")})).await;
    let message =
        json!({"session_id": "n0", "message": {"role": "user", "parts": [{"kind": "text", "text": "Hi"}]}});
    tester.call_many(5001, "Session/AppendMessage", |_| message.clone()).await;
    for (method, request, key, most) in [
        ("Session/ListMessages", json!({"session_id": "n0", "page_size": 5001}), "messages", 5000),
        ("Session/ListSessions", json!({"page_size": 1001}), "sessions", 1000),
        ("Stream/ListEvents", json!({"stream": "session/n0", "limit": 201}), "events", 200),
    ] {
        let count = tester.call(method, request).await[key].as_array().map(Vec::len);
        tester.expect(count == Some(most), format!("{method} gave {count:?}"));
    }
    tester
        .fill_to_limit(1000, 1, "Settings/CreateProfile", |number| json!({"name": format!("n{number}")}))
        .await;
    let token = |number| json!({"token": {"name": format!("n{number}"), "tier": "read"}});
    tester.fill_to_limit(10_000, 1, "Settings/CreateToken", token).await;
    tester.finish();
}
