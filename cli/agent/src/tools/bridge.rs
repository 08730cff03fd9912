//! Three tools that stand for all those of MCP servers.

use std::collections::BTreeSet;

use runstead_client::{
    Result,
    v1::{self, Error, ToolCall},
};
use runstead_tools::kit::Object;
use rust_stemmers::{Algorithm, Stemmer};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Tool;
use crate::{agent::Agent, calls::Call, instructions::gist};

pub const CALL: &str = "tool_call";
const BATCH: usize = 10;
const USUAL_LIMIT: usize = 5;
const MOST_LIMIT: usize = 25;
/// BM25's usual constants.
const SATURATION: f64 = 1.2;
const LENGTH_WEIGHT: f64 = 0.75;

fn schema(tool: &v1::Tool) -> Value {
    serde_json::from_str(&tool.input_schema_json).unwrap_or_default()
}

/// Stemmed, with `listIssues` as two words.
fn words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in text.chars() {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    let (stemmer, lower) = (Stemmer::create(Algorithm::English), spaced.to_lowercase());
    lower
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(|word| stemmer.stem(word).into_owned())
        .collect()
}

/// Positions by BM25, best first. A hit has the rarest word of the query that any has.
fn rank(documents: &[Vec<String>], query: &str) -> Vec<usize> {
    let (count, mean_length) = (
        documents.len() as f64,
        documents.iter().map(Vec::len).sum::<usize>() as f64 / documents.len() as f64,
    );
    let counted = BTreeSet::from_iter(words(query))
        .into_iter()
        .map(|word| (documents.iter().filter(|own| own.contains(&word)).count(), word));
    let known: Vec<_> = counted.filter(|(holders, _)| *holders > 0).collect();
    let fewest = known.iter().map(|(holders, _)| *holders).min();
    let score = |own: &Vec<String>| {
        let weight = |(holders, word): &(usize, String)| {
            let (holders, times) =
                (*holders as f64, own.iter().filter(|other| *other == word).count() as f64);
            let length = 1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * own.len() as f64 / mean_length;
            ((count - holders + 0.5) / (holders + 0.5)).ln_1p() * times * (SATURATION + 1.0)
                / (times + SATURATION * length)
        };
        known
            .iter()
            .any(|(holders, word)| Some(*holders) == fewest && own.contains(word))
            .then(|| known.iter().map(weight).sum::<f64>())
    };
    let mut hits: Vec<_> =
        documents.iter().enumerate().filter_map(|(position, own)| Some((score(own)?, position))).collect();
    hits.sort_by(|one, other| other.0.total_cmp(&one.0));
    hits.into_iter().map(|(_, position)| position).collect()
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
        let (tools, queries) =
            (agent.offer.deferred().await?, Vec::from_iter(self.queries.into_iter().chain(self.query)));
        if !(1..=BATCH).contains(&queries.len()) {
            return Err(Error::invalid(format!("`queries` takes 1 to {BATCH} texts")));
        }
        let document = |tool: &v1::Tool| {
            let parameters: Vec<_> = schema(tool)["properties"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(name, _)| name.clone())
                .collect();
            words(&format!(
                "{0} {0} {1} {2} {3}",
                tool.own_name,
                tool.server,
                tool.description,
                parameters.join(" ")
            ))
        };
        let (documents, mut result) =
            (Vec::from_iter(tools.iter().map(document)), json!({"results": {}, "tools": {}}));
        for query in queries {
            let is_exact = |tool: &&v1::Tool| [&tool.name, &tool.own_name].contains(&&query);
            let ranked = rank(&documents, &query)
                .into_iter()
                .map(|position| &tools[position])
                .filter(|tool| !is_exact(tool));
            let hits: Vec<_> = tools
                .iter()
                .filter(is_exact)
                .chain(ranked)
                .take(self.limit.unwrap_or(USUAL_LIMIT).clamp(1, MOST_LIMIT))
                .collect();
            for tool in &hits {
                result["tools"][&tool.name] =
                    json!({"description": gist(&tool.description), "required": schema(tool)["required"]});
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

/// Gives the whole description and schema of such tools.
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
        let (tools, names) =
            (agent.offer.deferred().await?, Vec::from_iter(self.names.into_iter().chain(self.name)));
        let found = tools.iter().filter(|tool| names.contains(&tool.name));
        let found: Object = found
            .map(|tool| {
                (tool.name.clone(), json!({"description": tool.description, "parameters": schema(tool)}))
            })
            .collect();
        Ok(
            json!({"not_found": Vec::from_iter(names.iter().filter(|name| !found.contains_key(*name))), "tools": found}),
        )
    }
}

/// Calls such tools, one after another.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Calls {
    /// Up to ten.
    calls: Vec<Inner>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Inner {
    name: String,
    #[serde(default)]
    arguments: Object,
}

impl Tool for Calls {
    const NAME: &'static str = CALL;

    /// A batch that [`split`] could take apart never comes here.
    async fn run(self, _: &Agent<'_>, _: &mut Call) -> Result<Value> {
        Err(Error::invalid(format!("`calls` takes 1 to {BATCH} calls, and not {}", self.calls.len())))
    }
}

/// The calls in the arguments of a `tool_call`, which may also be one bare call.
fn inner_calls(arguments: &Object) -> Vec<Value> {
    let unquoted = |value: &Value| {
        value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| value.clone())
    };
    let mut calls = match arguments.get("calls").filter(|_| arguments.len() == 1).map(unquoted) {
        Some(Value::Array(calls)) => calls,
        only => vec![only.unwrap_or_else(|| arguments.clone().into())],
    };
    calls
        .iter_mut()
        .filter_map(|call| call.get_mut("arguments"))
        .for_each(|own| *own = if own.is_null() { json!({}) } else { unquoted(own) });
    calls
}

pub fn split(call: ToolCall) -> Vec<ToolCall> {
    let inner = serde_json::from_str(&call.arguments)
        .ok()
        .filter(|_| call.name == CALL)
        .map(|arguments| inner_calls(&arguments));
    match inner.filter(|inner| (2..=BATCH).contains(&inner.len())) {
        Some(inner) => inner
            .iter()
            .map(|one| ToolCall { arguments: json!({"calls": [one]}).to_string(), ..call.clone() })
            .collect(),
        None => vec![call],
    }
}

/// The real name and arguments of a call.
pub fn unwrap(name: &str, arguments: Object) -> Result<(String, Object)> {
    if name != CALL {
        return Ok((name.to_owned(), arguments));
    }
    match <[Value; 1]>::try_from(inner_calls(&arguments)) {
        Ok([only]) => runstead_tools::kit::parse(only).map(|Inner { name, arguments }| (name, arguments)),
        Err(calls) => Ok((name.to_owned(), Object::from_iter([("calls".to_owned(), calls.into())]))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_stems_its_words_and_needs_the_rarest_that_is_known() {
        let documents =
            ["listIssues in a project", "create_issue: creates an issue", "create a page", "delete a page"]
                .map(words);
        assert_eq!(rank(&documents, "creating issues")[0], 1);
        assert_eq!(rank(&documents, "please delete a page"), [3]);
        assert!(rank(&documents, "weather").is_empty() && rank(&[], "page").is_empty());
    }
}
