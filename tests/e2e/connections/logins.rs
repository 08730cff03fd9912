//! OAuth logins to MCP servers, through kills, deadlines, wrong callbacks and competing attempts.

use TargetState::{Connected, Failed, Initiated, Skipped};

use super::*;

#[tokio::test]
async fn a_login_survives_a_kill_at_every_stage_under_its_first_deadline() {
    let (mut gateway, mock) = with_mock(json!({}));
    let operation = Operation::install(&gateway, &["app"], &[]).await;
    let link = operation.link("app").await;
    let before = operation.current().await;
    gateway.kill();
    let callback = consent(&link).await;
    gateway.start();
    assert_eq!(operation.current().await, before);
    mock.state().held.extend(["initialize", "tools/list"]);
    let browser = tokio::spawn(async move {
        // The gateway is killed before it answers this.
        web_client().get(callback).send().await.ok();
    });
    for name in ["initialize", "tools/list"] {
        let is_asked = |request: &mock::ReceivedRequest| {
            request.name == name && request.headers.contains_key("authorization")
        };
        until(async || mock.state().requests.iter().any(is_asked)).await;
        assert_eq!(gateway.column(&["connect", "list"], "name").len(), usize::from(name == "tools/list"));
        gateway.kill();
        mock.state().held.remove(name);
        gateway.start();
    }
    browser.await.unwrap();
    assert_eq!(operation.ends("app", Connected).await.tools, ["mcp__app__echo"]);
    assert_eq!(
        (
            operation.current().await.deadline,
            mock.bodies_of("/register").len(),
            mock.bodies_of("/token").len()
        ),
        (before.deadline, 1, 1)
    );
    echo(&gateway, &mock);
    gateway.assert_no_secret_leaked(&[&operation]).await;
    gateway.run(&["verify"]);
}

#[tokio::test]
async fn a_restart_does_not_extend_the_deadline_and_a_late_callback_changes_nothing() {
    let (mut gateway, mock) = with_mock(json!({}));
    gateway.run(&["config", "set", "connection.timeout_ms", "5000"]);
    let operation = Operation::install(&gateway, &["app"], &[]).await;
    let callback = consent(&operation.link("app").await).await;
    let deadline = operation.current().await.deadline.unwrap();
    gateway.kill();
    until(async || std::time::SystemTime::now() > std::time::SystemTime::try_from(deadline).unwrap()).await;
    gateway.start();
    let (status, page) = visit(&callback).await;
    assert!(status == 400 && page.contains("past its deadline"), "{page}");
    operation.ends("app", TargetState::NotConnected).await;
    assert_eq!(
        (operation.current().await.settled_by(), mock.bodies_of("/token").len()),
        (SettledBy::Deadline, 0)
    );
}

#[tokio::test]
async fn a_wrong_or_repeated_callback_changes_nothing_and_says_so() {
    let (gateway, mock) = with_mock(json!({}));
    let operation = Operation::install(&gateway, &["app"], &[]).await;
    let callback = consent(&operation.link("app").await).await;
    let before = operation.current().await;
    let bare = callback.split_once('?').unwrap().0;
    let wrong = [
        callback.replace("&iss", "x&iss"),
        callback.replace("iss=", "iss=x"),
        callback.replace("iss=", "other="),
        format!("{bare}?code=1&state=%ff.."),
        bare.into(),
    ];
    for address in wrong {
        let (status, page) = visit(&address).await;
        assert!(status == 400 && page.contains("Nothing was changed"), "{address}: {page}");
    }
    assert_eq!(operation.current().await, before);
    let (status, page) =
        visit(&callback.replace("code=", "error=access_denied&error_description=%3Cscript%3E&other=")).await;
    assert!(status == 502 && page.contains("access_denied") && !page.contains("<script>"), "{page}");
    operation.answer("app", false, &[]).await;
    let callback = consent(&operation.link("app").await).await;
    assert!(visit(&callback).await.1.contains("app is connected"));
    assert_eq!((visit(&callback).await.0, mock.bodies_of("/token").len()), (400, 1));
}

