//! Profiles, tokens, shared settings, the library of graphs and the catalog of servers: the one
//! stream `settings/main`.

mod config;
mod decide;
mod grants;
mod toolsets;

use std::{collections::BTreeMap, convert::Infallible};

use borsh::{BorshDeserialize, BorshSerialize};
pub use config::Setting;
pub(crate) use decide::check_profile_name;
use runstead_proto::{
    Result, StreamName,
    blob::Blob,
    v1::{row::Value, settings_event::Kind as Happened, *},
};

use crate::{Caller, Changes, Context, Decision, Kind, Stamp, catalog, graph::library, row};

/// The profile that always exists.
pub const DEFAULT_PROFILE: &str = "default";
/// The token that the gateway keeps in its data folder.
const OWNER_TOKEN: &str = "owner";

/// The gateway's settings. Each map is by name, and has only what was stored, without built-in entries and
/// defaults.
#[derive(Clone, Default, PartialEq, Debug)]
pub struct Settings {
    profiles: BTreeMap<String, Profile>,
    tokens: BTreeMap<String, Token>,
    config: BTreeMap<String, String>,
    graphs: BTreeMap<String, LibraryGraph>,
    catalog: BTreeMap<String, CatalogEntry>,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub enum Command {
    /// Sent at start-up. It creates the default profile if that is missing, and makes this the hash of the
    /// owner's secret.
    InstallOwner {
        secret_sha256: String,
    },
    CreateProfile(CreateProfileRequest),
    UpdateProfile(UpdateProfileRequest),
    CreateToken(CreateTokenRequest),
    RevokeToken(RevokeTokenRequest),
    SetConfig(SetConfigRequest),
    /// Saves an entry from [`library::entry`], with the graph's text.
    SaveGraph(LibraryGraph, Blob),
    RemoveGraph(RemoveGraphRequest),
    /// Adds entries from [`catalog::parse`], whose credentials are already in the vault.
    AddToCatalog(Vec<CatalogEntry>),
    RemoveFromCatalog(RemoveFromCatalogRequest),
}

impl Settings {
    pub fn profiles(&self) -> &BTreeMap<String, Profile> {
        &self.profiles
    }

    pub fn tokens(&self) -> &BTreeMap<String, Token> {
        &self.tokens
    }

    pub fn owner(&self) -> Option<&Token> {
        self.tokens.get(OWNER_TOKEN)
    }

    /// The library, by name. A saved graph hides the built-in graph that has its name.
    pub fn graphs(&self) -> BTreeMap<&str, &LibraryGraph> {
        library::starters().iter().chain(self.graphs.values()).map(|entry| (&*entry.name, entry)).collect()
    }

    pub fn graph(&self, name: &str) -> Option<&LibraryGraph> {
        let name = library::plain_name(name);
        self.graphs.get(name).or_else(|| library::starters().iter().find(|entry| entry.name == name))
    }

    /// The catalog of MCP servers, by name. An entry that was added hides the built-in one that has its name.
    pub fn catalog(&self) -> BTreeMap<&str, &CatalogEntry> {
        catalog::built_in().iter().chain(self.catalog.values()).map(|entry| (&*entry.name, entry)).collect()
    }

    pub fn catalog_entry(&self, name: &str) -> Result<&CatalogEntry> {
        let all = self.catalog();
        if let Some(entry) = all.get(name) {
            return Ok(entry);
        }
        let hint = match crate::graph::nearest(name, all.keys().copied()) {
            Some(meant) => format!("did you mean {meant}?"),
            None => "`runstead catalog list` shows what it has".to_owned(),
        };
        Err(Error::new(Reason::NotFound, format!("the catalog has no server {name:?}; {hint}"))
            .with_value(name))
    }

    /// A profile that the caller may not see is reported as one that does not exist.
    pub fn profile(&self, caller: &Caller, name: &str) -> Result<&Profile> {
        match self.profiles.get(name) {
            Some(profile) if caller.sees(name) => Ok(profile),
            _ => Err(Error::not_found("profile", name)),
        }
    }
}

/// The scope of the blobs that a profile's sessions refer to.
pub fn blob_scope(profile: &str) -> String {
    format!("profile/{profile}")
}

fn profile_row(profile: &Profile) -> Row {
    row(format!("profile/{}", profile.name), Value::Profile(profile.clone()))
}

fn token_row(token: &Token) -> Row {
    row(format!("token/{}", token.name), Value::Token(token.clone()))
}

fn graph_row(entry: &LibraryGraph) -> Row {
    row(format!("graph/{}", entry.name), Value::LibraryGraph(entry.clone()))
}

fn catalog_row(entry: &CatalogEntry) -> Row {
    row(format!("catalog/{}", entry.name), Value::CatalogEntry(Box::new(entry.clone())))
}

fn config_row((key, value): (&String, &String)) -> Row {
    let entry = ConfigEntry { key: key.clone(), value: value.clone(), ..ConfigEntry::default() };
    row(format!("config/{key}"), Value::Config(entry))
}

fn happened(event: &Event) -> Option<&Happened> {
    match event.kind.as_ref()? {
        event::Kind::Settings(event) => event.kind.as_ref(),
        _ => None,
    }
}

impl Kind for Settings {
    const ROW_VERSION: u32 = 1;
    type Command = Command;
    type Work = Infallible;
    type Settings = Self;

