//! Building HTTP clients, and reading their answers and errors, for every module of this crate.

use std::{error::Error, time::Duration};

use reqwest::{ClientBuilder, Response, redirect::Policy};
use url::{Host, Url};

use crate::ConnectorError;

const REDIRECTS: usize = 5;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// Installs the cryptography provider for TLS. This must be done before any HTTP client is built.
pub(crate) fn install_crypto_provider() {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
    let provider = tokio_rustls::rustls::crypto::ring::default_provider();
    // This fails only if a provider is installed already.
    provider.install_default().ok();
}

/// A client for requests to this address. It follows no redirect to another origin, which would be given the
/// credentials.
pub fn client_builder(url: &Url) -> ClientBuilder {
    install_crypto_provider();
    let origin = url.origin();
    let policy = Policy::custom(move |next| {
        if next.url().origin() == origin && next.previous().len() <= REDIRECTS {
            next.follow()
        } else {
            next.stop()
        }
    });
    let builder = reqwest::Client::builder()
        .redirect(policy)
        .connect_timeout(CONNECT_TIMEOUT)
        .user_agent(concat!("runstead/", env!("CARGO_PKG_VERSION")));
    if is_loopback(url) { builder.no_proxy() } else { builder }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

pub(crate) fn parse_url(text: &str) -> Result<Url, ConnectorError> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or_else(|| ConnectorError::Broken("its address is not an http or https URL".to_owned()))
}

/// The innermost cause, which says more than the layers around it, and has no URL.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let mut innermost = error;
    while let Some(source) = innermost.source() {
        innermost = source;
    }
    innermost.to_string()
}

pub(crate) fn unreachable(error: reqwest::Error) -> ConnectorError {
    ConnectorError::Broken(format!("it cannot be reached: {}", root_cause(&error.without_url())))
}

/// Reads a response's body as JSON. Any other body gives null, because an error's body is often HTML or empty
/// and the caller must still report its status. Callers refuse a null where they need a value.
pub(crate) async fn json_body(
    mut response: Response,
    limit_bytes: usize,
) -> Result<serde_json::Value, ConnectorError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        body.extend(chunk);
        if body.len() > limit_bytes {
            return Err(ConnectorError::Refused(format!(
                "its answer is over the limit of {limit_bytes} bytes"
            )));
        }
    }
    Ok(serde_json::from_slice(&body).unwrap_or(serde_json::Value::Null))
}