#[tokio::test]
async fn a_login_that_fails_before_the_server_answers_leaves_the_old_tokens() {
    let (gateway, mock) = logged_in(|_| ()).await;
    let old = echo(&gateway, &mock);
    let operation = Operation::open(&gateway, forced_login()).await;
    for (name, body) in [
        ("/token", json!({"error": "invalid_grant"})),
        ("/token", json!({"access_token": format!("{MARKER}-unknown")})),
    ] {
        operation.link("app").await;
        assert_eq!(echo(&gateway, &mock), old);
        mock.state().scripted.push((name, 200, body));
        assert_eq!(operation.log_in("app").await.0, 502);
        operation.ends("app", Failed).await;
        assert_eq!(echo(&gateway, &mock), old);
        operation.answer("app", false, &[]).await;
    }
    operation.log_in("app").await;
    operation.ends("app", Connected).await;
    assert_ne!(echo(&gateway, &mock), old);
    gateway.assert_no_secret_leaked(&[&operation]).await;
}

#[tokio::test]
async fn a_failure_after_the_server_answers_keeps_the_grant_and_listing_again_needs_no_consent() {
    let failure = json!({"jsonrpc": "2.0", "error": {"code": -32603, "message": ""}});
    let (gateway, mock) = logged_in(|state| state.scripted.push(("tools/list", 200, failure))).await;
    assert_eq!(gateway.column(&["connect", "list"], "discovery_error"), ["it gave the error -32603"]);
    let operation = Operation::open(&gateway, open_request(ConnectionAction::Authorize, &["app"])).await;
    assert_eq!(
        (operation.ends("app", Connected).await.tool_count, mock.bodies_of("/authorize").len()),
        (1, 1)
    );
}

#[tokio::test]
async fn an_empty_list_of_tools_is_a_success() {
    let (gateway, _) = logged_in(|state| state.has_no_tools = true).await;
    let server = gateway.json(&["connect", "list"]).remove(0);
    assert_eq!(
        json!([server["status"], server["tool_count"], server["discovery_error"]]),
        json!(["enabled", 0, ""])
    );
}

#[tokio::test]
async fn a_skip_before_the_commit_keeps_the_old_tokens_and_one_after_it_the_new() {
    let (gateway, mock) = logged_in(|_| ()).await;
    let old = echo(&gateway, &mock);
    for (name, is_kept) in [("/token", false), ("tools/list", true)] {
        let operation = Operation::open(&gateway, forced_login()).await;
        let count = mock.bodies_of(name).len();
        mock.state().held.insert(name);
        let skip = async {
            mock.await_requests(name, count + 1).await;
            operation.answer("app", true, &[]).await;
            mock.state().held.clear();
        };
        tokio::join!(operation.log_in("app"), skip);
        assert_eq!(
            [operation.ends("app", Skipped).await.detail.contains("is kept"), echo(&gateway, &mock) != old],
            [is_kept; 2]
        );
    }
}

#[tokio::test]
async fn a_newer_attempt_cancels_the_older_which_writes_nothing() {
    let (gateway, mock) = logged_in(|_| ()).await;
    let old = echo(&gateway, &mock);
    let first = Operation::open(&gateway, forced_login()).await;
    let stale = consent(&first.link("app").await).await;
    let second = Operation::open(&gateway, forced_login()).await;
    assert!(first.ends("app", Failed).await.detail.contains("a newer attempt"));
    assert_eq!((visit(&stale).await.0, echo(&gateway, &mock)), (400, old));
    assert_eq!(second.log_in("app").await.0, 200);
}

