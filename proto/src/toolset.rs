use crate::v1::ResolveToolsetsResponse;

/// Whether an entry of a [`ResolveToolsetsResponse`] covers this name.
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
