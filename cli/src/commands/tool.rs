//! The tools of what is connected.

use anyhow::Result;
use futures::TryStreamExt;
use runstead_client::v1::*;
use serde_json::{Map, Value, json};

use super::origin::InProfile;
use crate::{
    home::connect,
    input::text_or_stdin,
    output::{BOLD, Exit, Output, brief, complain, harmless, indented, object, styled},
    when,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the tools that can be called
    List {
        /// Only this server's
        #[arg(long, value_name = "NAME")]
        server: Option<String>,
        /// Ask the servers first, starting them if need be
        #[arg(long)]
        refresh: bool,
        #[command(flatten)]
        whose: InProfile,
    },
    /// Show a tool's description and arguments
    Show {
        name: String,
        #[command(flatten)]
        whose: InProfile,
    },
    /// Count each tool's calls, successes and failures, from the log
    Stats(super::tool_stats::Stats),
    /// Call a tool. It exits with 1 if the tool says that it failed
    Call {
        /// As `runstead tool list` has it
        name: String,
        /// A JSON object, or - for standard input
        #[arg(value_name = "JSON", default_value = "{}")]
        arguments: String,
        /// Give up sooner than the server's own timeout, such as 30s
        #[arg(long, value_name = "DURATION", value_parser = when::parse_duration_ms)]
        timeout: Option<u32>,
        #[command(flatten)]
        whose: InProfile,
    },
}

fn parsed(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

fn tool_json(tool: &Tool) -> Map<String, Value> {
    let mut json = object(tool);
    json.shift_remove("input_schema_json");
    json.insert("input_schema".to_owned(), parsed(&tool.input_schema_json));
    json
}

impl Command {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = connect().await?;
        match self {
            Self::List { server, refresh, whose: InProfile { profile } } => {
                let request = ListToolsRequest {
                    profile: profile.clone(),
                    server: server.unwrap_or_default(),
                    refresh,
                    page_token: String::new(),
                };
                let tools: Vec<_> = client.list(request.clone()).try_collect().await?;
                let cells = |tool: &Tool| [tool.name.clone(), brief(&tool.description, 110)];
                output.list(
                    &tools,
                    tool_json,
                    ["NAME", "DESCRIPTION"],
                    cells,
                    "No tools. `runstead catalog list` shows what can be installed.",
                )?;
                let servers: Vec<_> = client
                    .list(ListServersRequest { profile, page_token: String::new() })
                    .try_collect()
                    .await?;
                let meant = servers
                    .iter()
                    .filter(|server| request.server.is_empty() || server.name == request.server);
                let troubles: Vec<_> = meant.filter_map(trouble).collect();
                troubles
                    .iter()
                    .for_each(|trouble| complain(if refresh { "error" } else { "warning" }, trouble));
                if refresh && !troubles.is_empty() { Err(Exit(1).into()) } else { Ok(()) }
            }
            Self::Stats(stats) => stats.run(&client, output).await,
            Self::Show { name, whose: InProfile { profile } } => {
                let tools: Vec<_> =
                    client.list(ListToolsRequest { profile, ..Default::default() }).try_collect().await?;
                let tool = tools
                    .iter()
                    .find(|tool| tool.name == name)
                    .ok_or_else(|| runstead_domain::server::tools::unknown(&name, &tools))?;
                let schema = format!("{:#}", parsed(&tool.input_schema_json));
                Ok(output.show(tool_json(tool), || {
                    format!(
                        "{}\n{}\n\n{}",
                        styled(BOLD, &tool.name),
                        indented(&tool.description, 2),
                        indented(&schema, 2)
                    )
                })?)
            }
            Self::Call { name, arguments, timeout, whose: InProfile { profile } } => {
                let request = CallToolRequest {
                    profile,
                    name,
                    arguments_json: text_or_stdin(arguments)?,
                    timeout_ms: timeout.unwrap_or(0),
                    ..Default::default()
                };
                let CallToolResponse { is_error, text, result_json } = client.call(request).await?;
                let json = json!({"status": if is_error { "failed" } else { "ok" }, "is_error": is_error, "text": text, "result": parsed(&result_json)});
                if is_error && !output.json {
                    complain("error", &text);
                } else {
                    output.show(json, || harmless(text.trim_end_matches('\n')).into_owned())?;
                }
                if is_error { Err(Exit(1).into()) } else { Ok(()) }
            }
        }
    }
}

/// Why a server's tools are missing, or may be out of date.
fn trouble(Server { name, status, discovery_error, .. }: &Server) -> Option<String> {
    match ServerStatus::try_from(*status).ok()? {
        ServerStatus::LoginRequired => Some(runstead_domain::server::login_required(name).message),
        ServerStatus::Enabled if !discovery_error.is_empty() => {
            Some(format!("the tools of {name} could not be listed: {discovery_error}"))
        }
        _ => None,
    }
}
