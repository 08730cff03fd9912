//! The OAuth redirect page. A browser arrives here after a person has logged in to an MCP server or an app.

use std::sync::Arc;

use axum::{
    extract::State,
    http::{StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use runstead_actors::Runtime;
use runstead_domain::Caller;
use runstead_proto::{
    Result,
    v1::{Reason, Server},
};

const STYLE: &str = ":root{color-scheme:light dark}body{font:1.1rem/1.5 system-ui,sans-serif;max-width:34rem;margin:20vh auto;padding:0 1.5rem}";

fn escaped(text: &str) -> String {
    text.chars()
        .map(|c| if "<>&\"'".contains(c) { format!("&#{};", u32::from(c)) } else { c.to_string() })
        .collect()
}

/// The page's status, title and text.
fn describe(outcome: Result<Server>) -> (StatusCode, String, String) {
    match outcome {
        Ok(server) if server.attempt.is_some() => (
            StatusCode::OK,
            "You are logged in".to_owned(),
            format!("Runstead is connecting {}. You can close this page.", server.name),
        ),
        Ok(server) => {
            (StatusCode::OK, format!("{} is connected", server.name), "You can close this page.".to_owned())
        }
        Err(error) if error.is_failure() => {
            // The page needs no token, so the cause goes only to the gateway's own output.
            tracing::warn!(%error, "a login could not be completed");
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "Runstead cannot take this now".to_owned(),
                "Reload this page in a moment.".to_owned(),
            )
        }
        Err(error) if error.reason() == Reason::ServerFailed => {
            (StatusCode::BAD_GATEWAY, "The login failed".to_owned(), error.message)
        }
        Err(error) => (StatusCode::BAD_REQUEST, "Nothing was changed".to_owned(), error.message),
    }
}

pub async fn page(State(runtime): State<Arc<Runtime>>, uri: Uri) -> Response {
    let outcome = runtime.connection.call_back(&Caller::system(), uri.query().unwrap_or_default()).await;
    let (code, title, text) = describe(outcome);
    let title = escaped(&title);
    let text = escaped(&text);
    // The page's URL holds the OAuth authorization code, so it must not be cached or sent as a referrer.
    let headers = [
        (header::CONTENT_TYPE, "text/html; charset=utf-8"),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
        (
            header::CONTENT_SECURITY_POLICY,
            "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
        ),
    ];
    let head = format!(
        "<meta name=viewport content=\"width=device-width\"><title>{title}</title><style>{STYLE}</style>"
    );
    (code, headers, format!("<!doctype html><html lang=en>{head}<h1>{title}</h1><p>{text}</p></html>\n"))
        .into_response()
}
