use super::*;

#[tokio::test]
async fn of_calls_and_searches() {
    let mut trial = Trial::new();
    trial.edge(128, "Session/CreateSession", |size| json!({"options": {"command_id": text(size)}})).await;
    trial.many(257, "Session/CreateSession", |number| json!({"session_id": format!("n{number}")})).await;
    let message = json!({"role": "user", "parts": [{"kind": "text", "text": format!("{}a", text(128))}]});
    let command = |number: usize| json!({"counter": number + 1, "append_message": {"session_id": "n0", "message": message}});
    trial
        .edge(
            128,
            "Session/Pipeline",
            |size| json!({"producer_id": text(size), "commands": list(1, command)}),
        )
        .await;
    trial
        .edge(1024, "Session/Pipeline", |count| json!({"producer_id": "p", "commands": list(count, command)}))
        .await;
    let import = |count| json!({"session": {"id": "old"}, "messages": list(count, |number| json!({"role": "user", "source_id": number.to_string(), "parts": message["parts"]}))});
    trial.edge(1024, "Session/ImportSession", import).await;
    let follow = |count| json!({"no_follow": true, "subscriptions": list(count, |number| json!({"stream": format!("session/n{number}")}))});
    trial.edge(64, "Stream/Subscribe", follow).await;
    let client = trial.gateway.client().await;
    for count in [256, 257] {
        let one = |number| crate::helpers::subscription(&format!("n{number}"), None, true).subscriptions;
        let request = runstead_client::v1::SubscribeRequest {
            subscriptions: (0..count).flat_map(one).collect(),
            no_follow: true,
        };
        let first = client.subscribe(request).next().await.unwrap();
        trial.expect(first.is_ok() == (count == 256), format!("{first:?}"));
    }

    let discover = "Search/Discover";
    trial.edge(KIB, discover, |size| json!({"query": text(size)})).await;
    trial.edge(16, discover, |count| json!({"query": "a", "roles": list(count, |_| json!("user"))})).await;
    trial
        .edge(20, discover, |count| json!({"query": "a", "filter": {"exclude_session_ids": names(count)}}))
        .await;
    let found = trial
        .call(discover, json!({"query": format!("{}b", text(128)), "limit": 101, "each_session": true}))
        .await;
    trial.expect(found["hits"].as_array().is_some_and(|hits| (1..=100).contains(&hits.len())), &found);
    trial.end();
}

#[tokio::test]
async fn of_settings() {
    let (mut trial, update) = (Trial::new(), "Settings/UpdateProfile");
    trial.edge(64, "Settings/CreateProfile", |size| json!({"name": text(size)})).await;
    trial
        .edge(64, "Settings/CreateToken", |size| json!({"token": {"name": text(size), "tier": "read"}}))
        .await;
    let scoped = |count| json!({"token": {"name": "scoped", "tier": "read", "boards": names(count)}});
    trial.edge(256, "Settings/CreateToken", scoped).await;
    trial.edge(256, update, |count| json!({"name": "default", "allow_patterns": names(count)})).await;
    let members = |count| list(count, |number| json!(format!("mcp__a__t{number}")));
    trial.edge(128, update, |count| json!({"name": "default", "define_toolsets": [{"name": "n0", "members": members(count)}]})).await;
    let toolset = |number| json!({"name": format!("n{number}"), "members": ["web"]});
    trial.edge(64, update, |count| json!({"name": "default", "define_toolsets": list(count, toolset)})).await;
    trial.end();
}

#[tokio::test]
#[ignore = "slow unoptimised"]
async fn of_requests_pages_profiles_and_tokens() {
    let (mut trial, create) = (Trial::new(), "Session/CreateSession");
    trial.refuses(24 * MIB, create, format!("{{}}{}", " ".repeat(24 * MIB - 1))).await;
    let padded = trial.post(create, format!("{{}}{}", " ".repeat(24 * MIB - 2))).await;
    trial.expect(padded["error"].is_null(), padded);
    trial.near_edge(16 * MIB, create, |size| json!({"system_prompt": text(size)})).await;
    trial.refuses(MIB, create, format!("[{}0]", "0,".repeat(MIB))).await;
    let deep = trial.post(create, format!("{}{}", "[".repeat(129), "]".repeat(129))).await;
    trial.expect(deep["error"]["reason"] == "invalid_argument", deep);
    let large = trial.gateway.posting(&trial.gateway.owner_token(), "/mcp", " ".repeat(36 * MIB + 1));
    let large = large
        .header("content-type", "application/json")
        .header("accept", "application/json, text/event-stream");
    let status = large.send().await.map(|response| response.status().as_u16());
    trial.expect(!status.as_ref().is_ok_and(|status| *status != 413), format!("{status:?}"));

    trial.many(1001, create, |number| json!({"session_id": format!("n{number}")})).await;
    let message =
        json!({"session_id": "n0", "message": {"role": "user", "parts": [{"kind": "text", "text": "Hi"}]}});
    trial.many(5001, "Session/AppendMessage", |_| message.clone()).await;
    for (method, request, key, most) in [
        ("Session/ListMessages", json!({"session_id": "n0", "page_size": 5001}), "messages", 5000),
        ("Session/ListSessions", json!({"page_size": 1001}), "sessions", 1000),
        ("Stream/ListEvents", json!({"stream": "session/n0", "limit": 201}), "events", 200),
    ] {
        let count = trial.call(method, request).await[key].as_array().map(Vec::len);
        trial.expect(count == Some(most), format!("{method} gave {count:?}"));
    }
    trial.fills(1000, 1, "Settings/CreateProfile", |number| json!({"name": format!("n{number}")})).await;
    let token = |number| json!({"token": {"name": format!("n{number}"), "tier": "read"}});
    trial.fills(10_000, 1, "Settings/CreateToken", token).await;
    trial.end();
}
