//! The rules for the commands that change profiles, tokens, shared settings, graphs and the catalog.

use std::collections::{BTreeSet, HashMap};

use runstead_proto::{
    Result, StreamName,
    blob::Blob,
    time::timestamp,
    v1::{settings_event::Kind as Happened, *},
};

use super::{Command, DEFAULT_PROFILE, OWNER_TOKEN, Settings, config, toolsets};
use crate::{Caller, Context, access, board, graph::library, validate, wrong_state};

const NAME_BYTES: usize = 64;
const CATALOG_ENTRIES: usize = 1000;
const GRAPHS: usize = 1000;
const PROFILES: usize = 1000;
const TOKENS: usize = 10_000;
const TOKEN_BOARDS: usize = 256;
const ALLOWED_PATTERNS: usize = 256;

impl Settings {
    pub(super) fn events_for(&self, command: Command, context: &Context) -> Result<Vec<Happened>> {
        let event = match command {
            Command::InstallOwner { secret_sha256 } => return Ok(self.install_owner(secret_sha256, context)),
            Command::CreateProfile(request) => self.create_profile(request)?,
            Command::UpdateProfile(request) => self.update_profile(request, context.caller)?,
            Command::CreateToken(request) => {
                self.create_token(validate::required("token", request.token)?, context)?
            }
            Command::RevokeToken(RevokeTokenRequest { name, .. }) => {
                if !self.tokens.contains_key(&name) {
                    return Err(Error::not_found("token", &name));
                }
                Happened::TokenRevoked(name)
            }
            Command::SetConfig(SetConfigRequest { key, value, .. }) => {
                config::validate(&key, value.as_deref())?;
                match value {
                    Some(value) => Happened::ConfigSet(ConfigEntry { key, value, ..ConfigEntry::default() }),
                    None => Happened::ConfigUnset(key),
                }
            }
            Command::SaveGraph(entry, source) => self.save_graph(entry, &source, context)?,
            Command::AddToCatalog(entries) => return self.add_to_catalog(entries),
            Command::RemoveFromCatalog(RemoveFromCatalogRequest { name, .. }) => {
                if self.catalog_entry(&name)?.built_in {
                    return Err(wrong_state(format!("{name} comes with Runstead, and stays")));
                }
                Happened::CatalogRemoved(name)
            }
            Command::RemoveGraph(RemoveGraphRequest { name, .. }) => self.remove_graph(&name)?,
        };
        Ok(vec![event])
    }

    fn install_owner(&self, secret_sha256: String, context: &Context) -> Vec<Happened> {
        let mut events = Vec::new();
        if !self.profiles.contains_key(DEFAULT_PROFILE) {
            events.push(Happened::ProfileSaved(Profile {
                name: DEFAULT_PROFILE.to_owned(),
                ..Profile::default()
            }));
        }
        if self.tokens.get(OWNER_TOKEN).is_none_or(|token| token.secret_sha256 != secret_sha256) {
            events.push(Happened::TokenCreated(Token {
                name: OWNER_TOKEN.to_owned(),
                holder: Holder::Person.into(),
                tier: Tier::Owner.into(),
                secret_sha256,
                created_at: Some(timestamp(context.now)),
                ..Token::default()
            }));
        }
        events
    }

    fn create_profile(
        &self,
        CreateProfileRequest { name, description, .. }: CreateProfileRequest,
    ) -> Result<Happened> {
        check_profile_name(&name)?;
        validate::labels([("the description", &description)])?;
        if self.profiles.contains_key(&name) {
            return Err(taken("profile", &name));
        }
        validate::room("profiles", self.profiles.len(), PROFILES, "use one of them")?;
        Ok(Happened::ProfileSaved(Profile { name, description, ..Profile::default() }))
    }

    fn update_profile(&self, request: UpdateProfileRequest, caller: &Caller) -> Result<Happened> {
        let mut profile = self.profile(caller, &request.name)?.clone();
        toolsets::update(&mut profile, &request)?;
        super::grants::update(&mut profile, &request)?;
        profile.triages = request.triages.unwrap_or(profile.triages);
        profile.description = request.description.unwrap_or(profile.description);
        validate::labels([("the description", &profile.description)])?;
        for pattern in &request.disallow_patterns {
            let Some(index) = profile.allowed_patterns.iter().position(|allowed| allowed == pattern) else {
                return Err(wrong_state(format!("{pattern:?} is not on the allowlist")).with_value(pattern));
            };
            profile.allowed_patterns.remove(index);
        }
        for pattern in request.allow_patterns {
            validate::filled("the pattern", &pattern, validate::LABEL_BYTES)?;
            if !profile.allowed_patterns.contains(&pattern) {
                let way_forward = "remove one with `runstead profile disallow`";
                validate::room(
                    "allowed patterns",
                    profile.allowed_patterns.len(),
                    ALLOWED_PATTERNS,
                    way_forward,
                )?;
                profile.allowed_patterns.push(pattern);
            }
        }
        Ok(Happened::ProfileSaved(profile))
    }

