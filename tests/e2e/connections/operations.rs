//! Who can see and answer a connection operation: from a session, the inbox or a terminal.

use std::os::unix::fs::PermissionsExt;

use TargetState::{Connected, Failed};

use super::*;
use crate::terminal::Terminal;

fn in_session(session_id: &str) -> OpenConnectionRequest {
    OpenConnectionRequest {
        session_id: session_id.into(),
        ..open_request(ConnectionAction::Install, &["app"])
    }
}

/// The operation in a session's snapshot.
async fn shown(client: &Client, session_id: &str) -> Option<Connection> {
    let replica = client
        .get(GetRequest { stream: format!("session/{session_id}"), ..Default::default() })
        .await
        .unwrap();
    if let Some(row::Value::Connection(connection)) = &replica.rows().get("connection")?.value {
        Some(*connection.clone())
    } else {
        None
    }
}

#[tokio::test]
async fn profiles_share_neither_operations_nor_what_comes_of_them() {
    let gateway = Gateway::started();
    let mut entry = gateway.scripted_server("plain");
    entry["env"]["KEY"] = MARKER.into();
    gateway.catalog(json!({"app": entry}));
    gateway.run(&["profile", "create", "other"]);
    gateway.run(&["session", "new", "--id", "chat"]);
    let other = gateway
        .client_with(&gateway.run(&["token", "create", "other", "--tier", "operate", "--profile", "other"]))
        .await;
    let operation = Operation::open(&gateway, in_session("chat")).await;
    assert_eq!(reason(other.call(in_session("chat")).await), Some(Reason::NotFound));
    assert_eq!(
        reason(
            other
                .call(AnswerConnectionRequest { connection_id: operation.id.clone(), ..Default::default() })
                .await
        ),
        Some(Reason::NotFound)
    );
    assert!(other.call(ListInboxRequest::default()).await.unwrap().items.is_empty());
    operation.answer("app", false, &[]).await;
    operation.ends("app", Connected).await;
    assert!(other.call(ListToolsRequest::default()).await.unwrap().tools.is_empty());
    gateway.refuses(&["connect", "install", "app", "--yes", "--profile", "other"], "it needs KEY");
    gateway.assert_no_secret_leaked(&[&operation]).await;
}

#[tokio::test]
async fn a_session_shows_its_one_open_operation_to_whoever_resumes() {
    let (mut gateway, _mock) = with_mock(json!({}));
    gateway.run(&["session", "new", "--id", "chat"]);
    let first = Operation::open(&gateway, in_session("chat")).await;
    let client = &first.client;
    assert_eq!(reason(client.call(in_session("chat")).await), Some(Reason::WrongState));
    first.answer("app", false, &[]).await;
    first.link("app").await;
    gateway.kill();
    gateway.start();
    until(async || shown(client, "chat").await == Some(first.current().await)).await;
    assert_eq!(gateway.column(&["inbox"], "id"), [&*first.id]);
    gateway.run(&["answer", &first.id[..10], "skip"]);

    let second = Operation::open(&gateway, in_session("chat")).await;
    assert_eq!(
        shown(client, "chat").await.map(|operation| (operation.targets[0].state(), operation.id)),
        Some((TargetState::Pending, second.id.clone()))
    );
    gateway.run(&["session", "end", "chat"]);
    until(async || shown(client, "chat").await.is_none()).await;
    assert_eq!(
        (second.current().await.settled_by(), gateway.json(&["inbox"])),
        (SettledBy::Interrupt, Vec::new())
    );
    gateway.run(&["verify"]);
}

#[tokio::test]
async fn with_no_card_links_come_at_once_and_nothing_waits_for_a_person() {
    let (gateway, _mock) = with_mock(json!({}));
    gateway.run(&["session", "new", "--id", "chat"]);
    let client = gateway.client().await;
    let before = gateway.json(&["watch", "chat", "--after", "0", "--no-follow"]);
    let request = OpenConnectionRequest {
        no_card: true,
        session_id: "chat".into(),
        ..open_request(ConnectionAction::Install, &["app", "github"])
    };
    let Connection { targets, .. } = client.call(request).await.unwrap().connection.unwrap();
    assert_eq!((targets[1].state(), &*targets[1].detail), (Failed, "it needs GITHUB_TOKEN"));
    assert_eq!(
        (gateway.json(&["inbox"]), gateway.json(&["watch", "chat", "--after", "0", "--no-follow"])),
        (Vec::new(), before)
    );
    assert_eq!(visit(&consent(&targets[0].connect_url).await).await.0, 200);
}

