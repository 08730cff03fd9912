use TargetState::{Connected, Expired, Failed, Initiated};

use super::*;

const MINT: &str = "/v1/connectors/connections";

fn with_service() -> (Gateway, Mock) {
    let (gateway, mock) = (Gateway::started(), Mock::start());
    gateway.refuses(&["connect", "app", "mail"], "connectors");
    gateway.catalog(json!({"connectors": {"type": "connectors", "url": mock.url(), "headers": {"Authorization": format!("Bearer {MARKER}")}}}));
    gateway.run(&["connect", "install", "connectors", "--yes"]);
    (gateway, mock)
}

fn account(id: &str) -> String {
    format!("/v1/connectors/accounts/{id}")
}

fn set(mock: &Mock, id: &str, status: &'static str) {
    mock.world().accounts.insert(id.into(), status);
}

#[tokio::test]
async fn apps_are_minted_once_across_a_kill_and_each_status_of_an_account_has_its_move() {
    let (mut gateway, mock) = with_service();
    let card = Card::open(
        &gateway,
        asking(ConnectionAction::Connect, &["mail", "chat", "docs", "active", "failed"]),
    )
    .await;
    card.ends("active", Connected).await;
    card.ends("failed", Failed).await;
    gateway.kill();
    [("mail-1", "active"), ("chat-1", "expired"), ("docs-1", "revoked")]
        .into_iter()
        .for_each(|(id, status)| set(&mock, id, status));
    gateway.start();
    for (name, state) in [("mail", Connected), ("chat", Expired), ("docs", Failed)] {
        card.ends(name, state).await;
    }
    assert_eq!(mock.heard(MINT).len(), 1);
    let names = vec!["chat".into(), "docs".into()];
    card.client
        .call(RetryTargetsRequest { connection_id: card.id.clone(), names, options: None })
        .await
        .unwrap();
    assert!(card.link("chat").await.ends_with("/chat-2"));
    assert_eq!(
        mock.heard(MINT)[1],
        json!({"connectors": ["chat", "docs"], "reinitiate": true, "op": card.id})
    );
    assert_eq!(gateway.column(&["connect", "apps"], "connected"), ["true", "false"]);
    gateway.shows_no_secret(&[&card]).await;
}

#[tokio::test]
async fn a_mint_that_fails_or_is_cut_off_is_never_sent_again() {
    let (mut gateway, mock) = with_service();
    mock.world().scripted.push((MINT, 503, json!({"error": {"code": "DOWN", "message": "back soon"}})));
    let card = Card::open(&gateway, asking(ConnectionAction::Connect, &["mail"])).await;
    assert!(card.ends("mail", Failed).await.detail.contains("back soon"));
    mock.world().held.insert(MINT);
    card.answer("mail", false, &[]).await;
    mock.hears(MINT, 2).await;
    gateway.kill();
    gateway.start();
    assert!(card.ends("mail", Failed).await.detail.contains("nothing is known"));
    assert_eq!(mock.heard(MINT).len(), 2);
}

#[tokio::test]
async fn invariant_12_one_429_pauses_every_live_target_and_reads_keep_within_the_budget() {
    let (gateway, mock) = with_service();
    mock.world().scripted.push((
        "/v1/connectors/accounts/a-1",
        429,
        json!({"code": "RATE_LIMITED", "retryAfterMs": 2500}),
    ));
    let _cards = [
        Card::open(&gateway, asking(ConnectionAction::Connect, &["a", "b"])).await,
        Card::open(&gateway, asking(ConnectionAction::Connect, &["c", "d", "e"])).await,
    ];
    let times = || {
        mock.world()
            .heard
            .iter()
            .filter(|heard| heard.name.contains("/accounts/"))
            .map(|heard| heard.time)
            .collect::<Vec<_>>()
    };
    until(async || times().len() >= 15).await;
    let mut gaps: Vec<_> = times().windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect();
    gaps.sort_by(f64::total_cmp);
    assert!(gaps[gaps.len() - 1] >= 2.5 && gaps[gaps.len() / 2] >= 0.3, "{gaps:?}");
}

#[tokio::test]
async fn invariant_13_a_404_or_pending_moves_nothing_and_an_account_with_no_id_is_never_read() {
    let (gateway, mock) = with_service();
    let card = Card::open(&gateway, asking(ConnectionAction::Connect, &["mail", "gone", "nameless"])).await;
    card.link("gone").await;
    mock.world().accounts.remove("gone-1");
    let (before, count) = (card.now().await, mock.heard(&account("gone-1")).len());
    card.client.call(WakeConnectionRequest { connection_id: card.id.clone() }).await.unwrap();
    mock.hears(&account("gone-1"), count + 2).await;
    assert!(before.targets.iter().all(|target| target.state() == Initiated) && card.now().await == before);
    let read: std::collections::BTreeSet<_> = mock
        .world()
        .heard
        .iter()
        .filter(|heard| heard.name.contains("/accounts"))
        .map(|heard| heard.name.clone())
        .collect();
    assert_eq!(read, [account("gone-1"), account("mail-1")].into());
}

#[tokio::test]
async fn invariant_14_a_forced_reconnect_watches_only_the_new_account() {
    let (gateway, mock) = with_service();
    set(&mock, "mail-1", "active");
    gateway.run(&["connect", "app", "mail", "--reconnect", "--yes"]);
    assert!(mock.heard(MINT).is_empty());
    let card = Card::open(
        &gateway,
        OpenConnectionRequest { force: true, ..asking(ConnectionAction::Reconnect, &["mail"]) },
    )
    .await;
    mock.hears(&account("mail-2"), 2).await;
    assert!(!card.now().await.is_settled() && mock.heard(&account("mail-1")).is_empty());
    set(&mock, "mail-2", "active");
    card.ends("mail", Connected).await;
}

#[tokio::test]
async fn an_execute_is_sent_again_under_its_key_and_its_results_keep_their_order() {
    let (gateway, mock) = with_service();
    mock.world().scripted.push(("/v1/connectors/execute", 502, json!({})));
    let calls = json!({"tools": [{"connector": "chat", "tool": "post"}, {"connector": "mail", "tool": "send", "arguments": {"to": "x"}}]});
    let result: Value =
        serde_json::from_str(&gateway.run(&["tool", "call", "mcp__connectors__execute", &calls.to_string()]))
            .unwrap();
    assert_eq!(
        result,
        json!({"results": [{"error": {"code": "CONNECTION_REQUIRED"}}, {"data": {"to": "x"}}]})
    );
    let keys: Vec<_> = mock
        .world()
        .heard
        .iter()
        .filter_map(|heard| heard.headers.get("x-idempotency-key").cloned())
        .collect();
    assert!(keys.len() == 2 && keys[0] == keys[1]);
    gateway.refuses(
        &["tool", "call", "mcp__connectors__execute", &json!({"tools": vec![json!({}); 26]}).to_string()],
        "1 to 25",
    );
}
