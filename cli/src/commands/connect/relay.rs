//! Catches a login's redirect to a loopback port of this machine, and passes it to the gateway. That
//! serves clients with a pinned port, and people whose gateway is elsewhere.

use std::{
    collections::HashSet,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use runstead_client::{Client, v1::*};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use url::{Host, Url};

use crate::home::Home;

const REQUEST_BYTES: u64 = 64 * 1024;
const REQUEST_WITHIN: Duration = Duration::from_secs(20);
const BROWSERS: usize = 16;

/// Dropping it closes its ports.
pub struct Relays {
    client: Client,
    /// The gateway's own port is never taken, not even while it restarts.
    tried: HashSet<SocketAddr>,
    listeners: JoinSet<()>,
    /// Browsers hold this while they wait for their page.
    pages: std::sync::Arc<tokio::sync::RwLock<()>>,
}

fn loopback_socket(url: &str) -> Option<SocketAddr> {
    let url = Url::parse(&if url.contains("://") { url.to_owned() } else { format!("http://{url}") }).ok()?;
    let address = match url.host().filter(|_| url.scheme() == "http")? {
        Host::Domain(name) => (name == "localhost").then_some(Ipv4Addr::LOCALHOST.into())?,
        Host::Ipv4(address) => address.into(),
        Host::Ipv6(address) => address.into(),
    };
    Some(SocketAddr::new(address, url.port_or_known_default()?)).filter(|socket| socket.ip().is_loopback())
}

impl Relays {
    pub fn new(client: &Client) -> Self {
        let own = Home::find().ok().and_then(|home| loopback_socket(&home.address()?.url));
        Self {
            client: client.clone(),
            tried: own.into_iter().collect(),
            listeners: JoinSet::new(),
            pages: Default::default(),
        }
    }

    /// Where the port is taken, pasting the address still works.
    pub async fn listen_for(&mut self, connection: &Connection) {
        let links = connection
            .targets
            .iter()
            .filter(|target| target.kind() == TargetKind::Mcp)
            .filter_map(|target| Url::parse(&target.connect_url).ok());
        let sockets = links.filter_map(|link| {
            loopback_socket(&link.query_pairs().find(|(name, _)| name == "redirect_uri")?.1)
        });
        for socket in sockets.filter(|socket| self.tried.insert(*socket)).collect::<Vec<_>>() {
            let Ok(listener) = TcpListener::bind(socket).await else { continue };
            let (client, pages) = (self.client.clone(), self.pages.clone());
            self.listeners.spawn(async move {
                let browsers = futures::stream::unfold(&listener, async |listener| {
                    Some((listener.accept().await.ok()?.0, listener))
                });
                let serve = |browser| tokio::time::timeout(REQUEST_WITHIN, relay(&client, browser, &pages));
                futures::StreamExt::for_each_concurrent(browsers, BROWSERS, |browser| {
                    futures::FutureExt::map(serve(browser), drop)
                })
                .await;
            });
        }
    }

    /// The card can settle before the browser that settled it has its page.
    pub async fn close(self) {
        drop(self.pages.write().await);
    }
}

async fn relay(
    client: &Client,
    mut browser: TcpStream,
    pages: &tokio::sync::RwLock<()>,
) -> std::io::Result<()> {
    let mut lines = BufReader::new((&mut browser).take(REQUEST_BYTES)).lines();
    let redirect_url =
        lines.next_line().await?.unwrap_or_default().split(' ').nth(1).unwrap_or_default().to_owned();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let _waiting = pages.read().await;
    let (code, text) = match client.call(CompleteLoginRequest { redirect_url }).await {
        Ok(done) => (
            "200 OK",
            format!(
                "{} You can close this page.",
                super::servers::after_login(&done.server.unwrap_or_default())
            ),
        ),
        Err(error) => ("400 Bad Request", format!("The login was not taken: {}", error.message)),
    };
    let headers = "content-type: text/plain; charset=utf-8\r\nx-content-type-options: nosniff\r\ncache-control: no-store\r\nconnection: close";
    browser
        .write_all(
            format!("HTTP/1.1 {code}\r\n{headers}\r\ncontent-length: {}\r\n\r\n{text}", text.len())
                .as_bytes(),
        )
        .await
}