    /// Reading the stream shows every token, so that needs the permission to manage tokens.
    fn admit(&self, _: &StreamName, caller: &Caller, command: Option<&Command>) -> Result<()> {
        if command.is_some() { Ok(()) } else { caller.require(Permission::ManageTokens) }
    }

    fn decide(&self, command: Command, context: &Context) -> Result<Decision> {
        let mut decision = Decision::default();
        if let Command::SaveGraph(_, source) = &command {
            decision.blobs.push(source.clone());
        }
        for happened in self.events_for(command, context)? {
            if let Happened::GraphSaved(graph) = &happened {
                decision =
                    decision.replying(&SaveGraphResponse { receipt: None, graph: Some(graph.clone()) })?;
            }
            let kind = event::Kind::Settings(SettingsEvent { kind: Some(happened) });
            decision.emit(Event { kind: Some(kind), text: String::new() });
        }
        Ok(decision)
    }

    fn check(&self, _: &StreamName, event: &Event) -> Result<(), String> {
        match happened(event) {
            Some(_) => Ok(()),
            None => Err("its event is not one that this version knows for settings".to_owned()),
        }
    }

    fn apply(&mut self, event: &Event, _: &Stamp, changes: &mut Changes) {
        match happened(event) {
            Some(Happened::ProfileSaved(profile)) => {
                changes.upsert(profile_row(profile));
                self.profiles.insert(profile.name.clone(), profile.clone());
            }
            Some(Happened::TokenCreated(token)) => {
                changes.upsert(token_row(token));
                self.tokens.insert(token.name.clone(), token.clone());
            }
            Some(Happened::TokenRevoked(name)) => {
                changes.remove(format!("token/{name}"));
                self.tokens.remove(name);
            }
            Some(Happened::ConfigSet(entry)) => {
                changes.upsert(config_row((&entry.key, &entry.value)));
                self.config.insert(entry.key.clone(), entry.value.clone());
            }
            Some(Happened::ConfigUnset(key)) => {
                changes.remove(format!("config/{key}"));
                self.config.remove(key);
            }
            Some(Happened::GraphSaved(entry)) => {
                changes.upsert(graph_row(entry));
                self.graphs.insert(entry.name.clone(), entry.clone());
            }
            Some(Happened::GraphRemoved(name)) => {
                changes.remove(format!("graph/{name}"));
                self.graphs.remove(name);
            }
            Some(Happened::CatalogSaved(entry)) => {
                changes.upsert(catalog_row(entry));
                self.catalog.insert(entry.name.clone(), CatalogEntry::clone(entry));
            }
            Some(Happened::CatalogRemoved(name)) => {
                changes.remove(format!("catalog/{name}"));
                self.catalog.remove(name);
            }
            None => {}
        }
    }

    fn rows(&self) -> Vec<Row> {
        let profiles = self.profiles.values().map(profile_row);
        profiles
            .chain(self.tokens.values().map(token_row))
            .chain(self.config.iter().map(config_row))
            .chain(self.graphs.values().map(graph_row))
            .chain(self.catalog.values().map(catalog_row))
            .collect()
    }

    fn from_rows(rows: Vec<Row>) -> Self {
        let mut settings = Self::default();
        for value in rows.into_iter().filter_map(|row| row.value) {
            match value {
                Value::Profile(profile) => {
                    settings.profiles.insert(profile.name.clone(), profile);
                }
                Value::Token(token) => {
                    settings.tokens.insert(token.name.clone(), token);
                }
                Value::Config(entry) => {
                    settings.config.insert(entry.key, entry.value);
                }
                Value::CatalogEntry(entry) => {
                    settings.catalog.insert(entry.name.clone(), *entry);
                }
                Value::LibraryGraph(entry) => {
                    settings.graphs.insert(entry.name.clone(), entry);
                }
                _ => {}
            }
        }
        settings
    }

    fn blob_scope(&self) -> String {
        "settings".to_owned()
    }
}
