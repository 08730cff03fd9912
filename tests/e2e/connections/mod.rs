//! Connection operations, against servers that can be told to misbehave.

mod logins;
mod managed;
mod mock;
mod operations;
mod refreshes;
mod stdio;

use runstead_client::{Client, v1::*};
use serde_json::{Value, json};

use self::mock::Mock;
use crate::{gateway::Gateway, helpers::*};

/// Every key, code and token of these tests contains this, so that a search for it finds any leak.
const MARKER: &str = "mArKeR-7f3a";

impl Gateway {
    pub fn catalog(&self, servers: Value) {
        self.file("servers.json", json!({"mcpServers": servers}).to_string());
        self.run(&["catalog", "add", "servers.json"]);
    }

    /// The entry of `server.sh` in this mode, with the one field `KEY`.
    pub fn scripted_server(&self, mode: &str) -> Value {
        self.file("server.sh", include_str!("server.sh"));
        json!({"command": "sh", "args": [self.scratch().join("server.sh"), mode], "env": {"OUT": self.scratch(), "KEY": "${KEY}"}})
    }

    /// Looks in the data folder, the trace, a backup, and every frame of every stream named.
    async fn assert_no_secret_leaked(&self, operations: &[&Operation]) {
        self.run(&["backup", "--force", "backup"]);
        let mut streams = vec!["settings/main".to_owned()];
        for operation in operations {
            let connection = operation.current().await;
            let servers = connection
                .targets
                .iter()
                .filter(|target| target.kind() == TargetKind::Mcp && target.attempt > 0);
            streams.extend(
                servers
                    .map(|target| format!("server/{}.{}", connection.profile, target.name))
                    .chain([format!("connection/{}", operation.id)]),
            );
        }
        for stream in streams {
            let frames = self.run(&["watch", &stream, "--after", "0", "--no-follow", "--json"]);
            assert!(!frames.is_empty() && !frames.contains(MARKER), "{frames}");
        }
        let mut all = files(self.dumped_home());
        all.extend(
            ["backup", "serve.log"]
                .map(|name| (name.into(), std::fs::read(self.scratch().join(name)).unwrap())),
        );
        assert_eq!(all.iter().find(|(_, content)| holds(content, MARKER)).map(|(path, _)| path), None);
    }
}

/// A connection operation, with a client to answer it and to read it.
pub struct Operation {
    client: Client,
    pub id: String,
}

pub fn open_request(action: ConnectionAction, names: &[&str]) -> OpenConnectionRequest {
    OpenConnectionRequest {
        targets: names
            .iter()
            .map(|name| TargetSpec { name: name.to_string(), action: action.into() })
            .collect(),
        ..Default::default()
    }
}

impl Operation {
    pub async fn open(gateway: &Gateway, request: OpenConnectionRequest) -> Self {
        let client = gateway.client().await;
        Self { id: client.call(request).await.unwrap().connection.unwrap().id, client }
    }

    /// Opens an install, and approves all of it with these values.
    pub async fn install(gateway: &Gateway, names: &[&str], values: &[(&str, &str)]) -> Self {
        let operation = Self::open(gateway, open_request(ConnectionAction::Install, names)).await;
        for name in names {
            operation.answer(name, false, values).await;
        }
        operation
    }

    async fn answer(&self, name: &str, skip: bool, values: &[(&str, &str)]) {
        let values = values.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let answers = vec![TargetAnswer { name: name.into(), skip, values }];
        self.client
            .call(AnswerConnectionRequest { connection_id: self.id.clone(), answers, ..Default::default() })
            .await
            .unwrap();
    }

    pub async fn current(&self) -> Connection {
        self.client
            .call(GetConnectionRequest { connection_id: self.id.clone(), wait: false })
            .await
            .unwrap()
            .connection
            .unwrap()
    }

    /// A target, once it has a link or its attempt has ended.
    async fn await_progress(&self, name: &str, is_link_enough: bool) -> Target {
        let target = async || self.current().await.target(name).unwrap().clone();
        until(async || {
            let latest = target().await;
            !latest.is_live() || (is_link_enough && !latest.connect_url.is_empty())
        })
        .await;
        target().await
    }

    pub async fn link(&self, name: &str) -> String {
        let target = self.await_progress(name, true).await;
        assert!(!target.connect_url.is_empty(), "{target:?}");
        target.connect_url
    }

    pub async fn ends(&self, name: &str, state: TargetState) -> Target {
        let target = self.await_progress(name, false).await;
        assert_eq!(target.state(), state, "{target:?}");
        target
    }

    /// Does what a browser would with the target's link.
    pub async fn log_in(&self, name: &str) -> (u16, String) {
        visit(&consent(&self.link(name).await).await).await
    }
}

/// Fetches a URL, and returns the HTTP status with either the page or the target of its redirect.
pub async fn visit(url: &str) -> (u16, String) {
    let response = web_client().get(url).send().await.unwrap();
    let status = response.status().as_u16();
    let location = response.headers().get("location").map(|value| value.to_str().unwrap().to_owned());
    (status, location.unwrap_or(response.text().await.unwrap()))
}

/// Opens a login link, and returns the URL to which the OAuth issuer redirects the browser.
pub async fn consent(link: &str) -> String {
    let (status, callback) = visit(link).await;
    assert_eq!(status, 302, "{callback}");
    callback
}

/// Starts a mock server, and a gateway that logs at the level `trace`. The catalog has the mock as `app`,
/// with `keys` added to its entry.
fn with_mock(keys: Value) -> (Gateway, Mock) {
    let mut gateway = Gateway::unstarted();
    let mock = Mock::start();
    let mut entry = keys;
    gateway.environment.push(("RUNSTEAD_LOG", "trace".into()));
    gateway.start();
    mock.state().wants_token = true;
    entry["url"] = format!("{}/mcp", mock.url()).into();
    gateway.catalog(json!({"app": entry}));
    (gateway, mock)
}

async fn logged_in(prepare: impl FnOnce(&mut mock::MockState)) -> (Gateway, Mock) {
    let (gateway, mock) = with_mock(json!({}));
    prepare(&mut mock.state());
    let operation = Operation::install(&gateway, &["app"], &[]).await;
    operation.log_in("app").await;
    operation.ends("app", TargetState::Connected).await;
    (gateway, mock)
}

fn forced_login() -> OpenConnectionRequest {
    OpenConnectionRequest { force: true, ..open_request(ConnectionAction::Authorize, &["app"]) }
}

/// Calls the mock's tool, and returns the token that the mock was sent.
fn echo(gateway: &Gateway, mock: &Mock) -> String {
    assert_eq!(gateway.run(&["tool", "call", "mcp__app__echo", r#"{"a":1}"#]), r#"{"a":1} [secret]"#);
    let state = mock.state();
    state.requests.iter().rfind(|request| request.name == "tools/call").unwrap().headers["authorization"]
        .to_str()
        .unwrap()
        .to_owned()
}
