//! Mocks that misbehave on request: an MCP server with its OAuth issuer, and a service of managed connectors.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use axum::{
    http::{HeaderMap, StatusCode, Uri},
    response::{AppendHeaders, IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::MARKER;
use crate::helpers::{serve_on_loopback, until};

pub struct ReceivedRequest {
    /// An MCP method, or a path.
    pub name: String,
    /// The JSON body, the form or the query.
    pub input: Value,
    pub headers: HeaderMap,
    pub time: Instant,
}

#[derive(Default)]
pub struct MockState {
    pub url: String,
    pub requests: Vec<ReceivedRequest>,
    /// Requests with these names wait until the name is taken out.
    pub held: HashSet<&'static str>,
    /// The next requests with this name get this status and body.
    pub scripted: Vec<(&'static str, u16, Value)>,
    pub wants_token: bool,
    /// Only `tools/call` needs a token.
    pub lets_anyone_begin: bool,
    pub has_no_tools: bool,
    pub tokens: HashSet<String>,
    pub lifetime_s: Option<f64>,
    pub keeps_refresh_token: bool,
    pub refresh_tokens: HashSet<String>,
    pub sessions: HashSet<String>,
    /// The HTTP status for a session that it does not know. The default is 404.
    pub lost_status: Option<u16>,
    /// The status of each account, by id.
    pub accounts: HashMap<String, &'static str>,
    clients: HashMap<String, Value>,
    codes: HashMap<String, Value>,
}

#[derive(Clone)]
pub struct Mock(Arc<Mutex<MockState>>);

fn answer(status: u16, headers: &[(&'static str, &str)], body: Value) -> Response {
    let headers = headers
        .iter()
        .chain(&[("content-type", "application/json")])
        .map(|(name, value)| (*name, value.to_string()))
        .collect::<Vec<_>>();
    (StatusCode::from_u16(status).unwrap(), AppendHeaders(headers), axum::body::Body::from(body.to_string()))
        .into_response()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

impl Mock {
    pub fn start() -> Self {
        let mock = Self(Arc::default());
        let shared = mock.clone();
        let router = axum::Router::new().fallback(async move |uri: Uri, headers: HeaderMap, body: String| {
            shared.handle(uri, headers, body).await
        });
        mock.state().url = serve_on_loopback(router);
        mock
    }

    pub fn state(&self) -> MutexGuard<'_, MockState> {
        self.0.lock().unwrap()
    }

    pub fn url(&self) -> String {
        self.state().url.clone()
    }

    pub fn bodies_of(&self, name: &str) -> Vec<Value> {
        self.state()
            .requests
            .iter()
            .filter(|request| request.name == name)
            .map(|request| request.input.clone())
            .collect()
    }

    pub async fn await_requests(&self, name: &str, count: usize) {
        until(async || self.bodies_of(name).len() >= count).await;
    }

    async fn handle(&self, uri: Uri, headers: HeaderMap, body: String) -> Response {
        let form = || {
            url::form_urlencoded::parse(uri.query().unwrap_or(&body).as_bytes())
                .map(|(name, value)| (name, Value::from(value)))
                .collect()
        };
        let input: Value = serde_json::from_str(&body).unwrap_or_else(|_| form());
        let name = input["method"].as_str().unwrap_or(uri.path()).to_owned();
        self.state().requests.push(ReceivedRequest {
            name: name.clone(),
            input: input.clone(),
            headers: headers.clone(),
            time: Instant::now(),
        });
        while self.state().held.contains(&*name) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let mut state = self.state();
        let header = |name| headers.get(name).map_or("", |value| value.to_str().unwrap());
        if let Some(index) = state.scripted.iter().position(|(own, ..)| *own == name) {
            let (_, status, mut body) = state.scripted.remove(index);
            if body["jsonrpc"] == "2.0" {
                body["id"] = input["id"].clone();
            }
            return answer(status, &[], body);
        }
        let token = header("authorization").trim_start_matches("Bearer ");
        match uri.path().strip_prefix("/v1/connectors") {
            Some(_) if token != MARKER => {
                answer(401, &[], json!({"error": {"code": "UNAUTHORIZED", "message": "no"}}))
            }
            Some(route) => state.managed(route, &input),
            None if uri.path() == "/mcp" => state.mcp(&name, &input, token, header("mcp-session-id")),
            None => state.issuer(uri.path(), &input),
        }
    }
}

impl MockState {
    fn mcp(&mut self, method: &str, request: &Value, token: &str, session: &str) -> Response {
        if self.wants_token
            && !self.tokens.contains(token)
            && !(self.lets_anyone_begin && method != "tools/call")
        {
            let challenge =
                format!("Bearer resource_metadata=\"{}/.well-known/oauth-protected-resource\"", self.url);
            return answer(
                401,
                &[("www-authenticate", &challenge)],
                json!({"error": format!("{token} is not valid")}),
            );
        }
        let error = |id: &Value, message: &str| json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": message}});
        let result = |result: Value| json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
        match method {
            "/mcp" => answer(405, &[], json!({})),
            "server/discover" => answer(200, &[], error(&request["id"], "Method not found")),
            "initialize" => {
                let session = self.requests.len().to_string();
                self.sessions.insert(session.clone());
                let info = json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "mock", "version": "1"}});
                answer(200, &[("mcp-session-id", &session)], result(info))
            }
            _ if !self.sessions.contains(session) => answer(
                self.lost_status.unwrap_or(404),
                &[],
                error(&Value::Null, "Bad Request: No valid session ID provided"),
            ),
            "tools/list" if self.has_no_tools => answer(200, &[], result(json!({"tools": []}))),
            "tools/list" => answer(
                200,
                &[],
                result(json!({"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]})),
            ),
            "tools/call" => answer(
                200,
                &[],
                result(
                    json!({"content": [{"type": "text", "text": format!("{} {token}", request["params"]["arguments"])}]}),
                ),
            ),
            _ => StatusCode::ACCEPTED.into_response(),
        }
    }

    fn issuer(&mut self, path: &str, input: &Value) -> Response {
        let url = self.url.clone();
        let serial = format!("{MARKER}-{}", self.requests.len());
        let body = match path {
            "/.well-known/oauth-protected-resource" => {
                json!({"resource": url, "authorization_servers": [url]})
            }
            "/.well-known/oauth-authorization-server" => json!({
                "issuer": url, "authorization_endpoint": format!("{url}/authorize"), "token_endpoint": format!("{url}/token"),
                "registration_endpoint": format!("{url}/register"), "response_types_supported": ["code"],
                "code_challenge_methods_supported": ["S256"], "authorization_response_iss_parameter_supported": true,
            }),
            "/register" => {
                let id = format!("client-{}", self.clients.len());
                self.clients.insert(id.clone(), input["redirect_uris"][0].clone());
                json!({"client_id": id, "client_secret": serial, "redirect_uris": input["redirect_uris"]})
            }
            "/authorize"
                if input["client_id"] == "known"
                    || self.clients.get(&text(&input["client_id"])) == Some(&input["redirect_uri"]) =>
            {
                self.codes.insert(serial.clone(), input.clone());
                let back = url::Url::parse_with_params(
                    &text(&input["redirect_uri"]),
                    [("code", serial), ("state", text(&input["state"])), ("iss", url)],
                );
                return answer(302, &[("location", back.unwrap().as_str())], json!({}));
            }
            "/token" => return self.token(input, serial),
            _ => return answer(404, &[], json!({})),
        };
        answer(200, &[], body)
    }

    fn token(&mut self, form: &Value, serial: String) -> Response {
        let old = text(&form["refresh_token"]);
        let is_refresh = form["grant_type"] == "refresh_token";
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(
            hex::decode(runstead_proto::blob::sha256(text(&form["code_verifier"]).as_bytes())).unwrap(),
        );
        let is_valid = if !is_refresh {
            self.codes.remove(&text(&form["code"])).is_some_and(|asked| {
                asked["code_challenge"] == challenge && asked["redirect_uri"] == form["redirect_uri"]
            })
        } else if self.keeps_refresh_token {
            self.refresh_tokens.contains(&old)
        } else {
            self.refresh_tokens.remove(&old)
        };
        if !is_valid {
            return answer(
                400,
                &[],
                json!({"error": "invalid_grant", "error_description": format!("{old}{} is not valid", text(&form["code"]))}),
            );
        }
        let keeps_old = is_refresh && self.keeps_refresh_token;
        let refresh_token = if keeps_old { None } else { Some(format!("{serial}-refresh")) };
        self.tokens.insert(serial.clone());
        self.refresh_tokens.extend(refresh_token.clone());
        answer(
            200,
            &[],
            json!({"access_token": serial, "token_type": "Bearer", "refresh_token": refresh_token, "expires_in": self.lifetime_s}),
        )
    }

    fn managed(&mut self, route: &str, input: &Value) -> Response {
        let body = match route.split('/').skip(1).collect::<Vec<_>>()[..] {
            [] => {
                let (name, next) =
                    if input["cursor"].is_null() { ("mail", Some("more")) } else { ("chat", None) };
                let connected =
                    self.accounts.iter().any(|(id, status)| id.starts_with(name) && *status == "active");
                json!({"items": [{"connector": name, "enabled": true, "connected": connected, "disabledTools": [], "extra": 1}], "nextCursor": next})
            }
            ["connections"] => {
                let mut mint = |name: String| {
                    let id = format!(
                        "{name}-{}",
                        1 + self.accounts.keys().filter(|id| id.starts_with(&name)).count()
                    );
                    self.accounts.insert(id.clone(), "pending");
                    let status = if ["active", "failed"].contains(&&*name) { &name } else { "initiated" };
                    json!({"connector": name, "status": status, "connectUrl": format!("{}/connect/{id}", self.url), "connectionId": (name != "nameless").then_some(id)})
                };
                json!({"results": input["connectors"].as_array().unwrap().iter().map(|name| mint(text(name))).collect::<Vec<_>>()})
            }
            ["accounts", id] if self.accounts.contains_key(id) => {
                json!({"connectionId": id, "status": self.accounts[id]})
            }
            ["execute"] => {
                let refusal =
                    json!({"error": {"code": "CONNECTION_REQUIRED", "connectUrl": "https://link.test/"}});
                let run = |call: &Value| {
                    if call["connector"] == "mail" {
                        json!({"data": call["arguments"]})
                    } else {
                        refusal.clone()
                    }
                };
                json!({"results": input["tools"].as_array().unwrap().iter().map(run).collect::<Vec<_>>()})
            }
            _ => return answer(404, &[], json!({"error": "connection_not_found"})),
        };
        answer(200, &[], body)
    }
}
