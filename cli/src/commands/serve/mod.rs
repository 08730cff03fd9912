//! `runstead serve`: opens the store, starts the actors, and serves the gateway until it is told to stop.

mod logging;
mod owner;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use runstead_actors::Runtime;
use runstead_gateway::Peers;
use runstead_sandbox::Level;
use runstead_store::{Log, SledLog};
use serde_json::json;
use tokio::net::TcpListener;

use super::{agent, child_agent, stop_signal};
use crate::{
    config::{Config, Tls},
    home::{Address, Home},
    input::read_text,
    output::{BOLD, Output, labelled_lines, styled},
    sandbox,
    store::{self, Store},
    threads::Threads,
};

#[derive(clap::Args)]
pub struct Serve {
    /// Where to listen [default: 127.0.0.1:7411]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// A PEM certificate chain, to serve TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Allow listening beyond loopback without TLS
    #[arg(long)]
    insecure: bool,
    /// Threads that serve calls. With 1, the actors share it [default: one a core, but 1 on PostgreSQL with two cores]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    #[command(flatten)]
    store: Store,
    /// Where other nodes of that store reach this one [default: where it listens]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// Own no shards of that store, and only forward commands and serve reads
    #[arg(long)]
    no_shards: bool,
    #[command(flatten)]
    endpoint: agent::Endpoint,
    #[command(flatten)]
    sandbox_flags: sandbox::SandboxFlags,
}

impl Serve {
    /// The threads that the gateway needs. If the settings cannot be read, the error is left for `run` to
    /// report.
    pub fn threads(&self) -> Threads {
        let database = Home::find().and_then(|home| self.store.url(&home.config()?));
        Threads::of_gateway(self.threads, matches!(database, Ok(Some(_))))
    }

    pub async fn run(self, output: Output) -> Result<()> {
        let home = Home::find()?;
        let database = self.store.url(&home.config()?)?;
        let sandbox_flags = self.sandbox_flags;
        let config = self.apply_to(home.config()?)?;
        let mut sandbox = sandbox_flags.sandbox(&home, Level::Standard).await?;
        sandbox.private_paths.extend(config.secret_files());
        let socket = checked_socket(&config).await?;
        // A mistake in the agent's settings is reported here, and not by a child that keeps restarting.
        if let Some(settings) = &config.agent {
            agent::checked_key(settings)?;
        }
        let tls = config
            .tls
            .as_ref()
            .map(|tls| runstead_gateway::Tls::from_files(&tls.certificate, &tls.key))
            .transpose()?;
        let webhook = config.webhook.as_ref().map(|webhook| webhook.open()).transpose()?;
        let log_tail = logging::start(&config)?;
        allow_many_connections();
        home.create()?;
        // An embedded store locks the data folder by itself. With PostgreSQL, the folder is locked here.
        let (own_log, _lock) = match &database {
            Some(_) => (None, Some(home.lock()?)),
            None => (Some(open_own(&home, &config)?), None),
        };
        let listener = listen(socket).await?;
        let address = address(&config, listener.local_addr()?);
        let secret_key = if database.is_some() { home.shared_secret_key() } else { home.secret_key() }?;
        let (log, is_first_node): (Arc<dyn Log>, _) = match &database {
            Some(url) => {
                let certificate = tls.as_ref().map(|tls| tls.certificate.clone()).unwrap_or_default();
                let log = Arc::new(
                    store::join(&config, url, listener.local_addr()?, certificate, secret_key).await?,
                );
                (log.clone(), log.is_first_node())
            }
            None => (Arc::new(own_log.context("the store is not open")?), false),
        };
        let peers = if database.is_some() { Some(Arc::new(Peers::new(&secret_key))) } else { None };
        let public_url = config.public_url.as_ref().unwrap_or(&address.url).trim_end_matches('/');
        let options = runstead_actors::Options {
            callback_url: format!("{public_url}{}", runstead_gateway::CALLBACK_PATH),
            launcher: sandbox::launcher(sandbox.clone()),
            confinement: sandbox.mechanism.describe(sandbox.level),
            private_paths: sandbox
                .private_paths
                .iter()
                .map(|path| path.to_string_lossy().into_owned())
                .collect(),
            index_folder: Some(home.path().join("search")),
            idle_after: millis(config.unload_after_ms),
            secret_key,
            peers: peers.clone().map(|peers| peers as _),
            webhook,
            log_tail,
        };
        let runtime = Runtime::start(log.clone(), options).await?;
        let served = async {
            match &database {
                Some(_) => owner::install_shared(&home, &runtime, is_first_node).await?,
                None => owner::install_own(&home, &runtime).await?,
            }
            let mut fatal_error = None;
            let stop =
                run_agent_until_stopped(&*log, &config, sandbox_flags, stop_signal()?, &mut fatal_error);
            if let Err(error) = home.record_address(&address) {
                tracing::warn!("{error:#}; local commands may need RUNSTEAD_ADDR={}", address.url);
            }
            // The code in the dashboard's link is the end of a random secret.
            let sign_in_code = runstead_client::new_secret()?.split_off(36);
            announce(
                &home,
                &address,
                database.as_ref().map(ToString::to_string),
                &format!("{public_url}/#sign-in={sign_in_code}"),
                config.agent.as_ref().map(|agent| &*agent.model),
                output,
            );
            let options = runstead_gateway::Options {
                tls,
                shutdown_grace: millis(config.shutdown_grace_ms),
                host_names: config.own_names(),
                sign_in_code,
                peers,
            };
            runstead_gateway::serve(runtime.clone(), listener, options, stop).await?;
            fatal_error.map_or(Ok(()), Err)
        };
        let outcome = served.await;
        home.forget_address();
        shut_down(&*log, &runtime, &config).await;
        outcome
    }