#[tokio::test]
async fn a_grant_that_commits_after_the_operation_has_settled_is_registered() {
    let (gateway, mock) = with_mock(json!({}));
    gateway.run(&["config", "set", "connection.timeout_ms", "5000"]);
    let operation = Operation::install(&gateway, &["app"], &[]).await;
    mock.state().held.insert("/token");
    let outlast = async {
        let request = GetConnectionRequest { connection_id: operation.id.clone(), wait: true };
        let settled = operation.client.call(request).await.unwrap().connection.unwrap();
        mock.state().held.clear();
        settled
    };
    let (_, settled) = tokio::join!(operation.log_in("app"), outlast);
    assert_eq!(gateway.column(&["tool", "list"], "name"), ["mcp__app__echo"]);
    assert_eq!((settled.settled_by(), operation.current().await), (SettledBy::Deadline, settled));
}

#[tokio::test]
async fn a_listing_waits_for_a_registration_that_is_under_way() {
    let (gateway, mock) = with_mock(json!({}));
    mock.state().wants_token = false;
    mock.state().held.insert("tools/list");
    let operation = Operation::install(&gateway, &["app"], &[]).await;
    mock.await_requests("tools/list", 1).await;
    let release = async {
        mock.await_requests("tools/list", 2).await;
        mock.state().held.clear();
    };
    let (listed, ()) = tokio::join!(operation.client.call(ListToolsRequest::default()), release);
    assert_eq!(listed.unwrap().tools[0].name, "mcp__app__echo");
}

#[tokio::test]
async fn a_login_needs_no_dashboard_with_a_pinned_port_or_a_pasted_redirect() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let (gateway, mock) =
        with_mock(json!({"oauth": {"client_id": "known", "client_secret": MARKER, "redirect_port": port}}));
    let mut command = gateway
        .command(&["connect", "install", "app", "--yes", "--json"])
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = std::io::BufRead::lines(std::io::BufReader::new(command.stdout.take().unwrap()));
    let link = |line: String| {
        serde_json::from_str::<Value>(&line).unwrap()["targets"][0]["connect_url"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let callback =
        consent(&lines.by_ref().map(Result::unwrap).map(link).find(|link| !link.is_empty()).unwrap()).await;
    assert!(callback.starts_with(&format!("http://127.0.0.1:{port}/callback?")));
    assert_eq!(visit(&callback).await, (200, "app is connected. You can close this page.".into()));
    assert!(command.wait().unwrap().success());

    let operation = Operation::open(&gateway, forced_login()).await;
    assert_eq!(
        gateway.run(&["connect", "paste", &consent(&operation.link("app").await).await]),
        "app is connected."
    );
    assert!(mock.bodies_of("/register").is_empty());
    gateway.assert_no_secret_leaked(&[&operation]).await;
}

#[tokio::test]
async fn authorize_logs_in_even_to_a_server_that_lets_anyone_begin() {
    let (gateway, mock) = with_mock(json!({}));
    mock.state().lets_anyone_begin = true;
    gateway.run(&["connect", "install", "app", "--yes"]);
    gateway.refuses(&["tool", "call", "mcp__app__echo"], "runstead connect authorize app");
    let operation = Operation::open(&gateway, open_request(ConnectionAction::Authorize, &["app"])).await;
    assert_eq!(operation.await_progress("app", true).await.state(), Initiated);
    operation.log_in("app").await;
    echo(&gateway, &mock);
}

#[tokio::test]
async fn a_client_keeps_its_redirect_uri_and_the_resource_goes_as_advertised() {
    let (mut gateway, mock) = with_mock(json!({}));
    let abandoned = Operation::install(&gateway, &["app"], &[]).await;
    abandoned.link("app").await;
    gateway.kill();
    gateway.address = format!("{}:0", gateway.address.rsplit_once(':').unwrap().0);
    gateway.start();
    assert_eq!(Operation::install(&gateway, &["app"], &[]).await.log_in("app").await.0, 200);
    mock.state().tokens.clear();
    echo(&gateway, &mock);
    let resources: Vec<_> = [mock.bodies_of("/authorize"), mock.bodies_of("/token")]
        .concat()
        .iter()
        .map(|input| input["resource"].clone())
        .collect();
    assert_eq!(resources, vec![Value::from(mock.url()); 3]);
}
