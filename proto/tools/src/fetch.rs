//! Fetching what an agent names, without letting it reach what only this host can.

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

const REDIRECTS: usize = 5;
const TIMEOUT: Duration = Duration::from_secs(120);

fn ranges(text: &str) -> Vec<IpNet> {
    text.split(' ').filter_map(|range| range.parse().ok()).collect()
}

/// IANA's special-purpose ranges, multicast, and the one public address that a cloud uses for its host.
static SPECIAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    ranges(
        "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
         192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
         ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20",
    )
});

fn is_allowed(address: IpAddr, allowed_ranges: &[IpNet]) -> bool {
    let address = match address.to_canonical() {
        // NAT64 passes it on to the IPv4 address in its last four bytes.
        IpAddr::V6(own) if own.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(own.to_bits() as u32).into()
        }
        other => other,
    };
    let holds = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&address));
    holds(allowed_ranges) || !holds(&SPECIAL)
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new(Reason::ServerFailed, format!("it could not be fetched: {cause}"))
}

fn broken(error: reqwest::Error) -> Error {
    let error = error.without_url();
    failed(
        std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source())
            .last()
            .unwrap_or(&error),
    )
}

/// The request goes to the very addresses that were checked, and so through no proxy.
async fn request(url: &Url, allowed_ranges: &[IpNet]) -> Result<reqwest::Response> {
    let sockets: Vec<SocketAddr> = match url.host().filter(|_| ["http", "https"].contains(&url.scheme())) {
        None => {
            return Err(Error::invalid("`url`, and any address that it redirects to, must be http or https"));
        }
        Some(Host::Ipv4(address)) => vec![(address, 0).into()],
        Some(Host::Ipv6(address)) => vec![(address, 0).into()],
        Some(Host::Domain(name)) => tokio::net::lookup_host((name, 0)).await.map_err(failed)?.collect(),
    };
    let (host, allowed) = (
        url.host_str().unwrap_or_default(),
        Vec::from_iter(sockets.into_iter().filter(|socket| is_allowed(socket.ip(), allowed_ranges))),
    );
    if allowed.is_empty() {
        return Err(Error::denied(format!(
            "{host} is not a public address; a person can allow it with --allow-address"
        )));
    }
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
    drop(tokio_rustls::rustls::crypto::ring::default_provider().install_default());
    let client = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .resolve_to_addrs(host, &allowed);
    client
        .user_agent(concat!("runstead/", env!("CARGO_PKG_VERSION")))
        .build()
        .map_err(broken)?
        .get(url.clone())
        .send()
        .await
        .map_err(broken)
}

pub struct Fetched {
    pub url: Url,
    pub media_type: Option<String>,
    pub charset: Option<String>,
    pub data: Vec<u8>,
}

pub async fn fetch(url: &str, limit_bytes: usize, allowed_ranges: &[IpNet]) -> Result<Fetched> {
    let fetching = async {
        let mut url =
            Url::parse(url).map_err(|cause| Error::invalid(format!("`url` is not a URL: {cause}")))?;
        for _ in 0..=REDIRECTS {
            let mut response = request(&url, allowed_ranges).await?;
            let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
            if let Some(location) = header("location").filter(|_| response.status().is_redirection()) {
                url = url.join(location).map_err(failed)?;
                continue;
            }
            if !response.status().is_success() {
                return Err(failed(format_args!("the server answered {}", response.status())));
            }
            let charset = header("content-type").and_then(|kind| {
                Some(kind.split_once("charset=")?.1.split(';').next()?.trim_matches('"').to_owned())
            });
            let (media_type, mut data) = (
                header("content-type").and_then(|kind| kind.split(';').next()).map(str::to_owned),
                Vec::new(),
            );
            while let Some(chunk) = response.chunk().await.map_err(broken)? {
                data.extend(chunk);
                if data.len() > limit_bytes {
                    return Err(Error::new(
                        Reason::TooLarge,
                        format!("it is over the limit of {limit_bytes} bytes"),
                    ));
                }
            }
            return Ok(Fetched { url, media_type, charset, data });
        }
        Err(failed(format_args!("it redirects more than {REDIRECTS} times")))
    };
    tokio::time::timeout(TIMEOUT, fetching).await.unwrap_or_else(|_| Err(failed("it took over two minutes")))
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
        assert_eq!(
            [
                passing(public, ""),
                passing(special, ""),
                passing(special, "10.0.0.0/8 ::1/128"),
                SPECIAL.len()
            ],
            [9, 0, 3, 22]
        );
    }
}
