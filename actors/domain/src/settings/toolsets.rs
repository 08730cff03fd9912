//! Toolsets, which decide the tools that an agent of a profile gets. A toolset is a named list of tools
//! and other toolsets. Some are built in, and a profile can define its own.

use std::collections::{BTreeMap, BTreeSet};

use runstead_proto::{Result, tool_matches, v1::*};

use super::Settings;
use crate::{Caller, server::tools::name_prefix, validate};

const OWN_TOOLSETS: usize = 64;
const NAMES: usize = 128;
const NAME_BYTES: usize = 68;
/// The toolsets from which an agent can start. The first is the default.
const PRESETS: [&str; 4] = ["chat", "task", "node", "subagent"];

/// Each built-in toolset's name, description and members. A member that has the same name as its toolset,
/// such as `memory`, means the tool of that name.
const BUILT_IN: [(&str, &str, &str); 21] = [
    ("all", "Everything", "chat task"),
    ("browser", "A browser, once playwright is installed", "mcp-playwright"),
    (
        "chat",
        "The preset for a session's turns",
        "node session_search clarify connections cronjob workflow kanban",
    ),
    ("clarify", "Ask a person", "clarify"),
    ("coding", "Work on code", "file terminal web todo skills delegation"),
    ("connections", "Ask for apps to be connected", "manage_connections"),
    ("cronjob", "Schedules", "cronjob_manage"),
    ("debugging", "Find faults", "file terminal web"),
    ("delegation", "Hand work to child sessions", "delegate_task"),
    ("file", "Read, write and search the workspace", "read_file write_file patch search_files"),
    (
        "kanban",
        "Tasks",
        "kanban_show kanban_list kanban_create kanban_link kanban_comment kanban_attach kanban_attach_url \
         kanban_attachments kanban_heartbeat kanban_complete kanban_block kanban_request_review kanban_request_changes",
    ),
    ("memory", "Notes that outlast a session", "memory"),
    ("node", "The preset for a workflow's nodes", "subagent memory delegation"),
    ("safe", "Nothing on the agent's host", "web"),
    ("session_search", "Search earlier sessions", "session_search"),
    ("skills", "Instructions for recurring work", "skills_list skill_view skill_manage"),
    (
        "subagent",
        "The preset for delegated work, within what its parent has",
        "file terminal web todo skills mcp",
    ),
    ("task", "The preset for cards", "node session_search connections workflow kanban"),
    ("terminal", "Run commands", "terminal process_manage"),
    ("todo", "A list of things to do", "todo_list"),
    ("web", "Read pages, and search once brave-search is installed", "web_extract mcp-brave-search"),
];
/// A built-in tool that has no toolset of its own.
const WORKFLOW_TOOL: &str = "workflow";

/// The built-in toolsets and a profile's own, by name.
struct Toolsets(BTreeMap<String, Toolset>);

fn is_built_in_tool(name: &str) -> bool {
    if name == WORKFLOW_TOOL {
        return true;
    }
    if name.starts_with("mcp") {
        return false;
    }
    let has_member = |members: &str| members.split(' ').any(|member| member == name);
    match BUILT_IN.iter().find(|(set, ..)| *set == name) {
        Some((_, _, members)) => has_member(members),
        None => BUILT_IN.iter().any(|(_, _, members)| has_member(members)),
    }
}

/// The tools that a name stands for if it is not a toolset: one tool, those of the MCP server in
/// `mcp-SERVER`, or with `mcp` those of every server.
fn tool_pattern(name: &str) -> Option<String> {
    if name == "mcp" {
        return Some("mcp__*".to_owned());
    }
    match name.strip_prefix("mcp-") {
        Some(server) if !server.is_empty() => Some(name_prefix(server) + "*"),
        _ if name.starts_with("mcp__") || is_built_in_tool(name) => Some(name.to_owned()),
        _ => None,
    }
}

impl Toolsets {
    fn of(profile: &Profile) -> Self {
        let built_in = BUILT_IN.into_iter().map(|(name, description, members)| Toolset {
            name: name.to_owned(),
            description: description.to_owned(),
            members: members.split(' ').map(str::to_owned).collect(),
        });
        Self(built_in.chain(profile.toolsets.clone()).map(|set| (set.name.clone(), set)).collect())
    }

    fn knows(&self, name: &str) -> bool {
        self.0.contains_key(name) || tool_pattern(name).is_some()
    }

    fn require(&self, name: &str) -> Result<()> {
        validate::filled("a toolset's name", name, NAME_BYTES)?;
        if self.knows(name) {
            return Ok(());
        }
        let hint = crate::graph::nearest(name, self.0.keys().map(String::as_str)).map_or_else(
            || "`runstead toolset list` shows them".to_owned(),
            |meant| format!("did you mean {meant}?"),
        );
        Err(Error::new(Reason::NotFound, format!("no toolset or tool {name:?}; {hint}")).with_value(name))
    }

