//! What MCP servers need that is not durable: each one's live connection, and with that its child process.
//!
//! Calls, attempts and refreshes of one server all go through its [`ServerConnection`], on the node that
//! owns its stream. `attempt` sets a server up, `login` and `grants` get and keep its OAuth token, and
//! `service` has the calls that clients make.

mod apps;
mod attempt;
mod calls;
mod catalog;
mod connection;
mod grants;
mod login;
mod secrets;
mod service;
#[cfg(test)]
mod simulated;

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    sync::Arc,
};

pub use apps::{Apps, CreateAccounts, ListConnectors, ReadAccount};
pub use attempt::Attempts;
pub use calls::{CallTool, RefreshTools};
use connection::{OpenLink, ServerConnection, explain, refusal};
pub use login::Logins;
use parking_lot::Mutex;
use runstead_connectors::{Link, Scrubber, Setup};
use runstead_domain::server::{self, Command, ServerState};
use runstead_engine::{Actors, Cluster, Tasks, error::stored_field};
use runstead_proto::{Result, StreamName, v1::*};
use runstead_store::{Log, Owner};
use runstead_views::CurrentSettings;
pub use secrets::Secrets;
pub use service::ToolService;
use tokio::time::Instant;

/// Returns the program and arguments to put before a server's command. They run the server in a sandbox with
/// these grants, and end its process tree when standard input closes.
pub type Launcher = Box<dyn Fn(SandboxGrants) -> std::io::Result<Vec<OsString>> + Send + Sync>;

/// Opens, shares and closes this node's links to MCP servers.
pub struct Servers {
    pub actors: Actors<ServerState>,
    pub log: Arc<dyn Log>,
    pub secrets: Secrets,
    pub settings: CurrentSettings,
    pub cluster: Cluster,
    pub tasks: Tasks,
    pub launcher: Launcher,
    pub connections: Connections,
}

/// This node's connection to each server that it has used.
#[derive(Default)]
pub struct Connections(Mutex<HashMap<StreamName, Arc<ServerConnection>>>);

impl Connections {
    fn of(&self, stream: &StreamName) -> Arc<ServerConnection> {
        self.0.lock().entry(stream.clone()).or_default().clone()
    }

    pub fn close_all(&self) {
        self.0.lock().clear();
    }
}

impl Servers {
    async fn state(&self, stream: &StreamName) -> Result<Arc<ServerState>> {
        Ok(self.actors.latest(stream).await?.state)
    }

    /// The server's link, made anew if there is none or it has ended.
    pub async fn link(self: &Arc<Self>, stream: &StreamName) -> Result<Arc<OpenLink>> {
        self.state(stream).await?.usable(stream)?;
        let connection = self.connections.of(stream);
        let asked_at = Instant::now();
        let mut slot = connection.link.lock().await;
        // The server may have changed while this waited.
        let state = self.state(stream).await?;
        let config = state.usable(stream)?;
        let server = state.server();
        if let Some(open) = &*slot
            && open.is_usable_for(server)
        {
            open.note_use();
            return Ok(open.clone());
        }
        *slot = None;
        connection.require_no_recent_failure(asked_at)?;
        let setup = self.setup(&server.profile, config, &server.values).await?;
        let link = match self.open_with_grant(stream, setup).await? {
            Ok(link) => link,
            Err(error) => {
                connection.note_outcome(&server.name, Some(&error));
                return Err(explain(server, error));
            }
        };
        let open = self.keep(stream, server, link)?;
        *slot = Some(open.clone());
        // A server whose tools cannot be listed is still connected, and has the reason on record.
        self.record_tools(stream, server, &open).await?.ok();
        Ok(open)
    }

    /// Readies a link for its server's connection, from which it goes when it is idle or old.
    fn keep(&self, stream: &StreamName, server: &Server, link: Link) -> Result<Arc<OpenLink>> {
        let config = stored_field("the server's configuration", server.config.as_ref())?;
        let open = Arc::new(OpenLink::new(link, server.revision, config));
        self.tasks.spawn(self.connections.of(stream).drop_when_expired(Arc::downgrade(&open)));
        Ok(open)
    }

    /// What a link is opened with, but for its token.
    async fn setup(
        &self,
        profile: &str,
        config: &ServerConfig,
        values: &BTreeMap<String, SetupValue>,
    ) -> Result<Setup> {
        let mut texts = BTreeMap::new();
        for name in runstead_domain::catalog::OWN_VARIABLES {
            if let Ok(value) = std::env::var(name) {
                texts.insert(name.to_string(), value);
            }
        }
        let scrubber = Scrubber::default();
        for (name, value) in values {
            let text = match &value.kind {
                Some(setup_value::Kind::SecretId(id)) => {
                    let secret = self.secrets.text(profile, id).await?;
                    scrubber.add(&secret);
                    secret
                }
                Some(setup_value::Kind::Text(text)) => text.clone(),
                None => continue,
            };
            texts.insert(name.clone(), text);
        }
        let grants = self.settings.get().grants(profile).cloned().unwrap_or_default();
        let launcher = (self.launcher)(grants)
            .map_err(|cause| Error::new(Reason::WrongState, format!("no server can be started: {cause}")))?;
        Ok(Setup {
            config: runstead_domain::catalog::resolve(config, &texts),
            token: None,
            scrubber,
            launcher: launcher.into(),
        })
    }

    /// A server has one link, on the node that owns it.
    pub fn close_links_of_other_nodes(&self) {
        let streams: Vec<_> = self.connections.0.lock().keys().cloned().collect();
        for stream in streams {
            if matches!(self.cluster.owner(stream.as_str()), Owner::There(_)) {
                self.close_link_before(&stream, u64::MAX);
            }
        }
    }

    /// Closes the server's link if it was opened for an earlier revision of its setup.
    pub fn close_link_before(&self, stream: &StreamName, revision: u64) {
        let Some(connection) = self.connections.0.lock().get(stream).cloned() else { return };
        self.tasks.spawn(async move {
            if let Some(open) = connection.link.lock().await.take_if(|open| open.revision < revision) {
                open.link.close();
            }
        });
    }

    /// Asks the server what it offers, and records that. It returns the names, or why there are none.
    async fn record_tools(
        self: &Arc<Self>,
        stream: &StreamName,
        server: &Server,
        open: &OpenLink,
    ) -> Result<Result<Vec<String>, String>> {
        let config = stored_field("the server's configuration", server.config.as_ref())?;
        let tools = match self.with_token(stream, open, || open.link.tools()).await? {
            Ok(listed) => server::tools::offered(&server.name, config, listed),
            Err(error) => Err(error.to_string()),
        };
        let names = match &tools {
            Ok(tools) => Ok(tools.iter().map(|tool| tool.name.clone()).collect()),
            Err(why) => Err(why.clone()),
        };
        let list =
            Command::List { revision: open.revision, protocol_version: open.link.protocol_version(), tools };
        self.actors.run_own(stream, list).await?;
        Ok(names)
    }
}