    /// Flags win over the file.
    fn apply_to(self, mut config: Config) -> Result<Config> {
        config.listen = self.listen.unwrap_or(config.listen);
        config.insecure |= self.insecure;
        config.advertise = self.advertise.or(config.advertise);
        config.take_shards &= !self.no_shards;
        let agent = self.endpoint.apply_to(config.agent.unwrap_or_default());
        let is_configured = !agent.model.is_empty() || !agent.base_url.is_empty();
        config.agent = if agent.start && is_configured { Some(agent) } else { None };
        if let Some((certificate, key)) = self.tls_cert.zip(self.tls_key) {
            config.tls = Some(Tls {
                certificate: std::path::absolute(certificate)?,
                key: std::path::absolute(key)?,
                name: config.tls.and_then(|tls| tls.name),
            });
        }
        Ok(config)
    }
}

/// Runs the configured agent, if there is one, and returns when the gateway should stop listening: on
/// `signal`, or when the database will not take this node back. In that case the reason is put in `fatal_error`.
async fn run_agent_until_stopped(
    log: &dyn Log,
    config: &Config,
    sandbox_flags: sandbox::SandboxFlags,
    signal: impl Future<Output = ()>,
    fatal_error: &mut Option<anyhow::Error>,
) {
    let Some(shards) = log.shards() else {
        return child_agent::supervise(config.agent.clone(), sandbox_flags, signal).await;
    };
    let stop = async {
        tokio::select! {
            () = signal => {}
            why = shards.fatal_error() => *fatal_error = Some(why.into()),
        }
    };
    child_agent::supervise(config.agent.clone(), sandbox_flags, stop).await;
    // The shards move while this node still listens, so that no call finds them without an owner.
    shards.give_up_shards().await;
}

async fn shut_down(log: &dyn Log, runtime: &Runtime, config: &Config) {
    if let Some(shards) = log.shards() {
        shards.leave().await;
    }
    if tokio::time::timeout(millis(config.shutdown_grace_ms), runtime.stop()).await.is_err() {
        tracing::warn!("background work outlasted the grace period; it resumes at the next start");
    }
}

