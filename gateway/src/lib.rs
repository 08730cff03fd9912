//! The gateway's network side: one port for gRPC and HTTP. It authenticates callers, and passes their calls
//! to the actors. The rules that decide those calls are in `runstead-domain`.

mod access;
mod adapters;
mod budget;
mod callback;
mod dashboard;
mod http;
mod listener;
mod metrics;
mod peers;
#[cfg(test)]
mod reference;
mod routes;
mod services;
mod status;
mod tls;
#[cfg(test)]
mod typescript;

use std::{io, sync::Arc, time::Duration};

pub use peers::Peers;
use runstead_actors::Runtime;
pub use tls::Tls;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

/// The path of the OAuth redirect URI.
pub const CALLBACK_PATH: &str = "/oauth/callback";

pub struct Options {
    pub tls: Option<Tls>,
    /// How long calls in progress may take to finish once a stop is asked for.
    pub shutdown_grace: Duration,
    /// The names by which HTTP clients may reach the gateway, besides `localhost` and its addresses.
    pub host_names: Vec<String>,
    /// For an hour, `/#sign-in=CODE` gives a browser a token.
    pub sign_in_code: String,
    /// The connections to other nodes. It is set if several gateways share the log.
    pub peers: Option<Arc<Peers>>,
}

/// Serves until `stop` resolves, then ends open streams and waits for the other calls.
pub async fn serve(
    runtime: Arc<Runtime>,
    listener: TcpListener,
    options: Options,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let stopping = CancellationToken::new();
    let authenticator = Arc::new(access::Authenticator::new(runtime.clone(), stopping.clone()));
    let (health, health_service) = tonic_health::server::health_reporter();
    let routes = services::routes(runtime.clone()).map_err(io::Error::other)?.add_service(health_service);
    let hosts = adapters::Hosts::new(listener.local_addr()?.ip(), &options.host_names);
    let mut router = adapters::around(
        http::router(routes, runtime.clone(), authenticator.clone()),
        dashboard::router(runtime.clone(), &options.sign_in_code),
        authenticator.clone(),
        hosts,
    );
    if let Some(peers) = &options.peers {
        router = router.merge(peers.router(runtime.clone()));
    }
    let control = async {
        tokio::select! {
            () = stop => {}
            () = authenticator.follow_revocations() => {}
            () = http::report_health(&runtime, &health) => {}
        }
        health.set_service_status("", tonic_health::ServingStatus::NotServing).await;
        runtime.worker.begin_to_stop();
        stopping.cancel();
    };
    tokio::join!(control, listener::accept(listener, router, options, stopping.clone()));
    Ok(())
}
