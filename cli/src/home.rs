//! The data folder (`RUNSTEAD_HOME`): the files in it, and connecting to the gateway that it names.

use std::{
    env, fs, io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use runstead_client::{Client, Options, v1::Reason};
use serde::{Deserialize, Serialize};

use crate::{config::Config, destination::write_private, input::read_text};

/// Where the manual's systemd unit keeps its secrets.
const SERVICE_ENVIRONMENT_FILE: &str = "/etc/runstead.env";

/// The absolute path of the data folder, which need not exist yet.
pub struct Home(PathBuf);

/// Where the folder's gateway listens. `serve` writes it, and removes it on a clean stop.
#[derive(Serialize, Deserialize)]
pub struct Address {
    pub url: String,
    pub certificate: Option<PathBuf>,
}

/// An environment variable. An empty one counts as unset.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn usual_folder() -> Option<PathBuf> {
    Some(directories::ProjectDirs::from("", "", "runstead")?.data_dir().to_owned())
}

impl Home {
    pub fn find() -> Result<Self> {
        let path = env::var_os("RUNSTEAD_HOME")
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
            .or_else(usual_folder);
        Ok(Self(std::path::absolute(path.context("this user has no home folder; set RUNSTEAD_HOME")?)?))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// What every sandbox hides: this folder, any other that this user has by default, and the secret files
    /// that the configuration names.
    pub fn private_paths(&self) -> Vec<PathBuf> {
        let mut paths = vec![self.0.clone(), SERVICE_ENVIRONMENT_FILE.into()];
        paths.extend(usual_folder());
        // Each of these may be a link to somewhere else.
        paths.extend(
            ["store", "search", "owner.token", "secret.key", "config.toml"].map(|name| self.0.join(name)),
        );
        if let Ok(config) = self.config() {
            paths.extend(config.secret_files());
        }
        paths
    }

    /// The tokens and passwords that this process could find, and a command must not.
    pub fn secrets(&self) -> Vec<String> {
        let token = self.token().ok();
        let owner_token = self.owner_token().ok();
        let vault_key = read_text(&self.0.join("secret.key")).ok().map(|key| key.trim().to_owned());
        let store_url = self.config().ok().and_then(|config| url::Url::parse(&config.store?).ok());
        let store_password = store_url.as_ref().and_then(url::Url::password).map(str::to_owned);
        [token, owner_token, vault_key, store_password].into_iter().flatten().collect()
    }

    /// Creates the folder if need be. Only its owner can open a new folder, since it holds every
    /// conversation.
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
        read_text(&self.token_file()).map(|token| token.trim().to_owned())
    }

