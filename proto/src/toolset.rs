//! Deciding whether a resolved list of toolsets offers a tool to an agent.

use crate::v1::ResolveToolsetsResponse;

/// Whether an entry of a [`ResolveToolsetsResponse`] covers this name. An entry is a whole name, or a
/// prefix followed by `*`.
#[doc(hidden)]
pub fn tool_matches(entry: &str, name: &str) -> bool {
    entry.strip_suffix('*').map_or(entry == name, |start| name.starts_with(start))
}

impl ResolveToolsetsResponse {
    pub fn offers(&self, tool_name: &str) -> bool {
        let covers = |entries: &[String]| entries.iter().any(|entry| tool_matches(entry, tool_name));
        covers(&self.tools) && !covers(&self.hidden_tools)
    }
}