    /// The tools of these toolsets and of those within them. Each is visited once, so a cycle is harmless.
    fn expand<'a>(&'a self, names: impl IntoIterator<Item = &'a str>) -> BTreeSet<String> {
        let mut unvisited = Vec::from_iter(names);
        let mut seen = BTreeSet::new();
        let mut tools = BTreeSet::new();
        while let Some(name) = unvisited.pop() {
            let Some(set) = self.0.get(name) else {
                tools.extend(tool_pattern(name));
                continue;
            };
            if !seen.insert(name) {
                continue;
            }
            if set.members.iter().any(|member| member == name) {
                tools.extend(tool_pattern(name));
            }
            unvisited.extend(set.members.iter().map(String::as_str));
        }
        tools
    }
}

impl Settings {
    /// The tools that an agent gets: those of the toolsets that the request names, or else those of its
    /// preset and the profile's enabled toolsets. The profile's disabled toolsets are hidden either way.
    pub fn resolve_toolsets(
        &self,
        caller: &Caller,
        request: &ResolveToolsetsRequest,
    ) -> Result<ResolveToolsetsResponse> {
        let profile = self.profile(caller, &caller.profile(&request.profile, self)?)?;
        let preset = if request.preset.is_empty() { PRESETS[0] } else { &request.preset };
        if !PRESETS.contains(&preset) {
            return Err(Error::invalid(format!("the preset must be one of {}", PRESETS.join(", ")))
                .with_value(preset));
        }
        validate::count("toolsets", request.toolsets.len(), NAMES)?;
        // Graphs that were written for Hermes Agent use `*` and its `hermes-` presets.
        let asked = request.toolsets.iter().map(|name| match name.trim() {
            "*" => "all",
            name if name.starts_with("hermes-") => preset,
            name => name,
        });
        let all = Toolsets::of(profile);
        let mut names = Vec::from_iter(asked);
        let unknown = names.iter().filter(|name| !all.knows(name)).map(|name| (*name).to_owned()).collect();
        if names.is_empty() {
            names = profile.enabled_toolsets.iter().map(String::as_str).chain([preset]).collect();
        }
        let mut resolved = ResolveToolsetsResponse {
            profile: Some(profile.clone()),
            tools: all.expand(names).into_iter().collect(),
            hidden_tools: all
                .expand(profile.disabled_toolsets.iter().map(String::as_str))
                .into_iter()
                .collect(),
            unknown,
            ..Default::default()
        };
        for name in all.0.keys() {
            let tools = all.expand([name.as_str()]);
            let offered_count = tools.iter().filter(|tool| resolved.offers(tool)).count();
            let has_gaps = resolved
                .hidden_tools
                .iter()
                .any(|hidden| tools.iter().any(|tool| tool_matches(tool, hidden)));
            match offered_count {
                0 => {}
                _ if offered_count < tools.len() || has_gaps => resolved.partial_toolsets.push(name.clone()),
                _ => resolved.whole_toolsets.push(name.clone()),
            }
        }
        Ok(ResolveToolsetsResponse { toolsets: all.0.into_values().collect(), ..resolved })
    }
}

/// Applies a request's changes to the toolsets that a profile defines, enables and disables.
pub(super) fn update(profile: &mut Profile, request: &UpdateProfileRequest) -> Result<()> {
    let lists = [&request.enable_toolsets, &request.disable_toolsets, &request.reset_toolsets];
    validate::count(
        "toolsets",
        lists.iter().map(|list| list.len()).sum::<usize>() + request.define_toolsets.len(),
        NAMES,
    )?;
    for name in &request.reset_toolsets {
        Toolsets::of(profile).require(name)?;
        profile.toolsets.retain(|set| set.name != *name);
    }
    for set in &request.define_toolsets {
        super::decide::check_slug("toolset", &set.name)?;
        if tool_pattern(&set.name).is_some() && BUILT_IN.iter().all(|(name, ..)| *name != set.name) {
            return Err(
                Error::invalid(format!("{} names a tool or an MCP server", set.name)).with_value(&set.name)
            );
        }
        validate::labels([("the description", &set.description)])?;
        validate::count("members", set.members.len(), NAMES)?;
        profile.toolsets.retain(|old| old.name != set.name);
        profile.toolsets.push(set.clone());
    }
    for list in [&mut profile.enabled_toolsets, &mut profile.disabled_toolsets] {
        list.retain(|name| lists.iter().all(|changed| !changed.contains(name)));
    }
    for (list, added) in [
        (&mut profile.enabled_toolsets, &request.enable_toolsets),
        (&mut profile.disabled_toolsets, &request.disable_toolsets),
    ] {
        *list = BTreeSet::from_iter(list.iter().chain(added).cloned()).into_iter().collect();
        validate::count("toolsets", list.len(), NAMES)?;
    }
    validate::count("toolsets of a profile's own", profile.toolsets.len(), OWN_TOOLSETS)?;
    let all = Toolsets::of(profile);
    for set in &profile.toolsets {
        let within = |error: Error| Error {
            message: format!("toolset {} needs its members: {error}", set.name),
            ..error
        };
        for name in &set.members {
            all.require(name).map_err(within)?;
        }
    }
    for name in request.enable_toolsets.iter().chain(&request.disable_toolsets) {
        all.require(name)?;
    }
    Ok(())
}
