//! Downloading a URL that an agent names. Addresses that are not public, such as loopback, private
//! networks and cloud metadata services, are refused, at the first request and after every redirect.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::LazyLock,
    time::Duration,
};

use ipnet::IpNet;
use runstead_client::{
    Result,
    v1::{Error, Reason},
};
use url::{Host, Url};

const MAX_REDIRECTS: usize = 5;
const TIMEOUT: Duration = Duration::from_secs(120);

fn ranges(text: &str) -> Vec<IpNet> {
    text.split(' ').filter_map(|range| range.parse().ok()).collect()
}

/// IANA's special-purpose ranges, multicast, and 168.63.129.16, at which Azure's machines reach their
/// platform.
static NON_PUBLIC_RANGES: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    ranges(
        "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
         192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
         ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20",
    )
});

fn is_allowed(address: IpAddr, allowed_ranges: &[IpNet]) -> bool {
    let address = match address.to_canonical() {
        // NAT64 passes it on to the IPv4 address in its last four bytes.
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        other => other,
    };
    let is_in = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&address));
    is_in(allowed_ranges) || !is_in(&NON_PUBLIC_RANGES)
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new(Reason::ServerFailed, format!("it could not be fetched: {cause}"))
}

/// Reports the innermost cause, since reqwest's own message says only that the request failed.
fn request_failed(error: reqwest::Error) -> Error {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    failed(causes.last().unwrap_or(&error))
}

/// The addresses of the URL's host that may be reached. It fails if there are none.
async fn allowed_addresses(url: &Url, allowed_ranges: &[IpNet]) -> Result<Vec<SocketAddr>> {
    let ("http" | "https", Some(host)) = (url.scheme(), url.host()) else {
        return Err(Error::invalid("`url`, and any address that it redirects to, must be http or https"));
    };
    let mut addresses: Vec<SocketAddr> = match host {
        Host::Ipv4(address) => vec![(address, 0).into()],
        Host::Ipv6(address) => vec![(address, 0).into()],
        Host::Domain(name) => tokio::net::lookup_host((name, 0)).await.map_err(failed)?.collect(),
    };
    addresses.retain(|address| is_allowed(address.ip(), allowed_ranges));
    if addresses.is_empty() {
        return Err(Error::denied(format!(
            "{host} is not a public address; a person can allow it with --allow-address"
        )));
    }
    Ok(addresses)
}

/// Makes one request. It goes to the very addresses that were checked, so it uses no proxy, resolves
/// the name no second time, and follows no redirect.
async fn request(url: &Url, allowed_ranges: &[IpNet]) -> Result<reqwest::Response> {
    let addresses = allowed_addresses(url, allowed_ranges).await?;
    let host = url.host_str().ok_or_else(|| failed("it has no host"))?;
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
    let tls_provider = tokio_rustls::rustls::crypto::ring::default_provider();
    // This fails only when a provider is already installed.
    tls_provider.install_default().ok();
    let client = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .resolve_to_addrs(host, &addresses)
        .user_agent(concat!("runstead/", env!("CARGO_PKG_VERSION")))
        .build()
        .map_err(request_failed)?;
    client.get(url.clone()).send().await.map_err(request_failed)
}

pub struct Fetched {
    /// The address after any redirects.
    pub url: Url,
    pub media_type: Option<String>,
    pub charset: Option<String>,
    pub data: Vec<u8>,
}

/// Downloads at most `limit_bytes`, from a public address or one in `allowed_ranges`.
pub async fn fetch(url: &str, limit_bytes: usize, allowed_ranges: &[IpNet]) -> Result<Fetched> {
    let url = Url::parse(url).map_err(|cause| Error::invalid(format!("`url` is not a URL: {cause}")))?;
    let fetching = follow_redirects(url, limit_bytes, allowed_ranges);
    tokio::time::timeout(TIMEOUT, fetching).await.map_err(|_| failed("it took over two minutes"))?
}

async fn follow_redirects(mut url: Url, limit_bytes: usize, allowed_ranges: &[IpNet]) -> Result<Fetched> {
    for _ in 0..=MAX_REDIRECTS {
        let response = request(&url, allowed_ranges).await?;
        let status = response.status();
        if status.is_redirection()
            && let Some(location) = header(&response, "location")
        {
            url = url.join(location).map_err(failed)?;
            continue;
        }
        if !status.is_success() {
            return Err(failed(format_args!("the server answered {status}")));
        }
        let content_type = header(&response, "content-type");
        let media_type = content_type.and_then(|text| text.split(';').next()).map(str::to_owned);
        let charset = content_type.and_then(charset_of);
        let data = read_body(response, limit_bytes).await?;
        return Ok(Fetched { url, media_type, charset, data });
    }
    Err(failed(format_args!("it redirects more than {MAX_REDIRECTS} times")))
}

fn header<'a>(response: &'a reqwest::Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn charset_of(content_type: &str) -> Option<String> {
    let (_, rest) = content_type.split_once("charset=")?;
    Some(rest.split(';').next()?.trim_matches('"').to_owned())
}

async fn read_body(mut response: reqwest::Response, limit_bytes: usize) -> Result<Vec<u8>> {
    let mut data = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(request_failed)? {
        data.extend(chunk);
        if data.len() > limit_bytes {
            return Err(Error::new(Reason::TooLarge, format!("it is over the limit of {limit_bytes} bytes")));
        }
    }
    Ok(data)
}

#[cfg(test)]
#[allow(clippy::unwrap_used)]
mod tests {
    use super::*;

    #[test]
    fn only_public_addresses_and_allowed_ranges_pass() {
        let passing = |addresses: &str, allowed: &str| {
            addresses
                .split_whitespace()
                .filter(|address| is_allowed(address.parse().unwrap(), &ranges(allowed)))
                .count()
        };
        let public = "1.1.1.1 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808";
        let special = "0.0.0.0 10.1.2.3 100.100.100.200 127.9.9.9 168.63.129.16 169.254.169.254 172.31.255.255 192.0.0.192 192.168.1.1 198.19.0.1 \
            224.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2001::1 2002:7f00:1:: fd00:ec2::254 fe80::1 fec0::1 ff02::1";
        assert_eq!(passing(public, ""), 9);
        assert_eq!(passing(special, ""), 0);
        assert_eq!(passing(special, "10.0.0.0/8 ::1/128"), 3);
        assert_eq!(NON_PUBLIC_RANGES.len(), 22, "a range did not parse");
    }
}
