//! Servers' secrets in the vault, and removing those that nothing refers to.

use std::{collections::HashSet, sync::Arc};

use runstead_domain::{server::ServerState, settings::Setting};
use runstead_engine::{error::stored, now, records};
use runstead_proto::{Result, time::Micros, v1::*};
use runstead_store::Vault;
use serde::{Serialize, de::DeserializeOwned};

use super::Servers;

/// How long an unused secret is kept, on top of the time that a connection operation can stay open. Until
/// then, an open operation may hold a secret that no server or catalog entry refers to yet.
const ABANDONED_AFTER: Micros = 3_600_000_000;

fn unreadable() -> Error {
    let message = "a saved secret cannot be read with this gateway's key; put back the secret.key that goes with this store, or disconnect the server and install it again";
    Error::new(Reason::WrongState, message)
}

/// Each secret belongs to a profile, and has an id.
#[derive(Clone)]
pub struct Secrets(pub Arc<Vault>);

impl Secrets {
    /// Returns its id.
    pub async fn put_text(&self, profile: &str, text: &str) -> Result<String> {
        self.0.put(profile, text.as_bytes()).await.map_err(stored)
    }

    pub async fn text(&self, profile: &str, id: &str) -> Result<String> {
        let bytes = self.0.get(profile, id).await.map_err(stored)?.ok_or_else(unreadable)?;
        String::from_utf8(bytes).map_err(|_| unreadable())
    }

    /// Returns its id.
    pub async fn put_json(&self, profile: &str, value: &impl Serialize) -> Result<String> {
        let text = serde_json::to_string(value)
            .map_err(|_| Error::new(Reason::Internal, "a secret cannot be encoded"))?;
        self.put_text(profile, &text).await
    }

    pub async fn json<T: DeserializeOwned>(&self, profile: &str, id: &str) -> Result<T> {
        serde_json::from_str(&self.text(profile, id).await?).map_err(|_| unreadable())
    }
}

impl Servers {
    /// The ids of the secrets that catalog entries came with.
    fn preset_ids(&self) -> HashSet<String> {
        let settings = self.settings.get();
        let presets = settings.catalog().into_values().flat_map(|entry| entry.presets.values());
        presets.filter_map(SetupValue::secret_id).map(str::to_owned).collect()
    }

    /// Removes the secrets that a server had and no longer has.
    pub(super) async fn remove_dropped_secrets(
        &self,
        before: &ServerState,
        after: &ServerState,
    ) -> Result<()> {
        let mut kept = self.preset_ids();
        kept.extend(after.secret_ids().map(str::to_owned));
        let dropped: Vec<_> = before.secret_ids().filter(|id| !kept.contains(*id)).collect();
        self.secrets.0.remove(&before.server().profile, dropped).await.map_err(stored)
    }

    pub async fn sweep_vault(&self) -> Result<()> {
        let open_micros = Micros::from(self.settings.get().duration_ms(Setting::CONNECTION_TIMEOUT)) * 1000;
        let stored_before = now() - open_micros - ABANDONED_AFTER;
        let mut used = self.preset_ids();
        for stream in records::streams_under(&*self.log, "server/").await? {
            used.extend(self.state(&stream).await?.secret_ids().map(str::to_owned));
        }
        self.secrets.0.sweep(stored_before, |id| used.contains(id)).await.map_err(stored)
    }
}
