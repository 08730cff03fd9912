use TargetState::{Connected, Failed, Initiated, Skipped};

use super::*;

#[tokio::test]
async fn a_login_survives_a_kill_at_every_stage_under_its_first_deadline() {
    let (mut gateway, mock) = with_mock(json!({}));
    let card = Card::install(&gateway, &["app"], &[]).await;
    let (link, before) = (card.link("app").await, card.now().await);
    gateway.kill();
    let callback = consent(&link).await;
    gateway.start();
    assert_eq!(card.now().await, before);
    mock.world().held.extend(["initialize", "tools/list"]);
    let browser = tokio::spawn(async move { drop(web_client().get(callback).send().await) });
    for name in ["initialize", "tools/list"] {
        let is_asked =
            |heard: &mock::Heard| heard.name == name && heard.headers.contains_key("authorization");
        until(async || mock.world().heard.iter().any(is_asked)).await;
        assert_eq!(gateway.column(&["connect", "list"], "name").len(), usize::from(name == "tools/list"));
        gateway.kill();
        mock.world().held.remove(name);
        gateway.start();
    }
    browser.await.unwrap();
    assert_eq!(card.ends("app", Connected).await.tools, ["mcp__app__echo"]);
    assert_eq!(
        (card.now().await.deadline, mock.heard("/register").len(), mock.heard("/token").len()),
        (before.deadline, 1, 1)
    );
    echo(&gateway, &mock);
    gateway.shows_no_secret(&[&card]).await;
    gateway.run(&["verify"]);
}

#[tokio::test]
async fn a_restart_does_not_extend_the_deadline_and_a_late_callback_changes_nothing() {
    let (mut gateway, mock) = with_mock(json!({}));
    gateway.run(&["config", "set", "connection.timeout_ms", "5000"]);
    let card = Card::install(&gateway, &["app"], &[]).await;
    let (callback, deadline) = (consent(&card.link("app").await).await, card.now().await.deadline.unwrap());
    gateway.kill();
    until(async || std::time::SystemTime::now() > std::time::SystemTime::try_from(deadline).unwrap()).await;
    gateway.start();
    let (status, page) = visit(&callback).await;
    assert!(status == 400 && page.contains("past its deadline"), "{page}");
    card.ends("app", TargetState::NotConnected).await;
    assert_eq!((card.now().await.settled_by(), mock.heard("/token").len()), (SettledBy::Deadline, 0));
}

#[tokio::test]
async fn a_wrong_or_repeated_callback_changes_nothing_and_says_so() {
    let (gateway, mock) = with_mock(json!({}));
    let card = Card::install(&gateway, &["app"], &[]).await;
    let (callback, before) = (consent(&card.link("app").await).await, card.now().await);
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
    assert_eq!(card.now().await, before);
    let (status, page) =
        visit(&callback.replace("code=", "error=access_denied&error_description=%3Cscript%3E&other=")).await;
    assert!(status == 502 && page.contains("access_denied") && !page.contains("<script>"), "{page}");
    card.answer("app", false, &[]).await;
    let callback = consent(&card.link("app").await).await;
    assert!(visit(&callback).await.1.contains("app is connected"));
    assert_eq!((visit(&callback).await.0, mock.heard("/token").len()), (400, 1));
}

#[tokio::test]
async fn invariant_25_and_pitfall_05_a_login_that_fails_before_the_server_answers_leaves_the_old_tokens() {
    let (gateway, mock) = logged_in(|_| ()).await;
    let (old, card) = (echo(&gateway, &mock), Card::open(&gateway, anew()).await);
    for (name, body) in [
        ("/token", json!({"error": "invalid_grant"})),
        ("/token", json!({"access_token": format!("{MARKER}-unknown")})),
    ] {
        card.link("app").await;
        assert_eq!(echo(&gateway, &mock), old);
        mock.world().scripted.push((name, 200, body));
        assert_eq!(card.log_in("app").await.0, 502);
        card.ends("app", Failed).await;
        assert_eq!(echo(&gateway, &mock), old);
        card.answer("app", false, &[]).await;
    }
    card.log_in("app").await;
    card.ends("app", Connected).await;
    assert_ne!(echo(&gateway, &mock), old);
    gateway.shows_no_secret(&[&card]).await;
}

#[tokio::test]
async fn invariants_26_and_29_a_failure_after_it_keeps_the_grant_and_listing_again_needs_no_consent() {
    let failure = json!({"jsonrpc": "2.0", "error": {"code": -32603, "message": ""}});
    let (gateway, mock) = logged_in(|world| world.scripted.push(("tools/list", 200, failure))).await;
    assert_eq!(gateway.column(&["connect", "list"], "discovery_error"), ["it gave the error -32603"]);
    let card = Card::open(&gateway, asking(ConnectionAction::Authorize, &["app"])).await;
    assert_eq!((card.ends("app", Connected).await.tool_count, mock.heard("/authorize").len()), (1, 1));
}

