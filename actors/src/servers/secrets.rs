//! Reading a server's secrets out of the vault, and keeping its grant fresh.

use std::collections::{BTreeMap, HashSet};

use runstead_connectors::{Link, Scrubber, Setup, Trouble, oauth::Grant};
use runstead_domain::{
    catalog,
    server::{Command, ServerState},
};
use runstead_proto::{Result, StreamName, time::Micros, v1::*};
use serde::{Serialize, de::DeserializeOwned};

use super::{Live, refusal};
use crate::{
    Runtime,
    error::{stopping, stored},
    now,
};

/// Only an open card refers to a secret that no server or catalog entry does, so this comes on top
/// of the time that one can stay open.
const ABANDONED_AFTER: Micros = 3_600_000_000;
const STREAMS_PER_READ: usize = 256;

fn unreadable() -> Error {
    let message = "a saved secret cannot be read with this gateway's key; put back the secret.key that goes with this store, or disconnect the server and install it again";
    Error::new(Reason::WrongState, message)
}

impl Runtime {
    pub(super) async fn secret(&self, profile: &str, id: &str) -> Result<String> {
        self.vault
            .get(profile, id)
            .await
            .map_err(stored)?
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .ok_or_else(unreadable)
    }

    pub(super) async fn unseal<T: DeserializeOwned>(&self, profile: &str, id: &str) -> Result<T> {
        serde_json::from_str(&self.secret(profile, id).await?).map_err(|_| unreadable())
    }

    pub(super) async fn seal(&self, profile: &str, value: &impl Serialize) -> Result<String> {
        self.vault.put(profile, &serde_json::to_vec(value).unwrap_or_default()).await.map_err(stored)
    }

    /// With no token yet.
    pub(super) async fn setup(
        &self,
        profile: &str,
        config: &ServerConfig,
        values: &BTreeMap<String, SetupValue>,
    ) -> Result<Setup> {
        let own = catalog::OWN_VARIABLES
            .iter()
            .filter_map(|name| Some((name.to_string(), std::env::var(name).ok()?)));
        let (scrubber, mut texts) = (Scrubber::default(), own.collect::<BTreeMap<_, _>>());
        for (name, value) in values {
            let text = match &value.kind {
                Some(setup_value::Kind::SecretId(id)) => {
                    self.secret(profile, id).await.inspect(|secret| scrubber.add(secret))?
                }
                Some(setup_value::Kind::Text(text)) => text.clone(),
                None => continue,
            };
            texts.insert(name.clone(), text);
        }
        let grants = self.settings().grants(profile).cloned().unwrap_or_default();
        let launcher = (self.stations.launcher)(grants)
            .map_err(|cause| Error::new(Reason::WrongState, format!("no server can be started: {cause}")))?;
        Ok(Setup {
            config: catalog::resolve(config, &texts),
            token: None,
            scrubber,
            launcher: launcher.into(),
        })
    }

    /// The saved grant, refreshed if it is due or its token is the one that was `rejected`. It runs
    /// in a task of its own, since a refresh that is dropped half way loses a rotated token.
    async fn grant(&self, stream: &StreamName, rejected: Option<String>) -> Result<Option<Grant>> {
        let (runtime, stream, (sender, receiver)) =
            (self.clone(), stream.clone(), tokio::sync::oneshot::channel());
        self.spawn(async move { drop(sender.send(runtime.fresh_grant(&stream, rejected).await)) });
        receiver.await.map_err(|_| stopping())?
    }

