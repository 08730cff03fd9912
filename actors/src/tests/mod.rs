//! The runtime on a log in memory, whose commits can be held back and made to fail.

mod commits;
mod cursors;
mod properties;
mod subscriptions;
mod upkeep;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use runstead_domain::{
    Caller,
    session::{Command, SessionState},
};
use runstead_engine::{Actors, AnyActors, At, Identity, Pending, Producer, Reply, Request};
use runstead_proto::{Result, StreamName, v1::*};
use runstead_store::{Log, MemoryLog};

use crate::{LogTail, Options, Runtime};

/// A runtime with one session, `s`, and its owner.
struct Fixture {
    log: Arc<MemoryLog>,
    runtime: Arc<Runtime>,
    caller: Arc<Caller>,
    stream: StreamName,
}

/// The options of a runtime that touches neither the disk nor the network.
pub fn options(idle_after: Duration) -> Options {
    Options {
        index_folder: None,
        idle_after,
        secret_key: [0; 32],
        webhook: None,
        callback_url: String::new(),
        launcher: Box::new(|_| Ok(Vec::new())),
        confinement: Default::default(),
        private_paths: Vec::new(),
        log_tail: LogTail::default(),
        peers: None,
    }
}

async fn start(log: &Arc<MemoryLog>, idle_after: Duration) -> Arc<Runtime> {
    let runtime = Runtime::start(log.clone(), options(idle_after)).await.unwrap();
    runtime.settings.install_owner("0".repeat(64)).await.unwrap();
    runtime
}

/// Polls, since what is waited for happens on other threads.
async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), waiting).await.expect("the condition came to hold");
}

fn append_request(text: &str) -> AppendMessageRequest {
    AppendMessageRequest { message: Some(Message::from_text("user", text)), ..Default::default() }
}

fn append(text: &str) -> Command {
    Command::AppendMessage(append_request(text))
}

impl Fixture {
    async fn new() -> Self {
        Self::unloading_after(Duration::from_secs(600)).await
    }

    async fn unloading_after(idle_after: Duration) -> Self {
        let log = Arc::new(MemoryLog::default());
        let runtime = start(&log, idle_after).await;
        let caller = Arc::new(Caller::of(runtime.settings.current().owner().unwrap()));
        let fixture = Self { log, runtime, caller, stream: StreamName::session("s").unwrap() };
        fixture.run(Command::Create(CreateSessionRequest::default(), None)).await.unwrap();
        fixture
    }

    fn sessions(&self) -> &Actors<SessionState> {
        &self.runtime.parts.kinds.sessions
    }

    async fn restart(&mut self) {
        self.runtime.stop().await;
        self.log.resume();
        self.runtime = start(&self.log, self.runtime.parts.engine.idle_after).await;
    }

    async fn submit(
        &self,
        producer: Option<&Arc<Producer>>,
        requests: Vec<Request<SessionState>>,
    ) -> Pending {
        self.sessions()
            .submit(&self.stream, self.caller.clone(), producer.cloned(), requests, 0)
            .await
            .unwrap()
    }

    async fn send(&self, request: Request<SessionState>) -> Result<Reply> {
        self.submit(None, vec![request]).await.await?.remove(0)
    }

    async fn run(&self, command: Command) -> Result<Reply> {
        self.send(Request::plain(command)).await
    }

    fn with_id(&self, command_id: &str, text: &str) -> Request<SessionState> {
        let options = Some(CommandOptions { command_id: command_id.into(), expected_seq: None });
        let identity =
            Identity::unary(&self.caller, &AppendMessageRequest { options, ..append_request(text) });
        Request::new(append(text), identity.unwrap(), None)
    }

    async fn state(&self) -> At<SessionState> {
        self.sessions().visible(&self.stream, &self.caller).await.unwrap()
    }

    async fn texts(&self) -> Vec<String> {
        let request = ListMessagesRequest {
            session_id: self.stream.id().into(),
            all: true,
            page_size: 5000,
            ..Default::default()
        };
        self.runtime
            .session
            .list_messages(&self.caller, request)
            .await
            .unwrap()
            .messages
            .iter()
            .map(Message::text)
            .collect()
    }

    async fn subscribe(
        &self,
        start: Option<subscription::Start>,
        follow: bool,
    ) -> Result<BoxStream<'static, Result<SubscribeResponse>>> {
        self.sessions().subscribe(self.stream.clone(), &self.caller, start, follow).await
    }

    /// A subscription that has had all there is.
    async fn caught_up(&self) -> BoxStream<'static, Result<SubscribeResponse>> {
        let mut responses = self.subscribe(None, true).await.unwrap();
        while !matches!(
            responses.try_next().await.unwrap().unwrap().kind,
            Some(subscribe_response::Kind::CaughtUp(_))
        ) {}
        responses
    }

    async fn problems(&self) -> Vec<Problem> {
        crate::verify(self.log.clone()).map(|report| report.unwrap().problems).concat().await
    }
}

fn records(response: SubscribeResponse) -> Vec<Record> {
    match response.kind {
        Some(subscribe_response::Kind::Frames(frames)) => frames.decoded().map(Result::unwrap).collect(),
        _ => Vec::new(),
    }
}

fn reason<T>(outcome: Result<T>) -> Option<Reason> {
    outcome.err().map(|error| error.reason())
}