async fn listen(socket: SocketAddr) -> Result<TcpListener> {
    match TcpListener::bind(socket).await {
        Ok(listener) => Ok(listener),
        Err(cause) => bail!("cannot listen on {socket}: {cause}; choose another address with --listen"),
    }
}

fn millis(duration_ms: u32) -> Duration {
    Duration::from_millis(duration_ms.into())
}

/// The socket to listen on. One beyond loopback needs TLS, or `--insecure`.
async fn checked_socket(config: &Config) -> Result<SocketAddr> {
    let listen = &config.listen;
    let sockets = tokio::net::lookup_host(listen).await.map_err(|cause| {
        anyhow!("{listen:?} is not an address to listen on ({cause}); write one like 127.0.0.1:7411")
    })?;
    // If a name has addresses of both kinds, IPv4 is preferred.
    let socket =
        sockets.min_by_key(SocketAddr::is_ipv6).with_context(|| format!("{listen:?} has no address"))?;
    if !socket.ip().is_loopback() && config.tls.is_none() && !config.insecure {
        bail!(
            "{socket} is beyond loopback, where tokens would travel in the clear; give --tls-cert and --tls-key, or --insecure"
        );
    }
    Ok(socket)
}

/// The address at which commands on this machine reach the gateway.
fn address(config: &Config, mut socket: SocketAddr) -> Address {
    if socket.ip().is_unspecified() {
        socket.set_ip(if socket.is_ipv4() {
            std::net::Ipv4Addr::LOCALHOST.into()
        } else {
            std::net::Ipv6Addr::LOCALHOST.into()
        });
    }
    let url = match config.tls.as_ref().map(|tls| tls.name.as_deref()) {
        None => format!("http://{socket}"),
        Some(Some(name)) => format!("https://{name}:{}", socket.port()),
        Some(None) if socket.ip() == std::net::Ipv4Addr::LOCALHOST => {
            format!("https://localhost:{}", socket.port())
        }
        Some(None) => format!("https://{socket}"),
    };
    Address { url, certificate: config.tls.as_ref().map(|tls| tls.certificate.clone()) }
}

/// Opens the data folder's store. A store that was migrated is refused, because it would diverge from its
/// copy in PostgreSQL.
fn open_own(home: &Home, config: &Config) -> Result<SledLog> {
    let marker = home.migration_file();
    if marker.exists() {
        let url = read_text(&marker).with_context(|| format!("{} cannot be read", marker.display()))?;
        bail!(
            "this folder's store was migrated to {}; give --store, or to go back to it as it was then, remove {}",
            url.trim(),
            marker.display()
        );
    }
    Ok(SledLog::open(home.path(), config.store_options())?)
}

/// Prints where the gateway listens, and what to try next.
fn announce(
    home: &Home,
    address: &Address,
    store: Option<String>,
    link: &str,
    model: Option<&str>,
    output: Output,
) {
    let folder = home.path().display().to_string();
    let token_file = home.token_file().display().to_string();
    let json = json!({
        "status": "serving",
        "address": address.url,
        "home": folder,
        "token_file": token_file,
        "dashboard": link,
        "store": store,
    });
    let next = if model.is_some() {
        "`runstead chat`"
    } else {
        "`runstead session new`, or `runstead import PATH`,"
    };
    let details = labelled_lines(&[
        ("dashboard", link.to_owned()),
        ("data", folder),
        ("store", store.unwrap_or_default()),
        ("token", token_file),
        ("agent", model.unwrap_or_default().to_owned()),
        ("next", format!("{next} in another terminal")),
    ]);
    // The gateway serves even if nobody reads standard output.
    output.show(json, || format!("Runstead is listening on {}\n{details}", styled(BOLD, &address.url))).ok();
}

/// Raises the limit on open files, since the usual 1,024 is far below the gateway's own limit on connections.
fn allow_many_connections() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    if let Err(cause) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!(%cause, "the limit on open files stays as it is");
    }
}