    async fn fresh_grant(&self, stream: &StreamName, rejected: Option<String>) -> Result<Option<Grant>> {
        let station = self.stations.of(stream);
        // Whoever waited here reads the grant that the one before them saved.
        let _turn = station.refreshing.lock().await;
        let Server { profile, name, grant_id: from, .. } = self.server(stream).await?.server().clone();
        if from.is_empty() {
            return Ok(None);
        }
        let grant: Grant = self.unseal(&profile, &from).await?;
        let is_rejected = rejected.as_ref() == Some(&grant.access_token);
        if !(grant.can_refresh() && (is_rejected || grant.is_due(now()))) {
            return Ok(Some(grant).filter(|_| !is_rejected));
        }
        let fresh = match grant.refresh(now()).await {
            Ok(fresh) => Some(fresh),
            Err(Trouble::Unauthorized(_)) => None,
            Err(_) if !is_rejected && !grant.has_expired(now()) => return Ok(Some(grant)),
            Err(trouble) => {
                return Err(refusal(&format!("the login to {name} could not be refreshed"), trouble));
            }
        };
        let to = match &fresh {
            Some(fresh) => Some(self.seal(&profile, fresh).await?),
            None => None,
        };
        self.order::<ServerState>(stream, Command::Refresh { from, to }).await.map(|_| fresh)
    }

    /// The saved grant's token, if it is for this address.
    pub(super) async fn token(
        &self,
        stream: &StreamName,
        url: &str,
        rejected: Option<String>,
    ) -> Result<Option<String>> {
        Ok(self
            .grant(stream, rejected)
            .await?
            .filter(|grant| grant.is_for(url))
            .map(|grant| grant.access_token))
    }

    /// Tries the saved token, and once more with a fresh one if that is not accepted.
    pub(super) async fn open_with_grant(
        &self,
        stream: &StreamName,
        mut setup: Setup,
    ) -> Result<Result<Link, Trouble>> {
        setup.token = self.token(stream, &setup.config.url, None).await?;
        let opened = Link::open(&setup).await;
        if matches!(opened, Err(Trouble::Unauthorized(_))) && setup.token.is_some() {
            setup.token = self.token(stream, &setup.config.url, setup.token.clone()).await?;
            if setup.token.is_some() {
                return Ok(Link::open(&setup).await);
            }
        }
        Ok(opened)
    }

    /// The same for a request on a connection. A server that refuses a token has done nothing.
    pub(super) async fn with_token<T, F: Future<Output = Result<T, Trouble>>>(
        &self,
        stream: &StreamName,
        live: &Live,
        request: impl Fn() -> F,
    ) -> Result<Result<T, Trouble>> {
        let token = self.token(stream, live.link.url(), None).await?;
        live.link.set_token(token.clone());
        match request().await {
            Err(Trouble::Unauthorized(challenge)) if token.is_some() => {
                let Some(fresh) = self.token(stream, live.link.url(), token).await? else {
                    return Ok(Err(Trouble::Unauthorized(challenge)));
                };
                live.link.set_token(Some(fresh));
                Ok(request().await)
            }
            outcome => Ok(outcome),
        }
    }

    /// The streams of the servers whose ids begin with this.
    pub(super) async fn server_streams(&self, id_prefix: &str) -> Result<Vec<StreamName>> {
        let (prefix, mut streams) = (format!("server/{id_prefix}"), Vec::<StreamName>::new());
        loop {
            let names = self
                .log
                .streams(streams.last().map_or(prefix.as_str(), StreamName::as_str), STREAMS_PER_READ)
                .await
                .map_err(stored)?;
            let count = streams.len();
            streams.extend(
                names.iter().filter(|name| name.starts_with(&prefix)).filter_map(|name| name.parse().ok()),
            );
            if streams.len() - count < STREAMS_PER_READ {
                return Ok(streams);
            }
        }
    }

    pub(super) fn preset_ids(&self) -> HashSet<String> {
        let settings = self.settings();
        settings
            .catalog()
            .values()
            .flat_map(|entry| entry.presets.values())
            .filter_map(SetupValue::secret_id)
            .map(str::to_owned)
            .collect()
    }

    pub(crate) async fn sweep_vault(&self) -> Result<()> {
        let open_micros =
            Micros::from(self.settings().duration_ms(runstead_domain::settings::Setting::CONNECTION_TIMEOUT))
                * 1000;
        let (before, mut used) = (now() - open_micros - ABANDONED_AFTER, self.preset_ids());
        for stream in self.server_streams("").await? {
            used.extend(self.server(&stream).await?.secret_ids().map(str::to_owned));
        }
        self.vault.sweep(before, |id| used.contains(id)).await.map_err(stored)
    }
}
