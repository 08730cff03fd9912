//! Token secrets.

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