    fn save_graph(&self, entry: LibraryGraph, source: &Blob, context: &Context) -> Result<Happened> {
        if !self.graphs.contains_key(&entry.name) {
            validate::room("graphs in the library", self.graphs.len(), GRAPHS, "remove one")?;
        }
        let saved_at = Some(timestamp(context.now));
        let source = Some(source.reference());
        Ok(Happened::GraphSaved(LibraryGraph { saved_at, source, ..entry }))
    }

    fn add_to_catalog(&self, entries: Vec<CatalogEntry>) -> Result<Vec<Happened>> {
        let names: BTreeSet<_> = self.catalog.keys().chain(entries.iter().map(|entry| &entry.name)).collect();
        validate::count("entries in the catalog", names.len(), CATALOG_ENTRIES)?;
        // Names such as `my-app` and `my_app` differ, but their tools' names would not.
        let mut by_prefix = HashMap::new();
        for name in self.catalog().into_keys().chain(entries.iter().map(|entry| entry.name.as_str())) {
            let earlier = by_prefix.insert(crate::server::tools::name_prefix(name), name);
            if let Some(other) = earlier
                && other != name
            {
                return Err(Error::new(
                    Reason::AlreadyExists,
                    format!("the tools of {name} and {other} would have the same names; rename one"),
                )
                .with_value(name));
            }
        }
        Ok(entries.into_iter().map(|entry| Happened::CatalogSaved(Box::new(entry))).collect())
    }

    fn remove_graph(&self, name: &str) -> Result<Happened> {
        match self.graph(name) {
            Some(entry) if entry.starter => {
                Err(wrong_state(format!("{name} comes with Runstead, and stays")))
            }
            Some(entry) => Ok(Happened::GraphRemoved(entry.name.clone())),
            None => Err(library::not_found(name)),
        }
    }

    fn create_token(&self, mut token: Token, context: &Context) -> Result<Happened> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
        check_name("token", &token.name, is_allowed, "letters, digits, -, _, . and @")?;
        if token.name == OWNER_TOKEN || self.tokens.contains_key(&token.name) {
            return Err(taken("token", &token.name));
        }
        validate::room("tokens", self.tokens.len(), TOKENS, "revoke one")?;
        let is_hash =
            token.secret_sha256.len() == 64 && token.secret_sha256.bytes().all(|b| b.is_ascii_hexdigit());
        token.secret_sha256.make_ascii_lowercase();
        if !is_hash || self.tokens.values().any(|other| other.secret_sha256 == token.secret_sha256) {
            return Err(Error::invalid(
                "secret_sha256 must be 64 hex digits, from a secret that no token has",
            ));
        }
        token.permissions.sort_unstable();
        token.permissions.dedup();
        token.profiles.sort_unstable();
        token.profiles.dedup();
        for name in &token.profiles {
            self.profile(context.caller, name)?;
        }
        token.boards.sort_unstable();
        token.boards.dedup();
        validate::count("boards in a token", token.boards.len(), TOKEN_BOARDS)?;
        for id in &token.boards {
            StreamName::board(id)?;
            board::require_ordinary(id)?;
        }
        if token.holder == i32::from(Holder::Unspecified) {
            token.holder = context.caller.author.holder;
        }
        check_powers(&token, context.caller)?;
        Ok(Happened::TokenCreated(Token { created_at: Some(timestamp(context.now)), ..token }))
    }
}

/// Refuses a new token that could do more than the token that creates it. If the new token is limited to some
/// profiles or boards, it cannot have a permission that reaches all of them.
fn check_powers(token: &Token, maker: &Caller) -> Result<()> {
    validate::known::<Tier>("tier", token.tier)?;
    for number in &token.permissions {
        validate::known::<Permission>("permission", *number)?;
    }
    match validate::known("holder", token.holder)? {
        Holder::Person => maker.require_person("create a person's token")?,
        Holder::Worker | Holder::Agent => {}
        Holder::Unspecified | Holder::System => {
            return Err(Error::invalid("a token's holder is a person, a worker or an agent"));
        }
    }
    let bearer = Caller::of(token);
    if bearer.permissions().is_empty() {
        return Err(Error::invalid("the token could do nothing; give it a tier or a permission"));
    }
    for &permission in bearer.permissions() {
        maker.require(permission)?;
        if bearer.is_limited() && access::reaches_every_profile(permission) {
            let word = runstead_proto::word(permission);
            let message =
                format!("{word} reaches every profile and board, so a limited token cannot have it");
            return Err(Error::invalid(message).with_value(word));
        }
    }
    Ok(())
}

pub(crate) fn check_profile_name(name: &str) -> Result<()> {
    check_slug("profile", name)
}

pub(super) fn check_slug(noun: &str, name: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c);
    check_name(noun, name, is_allowed, "lower-case letters, digits, - and _")
}

fn check_name(noun: &str, name: &str, is_allowed: impl Fn(char) -> bool, allowed: &str) -> Result<()> {
    validate::filled(&format!("the {noun} name"), name, NAME_BYTES)?;
    if name.chars().all(is_allowed) {
        return Ok(());
    }
    Err(Error::invalid(format!("{name:?} cannot name a {noun}; use {allowed}")).with_value(name))
}

fn taken(noun: &str, name: &str) -> Error {
    Error::new(Reason::AlreadyExists, format!("there is already a {noun} {name:?}; choose another name"))
        .with_value(name)
}
