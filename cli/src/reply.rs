//! Reading the fields that a reply from the gateway must have.

use anyhow::{Context, Result};

/// In protobuf every field that holds a message is optional, including those that the gateway always sets.
pub trait Required<T> {
    /// The field's value, or an error that names the missing field.
    fn required(self, field: &str) -> Result<T>;
}

impl<T> Required<T> for Option<T> {
    fn required(self, field: &str) -> Result<T> {
        self.with_context(|| format!("the gateway's reply has no `{field}`"))
    }
}

/// Parses a field that holds JSON as text. An empty field has no value yet, and gives `null`.
pub fn json_field(field: &str, text: &str) -> Result<serde_json::Value> {
    if text.is_empty() {
        return Ok(serde_json::Value::Null);
    }
    serde_json::from_str(text).with_context(|| format!("`{field}` in the gateway's reply is not JSON"))
}
