//! The "bridge": the tools `tool_search`, `tool_describe` and `tool_call`, through which the model finds and
//! calls the tools of MCP servers. There can be too many of those to define each in every request.

use std::collections::BTreeSet;

use runstead_client::{
    Result,
    v1::{self, Error, ToolCall},
};
use runstead_tools::kit::Object;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Tool,
    ranking::{rank, words},
};
use crate::{agent::Agent, calls::Call, instructions::summary_line};

pub const CALL: &str = "tool_call";
const MAX_BATCH: usize = 10;
const DEFAULT_LIMIT: usize = 5;
const MAX_LIMIT: usize = 25;

/// The tool's argument schema, or null if the server's is not JSON. The server checks the arguments in any
/// case.
pub fn schema(tool: &v1::Tool) -> Value {
    serde_json::from_str(&tool.input_schema_json).unwrap_or(Value::Null)
}

/// The words by which a tool is found. Its name counts twice.
fn search_words(tool: &v1::Tool) -> Vec<String> {
    let mut text = format!("{0} {0} {1} {2}", tool.own_name, tool.server, tool.description);
    if let Some(parameters) = schema(tool)["properties"].as_object() {
        for name in parameters.keys() {
            text += &format!(" {name}");
        }
    }
    words(&text)
}

/// Finds the tools of connected servers, also of those that were connected in this turn.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// A few words each, such as "create issue".
    #[serde(default)]
    queries: Vec<String>,
    #[schemars(skip)]
    query: Option<String>,
    /// For each query. Default 5.
    limit: Option<usize>,
}

impl Tool for Search {
    const NAME: &'static str = "tool_search";

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, agent: &Agent<'_>, _: &mut Call) -> Result<Value> {
        let tools = agent.offered.mcp_tools().await?;
        let queries = Vec::from_iter(self.queries.into_iter().chain(self.query));
        if !(1..=MAX_BATCH).contains(&queries.len()) {
            return Err(Error::invalid(format!("`queries` takes 1 to {MAX_BATCH} texts")));
        }
        let documents: Vec<_> = tools.iter().map(search_words).collect();
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_LIMIT);
        let mut result = json!({"results": {}, "tools": {}});
        for query in queries {
            // A tool whose name is the query comes first.
            let is_exact = |tool: &&v1::Tool| tool.name == query || tool.own_name == query;
            let mut hits: Vec<_> = tools.iter().filter(is_exact).collect();
            let ranked = rank(&documents, &query).into_iter().map(|position| &tools[position]);
            hits.extend(ranked.filter(|tool| !is_exact(tool)));
            hits.truncate(limit);
            for tool in &hits {
                let description = summary_line(&tool.description);
                result["tools"][&tool.name] =
                    json!({"description": description, "required": schema(tool)["required"]});
            }
            if hits.is_empty() {
                result["available_sources"] =
                    json!(BTreeSet::from_iter(tools.iter().map(|tool| &tool.server)));
            }
            result["results"][&query] = hits.iter().map(|tool| tool.name.as_str()).collect();
        }
        Ok(result)
    }
}

/// Returns the full description and schema of connected servers' tools.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Describe {
    #[serde(default)]
    names: Vec<String>,
    #[schemars(skip)]
    name: Option<String>,
}

impl Tool for Describe {
    const NAME: &'static str = "tool_describe";

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, agent: &Agent<'_>, _: &mut Call) -> Result<Value> {
        let names = Vec::from_iter(self.names.into_iter().chain(self.name));
        let mut found = Object::new();
        for tool in agent.offered.mcp_tools().await? {
            if names.contains(&tool.name) {
                let described = json!({"description": tool.description, "parameters": schema(&tool)});
                found.insert(tool.name, described);
            }
        }
        let not_found: Vec<_> = names.iter().filter(|name| !found.contains_key(*name)).collect();
        Ok(json!({"not_found": not_found, "tools": found}))
    }
}

/// Calls connected servers' tools, one after another.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Calls {
    /// Up to ten.
    calls: Vec<InnerCall>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct InnerCall {
    name: String,
    #[serde(default)]
    arguments: Object,
}

impl Tool for Calls {
    const NAME: &'static str = CALL;

    /// Only a batch of a wrong size comes here. Any other is taken apart by [`split`] and [`inner_call`].
    async fn run(self, _: &Agent<'_>, _: &mut Call) -> Result<Value> {
        Err(Error::invalid(format!("`calls` takes 1 to {MAX_BATCH} calls, and not {}", self.calls.len())))
    }
}

/// Models sometimes give JSON as a string that holds it.
fn unquoted(value: &Value) -> Value {
    let parsed = value.as_str().and_then(|text| serde_json::from_str(text).ok());
    parsed.unwrap_or_else(|| value.clone())
}

/// The calls in the arguments of a `tool_call`. The arguments may also be one bare call.
fn inner_calls(arguments: &Object) -> Vec<Value> {
    let given = match arguments.get("calls") {
        Some(calls) if arguments.len() == 1 => unquoted(calls),
        _ => arguments.clone().into(),
    };
    let mut calls = match given {
        Value::Array(calls) => calls,
        only => vec![only],
    };
    for call in &mut calls {
        if let Some(arguments) = call.get_mut("arguments") {
            *arguments = if arguments.is_null() { json!({}) } else { unquoted(arguments) };
        }
    }
    calls
}

/// Makes one `tool_call` of each call in a batch. Any other call stays as it is.
pub fn split(call: ToolCall) -> Vec<ToolCall> {
    if call.name != CALL {
        return vec![call];
    }
    let Ok(arguments) = serde_json::from_str(&call.arguments) else { return vec![call] };
    let batch = inner_calls(&arguments);
    if !(2..=MAX_BATCH).contains(&batch.len()) {
        return vec![call];
    }
    let alone = |inner: &Value| ToolCall { arguments: json!({"calls": [inner]}).to_string(), ..call.clone() };
    batch.iter().map(alone).collect()
}

/// For a `tool_call` with one call in it, the name and arguments of that call. Otherwise those given.
pub fn inner_call(name: &str, arguments: Object) -> Result<(String, Object)> {
    if name != CALL {
        return Ok((name.to_owned(), arguments));
    }
    match <[Value; 1]>::try_from(inner_calls(&arguments)) {
        Ok([only]) => runstead_tools::kit::parse(only).map(|InnerCall { name, arguments }| (name, arguments)),
        Err(calls) => Ok((name.to_owned(), Object::from_iter([("calls".to_owned(), calls.into())]))),
    }
}
