//! Catches the redirect of an OAuth login on a loopback port of this machine, and passes it to the gateway.
//! That is needed when an OAuth client is registered with a fixed port, or the gateway is on another machine.

use std::{
    collections::HashSet,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use runstead_client::{Client, v1::*};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::RwLock,
    task::JoinSet,
};
use url::{Host, Url};

use super::servers::{after_login, complete_login};
use crate::home::Home;

const REQUEST_BYTES: u64 = 64 * 1024;
const REQUEST_WITHIN: Duration = Duration::from_secs(20);
/// How many connections from browsers a listener serves at once.
const BROWSERS: usize = 16;
const HEADERS: &str = "content-type: text/plain; charset=utf-8\r\n\
    x-content-type-options: nosniff\r\n\
    cache-control: no-store\r\n\
    connection: close";

/// The listeners for the redirects of logins. Dropping this closes their ports.
pub struct Relays {
    client: Client,
    /// The sockets not to bind again. It starts with the gateway's own, which must stay free even while
    /// the gateway restarts.
    tried: HashSet<SocketAddr>,
    listeners: JoinSet<()>,
    /// Each request holds a read lock until its page is sent, so that `close` can wait for them all.
    pages: Arc<RwLock<()>>,
}

fn loopback_socket(url: &str) -> Option<SocketAddr> {
    let url = Url::parse(&if url.contains("://") { url.to_owned() } else { format!("http://{url}") }).ok()?;
    if url.scheme() != "http" {
        return None;
    }
    let address = match url.host()? {
        Host::Domain("localhost") => Ipv4Addr::LOCALHOST.into(),
        Host::Domain(_) => return None,
        Host::Ipv4(address) => address.into(),
        Host::Ipv6(address) => address.into(),
    };
    Some(SocketAddr::new(address, url.port_or_known_default()?)).filter(|socket| socket.ip().is_loopback())
}

/// The loopback socket to which a target's login will redirect the browser, if it redirects to one.
fn redirect_socket(target: &Target) -> Option<SocketAddr> {
    if target.kind() != TargetKind::Mcp {
        return None;
    }
    let link = Url::parse(&target.connect_url).ok()?;
    let (_, redirect_uri) = link.query_pairs().find(|(name, _)| name == "redirect_uri")?;
    loopback_socket(&redirect_uri)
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

    /// Listens for the operation's logins. Where a port is taken, `runstead connect paste` still works.
    pub async fn listen_for(&mut self, connection: &Connection) {
        for socket in connection.targets.iter().filter_map(redirect_socket) {
            let is_new = self.tried.insert(socket);
            if is_new && let Ok(listener) = TcpListener::bind(socket).await {
                self.listeners.spawn(serve(listener, self.client.clone(), self.pages.clone()));
            }
        }
    }

    /// Waits until every browser has been sent its page, since the operation can settle before that.
    pub async fn close(self) {
        let _no_request_is_open = self.pages.write().await;
    }
}

async fn serve(listener: TcpListener, client: Client, pages: Arc<RwLock<()>>) {
    let browsers = futures::stream::unfold(&listener, async |listener| {
        let (browser, _) = listener.accept().await.ok()?;
        Some((browser, listener))
    });
    let answer = |browser| async {
        // A browser that goes away or stalls affects nothing else.
        tokio::time::timeout(REQUEST_WITHIN, relay(&client, browser, &pages)).await.ok();
    };
    browsers.for_each_concurrent(BROWSERS, answer).await;
}

/// Passes the address in one HTTP request to the gateway, and answers with a page of plain text.
async fn relay(client: &Client, mut browser: TcpStream, pages: &RwLock<()>) -> std::io::Result<()> {
    let mut lines = BufReader::new((&mut browser).take(REQUEST_BYTES)).lines();
    let Some(request_line) = lines.next_line().await? else { return Ok(()) };
    // The line is like `GET /callback?code=... HTTP/1.1`. The gateway refuses an empty address.
    let redirect_url = request_line.split(' ').nth(1).unwrap_or("").to_owned();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let _waiting = pages.read().await;
    let (code, text) = match complete_login(client, redirect_url).await {
        Ok(server) => ("200 OK", format!("{} You can close this page.", after_login(&server))),
        Err(error) => ("400 Bad Request", format!("The login was not taken: {error}")),
    };
    let response = format!("HTTP/1.1 {code}\r\n{HEADERS}\r\ncontent-length: {}\r\n\r\n{text}", text.len());
    browser.write_all(response.as_bytes()).await
}
