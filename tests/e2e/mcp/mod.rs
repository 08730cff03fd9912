//! The MCP server, spoken to in bare JSON-RPC.

mod cockpit;
mod tasks;
mod tools;

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Stdio},
};

use serde_json::{Value, json};

use crate::{gateway::Gateway, helpers::kill_child, http::answer};

pub enum Agent {
    Stdio(Child, BufReader<ChildStdout>),
    Http(Box<reqwest::RequestBuilder>),
}

impl Gateway {
    pub async fn agent(&self, token: &str, flags: &[&str]) -> Agent {
        let mut command = self.command(&[&["mcp"], flags].concat());
        let mut child = command
            .env("RUNSTEAD_TOKEN", token)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut agent = Agent::Stdio(child, output);
        agent.ask("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}})).await;
        agent
    }

    pub fn http_agent(&self, token: &str, query: &str) -> Agent {
        let request =
            self.posting(token, &format!("/mcp{query}"), "").header("content-type", "application/json");
        Agent::Http(Box::new(request.header("accept", "application/json, text/event-stream")))
    }

    async fn operator(&self) -> Agent {
        self.agent(&self.owner_token(), &["--tier", "operate"]).await
    }
}

impl Agent {
    async fn ask(&mut self, method: &str, params: Value) -> Value {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let mut response = match self {
            Self::Http(template) => answer(template.try_clone().unwrap().body(request.to_string())).await.1,
            Self::Stdio(child, output) => {
                writeln!(child.stdin.as_ref().unwrap(), "{request}").unwrap();
                serde_json::from_str(&output.lines().next().unwrap().unwrap()).unwrap()
            }
        };
        assert!(response["result"].is_object(), "{response}");
        response["result"].take()
    }

    pub async fn tools(&mut self) -> Vec<Value> {
        self.ask("tools/list", json!({})).await["tools"].as_array().unwrap().clone()
    }

    pub async fn try_call(&mut self, name: &str, arguments: Value) -> Value {
        let result = self.ask("tools/call", json!({"name": name, "arguments": arguments})).await;
        let answer: Value = serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap();
        assert!(
            result["isError"] == (answer["ok"] == false)
                && (answer["ok"] == true || answer["next_action"].is_string()),
            "{result}"
        );
        answer
    }

    async fn call(&mut self, name: &str, arguments: Value) -> Value {
        let answer = self.try_call(name, arguments).await;
        assert_eq!(answer["ok"], true, "{name}: {answer}");
        answer
    }

    async fn is_refused(&mut self, name: &str, arguments: Value, saying: &str) {
        let answer = self.try_call(name, arguments).await;
        assert!(answer["error"].as_str().is_some_and(|error| error.contains(saying)), "{name}: {answer}");
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if let Self::Stdio(child, _) = self {
            kill_child(child);
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
