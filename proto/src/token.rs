//! The form of an access token's secret, and the hash by which the gateway knows it.

use crate::v1::{Holder, Tier, Token};

/// Makes a leaked secret easy for a scanner to recognise.
const PREFIX: &str = "rst_";

/// The secret made of these random bytes.
pub fn secret(random: [u8; 32]) -> String {
    format!("{PREFIX}{}", hex::encode(random))
}

/// What the log stores in place of a secret.
pub fn secret_sha256(secret: &str) -> String {
    crate::blob::sha256(secret.as_bytes())
}

impl Token {
    /// The token with which the dashboard signs in.
    #[doc(hidden)]
    pub fn for_browser(secret: &str) -> Self {
        let secret_sha256 = secret_sha256(secret);
        Self {
            name: format!("browser-{}", &secret_sha256[..6]),
            holder: Holder::Person.into(),
            tier: Tier::Operate.into(),
            secret_sha256,
            ..Self::default()
        }
    }
}