#[tokio::test]
async fn logins_start_together_and_a_slow_ones_link_still_lands() {
    let (gateway, _mock) = logged_in(|_| ()).await;
    let slow = Mock::start();
    gateway.catalog(json!({"slow": {"url": format!("{}/mcp", slow.url())}}));
    gateway.run(&["connect", "install", "slow", "--yes"]);
    slow.state().held.insert("/register");
    let operation = Operation::open(
        &gateway,
        OpenConnectionRequest { force: true, ..open_request(ConnectionAction::Authorize, &["slow", "app"]) },
    )
    .await;
    operation.log_in("app").await;
    slow.await_requests("/register", 1).await;
    slow.state().held.clear();
    operation.log_in("slow").await;
    operation.ends("slow", Connected).await;
    assert_eq!(operation.current().await.settled_by(), SettledBy::AllResolved);
}

#[tokio::test]
async fn an_agent_can_ask_for_a_connection_and_call_trusted_tools_but_approve_nothing() {
    let gateway = Gateway::started();
    let mut untrusted = gateway.scripted_server("plain");
    untrusted["trust"] = "untrusted".into();
    gateway.catalog(
        json!({"app": gateway.scripted_server("plain"), "keyless": {"command": "true"}, "wary": untrusted}),
    );
    let agent = gateway
        .client_with(&gateway.run(&["token", "create", "agent", "--tier", "operate", "--holder", "agent"]))
        .await;
    let id = agent
        .call(open_request(ConnectionAction::Install, &["app", "wary"]))
        .await
        .unwrap()
        .connection
        .unwrap()
        .id;
    assert_eq!(
        reason(agent.call(AnswerConnectionRequest { connection_id: id.clone(), ..Default::default() }).await),
        Some(Reason::PermissionDenied)
    );
    let unasked = agent
        .call(OpenConnectionRequest {
            no_card: true,
            ..open_request(ConnectionAction::Install, &["keyless"])
        })
        .await;
    assert!(unasked.unwrap().connection.unwrap().targets[0].detail.contains("a person's approval"));
    gateway.file("app.env", "KEY=value");
    gateway.run(&["connect", "open", &id, "--yes", "--env-file", "app.env"]);
    let call = async |name: &str| {
        reason(agent.call(CallToolRequest { name: name.into(), ..Default::default() }).await)
    };
    assert_eq!(
        [call("mcp__app__env").await, call("mcp__wary__env").await],
        [None, Some(Reason::PermissionDenied)]
    );
}

#[tokio::test]
async fn on_a_terminal_secrets_are_masked_a_draft_outlasts_a_failure_and_only_enter_opens_a_link() {
    let (gateway, _mock) = with_mock(json!({}));
    let mut entry = gateway.scripted_server("picky");
    entry["env"]["REGION"] = "${REGION:-north}".into();
    gateway.catalog(json!({"picky": entry}));
    gateway.file("browser", "#!/bin/sh\necho \"$1\" > opened.part && mv opened.part opened\n");
    std::fs::set_permissions(gateway.scratch().join("browser"), std::fs::Permissions::from_mode(0o755))
        .unwrap();
    let mut command = gateway.command(&["connect", "install", "picky", "app"]);
    command.env("BROWSER", gateway.scratch().join("browser"));
    let mut terminal = Terminal::run(command);
    terminal.shows("(default: north)").await;
    terminal.press(&format!("{MARKER}\r\r"));
    terminal.shows("Enter next").await;
    terminal.shows("wrong key").await;
    terminal.press("-right\r\r");
    terminal.shows("connected, with 4 tools").await;
    // An Enter that came sooner would count as a repeat of the last.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    terminal.press("\r");
    terminal.shows("Enter open the link").await;
    let opened = gateway.scratch().join("opened");
    assert!(!opened.exists());
    terminal.press("\r");
    until(async || opened.exists()).await;
    terminal.press(&format!("{}\r", consent(std::fs::read_to_string(opened).unwrap().trim()).await));
    assert!(terminal.succeeds().await && !terminal.printed().contains(MARKER));
    assert!(gateway.run(&["tool", "call", "mcp__picky__env"]).contains("REGION=north"));
}

#[tokio::test]
async fn only_what_an_operation_showed_can_run_and_a_login_does_not_enable_a_server() {
    let (gateway, _mock) = logged_in(|_| ()).await;
    gateway.run(&["connect", "disable", "app"]);
    gateway.refuses(&["connect", "authorize", "app", "--no-card"], "is disabled");
    let operation = Operation::open(&gateway, open_request(ConnectionAction::Install, &["app"])).await;
    gateway.catalog(json!({"app": gateway.scripted_server("plain")}));
    operation.answer("app", false, &[]).await;
    assert!(
        operation.ends("app", Failed).await.detail.contains("has changed")
            && !gateway.scratch().join("starts").exists()
    );
}
