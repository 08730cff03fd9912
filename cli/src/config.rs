//! `config.toml`: what is local to one node. Shared settings live in the log.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use runstead_store::SledOptions;
use serde::{Deserialize, Serialize};

use crate::input::read_text;

/// The contents of `config.toml`. Every key has a default.
#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: String,
    /// Where browsers reach the gateway, if that is not where it listens.
    pub public_url: Option<String>,
    /// Other names by which HTTP clients reach it.
    pub host_names: Vec<String>,
    pub insecure: bool,
    /// A `postgres://` URL.
    pub store: Option<String>,
    /// Where other nodes reach this one.
    pub advertise: Option<String>,
    pub take_shards: bool,
    pub database_connections: u32,
    pub cache_mib: u32,
    pub disk_reserve_mib: u32,
    pub unload_after_ms: u32,
    pub shutdown_grace_ms: u32,
    pub log: String,
    pub log_json: bool,
    pub tls: Option<Tls>,
    pub webhook: Option<Webhook>,
    pub agent: Option<runstead_agent::Settings>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    url: String,
    secret_file: PathBuf,
}

impl Webhook {
    pub fn open(&self) -> Result<runstead_actors::Webhook> {
        let secret = read_text(&self.secret_file).with_context(|| {
            format!("the webhook's secret_file {} cannot be read", self.secret_file.display())
        })?;
        Ok(runstead_actors::Webhook::new(&self.url, secret.trim())?)
    }
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// A name in the certificate, by which local commands reach the gateway.
    pub name: Option<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:7411".to_owned(),
            public_url: None,
            host_names: Vec::new(),
            insecure: false,
            store: None,
            advertise: None,
            take_shards: true,
            database_connections: 8,
            cache_mib: 64,
            disk_reserve_mib: 16,
            unload_after_ms: 60_000,
            shutdown_grace_ms: 5000,
            log: "info".to_owned(),
            log_json: false,
            tls: None,
            webhook: None,
            agent: None,
        }
    }
}

impl Config {
    /// Reads the file, or returns the defaults if there is none. Relative paths in it start from its folder.
    pub fn load(path: &Path) -> Result<Self> {
        let text = match read_text(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            read => read.with_context(|| format!("{} cannot be read", path.display()))?,
        };
        let mut config: Self =
            toml::from_str(&text).with_context(|| format!("{} is not valid", path.display()))?;
        if let Some(url) = &config.public_url
            && (!runstead_proto::is_web_link(url) || url.contains(['?', '#']))
        {
            bail!("the public_url {url:?} in {} is not like https://agents.example.com", path.display());
        }
        if let Some(folder) = path.parent() {
            config.resolve_paths(folder);
        }
        Ok(config)
    }

    fn resolve_paths(&mut self, folder: &Path) {
        if let Some(tls) = &mut self.tls {
            tls.certificate = folder.join(&tls.certificate);
            tls.key = folder.join(&tls.key);
        }
        if let Some(webhook) = &mut self.webhook {
            webhook.secret_file = folder.join(&webhook.secret_file);
        }
        if let Some(agent) = &mut self.agent {
            for path in [&mut agent.workdir, &mut agent.key_file].into_iter().flatten() {
                *path = match (path.strip_prefix("~"), std::env::home_dir()) {
                    (Ok(rest), Some(user_home)) => user_home.join(rest),
                    _ => folder.join(&path),
                };
            }
        }
    }

    /// The files with secrets that this configuration names, which sandboxes must hide.
    pub fn secret_files(&self) -> Vec<PathBuf> {
        let tls_key = self.tls.as_ref().map(|tls| tls.key.clone());
        let webhook_secret = self.webhook.as_ref().map(|webhook| webhook.secret_file.clone());
        let model_key = self.agent.as_ref().and_then(|agent| agent.key_file.clone());
        [tls_key, webhook_secret, model_key].into_iter().flatten().collect()
    }

    /// Every host name that this configuration gives the gateway.
    pub fn own_names(&self) -> Vec<String> {
        let listen_url = format!("http://{}", self.listen);
        let mut names = Vec::new();
        for url in self.public_url.iter().chain([&listen_url]) {
            if let Ok(url) = url::Url::parse(url)
                && let Some(name) = url.domain()
                && name != "localhost"
            {
                names.push(name.to_owned());
            }
        }
        names.extend(self.tls.as_ref().and_then(|tls| tls.name.clone()));
        names.extend(self.host_names.clone());
        names
    }

    pub fn store_options(&self) -> SledOptions {
        SledOptions {
            cache_bytes: u64::from(self.cache_mib) << 20,
            reserve_bytes: u64::from(self.disk_reserve_mib) << 20,
        }
    }
}
