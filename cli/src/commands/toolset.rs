//! `runstead toolset`: shows and changes which tools a profile's agents get. A toolset is a named group of
//! tools.

use std::collections::BTreeSet;

use anyhow::Result;
use runstead_client::v1::*;
use serde_json::{Map, Value};

use crate::{
    home::connect,
    output::{Output, harmless, object},
    reply::Required,
};

#[derive(clap::Args)]
#[command(
    after_help = "A name is a toolset, a tool, mcp-SERVER for one server's tools, or mcp for those of all."
)]
pub struct Toolsets {
    /// The profile to act for [default: the token's, or default]
    #[arg(long, global = true, value_name = "NAME", default_value = "", hide_default_value = true)]
    profile: String,
    /// Whose tools to show
    #[arg(long, global = true, default_value = "chat", value_parser = ["chat", "task", "node", "subagent"])]
    preset: String,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the toolsets, and which are on
    List,
    /// List the tools that an agent gets, or those of some toolsets
    Tools { names: Vec<String> },
    /// Give these to all of the profile's agents
    Enable {
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// Hide these from all of the profile's agents, whatever else has them
    Disable {
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// Make a toolset. With a preset's name, it takes that preset's place
    Define {
        name: String,
        /// Tools and other toolsets
        #[arg(value_delimiter = ',')]
        members: Vec<String>,
        #[arg(long, default_value = "", hide_default_value = true)]
        description: String,
    },
    /// Undo enable, disable and define
    Reset {
        #[arg(required = true)]
        names: Vec<String>,
    },
}

fn status(resolved: &ResolveToolsetsResponse, name: &String) -> &'static str {
    if resolved.profile.iter().any(|profile| profile.disabled_toolsets.contains(name)) {
        "disabled"
    } else if resolved.whole_toolsets.contains(name) {
        "on"
    } else if resolved.partial_toolsets.contains(name) {
        "partly"
    } else {
        "off"
    }
}

impl Toolsets {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = connect().await?;
        let resolve = |toolsets| {
            client.call(ResolveToolsetsRequest {
                profile: self.profile.clone(),
                preset: self.preset.clone(),
                toolsets,
            })
        };
        let mut update = UpdateProfileRequest::default();
        match self.command.unwrap_or(Command::List) {
            Command::List => return list(&resolve(Vec::new()).await?, output),
            Command::Tools { names } => return tools(&resolve(names).await?, output),
            Command::Enable { names } => update.enable_toolsets = names,
            Command::Disable { names } => update.disable_toolsets = names,
            Command::Reset { names } => update.reset_toolsets = names,
            Command::Define { name, members, description } => {
                update.define_toolsets = vec![Toolset { name, description, members }]
            }
        }
        let before = resolve(Vec::new()).await?;
        update.name.clone_from(&before.profile.as_ref().required("profile")?.name);
        client.call(update).await?;
        let after = resolve(Vec::new()).await?;
        let mut lines = Vec::new();
        for (verb, names) in [("gains", gained(&before, &after)), ("loses", gained(&after, &before))] {
            if !names.is_empty() {
                lines.push(format!(
                    "From its next turn, a {} agent {verb} {}.",
                    self.preset,
                    names.join(", ")
                ));
            }
        }
        if lines.is_empty() {
            lines.push(format!("Saved. A {} agent has the same tools as before.", self.preset));
        }
        let profile = after.profile.required("profile")?;
        Ok(output.show(object(&profile), || harmless(&lines.join("\n")).into_owned())?)
    }
}

/// The tools that `to` offers and `from` does not.
fn gained(from: &ResolveToolsetsResponse, to: &ResolveToolsetsResponse) -> Vec<String> {
    let names: BTreeSet<_> =
        [&from.tools, &to.tools, &from.hidden_tools, &to.hidden_tools].into_iter().flatten().collect();
    names.into_iter().filter(|name| to.offers(name) && !from.offers(name)).cloned().collect()
}

fn list(resolved: &ResolveToolsetsResponse, output: Output) -> Result<()> {
    let mut sets = resolved.toolsets.clone();
    let named = resolved
        .profile
        .iter()
        .flat_map(|profile| profile.enabled_toolsets.iter().chain(&profile.disabled_toolsets));
    // A profile can also enable or disable single tools. Each of those gets a row too.
    let singles: Vec<_> = named.filter(|name| sets.iter().all(|set| set.name != **name)).cloned().collect();
    sets.extend(singles.iter().map(|name| Toolset { name: name.clone(), ..Toolset::default() }));
    let status = |name: &String| match status(resolved, name) {
        "off" if singles.contains(name) => "on",
        status => status,
    };
    let json = |set: &Toolset| {
        let start = [("id", set.name.as_str()), ("status", status(&set.name))]
            .map(|(key, value)| (key.to_owned(), value.into()));
        start.into_iter().chain(object(set)).collect()
    };
    let cells = |set: &Toolset| {
        [set.name.clone(), status(&set.name).to_owned(), set.description.clone(), set.members.join(" ")]
    };
    Ok(output.list(&sets, json, ["NAME", "STATUS", "DESCRIPTION", "MEMBERS"], cells, "")?)
}

fn tools(resolved: &ResolveToolsetsResponse, output: Output) -> Result<()> {
    if let Some(name) = resolved.unknown.first() {
        return Err(Error::not_found("toolset", name).into());
    }
    let names: BTreeSet<_> = resolved.tools.iter().chain(&resolved.hidden_tools).collect();
    let is_selected =
        |name: &&String| resolved.tools.iter().any(|entry| runstead_proto::tool_matches(entry, name));
    let rows: Vec<_> = names
        .into_iter()
        .filter(is_selected)
        .map(|name| [name.as_str(), if resolved.offers(name) { "on" } else { "disabled" }])
        .collect();
    let json = |[name, status]: &[&str; 2]| {
        Map::from_iter([("id".to_owned(), Value::from(*name)), ("status".to_owned(), Value::from(*status))])
    };
    Ok(output.list(&rows, json, ["TOOL", "STATUS"], |row| row.map(str::to_owned), "No tools.")?)
}
