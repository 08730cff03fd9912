//! Adding to the catalog of servers that can be installed, and listing it.

use std::sync::Arc;

use runstead_domain::{
    Caller, catalog,
    settings::{Command, Settings},
};
use runstead_engine::{Resolved, machine::off_thread, page};
use runstead_proto::{Result, v1::*};

use super::ToolService;

impl ToolService {
    pub async fn add_to_catalog(
        &self,
        caller: &Arc<Caller>,
        mut request: AddToCatalogRequest,
    ) -> Result<AddToCatalogResponse> {
        let text = std::mem::take(&mut request.text);
        let parsed = off_thread(move || catalog::parse(&text)).await??;
        // The text has the credentials, so the fingerprint in the command's receipt is of the entries.
        request.text = parsed.entries.iter().map(|(entry, _)| format!("{entry:?}")).collect();
        self.settings
            .send_resolving(caller, request, |request| self.resolve_add(caller, request.profile, parsed))
            .await
    }

    /// Moves the credentials that the entries came with into the profile's vault.
    async fn resolve_add(
        &self,
        caller: &Caller,
        profile: String,
        parsed: catalog::Parsed,
    ) -> Result<Resolved<Settings>> {
        let settings = self.settings.current();
        let profile = caller.profile(&profile, &settings)?;
        let mut response =
            AddToCatalogResponse { skipped: parsed.skipped, warnings: parsed.warnings, ..Default::default() };
        for (mut entry, credentials) in parsed.entries {
            if settings.catalog_entry(&entry.name).is_ok_and(|old| old.config != entry.config) {
                response.warnings.push(format!(
                    "{}: it replaces another of that name, which profiles keep until they install it again",
                    entry.name
                ));
            }
            for (field, secret) in credentials {
                let id = self.servers.secrets.put_text(&profile, &secret).await?;
                entry.presets.insert(field, SetupValue { kind: Some(setup_value::Kind::SecretId(id)) });
                entry.preset_profile.clone_from(&profile);
            }
            response.entries.push(entry);
        }
        Ok(Resolved::new(Command::AddToCatalog(response.entries.clone())).replying(&response))
    }

    pub async fn list_catalog(
        &self,
        caller: &Caller,
        request: ListCatalogRequest,
    ) -> Result<ListCatalogResponse> {
        let mut all: Vec<_> = self.settings.current().catalog().into_values().cloned().collect();
        for entry in &mut all {
            if !caller.sees(&entry.preset_profile) {
                entry.presets.clear();
                entry.preset_profile.clear();
            }
        }
        let (entries, next_page_token) =
            page::by_name("the catalog", &request.page_token, all, |entry| &entry.name).await?;
        Ok(ListCatalogResponse { entries, next_page_token })
    }
}