    /// The key that encrypts the vault and signs run tokens, made on first use.
    pub fn secret_key(&self) -> Result<[u8; 32]> {
        let file = self.0.join("secret.key");
        let mut key = [0; 32];
        if let Some(text) = env::var_os("RUNSTEAD_VAULT_KEY") {
            let decoded = hex::decode_to_slice(text.as_encoded_bytes().trim_ascii(), &mut key);
            ensure!(
                decoded.is_ok(),
                "RUNSTEAD_VAULT_KEY is not 64 hex digits; `openssl rand -hex 32` makes one"
            );
            return Ok(key);
        }
        match read_text(&file) {
            Ok(text) => hex::decode_to_slice(text.trim(), &mut key).with_context(|| {
                format!("{} is not 64 hex digits; put it back, or remove it, which loses the saved secrets and ends the runs under way", file.display())
            })?,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                getrandom::fill(&mut key)
                    .map_err(|cause| anyhow!("the system gave no randomness: {cause}"))?;
                write_private(&file, &format!("{}\n", hex::encode(key)))?;
            }
            Err(cause) => return Err(cause).with_context(|| format!("{} cannot be read", file.display())),
        }
        Ok(key)
    }

    /// Like `secret_key`, but it never makes a key, since the nodes of one database must all have the same.
    pub fn shared_secret_key(&self) -> Result<[u8; 32]> {
        ensure!(
            env::var_os("RUNSTEAD_VAULT_KEY").is_some() || self.0.join("secret.key").exists(),
            "every node of a PostgreSQL store needs the same RUNSTEAD_VAULT_KEY; `openssl rand -hex 32` makes one"
        );
        self.secret_key()
    }

    /// Locks the folder against other gateways until the returned file is dropped. An embedded store takes
    /// such a lock by itself.
    pub fn lock(&self) -> Result<fs::File> {
        let folder = fs::File::open(&self.0)?;
        match folder.try_lock() {
            Ok(()) => Ok(folder),
            Err(fs::TryLockError::WouldBlock) => {
                Err(runstead_store::StoreError::Locked(self.0.clone()).into())
            }
            Err(fs::TryLockError::Error(cause)) => {
                Err(cause).with_context(|| format!("the data folder {} cannot be locked", self.0.display()))
            }
        }
    }

    /// The file that `runstead migrate` leaves, which names the database into which the store was copied.
    pub fn migration_file(&self) -> PathBuf {
        self.0.join("migrated")
    }

    fn address_file(&self) -> PathBuf {
        self.0.join("gateway.toml")
    }

    pub fn record_address(&self, address: &Address) -> Result<()> {
        write_private(&self.address_file(), &toml::to_string(address)?)
    }

    pub fn forget_address(&self) {
        // A file that is left behind does no harm, since `try_connect` checks that something listens.
        fs::remove_file(self.address_file()).ok();
    }

    /// The gateway that `RUNSTEAD_ADDR` names, or else this folder's.
    pub fn address(&self) -> Option<Address> {
        let mut address = match variable("RUNSTEAD_ADDR") {
            Some(url) => Address { url, certificate: None },
            None => toml::from_str(&read_text(&self.address_file()).ok()?).ok()?,
        };
        if let Some(file) = variable("RUNSTEAD_CA_FILE") {
            address.certificate = Some(file.into());
        }
        Some(address)
    }

    /// The token for calls: `RUNSTEAD_TOKEN`, or else the owner's.
    pub fn token(&self) -> Result<String> {
        // A failed `export RUNSTEAD_TOKEN=$(...)` leaves an empty value, which must not mean the owner.
        ensure!(
            env::var_os("RUNSTEAD_TOKEN").is_none_or(|token| !token.is_empty()),
            "RUNSTEAD_TOKEN is empty; give it a token, or unset it to use the owner's"
        );
        let token = variable("RUNSTEAD_TOKEN").map_or_else(|| self.owner_token(), Ok);
        token.with_context(|| {
            format!("RUNSTEAD_TOKEN is not set, and {} cannot be read", self.token_file().display())
        })
    }

    /// Connects to the gateway. It returns `None` if no `RUNSTEAD_ADDR` is set and this folder's gateway is
    /// not running.
    pub async fn try_connect(&self) -> Result<Option<Client>> {
        let Some(address) = self.address() else { return Ok(None) };
        let token = self.token()?;
        let is_remote = variable("RUNSTEAD_ADDR").is_some();
        let authority = address.url.rsplit('/').next().unwrap_or(&address.url);
        let mut options = Options::new(&address.url, token);
        if let Some(file) = address.certificate {
            options.ca_pem =
                Some(fs::read(&file).with_context(|| format!("{} cannot be read", file.display()))?);
        }
        match Client::connect(options).await {
            Ok(client) => Ok(Some(client)),
            Err(error) if error.reason() != Reason::Unavailable => Err(error.into()),
            Err(error) if error.message.contains("certificate") => Err(anyhow!(
                "{error}; use a name that its certificate has, and trust it with RUNSTEAD_CA_FILE"
            )),
            Err(error) if is_remote => match sandbox_advice() {
                Some(advice) => Err(anyhow!("{error}; {advice}")),
                None => {
                    Err(anyhow!("{error}; check RUNSTEAD_ADDR, or start one there with `runstead serve`"))
                }
            },
            // Something listens there, so the trouble is the handshake.
            Err(error) if std::net::TcpStream::connect(authority).is_ok() => Err(error.into()),
            Err(_) => Ok(None),
        }
    }
}

/// What to say when a command that a task's run started cannot reach the gateway. The gateway is
/// most likely running then, and the sandbox is in the way. `None` outside a run.
fn sandbox_advice() -> Option<String> {
    variable("RUNSTEAD_TASK")?;
    let profile = variable("RUNSTEAD_PROFILE").unwrap_or_else(|| "PROFILE".to_owned());
    Some(format!(
        "this command's sandbox may have no network; from outside the sandbox, \
         `runstead profile grant {profile} --network` grants it to the profile's later runs"
    ))
}

/// Connects to the gateway that `RUNSTEAD_ADDR` names, or else to the data folder's.
pub async fn connect() -> Result<Client> {
    let home = Home::find()?;
    if let Some(client) = home.try_connect().await? {
        return Ok(client);
    }
    match sandbox_advice() {
        Some(advice) => bail!("the gateway cannot be reached; {advice}"),
        None => bail!("no gateway is running for {}; start one with `runstead serve`", home.path().display()),
    }
}
