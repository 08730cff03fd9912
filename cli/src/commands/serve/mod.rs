mod owner;

use std::{io::IsTerminal, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use runstead_actors::Runtime;
use runstead_gateway::{LogTail, Peers};
use runstead_sandbox::Level;
use runstead_store::{Log, SledLog};
use serde_json::json;
use tokio::net::TcpListener;
use tracing_subscriber::{EnvFilter, fmt, prelude::*};

use super::{agent, own_agent, stop_signal};
use crate::{
    config::{Config, Tls},
    home::{Address, Home},
    output::{BOLD, Output, facts, styled},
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
    choice: sandbox::Choice,
}

impl Serve {
    /// Settings that cannot be read are left for `run` to report.
    pub fn threads(&self) -> Threads {
        let database = Home::find().and_then(|home| self.store.url(&home.config()?));
        Threads::of_gateway(self.threads, matches!(database, Ok(Some(_))))
    }

    pub async fn run(self, output: Output) -> Result<()> {
        let home = Home::find()?;
        let database = self.store.url(&home.config()?)?;
        let choice = self.choice;
        let config = self.over(home.config()?)?;
        let mut sandbox = choice.sandbox(&home, Level::Standard).await?;
        sandbox.private_paths.extend(config.secret_files());
        let socket = checked_socket(&config).await?;
        config.agent.as_ref().map(agent::checked_key).transpose()?;
        let tls = config
            .tls
            .as_ref()
            .map(|tls| runstead_gateway::Tls::from_files(&tls.certificate, &tls.key))
            .transpose()?;
        let webhook = config.webhook.as_ref().map(|webhook| webhook.open()).transpose()?;
        let log_tail = start_logging(&config)?;
        allow_many_connections();
        home.create()?;
        let (own_log, _lock) = match &database {
            Some(_) => (None, Some(home.lock()?)),
            None => (Some(open_own(&home, &config)?), None),
        };
        let listener = TcpListener::bind(socket).await;
        let listener = listener.map_err(|cause| {
            anyhow::anyhow!("cannot listen on {socket}: {cause}; choose another address with --listen")
        })?;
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
        let peers = database.as_ref().map(|_| Arc::new(Peers::new(&secret_key)));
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
        };
        let runtime = Runtime::start(log.clone(), options).await?;
        let served = async {
            match &database {
                Some(_) => owner::install_shared(&home, &runtime, is_first_node).await?,
                None => owner::install_own(&home, &runtime).await?,
            }
            let (signal, mut dismissal) = (stop_signal()?, None);
            let stop = async {
                let Some(shards) = log.shards() else {
                    return own_agent::keep(config.agent.clone(), choice, signal).await;
                };
                let stop = async {
                    tokio::select! {
                        () = signal => {}
                        why = shards.dismissed() => dismissal = Some(why),
                    }
                };
                own_agent::keep(config.agent.clone(), choice, stop).await;
                // While this node still listens, so that no call falls in between.
                shards.give_up_shards().await;
            };
            if let Err(error) = home.record_address(&address) {
                tracing::warn!("{error:#}; local commands may need RUNSTEAD_ADDR={}", address.url);
            }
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
                log_tail,
                sign_in_code,
                peers,
            };
            runstead_gateway::serve(runtime.clone(), listener, options, stop).await?;
            dismissal.map_or(anyhow::Ok(()), |why| Err(why.into()))
        };
        let outcome = served.await;
        home.forget_address();
        if let Some(shards) = log.shards() {
            shards.leave().await;
        }
        if tokio::time::timeout(millis(config.shutdown_grace_ms), runtime.stop()).await.is_err() {
            tracing::warn!("background work outlasted the grace period; it resumes at the next start");
        }
        outcome
    }

    /// Flags win over the file.
    fn over(self, mut config: Config) -> Result<Config> {
        config.listen = self.listen.unwrap_or(config.listen);
        config.insecure |= self.insecure;
        config.advertise = self.advertise.or(config.advertise);
        config.take_shards &= !self.no_shards;
        let agent = self.endpoint.over(config.agent.unwrap_or_default());
        config.agent =
            (agent.start && !(agent.model.is_empty() && agent.base_url.is_empty())).then_some(agent);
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

fn millis(duration_ms: u32) -> Duration {
    Duration::from_millis(duration_ms.into())
}

async fn checked_socket(config: &Config) -> Result<SocketAddr> {
    let listen = &config.listen;
    let found = tokio::net::lookup_host(listen)
        .await
        .ok()
        .and_then(|sockets| sockets.min_by_key(SocketAddr::is_ipv6));
    let socket = found.with_context(|| {
        format!("{listen:?} is not an address to listen on; write one like 127.0.0.1:7411")
    })?;
    if !socket.ip().is_loopback() && config.tls.is_none() && !config.insecure {
        bail!(
            "{socket} is beyond loopback, where tokens would travel in the clear; give --tls-cert and --tls-key, or --insecure"
        );
    }
    Ok(socket)
}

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

/// Serving a store that has been migrated would give one log two futures.
fn open_own(home: &Home, config: &Config) -> Result<SledLog> {
    if let Ok(url) = std::fs::read_to_string(home.migration_file()) {
        bail!(
            "this folder's store was migrated to {}; give --store, or to go back to it as it was then, remove {}",
            url.trim(),
            home.migration_file().display()
        );
    }
    Ok(SledLog::open(home.path(), config.store_options())?)
}

/// Nobody reading standard output is no reason to stop serving.
fn announce(
    home: &Home,
    address: &Address,
    store: Option<String>,
    link: &str,
    model: Option<&str>,
    output: Output,
) {
    let (folder, token_file) = (home.path().display().to_string(), home.token_file().display().to_string());
    drop(output.show(
        json!({ "status": "serving", "address": address.url, "home": folder, "token_file": token_file, "dashboard": link, "store": store }),
        || {
            let next = if model.is_some() {
                "`runstead chat`"
            } else {
                "`runstead session new`, or `runstead import PATH`,"
            };
            let (model, next) = (model.unwrap_or_default().to_owned(), format!("{next} in another terminal"));
            let details = facts(&[
                ("dashboard", link.to_owned()), ("data", folder.clone()),
                ("store", store.clone().unwrap_or_default()),
                ("token", token_file.clone()),
                ("agent", model),
                ("next", next),
            ]);
            format!("Runstead is listening on {}\n{details}", styled(BOLD, &address.url))
        },
    ));
}

fn start_logging(config: &Config) -> Result<LogTail> {
    let wanted = std::env::var("RUNSTEAD_LOG").unwrap_or_else(|_| config.log.clone());
    // Below these levels the libraries are only noise, or would print headers, addresses and messages
    // that hold secrets.
    let quiet = "tantivy=error,sled=error,h2=warn,tokio_postgres=off,deadpool=off,deadpool_postgres=off,hyper=warn,hyper_util=off,reqwest=off,rmcp=off,oauth2=off,sse_stream=off";
    let filter = EnvFilter::try_new(format!("{wanted},{quiet}"));
    let (filter, tail) = (
        filter.with_context(|| format!("{wanted:?} is not a log filter; try info or debug"))?,
        LogTail::default(),
    );
    let printed = fmt::layer()
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .with_ansi(std::io::stderr().is_terminal());
    let (printed, kept) =
        (if config.log_json { printed.json().boxed() } else { printed.boxed() }, tail.clone());
    // The layer with no colours comes first, since the two share the text of a span's fields.
    tracing_subscriber::registry()
        .with(filter)
        .with(fmt::layer().with_ansi(false).with_writer(move || kept.clone()))
        .with(printed)
        .init();
    Ok(tail)
}

/// The usual soft limit of 1,024 open files is far below the gateway's own.
fn allow_many_connections() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    if let Err(cause) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!(%cause, "the limit on open files stays as it is");
    }
}
