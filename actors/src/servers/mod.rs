//! The part of a server's actor that is not durable: its one connection, and with that its child
//! process. Calls, attempts and refreshes all go through its [`Station`].

mod attempt;
mod catalog;
mod login;
mod secrets;
mod tools;

use std::{collections::HashMap, ffi::OsString, sync::Arc, time::Duration};

use parking_lot::Mutex;
use runstead_connectors::{Link, Trouble};
use runstead_domain::server::{self, Command, ServerState};
use runstead_proto::{Result, StreamName, v1::*};
use runstead_store::Owner;
use tokio::time::Instant;

use crate::Runtime;

/// After this many failures in a row, a server is left alone for [`REST`].
const FAILURES: u32 = 3;
const REST: Duration = Duration::from_secs(60);

/// Gives a command that runs the one after it in a sandbox with these grants, and ends that one's tree when
/// its own input closes.
pub type Launcher = Box<dyn Fn(SandboxGrants) -> std::io::Result<Vec<OsString>> + Send + Sync>;

pub struct Stations {
    all: Mutex<HashMap<StreamName, Arc<Station>>>,
    callback_url: String,
    launcher: Launcher,
}

#[derive(Default)]
struct Station {
    /// Held while connecting, so that callers share one start.
    live: tokio::sync::Mutex<Option<Arc<Live>>>,
    refreshing: tokio::sync::Mutex<()>,
    /// How many in a row, with the latest and its time.
    failures: Mutex<Option<(u32, Error, Instant)>>,
}

pub struct Live {
    pub link: Link,
    revision: u64,
    used_at: Mutex<Instant>,
}

impl Stations {
    pub fn new(callback_url: String, launcher: Launcher) -> Self {
        Self { all: Mutex::default(), callback_url, launcher }
    }

    pub fn clear(&self) {
        self.all.lock().clear();
    }

    fn of(&self, stream: &StreamName) -> Arc<Station> {
        self.all.lock().entry(stream.clone()).or_default().clone()
    }
}

impl Station {
    /// Only a server that breaks counts. One that is slow, or says no, is there.
    fn note<T>(&self, name: &str, outcome: &Result<T, Trouble>) {
        let mut failures = self.failures.lock();
        *failures = match outcome {
            Err(trouble @ Trouble::Broken(_)) => Some((
                failures.as_ref().map_or(1, |(count, ..)| count + 1),
                refusal(name, trouble.clone()),
                Instant::now(),
            )),
            _ => None,
        };
    }

    /// Those who waited for a start that failed share its failure.
    fn require_rested(&self, asked_at: Instant) -> Result<()> {
        match &*self.failures.lock() {
            Some((_, last, time)) if *time > asked_at => Err(last.clone()),
            Some((count, last, time)) if *count >= FAILURES && time.elapsed() < REST => {
                let seconds = (REST - time.elapsed().min(REST)).as_secs() + 1;
                Err(Error::new(
                    last.reason(),
                    format!(
                        "after {count} failures in a row it rests for {seconds} s, unless it is enabled again. {last}"
                    ),
                ))
            }
            _ => Ok(()),
        }
    }
}

/// What a caller is told.
pub fn refusal(name: &str, trouble: Trouble) -> Error {
    let reason =
        if matches!(trouble, Trouble::TimedOut(_)) { Reason::ServerTimedOut } else { Reason::ServerFailed };
    Error::new(reason, format!("{name}: {trouble}")).with_value(name)
}

impl Runtime {
    async fn server(&self, stream: &StreamName) -> Result<Arc<ServerState>> {
        Ok(self.latest::<ServerState>(stream).await?.state)
    }

