//! The profiles that an import puts sessions and tasks in. One that the source names is created if need be.

use std::collections::HashSet;

use futures::TryStreamExt;
use runstead_client::{
    Client, Result,
    v1::{CreateProfileRequest, Error, GetStatusRequest, ListProfilesRequest, Reason},
};

use crate::missing_from_reply;

/// The profiles that are known to exist, so that none is created twice.
pub struct Profiles<'a> {
    client: &'a Client,
    existing: HashSet<String>,
    /// The profiles that the caller's token is limited to. It is empty if the token has no such limit.
    token_profiles: Vec<String>,
}

impl<'a> Profiles<'a> {
    pub async fn load(client: &'a Client) -> Result<Self> {
        let status = client.call(GetStatusRequest {}).await?;
        let token = status.token.ok_or_else(|| missing_from_reply("token"))?;
        let profiles = client.list(ListProfilesRequest::default());
        let existing = profiles.map_ok(|profile| profile.name).try_collect().await?;
        Ok(Self { client, existing, token_profiles: token.profiles })
    }

    /// Creates the profile unless it exists, and returns its name. An empty name means the token's only
    /// profile, or else `default`.
    pub async fn ensure(&mut self, name: &str) -> Result<String> {
        let name = match (name, &self.token_profiles[..]) {
            ("", [only]) => only,
            ("", _) => "default",
            _ => name,
        };
        if !self.existing.contains(name) {
            let request = CreateProfileRequest { name: name.to_owned(), ..CreateProfileRequest::default() };
            if let Err(error) = self.client.call(request).await
                && error.reason() != Reason::AlreadyExists
            {
                return Err(Error {
                    message: format!("the profile {name:?} cannot be created: {error}"),
                    ..error
                });
            }
            self.existing.insert(name.to_owned());
        }
        Ok(name.to_owned())
    }

    /// What a session's id must begin with. A token that is limited to profiles may use only ids that begin
    /// with the profile's name.
    pub fn id_prefix(&self, profile: &str) -> String {
        if self.token_profiles.is_empty() { String::new() } else { format!("{profile}.") }
    }
}
