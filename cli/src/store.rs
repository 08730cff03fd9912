//! Which store a command means (the data folder's, or a PostgreSQL database), and opening it.

use std::{
    ffi::OsString,
    net::{IpAddr, SocketAddr, UdpSocket},
    os::unix::process::CommandExt,
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, ensure};
use runstead_store::{Log, Node, PostgresLog, PostgresOptions, PostgresUrl, SledLog, StoreError};

use crate::{config::Config, home::Home};

#[derive(clap::Args)]
pub struct Store {
    /// A PostgreSQL database, as postgres://USER@HOST/DATABASE [default: `store` in config.toml]
    #[arg(long, value_name = "URL", env = "RUNSTEAD_STORE", hide_env_values = true)]
    store: Option<String>,
}

impl Store {
    /// The database that the flag or the configuration names. `None` means the data folder's own store.
    pub fn url(&self, config: &Config) -> Result<Option<PostgresUrl>> {
        Ok(self.store.as_ref().or(config.store.as_ref()).map(|url| url.parse()).transpose()?)
    }

    pub fn is_named(&self) -> bool {
        self.store.is_some()
    }

    /// Opens the store for reading, when no gateway is running.
    pub async fn open_offline(&self, home: &Home) -> Result<Arc<dyn Log>> {
        Ok(match self.url(&home.config()?)? {
            Some(url) => Arc::new(PostgresLog::inspect(&url).await.map_err(at(&url))?),
            None => Arc::new(open_existing(home)?),
        })
    }
}

/// Any process can read another's command line. So if `--store` has a password, this program executes itself
/// again with the URL in its environment. This returns only if there is no password, or if executing fails.
pub fn keep_password_off_command_line(words: &[OsString]) {
    let own_words = words.iter().take_while(|word| *word != "--").map(|word| word.to_string_lossy());
    let Some((index, flag)) =
        own_words.enumerate().find(|(_, word)| word.split('=').next() == Some("--store"))
    else {
        return;
    };
    let (url, word_count) = match flag.split_once('=') {
        Some((_, url)) => (url.into(), 1),
        None => (words.get(index + 1).cloned().unwrap_or_default(), 2),
    };
    let text = url.to_string_lossy();
    let has_password = text.contains("password=")
        || text.split_once('@').is_some_and(|(user, _)| user.matches(':').count() > 1);
    if has_password && let Ok(program) = std::env::current_exe() {
        let mut command = std::process::Command::new(program);
        command.args(&words[..index]).args(&words[index + word_count..]).env("RUNSTEAD_STORE", &url);
        // `exec` returns only if it fails, and the command then goes on with the password where it is.
        let _ = command.exec();
    }
}

pub fn open_existing(home: &Home) -> Result<SledLog> {
    ensure!(
        SledLog::exists(home.path()),
        "{} has no store; `runstead serve` creates one",
        home.path().display()
    );
    Ok(SledLog::open(home.path(), home.config()?.store_options())?)
}

/// Says which database an error is about.
pub fn at(url: &PostgresUrl) -> impl Fn(StoreError) -> anyhow::Error {
    move |error| match error.to_string() {
        text if text.contains("certificate") => {
            anyhow!("{url}: {text}; name its authority with ?sslrootcert=FILE")
        }
        text if text.contains("does not support TLS") => {
            anyhow!("{url}: {text}; on a network that you trust, add ?sslmode=disable")
        }
        text => anyhow!("{url}: {text}"),
    }
}

/// The address from which this machine reaches the database. Connecting over UDP sends nothing.
fn address_towards(url: &PostgresUrl, listening_on: IpAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind((listening_on, 0)).ok()?;
    socket.connect(url.first_host().unwrap_or(("localhost", 1))).ok()?;
    Some(socket.local_addr().ok()?.ip().to_canonical())
}

/// The URL at which other nodes reach this one.
fn advertised(config: &Config, url: &PostgresUrl, mut socket: SocketAddr) -> Result<String> {
    let scheme = if config.tls.is_some() { "https" } else { "http" };
    let Some(text) = &config.advertise else {
        if socket.ip().is_unspecified() {
            socket.set_ip(
                address_towards(url, socket.ip())
                    .context("this node's address is not clear; give it with --advertise")?,
            );
        }
        return Ok(format!("{scheme}://{socket}"));
    };
    let authority = text.split_once("://").map_or(&**text, |(_, rest)| rest).trim_end_matches('/');
    let parsed =
        url::Url::parse(&format!("node://{authority}")).ok().filter(|parsed| parsed.path().is_empty());
    let host =
        parsed.as_ref().and_then(|parsed| Some((parsed.host_str()?, parsed.port().unwrap_or(socket.port()))));
    let (host, port) = host
        .with_context(|| format!("{text:?} is not an address to advertise; write one like 10.0.0.5:7411"))?;
    Ok(format!("{scheme}://{host}:{port}"))
}

/// Opens the database, and registers this process as one of its nodes.
pub async fn join(
    config: &Config,
    url: &PostgresUrl,
    socket: SocketAddr,
    certificate: Vec<u8>,
    vault_key: [u8; 32],
) -> Result<PostgresLog> {
    let node = Node {
        address: advertised(config, url, socket)?,
        certificate,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        started_micros: jiff::Timestamp::now().as_microsecond(),
        takes_shards: config.take_shards,
    };
    let options = PostgresOptions { node, vault_key, connections: config.database_connections as usize };
    PostgresLog::join(url, options).await.map_err(at(url))
}
