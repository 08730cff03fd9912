use std::{io::IsTerminal, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use runstead_actors::Runtime;
use runstead_gateway::LogTail;
use runstead_proto::token::secret_sha256;
use runstead_store::SledLog;
use serde_json::json;
use tokio::net::TcpListener;
use tracing_subscriber::{EnvFilter, fmt, prelude::*};

use super::{agent, own_agent, stop_signal};
use crate::{
    config::{Config, Tls},
    destination::write_private,
    helper,
    home::{Address, Home},
    output::{BOLD, Output, facts, styled},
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
    #[command(flatten)]
    endpoint: agent::Endpoint,
}

impl Serve {
    pub async fn run(self, output: Output) -> Result<()> {
        let home = Home::find()?;
        let config = self.over(home.config()?)?;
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
        let log = Arc::new(SledLog::open(home.path(), config.store_options())?);
        let listener = TcpListener::bind(socket).await;
        let listener = listener.map_err(|cause| {
            anyhow::anyhow!("cannot listen on {socket}: {cause}; choose another address with --listen")
        })?;
        let address = address(&config, listener.local_addr()?);
        let public_url = config.public_url.as_ref().unwrap_or(&address.url).trim_end_matches('/');
        let options = runstead_actors::Options {
            callback_url: format!("{public_url}{}", runstead_gateway::CALLBACK_PATH),
            launcher: helper::command_line(helper::TETHER)?,
            index_folder: Some(home.path().join("search")),
            idle_after: millis(config.unload_after_ms),
            secret_key: home.secret_key()?,
            webhook,
        };
        let runtime = Runtime::start(log, options).await?;
        let served = async {
            install_owner(&home, &runtime).await?;
            let stop = own_agent::keep(config.agent.clone(), stop_signal()?);
            if let Err(error) = home.record_address(&address) {
                tracing::warn!("{error:#}; local commands may need RUNSTEAD_ADDR={}", address.url);
            }
            let sign_in_code = runstead_client::new_secret()?.split_off(36);
            announce(
                &home,
                &address,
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
            };
            anyhow::Ok(runstead_gateway::serve(runtime.clone(), listener, options, stop).await?)
        };
        let outcome = served.await;
        home.forget_address();
        if tokio::time::timeout(millis(config.shutdown_grace_ms), runtime.stop()).await.is_err() {
            tracing::warn!("background work outlasted the grace period; it resumes at the next start");
        }
        outcome
    }

    /// Flags win over the file.
    fn over(self, mut config: Config) -> Result<Config> {
        config.listen = self.listen.unwrap_or(config.listen);
        config.insecure |= self.insecure;
        let agent = self.endpoint.over(config.agent.unwrap_or_default());
        config.agent =
            (agent.start && !(agent.model.is_empty() && agent.base_url.is_empty())).then_some(agent);
        if let Some((certificate, key)) = self.tls_cert.zip(self.tls_key) {
            config.tls = Some(Tls {
                certificate: std::path::absolute(certificate)?,
                key,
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

/// Whoever can start the gateway on this folder owns it, so a lost or revoked owner's token is
/// replaced. The file comes first: a crash in between only costs another token.
async fn install_owner(home: &Home, runtime: &Runtime) -> Result<()> {
    let in_file = home.owner_token().map(|secret| secret_sha256(&secret)).ok();
    if runtime.settings().owner().is_some_and(|owner| Some(&owner.secret_sha256) == in_file.as_ref()) {
        return Ok(());
    }
    let secret = runstead_client::new_secret()?;
    write_private(&home.token_file(), &format!("{secret}\n"))?;
    Ok(runtime.install_owner(secret_sha256(&secret)).await?)
}

/// Nobody reading standard output is no reason to stop serving.
fn announce(home: &Home, address: &Address, link: &str, model: Option<&str>, output: Output) {
    let (folder, token_file) = (home.path().display().to_string(), home.token_file().display().to_string());
    drop(output.show(
        json!({ "status": "serving", "address": address.url, "home": folder, "token_file": token_file, "dashboard": link }),
        || {
            let next = if model.is_some() {
                "`runstead chat`"
            } else {
                "`runstead session new`, or `runstead import PATH`,"
            };
            let (model, next) = (model.unwrap_or_default().to_owned(), format!("{next} in another terminal"));
            let details = facts(&[
                ("dashboard", link.to_owned()), ("data", folder.clone()),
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
    let quiet = "tantivy=error,sled=error,h2=warn,hyper=warn,hyper_util=off,reqwest=off,rmcp=off,oauth2=off,sse_stream=off";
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
