//! Who is calling, and what they may do.

use runstead_proto::{
    Result,
    v1::{Author, Error, Holder, Permission, Reason, Tier, Token},
};

const EVERY_PERMISSION: [Permission; 6] = [
    Permission::Read,
    Permission::WriteSessions,
    Permission::Answer,
    Permission::ManageSettings,
    Permission::ManageTokens,
    Permission::ManageStore,
];

/// The bearer of a token, or Runstead itself.
#[derive(Clone, PartialEq, Debug)]
pub struct Caller {
    pub author: Author,
    permissions: Vec<Permission>,
    /// Empty means all.
    profiles: Vec<String>,
}

impl Caller {
    pub fn system() -> Self {
        let author = Author { name: String::new(), holder: Holder::System.into() };
        Self { author, permissions: EVERY_PERMISSION.into(), profiles: Vec::new() }
    }

    pub fn of(token: &Token) -> Self {
        let has = |permission: &Permission| {
            token.permissions().any(|named| named == *permission)
                || match token.tier() {
                    Tier::Unspecified => false,
                    Tier::Read => *permission == Permission::Read,
                    Tier::Operate => !reaches_every_profile(*permission),
                    Tier::Owner => true,
                }
        };
        Self {
            author: Author { name: token.name.clone(), holder: token.holder },
            permissions: EVERY_PERMISSION.into_iter().filter(has).collect(),
            profiles: token.profiles.clone(),
        }
    }

    pub fn permissions(&self) -> &[Permission] {
        &self.permissions
    }

    /// The profiles that the caller is limited to. Empty means all.
    pub fn profiles(&self) -> &[String] {
        &self.profiles
    }

    pub fn is_limited(&self) -> bool {
        !self.profiles.is_empty()
    }

    pub fn sees(&self, profile: &str) -> bool {
        !self.is_limited() || self.profiles.iter().any(|own| own == profile)
    }

    pub fn require(&self, permission: Permission) -> Result<()> {
        if self.permissions.contains(&permission) {
            return Ok(());
        }
        let (name, word) = (&self.author.name, word(permission));
        let message =
            format!("token {name:?} lacks the permission {word}; ask the owner for one that has it");
        Err(Error::new(Reason::PermissionDenied, message).with_value(word))
    }

    pub(crate) fn require_person(&self, to_do: &str) -> Result<()> {
        if self.author.holder() == Holder::Person {
            return Ok(());
        }
        let message =
            format!("only a person can {to_do}, and token {:?} is not held by one", self.author.name);
        Err(Error::new(Reason::PermissionDenied, message))
    }
}

/// A token with such a permission cannot be limited to profiles.
pub(crate) fn reaches_every_profile(permission: Permission) -> bool {
    matches!(permission, Permission::ManageSettings | Permission::ManageTokens | Permission::ManageStore)
}

pub(crate) fn word(permission: Permission) -> String {
    permission.as_str_name().trim_start_matches("PERMISSION_").to_ascii_lowercase()
}
