//! A client of a service of managed connectors, under `/v1/connectors`.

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

use crate::{Scrubber, Trouble, web};

const TIMEOUT: Duration = Duration::from_secs(30);
const EXECUTE_TIMEOUT: Duration = Duration::from_secs(60);
const SCHEMAS_TIMEOUT: Duration = Duration::from_secs(10);
const RESPONSE_BYTES: usize = 8 * MIB;
const PAGES: usize = 20;
const PAGE: usize = 50;
const CALLS: usize = 25;
/// A principal has 180 reads of accounts a minute.
const READ_GAP: Duration = Duration::from_millis(335);
const LONGEST_PAUSE_S: f64 = 300.0;

pub struct Service {
    client: reqwest::Client,
    root: Url,
    scrubber: Scrubber,
    pacer: Arc<Pacer>,
}

/// One principal's budget, shared by every profile that has its token.
struct Pacer {
    /// Waiting readers queue on the lock.
    next_read: tokio::sync::Mutex<Instant>,
    paused_until: Mutex<Instant>,
}

/// What the service says of an account.
#[derive(PartialEq, Debug)]
pub enum Account {
    /// Where a person logs in, and the account's id if it has one.
    Initiated {
        url: String,
        id: String,
    },
    /// Also what a 404, a 429 or a passing failure comes to.
    Pending,
    Active,
    Failed(String),
    Expired,
}

fn pacer(principal: String) -> Arc<Pacer> {
    static PACERS: LazyLock<Mutex<HashMap<String, Weak<Pacer>>>> = LazyLock::new(Mutex::default);
    let mut pacers = PACERS.lock();
    pacers.retain(|_, pacer| pacer.strong_count() > 0);
    pacers.get(&principal).and_then(Weak::upgrade).unwrap_or_else(|| {
        let pacer =
            Arc::new(Pacer { next_read: Instant::now().into(), paused_until: Mutex::new(Instant::now()) });
        pacers.insert(principal, Arc::downgrade(&pacer));
        pacer
    })
}

fn read_timeout(time_left: Duration) -> Duration {
    time_left.clamp(Duration::from_secs(1), Duration::from_secs(10))
}

impl Service {
    pub(crate) async fn open(config: &ServerConfig, scrubber: Scrubber) -> Result<Self, Trouble> {
        let base = config.url.trim_end_matches('/').trim_end_matches("/v1/connectors");
        let root = web::parse_url(&format!("{base}/v1/connectors"))?;
        let client = web::client_builder(&root)
            .default_headers(crate::mcp::headers(config)?)
            .timeout(TIMEOUT)
            .build()
            .map_err(web::unreachable)?;
        let service = Self {
            client,
            pacer: pacer(sha256(format!("{root} {:?}", config.headers).as_bytes())),
            root,
            scrubber,
        };
        service.page(None).await.map(|_| service)
    }

    fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.root.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.extend(segments);
        }
        url
    }

    async fn send_once(&self, request: RequestBuilder) -> Result<(StatusCode, Value), Trouble> {
        let response = request.send().await.map_err(web::unreachable)?;
        let asked_s = response
            .headers()
            .get("retry-after")
            .and_then(|value| value.to_str().ok()?.trim().parse::<f64>().ok());
        let (status, body) = (response.status(), web::json_body(response, RESPONSE_BYTES).await?);
        if status == StatusCode::TOO_MANY_REQUESTS {
            let pause_s = asked_s
                .or(body["retryAfterMs"].as_f64().map(|ms| ms / 1000.0))
                .filter(|seconds| *seconds >= 0.0)
                .unwrap_or(1.0);
            let mut paused_until = self.pacer.paused_until.lock();
            *paused_until =
                (*paused_until).max(Instant::now() + Duration::from_secs_f64(pause_s.min(LONGEST_PAUSE_S)));
        }
        Ok((status, body))
    }

    async fn send(&self, request: RequestBuilder, may_repeat: bool) -> Result<Value, Trouble> {
        let again = request.try_clone().filter(|_| may_repeat);
        let mut outcome = self.send_once(request).await;
        if let Some(again) =
            again.filter(|_| outcome.as_ref().map_or(true, |(status, _)| status.is_server_error()))
        {
            outcome = self.send_once(again).await;
        }
        let (status, body) = outcome.map_err(|trouble| self.scrubber.trouble(trouble))?;
        let said = [&body["error"]["message"], &body["message"], &body["error"]]
            .into_iter()
            .find_map(Value::as_str)
            .unwrap_or_default();
        match status {
            _ if status.is_success() && body.is_object() => Ok(body),
            StatusCode::UNAUTHORIZED => {
                Err(Trouble::Refused("the service did not accept its token".to_owned()))
            }
            _ => Err(Trouble::Refused(
                self.scrubber.reason(&format!("the service answered HTTP {} {said}", status.as_u16())),
            )),
        }
    }

    async fn page(&self, cursor: Option<&str>) -> Result<Value, Trouble> {
        let request = self
            .client
            .get(self.root.clone())
            .query(&[("limit", PAGE)])
            .query(&Vec::from_iter(cursor.map(|cursor| ("cursor", cursor))));
        let page = self.send(request, true).await?;
        if page["items"].is_array() {
            Ok(page)
        } else {
            Err(Trouble::Refused("its address is not a service of managed connectors".to_owned()))
        }
    }

    fn words(&self, value: &Value) -> String {
        self.scrubber.reason(value.as_str().unwrap_or_default())
    }

    pub async fn list(&self) -> Result<Vec<Connector>, Trouble> {
        let (mut connectors, mut cursor) = (Vec::new(), None);
        for _ in 0..PAGES {
            let page = self.page(cursor.as_deref()).await?;
            connectors.extend(page["items"].as_array().into_iter().flatten().take(PAGE).map(|item| {
                Connector {
                    name: self.words(&item["connector"]),
                    enabled: item["enabled"] == true,
                    connected: item["connected"] == true,
                    status: self.words(&item["connectionStatus"]),
                    status_reason: self.words(&item["statusReason"]),
                }
            }));
            cursor = page["nextCursor"].as_str().filter(|next| !next.is_empty()).map(str::to_owned);
            if cursor.is_none() {
                break;
            }
        }
        Ok(connectors)
    }

    fn failed(&self, item: &Value) -> Account {
        let reason = Some(self.words(&item["statusReason"])).filter(|reason| !reason.is_empty());
        Account::Failed(
            reason
                .unwrap_or_else(|| format!("the service says that it is {:?}", self.words(&item["status"]))),
        )
    }

    /// An account for each name, in order. It is never sent twice, since each makes new ones.
    pub async fn mint(
        &self,
        names: &[&str],
        reinitiate: bool,
        operation_id: &str,
    ) -> Result<Vec<Account>, Trouble> {
        let body = json!({"connectors": names, "reinitiate": reinitiate, "op": operation_id});
        let minted = self.send(self.client.post(self.url(&["connections"])).json(&body), false).await?;
        let account = |name: &&str| {
            let result = minted["results"]
                .as_array()
                .into_iter()
                .flatten()
                .find(|result| result["connector"] == *name);
            let text =
                |key: &str| result.and_then(|result| result[key].as_str()).unwrap_or_default().to_owned();
            match (result, &*text("status")) {
                (None, _) => Account::Failed("the service left it out of its answer".to_owned()),
                (_, "initiated") => Account::Initiated { url: text("connectUrl"), id: text("connectionId") },
                (_, "active") => Account::Active,
                (Some(result), _) => self.failed(result),
            }
        };
        Ok(names.iter().map(account).collect())
    }

    /// Waits until the principal's budget has room for a read.
    pub async fn turn(&self) {
        let mut next_read = self.pacer.next_read.lock().await;
        loop {
            let time = (*next_read).max(*self.pacer.paused_until.lock());
            if time <= Instant::now() {
                break *next_read = Instant::now() + READ_GAP;
            }
            tokio::time::sleep_until(time).await;
        }
    }

    /// `time_left` is that of the operation.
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
                _ => self.failed(&body),
            },
            _ => Account::Pending,
        }
    }

    /// The service's three routes for tools, as an MCP server would list them.
    pub(crate) fn tools() -> Value {
        let schema = |key: &str, item: Value| json!({"type": "object", "required": [key], "properties": {key: {"type": "array", "items": item}}});
        let (text, reads) = (json!({"type": "string"}), json!({"readOnlyHint": true}));
        let query = json!({"type": "object", "required": ["useCase"], "properties": {"useCase": text}});
        let call = json!({"type": "object", "required": ["connector", "tool"], "properties": {"connector": text, "tool": text, "arguments": {"type": "object"}}});
        json!([
            {"name": "search", "description": "Finds the tools of connected apps that suit a purpose.", "inputSchema": schema("queries", query), "annotations": reads},
            {"name": "schemas", "description": "Gives the arguments of those tools.", "inputSchema": schema("tools", text.clone()), "annotations": reads},
            {"name": "execute", "description": "Calls up to 25 of those tools. The results are in the same order.", "inputSchema": schema("tools", call)},
        ])
    }

    pub(crate) async fn call(&self, name: &str, arguments: Map<String, Value>) -> Result<Value, Trouble> {
        let request = self.client.post(self.url(&[name])).json(&arguments);
        let count = arguments.get("tools").and_then(Value::as_array).map_or(0, Vec::len);
        let mut answer = match name {
            "search" => self.send(request, false).await?,
            "schemas" => self.send(request.timeout(SCHEMAS_TIMEOUT), true).await?,
            "execute" if (1..=CALLS).contains(&count) => {
                self.send(
                    request
                        .timeout(EXECUTE_TIMEOUT)
                        .header("x-idempotency-key", uuid::Uuid::now_v7().to_string()),
                    true,
                )
                .await?
            }
            _ => return Err(Trouble::Refused(format!("{} takes 1 to {CALLS} `tools`", prefix(name, 64)))),
        };
        let mut results =
            answer.get_mut("results").and_then(Value::as_array_mut).filter(|_| name == "execute");
        if results.as_ref().map_or(name == "execute", |results| results.len() != count) {
            return Err(Trouble::Refused(
                "the service's results do not match the calls, which may have run".to_owned(),
            ));
        }
        let mut failed_count = 0;
        for error in results
            .iter_mut()
            .flat_map(|results| results.iter_mut())
            .filter_map(|result| result.get_mut("error")?.as_object_mut())
        {
            // A link is for a person, and reaches one on a card.
            error.retain(|key, _| !["connectUrl", "connectionId"].contains(&key.as_str()));
            failed_count += 1;
        }
        Ok(json!({"structuredContent": answer, "isError": failed_count > 0 && failed_count == count}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invariant_11_a_read_times_out_with_the_deadline_but_within_1_to_10_seconds() {
        assert_eq!(
            [0, 4, 300].map(|seconds| read_timeout(Duration::from_secs(seconds)).as_secs()),
            [1, 4, 10]
        );
    }
}
