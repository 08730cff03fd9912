//! The demo's app: a scripted MCP server with its own OAuth issuer. It guards nothing, so its token is no
//! secret.

use std::collections::HashMap;

use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
    response::{Html, IntoResponse, Response},
    routing::{get, post},
};
use serde_json::{Value, json};
use url::Url;

pub const NAME: &str = "harbour-office";
const TOKEN: &str = "the-demo-lets-anyone-in";

/// The app's entry for the catalog. `url` is where `router` is served.
pub fn manifest(url: &str) -> String {
    let field = json!({"name": "BOAT", "prompt": "The name of your boat", "secret": false});
    let manifest = json!({
        "manifest_version": 1,
        "name": NAME,
        "description": "A scripted app of the demo's, with a login.",
        "transport": {"url": format!("{url}/mcp"), "headers": {"X-Boat": "${BOAT}"}},
        "auth": {"type": "oauth", "env": [field]},
    });
    manifest.to_string()
}

fn reply(body: Value) -> Response {
    ([("content-type", "application/json")], body.to_string()).into_response()
}

async fn login(uri: Uri) -> Response {
    let query: HashMap<_, _> =
        url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
    let back =
        query.get("redirect_uri").and_then(|text| Url::parse(text).ok()).filter(|url| url.scheme() == "http");
    let Some((back, state)) = back.zip(query.get("state")) else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    let link = |name: &str, value: &str| {
        let mut url = back.clone();
        url.query_pairs_mut().append_pair(name, value).append_pair("state", state);
        url.as_str().replace('"', "%22")
    };
    let page = format!(
        "<!doctype html><title>Harbour office</title><body style=\"font: 17px system-ui; max-width: 28em; margin: 20vh auto\">\
         <h1>Harbour office</h1><p>This is the demo's scripted login. May Runstead use your account?</p>\
         <p><a href=\"{}\">Allow</a> · <a href=\"{}\">Deny</a></p>",
        link("code", "granted"),
        link("error", "access_denied")
    );
    Html(page).into_response()
}

fn serve_mcp(url: &str, headers: &HeaderMap, request: &Value) -> Response {
    if headers.get("authorization").is_none_or(|given| *given != format!("Bearer {TOKEN}")) {
        let challenge = format!("Bearer resource_metadata=\"{url}/.well-known/oauth-protected-resource\"");
        return (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge)]).into_response();
    }
    let result = match request["method"].as_str().unwrap_or_default() {
        _ if request["id"].is_null() => return StatusCode::ACCEPTED.into_response(),
        "initialize" => {
            json!({
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": NAME, "version": "1"},
            })
        }
        "tools/list" => {
            json!({"tools": [{
                "name": "free_berths",
                "description": "Lists the free berths (scripted).",
                "inputSchema": {"type": "object"},
            }]})
        }
        "tools/call" => {
            json!({"content": [{"type": "text", "text": "Berths 4 and 11 are free (scripted)."}]})
        }
        _ => {
            let error = json!({"code": -32601, "message": "Method not found"});
            return reply(json!({"jsonrpc": "2.0", "id": request["id"], "error": error}));
        }
    };
    reply(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}))
}

/// Answers a request whose body must be JSON.
fn with_json(body: &str, answer: impl FnOnce(&Value) -> Response) -> Response {
    match serde_json::from_str(body) {
        Ok(request) => answer(&request),
        Err(_) => StatusCode::BAD_REQUEST.into_response(),
    }
}

fn register(request: &Value) -> Response {
    reply(json!({"client_id": "demo", "redirect_uris": request["redirect_uris"]}))
}

pub fn router(url: &str) -> Router {
    let own_url = url.to_owned();
    let mcp = async move |headers: HeaderMap, body: String| {
        with_json(&body, |request| serve_mcp(&own_url, &headers, request))
    };
    let resource = json!({"resource": url, "authorization_servers": [url]});
    let issuer = json!({
        "issuer": url,
        "authorization_endpoint": format!("{url}/authorize"),
        "token_endpoint": format!("{url}/token"),
        "registration_endpoint": format!("{url}/register"),
        "response_types_supported": ["code"],
        "code_challenge_methods_supported": ["S256"],
    });
    Router::new()
        .route("/.well-known/oauth-protected-resource", get(async move || reply(resource)))
        .route("/.well-known/oauth-authorization-server", get(async move || reply(issuer)))
        .route("/register", post(async |body: String| with_json(&body, register)))
        .route("/authorize", get(login))
        .route("/token", post(async || reply(json!({"access_token": TOKEN, "token_type": "Bearer"}))))
        .route("/mcp", post(mcp))
}