#[tokio::test]
async fn invariant_27_an_empty_list_of_tools_is_a_success() {
    let (gateway, _) = logged_in(|world| world.has_no_tools = true).await;
    let server = gateway.json(&["connect", "list"]).remove(0);
    assert_eq!(
        json!([server["status"], server["tool_count"], server["discovery_error"]]),
        json!(["enabled", 0, ""])
    );
}

#[tokio::test]
async fn invariant_28_a_skip_before_the_commit_keeps_the_old_tokens_and_one_after_it_the_new() {
    let (gateway, mock) = logged_in(|_| ()).await;
    let old = echo(&gateway, &mock);
    for (name, is_kept) in [("/token", false), ("tools/list", true)] {
        let (card, count) = (Card::open(&gateway, anew()).await, mock.heard(name).len());
        mock.world().held.insert(name);
        let skip = async {
            mock.hears(name, count + 1).await;
            card.answer("app", true, &[]).await;
            mock.world().held.clear();
        };
        tokio::join!(card.log_in("app"), skip);
        assert_eq!(
            [card.ends("app", Skipped).await.detail.contains("is kept"), echo(&gateway, &mock) != old],
            [is_kept; 2]
        );
    }
}

#[tokio::test]
async fn invariant_30_and_pitfall_08_a_newer_attempt_cancels_the_older_which_writes_nothing() {
    let (gateway, mock) = logged_in(|_| ()).await;
    let (old, first) = (echo(&gateway, &mock), Card::open(&gateway, anew()).await);
    let stale = consent(&first.link("app").await).await;
    let second = Card::open(&gateway, anew()).await;
    assert!(first.ends("app", Failed).await.detail.contains("a newer attempt"));
    assert_eq!((visit(&stale).await.0, echo(&gateway, &mock)), (400, old));
    assert_eq!(second.log_in("app").await.0, 200);
}

#[tokio::test]
async fn invariant_31_a_grant_that_commits_after_the_card_has_settled_is_registered() {
    let (gateway, mock) = with_mock(json!({}));
    gateway.run(&["config", "set", "connection.timeout_ms", "5000"]);
    let card = Card::install(&gateway, &["app"], &[]).await;
    mock.world().held.insert("/token");
    let outlast = async {
        let request = GetConnectionRequest { connection_id: card.id.clone(), wait: true };
        let settled = card.client.call(request).await.unwrap().connection.unwrap();
        mock.world().held.clear();
        settled
    };
    let (_, settled) = tokio::join!(card.log_in("app"), outlast);
    assert_eq!(gateway.column(&["tool", "list"], "name"), ["mcp__app__echo"]);
    assert_eq!((settled.settled_by(), card.now().await), (SettledBy::Deadline, settled));
}

#[tokio::test]
async fn invariant_32_a_listing_waits_for_a_registration_that_is_under_way() {
    let (gateway, mock) = with_mock(json!({}));
    mock.world().wants_token = false;
    mock.world().held.insert("tools/list");
    let card = Card::install(&gateway, &["app"], &[]).await;
    mock.hears("tools/list", 1).await;
    let release = async {
        mock.hears("tools/list", 2).await;
        mock.world().held.clear();
    };
    let (listed, ()) = tokio::join!(card.client.call(ListToolsRequest::default()), release);
    assert_eq!(listed.unwrap().tools[0].name, "mcp__app__echo");
}

#[tokio::test]
async fn invariant_34_a_login_needs_no_dashboard_with_a_pinned_port_or_a_pasted_redirect() {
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

    let card = Card::open(&gateway, anew()).await;
    assert_eq!(
        gateway.run(&["connect", "paste", &consent(&card.link("app").await).await]),
        "app is connected."
    );
    assert!(mock.heard("/register").is_empty());
    gateway.shows_no_secret(&[&card]).await;
}

#[tokio::test]
async fn pitfall_06_authorize_logs_in_even_to_a_server_that_lets_anyone_begin() {
    let (gateway, mock) = with_mock(json!({}));
    mock.world().lets_anyone_begin = true;
    gateway.run(&["connect", "install", "app", "--yes"]);
    gateway.refuses(&["tool", "call", "mcp__app__echo"], "runstead connect authorize app");
    let card = Card::open(&gateway, asking(ConnectionAction::Authorize, &["app"])).await;
    assert_eq!(card.news("app", true).await.state(), Initiated);
    card.log_in("app").await;
    echo(&gateway, &mock);
}

#[tokio::test]
async fn pitfalls_07_and_09_a_client_keeps_its_redirect_uri_and_the_resource_goes_as_advertised() {
    let (mut gateway, mock) = with_mock(json!({}));
    let abandoned = Card::install(&gateway, &["app"], &[]).await;
    abandoned.link("app").await;
    gateway.kill();
    gateway.address = format!("{}:0", gateway.address.rsplit_once(':').unwrap().0);
    gateway.start();
    assert_eq!(Card::install(&gateway, &["app"], &[]).await.log_in("app").await.0, 200);
    mock.world().tokens.clear();
    echo(&gateway, &mock);
    let resources: Vec<_> = [mock.heard("/authorize"), mock.heard("/token")]
        .concat()
        .iter()
        .map(|given| given["resource"].clone())
        .collect();
    assert_eq!(resources, vec![Value::from(mock.url()); 3]);
}
