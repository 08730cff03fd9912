//! What all HTTP clients here have in common.

use std::{error::Error, time::Duration};

use reqwest::{ClientBuilder, Response, redirect::Policy};
use url::{Host, Url};

use crate::Trouble;

const REDIRECTS: usize = 5;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// For requests to this address. It follows no redirect to another origin, which would get the credentials.
pub fn client_builder(url: &Url) -> ClientBuilder {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
    drop(tokio_rustls::rustls::crypto::ring::default_provider().install_default());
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

pub(crate) fn parse_url(text: &str) -> Result<Url, Trouble> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or_else(|| Trouble::Broken("its address is not an http or https URL".to_owned()))
}

/// The innermost cause, which says more than the layers around it, and has no URL.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}

pub(crate) fn unreachable(error: reqwest::Error) -> Trouble {
    Trouble::Broken(format!("it cannot be reached: {}", root_cause(&error.without_url())))
}

/// Null if the body is not JSON.
pub(crate) async fn json_body(
    mut response: Response,
    limit_bytes: usize,
) -> Result<serde_json::Value, Trouble> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        body.extend(chunk);
        if body.len() > limit_bytes {
            return Err(Trouble::Refused(format!("its answer is over the limit of {limit_bytes} bytes")));
        }
    }
    Ok(serde_json::from_slice(&body).unwrap_or_default())
}
