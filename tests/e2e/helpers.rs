//! What most end-to-end tests share: running commands, building requests and waiting for conditions.

use std::{
    collections::BTreeMap,
    io::Write,
    path::{Path, PathBuf},
    process::{Child, Output, Stdio},
    time::Duration,
};

use bytes::Bytes;
use futures::TryStreamExt;
use runstead_client::{
    Client, Result,
    v1::{subscribe_response::Kind, subscription::Start, *},
};
use serde_json::Value;
use tonic::transport::Channel;

use crate::gateway::Gateway;

impl Gateway {
    pub fn output(&self, arguments: &[&str], input: &[u8]) -> Output {
        let mut command = self.command(arguments);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A command that refuses its input stops reading it.
        child.stdin.take().unwrap().write_all(input).ok();
        child.wait_with_output().unwrap()
    }

    /// Standard output of a command that must succeed.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> String {
        let output = self.output(arguments, b"");
        assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Vec<Value> {
        self.run(&[arguments, &["--json"]].concat())
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// One key of every line.
    #[track_caller]
    pub fn column(&self, arguments: &[&str], key: &str) -> Vec<String> {
        let text = |line: &Value| line[key].as_str().map_or_else(|| line[key].to_string(), str::to_owned);
        self.json(arguments).iter().map(text).collect()
    }

    /// A command that must fail, saying this.
    #[track_caller]
    pub fn refuses(&self, arguments: &[&str], saying: &str) {
        let output = self.output(arguments, b"");
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(saying), "{arguments:?} said: {said}");
    }

    /// Writes a file in the scratch folder, which is where commands run.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.scratch().join(name), content).unwrap();
    }

    /// Restores a backup from the scratch folder into a new gateway, and starts that. It also gives what the
    /// restore printed.
    pub fn restored(&self, backup_name: &str) -> (Gateway, String) {
        let mut restored = Gateway::unstarted();
        let mut restore = restored.command(&["restore", self.scratch().join(backup_name).to_str().unwrap()]);
        if let Some(url) = &restored.store_url {
            restore.env("RUNSTEAD_STORE", url).env("RUNSTEAD_VAULT_KEY", crate::gateway::VAULT_KEY);
        }
        let output = restore.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        restored.start();
        (restored, String::from_utf8(output.stdout).unwrap())
    }

    /// For the generated stubs, which have gRPC's default limits and retry nothing.
    pub async fn channel(&self) -> Channel {
        Channel::from_shared(self.address.clone()).unwrap().connect().await.unwrap()
    }
}

/// Sends SIGKILL, and waits for the process to end.
pub fn kill_child(child: &mut Child) {
    // This runs in destructors, which must not panic, and the process may have ended already.
    child.kill().ok();
    child.wait().ok();
}

/// The size of a test, from the environment variable `name`. `tests/faults/run` and `.ci/run` set these.
pub fn test_size(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// A gRPC request with this bearer token.
pub fn bearing<T>(token: &str, message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    request
}

/// Polls until the condition holds. After two minutes it fails, and names the line that waited.
#[track_caller]
pub fn until(mut holds: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let place = std::panic::Location::caller();
    async move {
        let waiting = async {
            while !holds().await {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let outcome = tokio::time::timeout(Duration::from_secs(120), waiting).await;
        assert!(outcome.is_ok(), "the condition at {place} never came to hold");
    }
}

/// Why a call was refused, or `None` if it succeeded.
pub fn reason<T>(outcome: Result<T>) -> Option<Reason> {
    outcome.err().map(|error| error.reason())
}

/// Creates a session.
pub async fn create(client: &Client, id: &str) {
    client.call(CreateSessionRequest { session_id: id.into(), ..Default::default() }).await.unwrap();
}

pub fn append(session_id: &str, role: &str, text: impl Into<String>) -> AppendMessageRequest {
    AppendMessageRequest {
        session_id: session_id.into(),
        message: Some(Message::from_text(role, text)),
        ..Default::default()
    }
}

pub fn subscription(session_id: &str, start: Option<Start>, no_follow: bool) -> SubscribeRequest {
    SubscribeRequest {
        subscriptions: vec![Subscription { stream: format!("session/{session_id}"), start }],
        no_follow,
    }
}

/// The encoded records of a response. A snapshot page has none.
pub fn frames(response: SubscribeResponse) -> Vec<Bytes> {
    match response.kind {
        Some(Kind::Frames(frames)) => frames.records,
        _ => Vec::new(),
    }
}

/// A session's records, as stored.
pub async fn replay(client: &Client, session_id: &str, start: Start) -> Result<Vec<Bytes>> {
    client.subscribe(subscription(session_id, Some(start), true)).map_ok(frames).try_concat().await
}

/// The text of each of a session's messages, whatever its status.
pub async fn texts(client: &Client, session_id: &str) -> Vec<String> {
    let request = ListMessagesRequest { session_id: session_id.into(), all: true, ..Default::default() };
    client.messages(request).map_ok(|message| message.text()).try_collect().await.unwrap()
}

/// Every file under a folder, with its content.
pub fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(files(&path));
        } else {
            // A running gateway may have removed the file since it was listed.
            let content = std::fs::read(&path).unwrap_or_default();
            found.insert(path, content);
        }
    }
    found
}

/// Whether the bytes contain the text.
pub fn holds(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}

/// Starts an HTTP server, and returns its URL. It has a thread of its own, since tests block theirs.
pub fn serve_on_loopback(router: axum::Router) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::spawn(move || {
        runtime.block_on(async {
            axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), router).await
        })
    });
    url
}

/// Returns an HTTP client that reuses no connection, because a test may kill the server while the test is
/// blocking the async runtime.
pub fn web_client() -> reqwest::Client {
    runstead_connectors::client_builder(&"http://localhost".parse().unwrap())
        .pool_max_idle_per_host(0)
        .build()
        .unwrap()
}
