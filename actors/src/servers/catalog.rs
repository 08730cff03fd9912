//! The catalog, and a profile's installed servers.

use std::sync::Arc;

use runstead_domain::{
    Caller, catalog,
    server::{Command, ServerState},
    settings,
};
use runstead_proto::{Command as _, Result, StreamName, v1::*};

use crate::{Identity, Request, Runtime, error::stored, projection::page_of};

/// An attempt has the link of an operation that not everyone who sees the server may see.
fn settled_part(server: &Server) -> Server {
    Server { attempt: None, attempt_ids: Vec::new(), ..server.clone() }
}

impl Runtime {
    pub async fn add_to_catalog(
        &self,
        caller: Arc<Caller>,
        mut request: AddToCatalogRequest,
    ) -> Result<AddToCatalogResponse> {
        let (profile, text) =
            (caller.profile(&request.profile, &self.settings())?, std::mem::take(&mut request.text));
        let mut parsed = crate::machine::off_thread(move || catalog::parse(&text)).await??;
        // The fingerprint in its receipt is of the entries, since the text has the credentials.
        request.text = parsed.entries.iter().map(|(entry, _)| format!("{entry:?}")).collect();
        let (identity, mut entries) = (Identity::unary(&caller, &mut request)?, Vec::new());
        for (mut entry, credentials) in parsed.entries {
            if self.settings().catalog_entry(&entry.name).is_ok_and(|old| old.config != entry.config) {
                parsed.warnings.push(format!(
                    "{}: it replaces another of that name, which profiles keep until they install it again",
                    entry.name
                ));
            }
            for (field, secret) in credentials {
                let id = self.vault.put(&profile, secret.as_bytes()).await.map_err(stored)?;
                entry.presets.insert(field, SetupValue { kind: Some(setup_value::Kind::SecretId(id)) });
                entry.preset_profile.clone_from(&profile);
            }
            entries.push(entry);
        }
        let add =
            Request::new(settings::Command::AddToCatalog(entries.clone()), identity, request.expected_seq());
        let receipt = Some(self.receipt(&StreamName::settings(), &self.change_settings(caller, add).await?));
        Ok(AddToCatalogResponse { receipt, entries, skipped: parsed.skipped, warnings: parsed.warnings })
    }

    pub async fn list_catalog(
        &self,
        caller: &Caller,
        request: ListCatalogRequest,
    ) -> Result<ListCatalogResponse> {
        let seen = |entry: &CatalogEntry| match caller.sees(&entry.preset_profile) {
            true => entry.clone(),
            false => {
                CatalogEntry { presets: Default::default(), preset_profile: String::new(), ..entry.clone() }
            }
        };
        let all = self.settings().catalog().into_values().map(seen).collect();
        let (entries, next_page_token) =
            page_of("the catalog", &request.page_token, all, |entry| &entry.name).await?;
        Ok(ListCatalogResponse { entries, next_page_token })
    }

    pub(super) async fn installed(
        &self,
        caller: &Caller,
        profile: &str,
    ) -> Result<Vec<(StreamName, Server)>> {
        let mut servers = Vec::new();
        for stream in self.server_streams(&format!("{}.", caller.profile(profile, &self.settings())?)).await?
        {
            let server = settled_part(self.server(&stream).await?.server());
            servers.extend(server.config.is_some().then_some((stream, server)));
        }
        Ok(servers)
    }

    pub async fn list_servers(
        &self,
        caller: &Caller,
        request: ListServersRequest,
    ) -> Result<ListServersResponse> {
        let all =
            self.installed(caller, &request.profile).await?.into_iter().map(|(_, server)| server).collect();
        let (servers, next_page_token) =
            page_of("servers", &request.page_token, all, |server| &server.name).await?;
        Ok(ListServersResponse { servers, next_page_token })
    }

    pub(super) fn server_stream(&self, caller: &Caller, profile: &str, name: &str) -> Result<StreamName> {
        catalog::check_name(name)
            .and_then(|()| StreamName::server(&caller.profile(profile, &self.settings())?, name))
    }

    pub async fn disable_server(
        &self,
        caller: Arc<Caller>,
        request: DisableServerRequest,
    ) -> Result<DisableServerResponse> {
        self.command::<ServerState, _>(
            &self.server_stream(&caller, &request.profile, &request.name)?,
            caller,
            request,
            Command::Disable,
        )
        .await
    }

    pub async fn disconnect_server(
        &self,
        caller: Arc<Caller>,
        request: DisconnectServerRequest,
    ) -> Result<DisconnectServerResponse> {
        let stream = self.server_stream(&caller, &request.profile, &request.name)?;
        let before = self.server(&stream).await?;
        let response = self.command::<ServerState, _>(&stream, caller, request, Command::Disconnect).await?;
        // If the command came a second time, the server may have been installed again since.
        let (after, presets) = (self.server(&stream).await?, self.preset_ids());
        let unused: Vec<_> = before
            .secret_ids()
            .filter(|id| !presets.contains(*id) && after.secret_ids().all(|kept| kept != *id))
            .collect();
        self.vault.remove(&before.server().profile, unused).await.map_err(stored).map(|()| response)
    }
}
