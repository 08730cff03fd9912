//! `runstead tool`: listing, showing and calling the tools of a profile's servers and apps.

use anyhow::Result;
use futures::TryStreamExt;
use runstead_client::{Client, v1::*};
use serde_json::{Map, Value, json};

use super::origin::InProfile;
use crate::{
    home::connect,
    input::text_or_stdin,
    output::{BOLD, Exit, Output, brief, harmless, indented, object, print_diagnostic, styled},
    reply::json_field,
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
        in_profile: InProfile,
    },
    /// Show a tool's description and arguments
    Show {
        name: String,
        #[command(flatten)]
        in_profile: InProfile,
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
        in_profile: InProfile,
    },
}

fn schema(tool: &Tool) -> Result<Value> {
    json_field("input_schema_json", &tool.input_schema_json)
}

fn tool_json(tool: &Tool, schema: &Value) -> Map<String, Value> {
    let mut json = object(tool);
    json.shift_remove("input_schema_json");
    json.insert("input_schema".to_owned(), schema.clone());
    json
}

impl Command {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = connect().await?;
        match self {
            Self::List { server, refresh, in_profile: InProfile { profile } } => {
                let request = ListToolsRequest {
                    profile,
                    server: server.unwrap_or_default(),
                    refresh,
                    page_token: String::new(),
                };
                list(&client, &request, output).await?;
                report_server_problems(&client, request).await
            }
            Self::Stats(stats) => stats.run(&client, output).await,
            Self::Show { name, in_profile: InProfile { profile } } => {
                show(&client, profile, &name, output).await
            }
            Self::Call { name, arguments, timeout, in_profile: InProfile { profile } } => {
                let request = CallToolRequest {
                    profile,
                    name,
                    arguments_json: text_or_stdin(arguments)?,
                    timeout_ms: timeout.unwrap_or(0),
                    ..Default::default()
                };
                call(&client, request, output).await
            }
        }
    }
}

async fn list(client: &Client, request: &ListToolsRequest, output: Output) -> Result<()> {
    let tools: Vec<_> = client.list(request.clone()).try_collect().await?;
    let mut rows = Vec::new();
    for tool in &tools {
        rows.push((tool, schema(tool)?));
    }
    Ok(output.list(
        &rows,
        |(tool, schema)| tool_json(tool, schema),
        ["NAME", "DESCRIPTION"],
        |(tool, _)| [tool.name.clone(), brief(&tool.description, 110)],
        "No tools. `runstead catalog list` shows what can be installed.",
    )?)
}

/// Prints why servers' tools are missing or out of date. With `--refresh` that fails the command, and
/// otherwise it is only a warning.
async fn report_server_problems(client: &Client, listing: ListToolsRequest) -> Result<()> {
    let request = ListServersRequest { profile: listing.profile, page_token: String::new() };
    let servers: Vec<_> = client.list(request).try_collect().await?;
    let listed = servers.iter().filter(|server| listing.server.is_empty() || server.name == listing.server);
    let problems: Vec<_> = listed.filter_map(server_problem).collect();
    for problem in &problems {
        print_diagnostic(if listing.refresh { "error" } else { "warning" }, problem);
    }
    if listing.refresh && !problems.is_empty() { Err(Exit(1).into()) } else { Ok(()) }
}

async fn show(client: &Client, profile: String, name: &str, output: Output) -> Result<()> {
    let tools: Vec<_> = client.list(ListToolsRequest { profile, ..Default::default() }).try_collect().await?;
    let tool = tools
        .iter()
        .find(|tool| tool.name == name)
        .ok_or_else(|| runstead_domain::server::tools::unknown(name, &tools))?;
    let schema = schema(tool)?;
    Ok(output.show(tool_json(tool, &schema), || {
        let description = indented(&tool.description, 2);
        let arguments = indented(&format!("{schema:#}"), 2);
        format!("{}\n{description}\n\n{arguments}", styled(BOLD, &tool.name))
    })?)
}

async fn call(client: &Client, request: CallToolRequest, output: Output) -> Result<()> {
    let CallToolResponse { is_error, text, result_json } = client.call(request).await?;
    let json = json!({
        "status": if is_error { "failed" } else { "ok" },
        "is_error": is_error,
        "text": text,
        "result": json_field("result_json", &result_json)?,
    });
    if is_error && !output.json {
        print_diagnostic("error", &text);
    } else {
        output.show(json, || harmless(text.trim_end_matches('\n')).into_owned())?;
    }
    if is_error { Err(Exit(1).into()) } else { Ok(()) }
}

/// Why a server's tools are missing, or may be out of date.
fn server_problem(Server { name, status, discovery_error, .. }: &Server) -> Option<String> {
    match ServerStatus::try_from(*status).ok()? {
        ServerStatus::LoginRequired => Some(runstead_domain::server::login_required(name).message),
        ServerStatus::Enabled if !discovery_error.is_empty() => {
            Some(format!("the tools of {name} could not be listed: {discovery_error}"))
        }
        _ => None,
    }
}
