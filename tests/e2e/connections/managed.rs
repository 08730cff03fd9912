//! Connecting apps through a hosted connector service, and calling their tools.

use TargetState::{Connected, Expired, Failed, Initiated};

use super::*;

const MINT: &str = "/v1/connectors/connections";

fn with_service() -> (Gateway, Mock) {
    let gateway = Gateway::started();
    let mock = Mock::start();
    gateway.refuses(&["connect", "app", "mail"], "connectors");
    gateway.catalog(json!({"connectors": {"type": "connectors", "url": mock.url(), "headers": {"Authorization": format!("Bearer {MARKER}")}}}));
    gateway.run(&["connect", "install", "connectors", "--yes"]);
    (gateway, mock)
}

fn account(id: &str) -> String {
    format!("/v1/connectors/accounts/{id}")
}

fn set(mock: &Mock, id: &str, status: &'static str) {
    mock.state().accounts.insert(id.into(), status);
}

#[tokio::test]
async fn apps_are_minted_once_across_a_kill_and_each_status_of_an_account_has_its_move() {
    let (mut gateway, mock) = with_service();
    let operation = Operation::open(
        &gateway,
        open_request(ConnectionAction::Connect, &["mail", "chat", "docs", "active", "failed"]),
    )
    .await;
    operation.ends("active", Connected).await;
    operation.ends("failed", Failed).await;
    gateway.kill();
    for (id, status) in [("mail-1", "active"), ("chat-1", "expired"), ("docs-1", "revoked")] {
        set(&mock, id, status);
    }
    gateway.start();
    for (name, state) in [("mail", Connected), ("chat", Expired), ("docs", Failed)] {
        operation.ends(name, state).await;
    }
    assert_eq!(mock.bodies_of(MINT).len(), 1);
    let names = vec!["chat".into(), "docs".into()];
    operation
        .client
        .call(RetryTargetsRequest { connection_id: operation.id.clone(), names, options: None })
        .await
        .unwrap();
    assert!(operation.link("chat").await.ends_with("/chat-2"));
    assert_eq!(
        mock.bodies_of(MINT)[1],
        json!({"connectors": ["chat", "docs"], "reinitiate": true, "op": operation.id})
    );
    assert_eq!(gateway.column(&["connect", "apps"], "connected"), ["true", "false"]);
    gateway.assert_no_secret_leaked(&[&operation]).await;
}

#[tokio::test]
async fn a_mint_that_fails_or_is_cut_off_is_never_sent_again() {
    let (mut gateway, mock) = with_service();
    mock.state().scripted.push((MINT, 503, json!({"error": {"code": "DOWN", "message": "back soon"}})));
    let operation = Operation::open(&gateway, open_request(ConnectionAction::Connect, &["mail"])).await;
    assert!(operation.ends("mail", Failed).await.detail.contains("back soon"));
    mock.state().held.insert(MINT);
    operation.answer("mail", false, &[]).await;
    mock.await_requests(MINT, 2).await;
    gateway.kill();
    gateway.start();
    assert!(operation.ends("mail", Failed).await.detail.contains("nothing is known"));
    assert_eq!(mock.bodies_of(MINT).len(), 2);
}

#[tokio::test]
async fn one_429_pauses_every_live_target_and_reads_keep_within_the_budget() {
    let (gateway, mock) = with_service();
    mock.state().scripted.push((
        "/v1/connectors/accounts/a-1",
        429,
        json!({"code": "RATE_LIMITED", "retryAfterMs": 2500}),
    ));
    let _operations = [
        Operation::open(&gateway, open_request(ConnectionAction::Connect, &["a", "b"])).await,
        Operation::open(&gateway, open_request(ConnectionAction::Connect, &["c", "d", "e"])).await,
    ];
    let times = || {
        mock.state()
            .requests
            .iter()
            .filter(|request| request.name.contains("/accounts/"))
            .map(|request| request.time)
            .collect::<Vec<_>>()
    };
    until(async || times().len() >= 15).await;
    let mut gaps: Vec<_> = times().windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect();
    gaps.sort_by(f64::total_cmp);
    assert!(gaps[gaps.len() - 1] >= 2.5 && gaps[gaps.len() / 2] >= 0.3, "{gaps:?}");
}

#[tokio::test]
async fn a_404_or_pending_moves_nothing_and_an_account_with_no_id_is_never_read() {
    let (gateway, mock) = with_service();
    let operation =
        Operation::open(&gateway, open_request(ConnectionAction::Connect, &["mail", "gone", "nameless"]))
            .await;
    operation.link("gone").await;
    mock.state().accounts.remove("gone-1");
    let before = operation.current().await;
    let count = mock.bodies_of(&account("gone-1")).len();
    operation.client.call(WakeConnectionRequest { connection_id: operation.id.clone() }).await.unwrap();
    mock.await_requests(&account("gone-1"), count + 2).await;
    assert!(
        before.targets.iter().all(|target| target.state() == Initiated)
            && operation.current().await == before
    );
    let read: std::collections::BTreeSet<_> = mock
        .state()
        .requests
        .iter()
        .filter(|request| request.name.contains("/accounts"))
        .map(|request| request.name.clone())
        .collect();
    assert_eq!(read, [account("gone-1"), account("mail-1")].into());
}

#[tokio::test]
async fn a_forced_reconnect_watches_only_the_new_account() {
    let (gateway, mock) = with_service();
    set(&mock, "mail-1", "active");
    gateway.run(&["connect", "app", "mail", "--reconnect", "--yes"]);
    assert!(mock.bodies_of(MINT).is_empty());
    let operation = Operation::open(
        &gateway,
        OpenConnectionRequest { force: true, ..open_request(ConnectionAction::Reconnect, &["mail"]) },
    )
    .await;
    mock.await_requests(&account("mail-2"), 2).await;
    assert!(!operation.current().await.is_settled() && mock.bodies_of(&account("mail-1")).is_empty());
    set(&mock, "mail-2", "active");
    operation.ends("mail", Connected).await;
}

#[tokio::test]
async fn an_execute_is_sent_again_under_its_key_and_its_results_keep_their_order() {
    let (gateway, mock) = with_service();
    mock.state().scripted.push(("/v1/connectors/execute", 502, json!({})));
    let calls = json!({"tools": [{"connector": "chat", "tool": "post"}, {"connector": "mail", "tool": "send", "arguments": {"to": "x"}}]});
    let result: Value =
        serde_json::from_str(&gateway.run(&["tool", "call", "mcp__connectors__execute", &calls.to_string()]))
            .unwrap();
    assert_eq!(
        result,
        json!({"results": [{"error": {"code": "CONNECTION_REQUIRED"}}, {"data": {"to": "x"}}]})
    );
    let keys: Vec<_> = mock
        .state()
        .requests
        .iter()
        .filter_map(|request| request.headers.get("x-idempotency-key").cloned())
        .collect();
    assert!(keys.len() == 2 && keys[0] == keys[1]);
    gateway.refuses(
        &["tool", "call", "mcp__connectors__execute", &json!({"tools": vec![json!({}); 26]}).to_string()],
        "1 to 25",
    );
}
