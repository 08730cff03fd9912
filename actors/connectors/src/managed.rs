//! A client of a service of managed connectors. Such a service holds people's logins to apps, and calls those
//! apps' tools for them. Its HTTP routes are under `/v1/connectors`.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use reqwest::{RequestBuilder, StatusCode};
use runstead_proto::{
    blob::sha256,
    limits::MIB,
    prefix,
    v1::{Connector, ServerConfig},
};
use serde_json::{Map, Value, json};
use tokio::time::Instant;
use url::Url;

use crate::{ConnectorError, Scrubber, web};

const TIMEOUT: Duration = Duration::from_secs(30);
const EXECUTE_TIMEOUT: Duration = Duration::from_secs(60);
const SCHEMAS_TIMEOUT: Duration = Duration::from_secs(10);
const RESPONSE_BYTES: usize = 8 * MIB;
const MAX_PAGES: usize = 20;
const PAGE_SIZE: usize = 50;
/// The most tools that one `execute` can call.
const MAX_CALLS: usize = 25;
/// The service allows each token 180 reads of accounts a minute.
const READ_GAP: Duration = Duration::from_millis(335);
const LONGEST_PAUSE_S: f64 = 300.0;

/// A client of one service, with one token.
pub struct Service {
    client: reqwest::Client,
    root: Url,
    scrubber: Scrubber,
    rate_limit: Arc<RateLimit>,
}

/// Spaces out the reads of accounts that are made with one token, by every profile that has it.
struct RateLimit {
    /// Waiting readers queue on this lock.
    next_read: tokio::sync::Mutex<Instant>,
    /// The service has answered 429, and asked for no requests before this.
    paused_until: Mutex<Instant>,
}

/// What the service says of an account.
#[derive(PartialEq, Debug)]
pub enum Account {
    /// The link at which a person logs in, and the account's id, which is empty if the service gave none.
    Initiated {
        url: String,
        id: String,
    },
    /// The login is not finished. A 404, a 429 or a temporary failure also counts as this.
    Pending,
    Active,
    Failed(String),
    Expired,
}

/// The one limit for all services with this key, which is a hash of the address and the credentials.
fn shared_rate_limit(key: String) -> Arc<RateLimit> {
    static LIMITS: LazyLock<Mutex<HashMap<String, Weak<RateLimit>>>> = LazyLock::new(Mutex::default);
    let mut limits = LIMITS.lock();
    limits.retain(|_, limit| limit.strong_count() > 0);
    if let Some(limit) = limits.get(&key).and_then(Weak::upgrade) {
        return limit;
    }
    let limit =
        Arc::new(RateLimit { next_read: Instant::now().into(), paused_until: Mutex::new(Instant::now()) });
    limits.insert(key, Arc::downgrade(&limit));
    limit
}

fn read_timeout(time_left: Duration) -> Duration {
    time_left.clamp(Duration::from_secs(1), Duration::from_secs(10))
}

impl Service {
    pub(crate) async fn open(config: &ServerConfig, scrubber: Scrubber) -> Result<Self, ConnectorError> {
        let base = config.url.trim_end_matches('/').trim_end_matches("/v1/connectors");
        let root = web::parse_url(&format!("{base}/v1/connectors"))?;
        let client = web::client_builder(&root)
            .default_headers(crate::mcp::headers(config)?)
            .timeout(TIMEOUT)
            .build()
            .map_err(web::unreachable)?;
        let rate_limit = shared_rate_limit(sha256(format!("{root} {:?}", config.headers).as_bytes()));
        let service = Self { client, root, scrubber, rate_limit };
        // Reading a page shows that the address and the token are right.
        service.page(None).await?;
        Ok(service)
    }

    fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.root.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.extend(segments);
        }
        url
    }

    async fn send_once(&self, request: RequestBuilder) -> Result<(StatusCode, Value), ConnectorError> {
        let response = request.send().await.map_err(web::unreachable)?;
        let retry_after = response.headers().get("retry-after").and_then(|value| value.to_str().ok());
        let header_pause_s = retry_after.and_then(|text| text.trim().parse::<f64>().ok());
        let status = response.status();
        let body = web::json_body(response, RESPONSE_BYTES).await?;
        if status == StatusCode::TOO_MANY_REQUESTS {
            let asked_s = header_pause_s.or(body["retryAfterMs"].as_f64().map(|ms| ms / 1000.0));
            let pause_s = asked_s.filter(|seconds| *seconds >= 0.0).unwrap_or(1.0).min(LONGEST_PAUSE_S);
            let mut paused_until = self.rate_limit.paused_until.lock();
            *paused_until = (*paused_until).max(Instant::now() + Duration::from_secs_f64(pause_s));
        }
        Ok((status, body))
    }

    /// Returns the JSON object of a successful answer. With `may_repeat`, the request is sent once more after
    /// a network error or a 5xx.
    async fn send(&self, request: RequestBuilder, may_repeat: bool) -> Result<Value, ConnectorError> {
        let repeat = if may_repeat { request.try_clone() } else { None };
        let mut outcome = self.send_once(request).await;
        let is_transient = match &outcome {
            Ok((status, _)) => status.is_server_error(),
            Err(_) => true,
        };
        if is_transient && let Some(repeat) = repeat {
            outcome = self.send_once(repeat).await;
        }
        let (status, body) = outcome.map_err(|error| self.scrubber.error(error))?;
        if status.is_success() && body.is_object() {
            return Ok(body);
        }
        if status == StatusCode::UNAUTHORIZED {
            return Err(ConnectorError::Refused("the service did not accept its token".to_owned()));
        }
        let places = [&body["error"]["message"], &body["message"], &body["error"]];
        let detail = places.into_iter().find_map(Value::as_str).unwrap_or_default();
        let message = format!("the service answered HTTP {} {detail}", status.as_u16());
        Err(ConnectorError::Refused(self.scrubber.reason(&message)))
    }

    /// One page of the list of connectors.
    async fn page(&self, cursor: Option<&str>) -> Result<Value, ConnectorError> {
        let mut request = self.client.get(self.root.clone()).query(&[("limit", PAGE_SIZE)]);
        if let Some(cursor) = cursor {
            request = request.query(&[("cursor", cursor)]);
        }
        let page = self.send(request, true).await?;
        if !page["items"].is_array() {
            return Err(ConnectorError::Refused(
                "its address is not a service of managed connectors".to_owned(),
            ));
        }
        Ok(page)
    }

    /// An optional string of an answer, with secrets masked. It is empty if it is absent.
    fn masked_text(&self, value: &Value) -> String {
        self.scrubber.reason(value.as_str().unwrap_or_default())
    }

    fn parse_connector(&self, item: &Value) -> Result<Connector, ConnectorError> {
        let Some(name) = item["connector"].as_str() else {
            return Err(ConnectorError::Refused(
                "the service listed a connector that has no name".to_owned(),
            ));
        };
        Ok(Connector {
            name: self.scrubber.reason(name),
            enabled: item["enabled"] == true,
            connected: item["connected"] == true,
            status: self.masked_text(&item["connectionStatus"]),
            status_reason: self.masked_text(&item["statusReason"]),
        })
    }

    pub async fn list(&self) -> Result<Vec<Connector>, ConnectorError> {
        let mut connectors = Vec::new();
        let mut cursor = None;
        for _ in 0..MAX_PAGES {
            let page = self.page(cursor.as_deref()).await?;
            for item in page["items"].as_array().into_iter().flatten().take(PAGE_SIZE) {
                connectors.push(self.parse_connector(item)?);
            }
            cursor = page["nextCursor"].as_str().filter(|next| !next.is_empty()).map(str::to_owned);
            if cursor.is_none() {
                break;
            }
        }
        Ok(connectors)
    }

    fn failed_account(&self, account: &Value) -> Account {
        let reason = self.masked_text(&account["statusReason"]);
        if reason.is_empty() {
            return Account::Failed(format!(
                "the service says that it is {:?}",
                self.masked_text(&account["status"])
            ));
        }
        Account::Failed(reason)
    }

    /// Asks the service for an account with each named connector, and returns them in the same order. The
    /// request is never repeated, since each one makes new accounts.
    pub async fn create_accounts(
        &self,
        names: &[&str],
        reinitiate: bool,
        operation_id: &str,
    ) -> Result<Vec<Account>, ConnectorError> {
        let body = json!({"connectors": names, "reinitiate": reinitiate, "op": operation_id});
        let answer = self.send(self.client.post(self.url(&["connections"])).json(&body), false).await?;
        Ok(names.iter().map(|name| self.created_account(&answer, name)).collect())
    }

    fn created_account(&self, answer: &Value, name: &str) -> Account {
        let mut results = answer["results"].as_array().into_iter().flatten();
        let Some(result) = results.find(|result| result["connector"] == name) else {
            return Account::Failed("the service left it out of its answer".to_owned());
        };
        match result["status"].as_str() {
            Some("initiated") => {
                let Some(url) = result["connectUrl"].as_str() else {
                    return Account::Failed("the service gave no link to log in at".to_owned());
                };
                let id = result["connectionId"].as_str().unwrap_or_default();
                Account::Initiated { url: url.to_owned(), id: id.to_owned() }
            }
            Some("active") => Account::Active,
            _ => self.failed_account(result),
        }
    }

    /// Waits until the service's rate limit allows another read of an account.
    pub async fn wait_for_rate_limit(&self) {
        let mut next_read = self.rate_limit.next_read.lock().await;
        loop {
            let time = (*next_read).max(*self.rate_limit.paused_until.lock());
            if time <= Instant::now() {
                *next_read = Instant::now() + READ_GAP;
                return;
            }
            tokio::time::sleep_until(time).await;
        }
    }

    /// Reads an account's status. `time_left` is how long the connection operation has until its deadline.
    pub async fn account(&self, id: &str, time_left: Duration) -> Account {
        let timeout = read_timeout(time_left);
        match self.send_once(self.client.get(self.url(&["accounts", id])).timeout(timeout)).await {
            Ok((StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _)) => {
                Account::Failed("the service did not accept its token".to_owned())
            }
            Ok((status, body)) if status.is_success() => match body["status"].as_str() {
                Some("pending") => Account::Pending,
                Some("active") => Account::Active,
                Some("expired") => Account::Expired,
                _ => self.failed_account(&body),
            },
            _ => Account::Pending,
        }
    }

    /// The service's three routes for tools, as an MCP server would list them.
    pub(crate) fn tools() -> Value {
        let schema = |key: &str, item: Value| json!({"type": "object", "required": [key], "properties": {key: {"type": "array", "items": item}}});
        let text = json!({"type": "string"});
        let reads = json!({"readOnlyHint": true});
        let query = json!({"type": "object", "required": ["useCase"], "properties": {"useCase": text}});
        let call = json!({
            "type": "object",
            "required": ["connector", "tool"],
            "properties": {"connector": text, "tool": text, "arguments": {"type": "object"}},
        });
        json!([
            {
                "name": "search",
                "description": "Finds the tools of connected apps that suit a purpose.",
                "inputSchema": schema("queries", query),
                "annotations": reads,
            },
            {
                "name": "schemas",
                "description": "Gives the arguments of those tools.",
                "inputSchema": schema("tools", text.clone()),
                "annotations": reads,
            },
            {
                "name": "execute",
                "description": "Calls up to 25 of those tools. The results are in the same order.",
                "inputSchema": schema("tools", call),
            },
        ])
    }

    /// Calls one of those three routes, and returns its answer in the form of an MCP tool's result.
    pub(crate) async fn call(
        &self,
        name: &str,
        arguments: Map<String, Value>,
    ) -> Result<Value, ConnectorError> {
        let request = self.client.post(self.url(&[name])).json(&arguments);
        let count = arguments.get("tools").and_then(Value::as_array).map_or(0, Vec::len);
        let answer = match name {
            "search" => self.send(request, false).await?,
            "schemas" => self.send(request.timeout(SCHEMAS_TIMEOUT), true).await?,
            "execute" if (1..=MAX_CALLS).contains(&count) => return self.execute(request, count).await,
            _ => {
                let message = format!("{} takes 1 to {MAX_CALLS} `tools`", prefix(name, 64));
                return Err(ConnectorError::Refused(message));
            }
        };
        Ok(json!({"structuredContent": answer, "isError": false}))
    }

    /// The result is an error only if all `count` calls failed.
    async fn execute(&self, request: RequestBuilder, count: usize) -> Result<Value, ConnectorError> {
        // The idempotency key lets the service recognise a repeated request, so no tool runs twice.
        let request =
            request.timeout(EXECUTE_TIMEOUT).header("x-idempotency-key", uuid::Uuid::now_v7().to_string());
        let mut answer = self.send(request, true).await?;
        let results = match answer.get_mut("results") {
            Some(Value::Array(results)) if results.len() == count => results,
            _ => {
                let message = "the service's results do not match the calls, which may have run";
                return Err(ConnectorError::Refused(message.to_owned()));
            }
        };
        let mut failed_count = 0;
        for result in results {
            if let Some(Value::Object(error)) = result.get_mut("error") {
                // A login link must not reach the agent. A person gets it through a connection operation.
                error.retain(|key, _| !["connectUrl", "connectionId"].contains(&key.as_str()));
                failed_count += 1;
            }
        }
        Ok(json!({"structuredContent": answer, "isError": failed_count == count}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_times_out_with_the_deadline_but_within_1_to_10_seconds() {
        assert_eq!(
            [0, 4, 300].map(|seconds| read_timeout(Duration::from_secs(seconds)).as_secs()),
            [1, 4, 10]
        );
    }
}
