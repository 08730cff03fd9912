//! Keeping a login usable: refreshing OAuth tokens, lost MCP sessions, and secrets after a restore.

use super::*;

fn refresh_count(mock: &Mock) -> usize {
    mock.bodies_of("/token").iter().filter(|form| form["grant_type"] == "refresh_token").count()
}

fn call() -> CallToolRequest {
    CallToolRequest { name: "mcp__app__echo".into(), ..Default::default() }
}

#[tokio::test]
async fn parallel_calls_share_one_refresh() {
    let (gateway, mock) = logged_in(|_| ()).await;
    let client = gateway.client().await;
    mock.state().tokens.clear();
    futures::future::try_join_all((0..16).map(|_| client.call(call()))).await.unwrap();
    assert_eq!(refresh_count(&mock), 1);
}

#[tokio::test]
async fn a_rejected_refresh_clears_only_the_grant_that_was_rejected() {
    let (gateway, mock) = logged_in(|_| ()).await;
    let client = gateway.client().await;
    let operation = Operation::open(&gateway, forced_login()).await;
    // The new login has its tokens and waits for the server, when the old one's refresh begins.
    let callback = consent(&operation.link("app").await).await;
    mock.state().tokens.clear();
    mock.state().refresh_tokens.clear();
    mock.state().held.insert("initialize");
    let count = mock.bodies_of("initialize").len();
    let revision = gateway.column(&["connect", "list"], "revision");
    let lose = async {
        mock.await_requests("initialize", count + 1).await;
        mock.state().held.insert("/token");
        let overtake = async {
            until(async || refresh_count(&mock) == 1).await;
            mock.state().held.remove("initialize");
            until(async || gateway.column(&["connect", "list"], "revision") != revision).await;
            mock.state().held.clear();
        };
        // This call may fail or not. What matters is that the new login still works afterwards.
        let _ = tokio::join!(client.call(call()), overtake);
    };
    tokio::join!(visit(&callback), lose);
    echo(&gateway, &mock);

    mock.state().tokens.clear();
    mock.state().scripted.push(("/token", 503, json!({})));
    gateway.refuses(&["tool", "call", "mcp__app__echo"], "could not be refreshed");
    echo(&gateway, &mock);
    mock.state().tokens.clear();
    mock.state().refresh_tokens.clear();
    gateway.refuses(&["tool", "call", "mcp__app__echo"], "runstead connect authorize app");
    assert_eq!(gateway.column(&["connect", "list"], "status"), ["login_required"]);
    gateway.assert_no_secret_leaked(&[&operation]).await;
}

#[tokio::test]
async fn an_omitted_refresh_token_means_the_old_one() {
    let (gateway, mock) = logged_in(|state| state.keeps_refresh_token = true).await;
    for count in [1, 2] {
        mock.state().tokens.clear();
        echo(&gateway, &mock);
        assert_eq!(refresh_count(&mock), count);
    }
}

#[tokio::test]
async fn a_token_that_expires_across_a_restart_is_refreshed_before_it_is_used() {
    let (mut gateway, mock) = logged_in(|state| state.lifetime_s = Some(1.0)).await;
    gateway.kill();
    let killed_at = std::time::Instant::now();
    let count = refresh_count(&mock);
    mock.state().lifetime_s = Some(3600.0);
    until(async || killed_at.elapsed().as_secs() >= 1).await;
    gateway.start();
    // The mock still takes the old token, so only its saved expiry can have led to this.
    assert_eq!((echo(&gateway, &mock), refresh_count(&mock)), (echo(&gateway, &mock), count + 1));
}

#[tokio::test]
async fn a_session_that_the_server_forgot_begins_again_whether_it_says_404_or_400() {
    let (gateway, mock) = logged_in(|_| ()).await;
    for status in [404, 400] {
        let count = mock.bodies_of("tools/call").len();
        mock.state().lost_status = Some(status);
        mock.state().sessions.clear();
        echo(&gateway, &mock);
        assert_eq!(mock.bodies_of("tools/call").len(), count + 2);
    }
    // Any other failure may have come after the tool ran.
    let count = mock.bodies_of("tools/call").len();
    mock.state().scripted.push(("tools/call", 500, json!({})));
    gateway.refuses(&["tool", "call", "mcp__app__echo"], "500");
    assert_eq!(mock.bodies_of("tools/call").len(), count + 1);
}

#[tokio::test]
async fn secrets_open_only_under_their_key_which_a_backup_of_sled_leaves_out() {
    let (mut gateway, mock) = logged_in(|_| ()).await;
    gateway.run(&["backup", "backup"]);
    gateway.stop();
    let key = std::fs::read_to_string(gateway.home.join("secret.key")).unwrap();
    gateway.home.set_file_name("restored");
    gateway.run(&["restore", "backup"]);
    gateway.start();
    gateway.refuses(&["tool", "call", "mcp__app__echo"], "secret.key");
    gateway.stop();
    gateway.environment.push(("RUNSTEAD_VAULT_KEY", key.into()));
    gateway.start();
    echo(&gateway, &mock);
}
