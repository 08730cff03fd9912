//! The data folder, and finding the gateway through it.

use std::{
    env, fs,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use runstead_client::{Client, Options, v1::Reason};
use serde::{Deserialize, Serialize};

use crate::{config::Config, destination::write_private};

pub struct Home(PathBuf);

/// Where the folder's gateway listens. `serve` writes it, and removes it on a clean stop.
#[derive(Serialize, Deserialize)]
pub struct Address {
    pub url: String,
    pub certificate: Option<PathBuf>,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

impl Home {
    pub fn find() -> Result<Self> {
        let platform = || Some(directories::ProjectDirs::from("", "", "runstead")?.data_dir().to_owned());
        let path =
            env::var_os("RUNSTEAD_HOME").filter(|path| !path.is_empty()).map(PathBuf::from).or_else(platform);
        Ok(Self(std::path::absolute(path.context("this user has no home folder; set RUNSTEAD_HOME")?)?))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// A new folder is its owner's alone, since it holds every conversation.
    pub fn create(&self) -> Result<()> {
        let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        created.with_context(|| format!("the data folder {} cannot be created", self.0.display()))
    }

    pub fn config_file(&self) -> PathBuf {
        self.0.join("config.toml")
    }

    pub fn config(&self) -> Result<Config> {
        Config::load(&self.config_file())
    }

    pub fn token_file(&self) -> PathBuf {
        self.0.join("owner.token")
    }

    pub fn owner_token(&self) -> std::io::Result<String> {
        fs::read_to_string(self.token_file()).map(|token| token.trim().to_owned())
    }

    fn address_file(&self) -> PathBuf {
        self.0.join("gateway.toml")
    }

    pub fn record_address(&self, address: &Address) -> Result<()> {
        write_private(&self.address_file(), &toml::to_string(address)?)
    }

    pub fn forget_address(&self) {
        drop(fs::remove_file(self.address_file()));
    }

    /// The gateway that `RUNSTEAD_ADDR` names, or else this folder's. `None` if that is not running.
    pub async fn try_connect(&self) -> Result<Option<Client>> {
        let remote = variable("RUNSTEAD_ADDR").map(|url| Address { url, certificate: None });
        let is_remote = remote.is_some();
        let recorded = || toml::from_str::<Address>(&fs::read_to_string(self.address_file()).ok()?).ok();
        let Some(address) = remote.or_else(recorded) else { return Ok(None) };
        let token = variable("RUNSTEAD_TOKEN").map_or_else(|| self.owner_token(), Ok);
        let token = token.with_context(|| {
            format!("RUNSTEAD_TOKEN is not set, and {} cannot be read", self.token_file().display())
        })?;
        let authority = address.url.rsplit('/').next().unwrap_or_default();
        let mut options = Options::new(&address.url, token);
        if let Some(file) = variable("RUNSTEAD_CA_FILE").map(PathBuf::from).or(address.certificate) {
            options.ca_pem =
                Some(fs::read(&file).with_context(|| format!("{} cannot be read", file.display()))?);
        }
        match Client::connect(options).await {
            Ok(client) => Ok(Some(client)),
            Err(error) if error.reason() != Reason::Unavailable => Err(error.into()),
            Err(error) if error.message.contains("certificate") => Err(anyhow!(
                "{error}; use a name that its certificate has, and trust it with RUNSTEAD_CA_FILE"
            )),
            Err(error) if is_remote => {
                Err(anyhow!("{error}; check RUNSTEAD_ADDR, or start one there with `runstead serve`"))
            }
            // Something listens there, so the trouble is the handshake.
            Err(error) if std::net::TcpStream::connect(authority).is_ok() => Err(error.into()),
            Err(_) => Ok(None),
        }
    }
}

pub async fn connect() -> Result<Client> {
    let home = Home::find()?;
    let missing =
        || anyhow!("no gateway is running for {}; start one with `runstead serve`", home.path().display());
    home.try_connect().await?.ok_or_else(missing)
}