    /// The server's connection, made anew if there is none or it has ended.
    pub(crate) async fn link(&self, stream: &StreamName) -> Result<Arc<Live>> {
        self.server(stream).await?.usable(stream)?;
        let (station, asked_at) = (self.stations.of(stream), Instant::now());
        let mut slot = station.live.lock().await;
        let state = self.server(stream).await?;
        let (server, config) = (state.server(), state.usable(stream)?);
        if let Some(live) =
            slot.as_ref().filter(|live| live.revision == server.revision && !live.link.is_closed())
        {
            *live.used_at.lock() = Instant::now();
            return Ok(live.clone());
        }
        *slot = None;
        station.require_rested(asked_at)?;
        let setup = self.setup(&server.profile, config, &server.values).await?;
        let opened = self.open_with_grant(stream, setup).await?;
        if opened.is_err() {
            station.note(&server.name, &opened);
        }
        let live = slot
            .insert(self.keep(stream, server, opened.map_err(|trouble| Self::explain(server, trouble))?))
            .clone();
        self.list_tools_of(stream, server, &live).await.map(|_| live)
    }

    fn explain(server: &Server, trouble: Trouble) -> Error {
        let has_key = server
            .config
            .iter()
            .flat_map(|config| config.headers.keys())
            .any(|name| name.eq_ignore_ascii_case("authorization"));
        if matches!(trouble, Trouble::Unauthorized(_)) && !has_key {
            server::login_required(&server.name)
        } else {
            refusal(&server.name, trouble)
        }
    }

    /// Readies a connection for its station, from which it goes when it is idle or old.
    fn keep(&self, stream: &StreamName, server: &Server, link: Link) -> Arc<Live> {
        let live = Arc::new(Live { link, revision: server.revision, used_at: Mutex::new(Instant::now()) });
        let ServerConfig { idle_timeout_ms, max_lifetime_ms, .. } = server.config.clone().unwrap_or_default();
        let after = |start: Instant, ms: u32| (ms > 0).then(|| start + Duration::from_millis(ms.into()));
        let (station, kept, opened_at) = (self.stations.of(stream), Arc::downgrade(&live), Instant::now());
        let end = move |live: Arc<Live>| {
            after(*live.used_at.lock(), idle_timeout_ms)
                .into_iter()
                .chain(after(opened_at, max_lifetime_ms))
                .min()
        };
        self.spawn(async move {
            while let Some(time) = kept.upgrade().and_then(end) {
                if time <= Instant::now() {
                    // Calls that are under way keep it until they end.
                    return drop(
                        station.live.lock().await.take_if(|live| Arc::as_ptr(live) == kept.as_ptr()),
                    );
                }
                tokio::time::sleep_until(time).await;
            }
        });
        live
    }

    /// A server has one connection, on the node that owns it.
    pub(crate) fn close_stations_of_others(&self) {
        let streams: Vec<_> = self.stations.all.lock().keys().cloned().collect();
        for stream in streams.iter().filter(|stream| matches!(self.owner(stream.as_str()), Owner::There(_))) {
            self.drop_stale_link(stream, u64::MAX);
        }
    }

    pub(crate) fn drop_stale_link(&self, stream: &StreamName, revision: u64) {
        let Some(station) = self.stations.all.lock().get(stream).cloned() else { return };
        self.spawn(async move {
            station
                .live
                .lock()
                .await
                .take_if(|live| live.revision < revision)
                .inspect(|live| live.link.close());
        });
    }

    /// Records what the server offers, and gives the names or why there are none.
    async fn list_tools_of(
        &self,
        stream: &StreamName,
        server: &Server,
        live: &Live,
    ) -> Result<Result<Vec<String>, String>> {
        let listed =
            self.with_token(stream, live, || live.link.tools()).await?.map_err(|trouble| trouble.to_string());
        let tools = listed.and_then(|listed| {
            server::tools::offered(&server.name, &server.config.clone().unwrap_or_default(), listed)
        });
        let names = tools
            .as_ref()
            .map(|tools| tools.iter().map(|tool| tool.name.clone()).collect())
            .map_err(String::clone);
        let list =
            Command::List { revision: live.revision, protocol_version: live.link.protocol_version(), tools };
        self.order::<ServerState>(stream, list).await.map(|_| names)
    }
}
