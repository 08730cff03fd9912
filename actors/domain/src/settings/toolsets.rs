//! Toolsets: which tools an agent of a profile gets.

use std::collections::{BTreeMap, BTreeSet};

use runstead_proto::{Result, tool_matches, v1::*};

use super::Settings;
use crate::{Caller, server::tools::name_prefix, validate};

const OWN_TOOLSETS: usize = 64;
const NAMES: usize = 128;
const NAME_BYTES: usize = 68;
const PRESETS: [&str; 4] = ["chat", "task", "node", "subagent"];

/// Name, description and members. A member that has its toolset's name is a tool.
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
/// It is in no toolset of its own.
const WORKFLOW_TOOL: &str = "workflow";

struct Toolsets(BTreeMap<String, Toolset>);

fn is_built_in_tool(name: &str) -> bool {
    let is_tool = |(set, _, members): &(&str, &str, &str)| {
        members.split(' ').any(|member| member == name)
            && (*set == name || BUILT_IN.iter().all(|(set, ..)| *set != name))
    };
    name == WORKFLOW_TOOL || (!name.starts_with("mcp") && BUILT_IN.iter().any(is_tool))
}

/// The entry for a name that is no toolset.
fn tool_pattern(name: &str) -> Option<String> {
    match name.strip_prefix("mcp-") {
        _ if name == "mcp" => Some("mcp__*".to_owned()),
        Some(server) if !server.is_empty() => Some(name_prefix(server) + "*"),
        _ => (name.starts_with("mcp__") || is_built_in_tool(name)).then(|| name.to_owned()),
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

    /// Repeats and cycles are passed over.
    fn expand<'a>(&'a self, names: impl IntoIterator<Item = &'a str>) -> BTreeSet<String> {
        let (mut unvisited, mut seen, mut tools) = (Vec::from_iter(names), BTreeSet::new(), BTreeSet::new());
        while let Some(name) = unvisited.pop() {
            match self.0.get(name) {
                None => tools.extend(tool_pattern(name)),
                Some(set) if seen.insert(name) => {
                    tools.extend(
                        set.members
                            .iter()
                            .filter(|member| *member == name)
                            .filter_map(|own| tool_pattern(own)),
                    );
                    unvisited.extend(set.members.iter().map(String::as_str));
                }
                Some(_) => {}
            }
        }
        tools
    }
}

impl Settings {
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
        // As graphs written for Hermes Agent have them.
        let asked = request.toolsets.iter().map(|name| match name.trim() {
            "*" => "all",
            name if name.starts_with("hermes-") => preset,
            name => name,
        });
        let (all, mut names) = (Toolsets::of(profile), Vec::from_iter(asked));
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
    for (list, added) in
        [(&mut profile.enabled_toolsets, lists[0]), (&mut profile.disabled_toolsets, lists[1])]
    {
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
        set.members.iter().try_for_each(|name| all.require(name)).map_err(within)?;
    }
    lists[..2].iter().copied().flatten().try_for_each(|name| all.require(name))
}
