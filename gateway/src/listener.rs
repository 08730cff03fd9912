//! Accepts TCP connections, serves HTTP/1 and HTTP/2 on them, and closes them when the gateway stops.

use std::{
    convert::Infallible,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use axum::{Router, http::Request};
use futures::FutureExt;
use hyper::body::Incoming;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
};
use runstead_proto::limits::HTTP2_FRAME_BYTES;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::{
    Options, Tls,
    budget::{Account, Budget},
};

const CONNECTIONS: usize = 16_384;
/// File descriptors that are kept for the store, the search index and MCP servers. If the process's limit is
/// low, half of the limit is kept.
const RESERVED_DESCRIPTORS: usize = 1024;
const WARN_EVERY: Duration = Duration::from_secs(60);
const CALLS_PER_CONNECTION: u32 = 16_384;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that makes no call at all is closed, so that silent peers cannot fill every slot.
const FIRST_CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// The interval and timeout of HTTP/2 pings. They find clients that vanished, and so free their
/// subscriptions.
const KEEPALIVE: Duration = Duration::from_secs(30);
const PAUSE_AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(100);

fn connection_limit() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    let descriptors = limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
    CONNECTIONS.min(descriptors - RESERVED_DESCRIPTORS.min(descriptors / 2))
}

/// Serves connections until `stopping` is cancelled, and then gives them the grace period to finish.
pub async fn accept(listener: TcpListener, router: Router, options: Options, stopping: CancellationToken) {
    let mut connections = JoinSet::new();
    let limit = connection_limit();
    let budget = Budget::default();
    let mut warned_at = None::<Instant>;
    loop {
        tokio::select! {
            biased;
            () = stopping.cancelled() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) if connections.len() < limit => {
                    connections.spawn(shake_hands(socket, options.tls.clone(), router.clone(), budget.account(), stopping.clone()));
                }
                // Dropping the socket closes it, which a client takes as a reason to try again.
                Ok(_) if warned_at.is_some_and(|time| time.elapsed() < WARN_EVERY) => {}
                Ok(_) => {
                    warned_at = Some(Instant::now());
                    tracing::warn!(limit, "connections are being refused; a higher limit on open files allows more");
                }
                Err(cause) => {
                    tracing::warn!(%cause, "a connection could not be accepted");
                    tokio::time::sleep(PAUSE_AFTER_ACCEPT_ERROR).await;
                }
            },
        }
    }
    drop(listener);
    if timeout(options.shutdown_grace, async { while connections.join_next().await.is_some() {} })
        .await
        .is_err()
    {
        tracing::warn!(count = connections.len(), "closing connections that outlasted the grace period");
    }
    connections.shutdown().await;
}

async fn shake_hands(
    socket: TcpStream,
    tls: Option<Tls>,
    router: Router,
    account: Account,
    stopping: CancellationToken,
) {
    // `TCP_NODELAY` only lowers latency, so the connection is served even if it cannot be set.
    socket.set_nodelay(true).ok();
    let Some(Tls { acceptor, .. }) = tls else {
        return serve_connection(socket, router, account, stopping).await;
    };
    match timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket)).await {
        Ok(Ok(secured)) => serve_connection(secured, router, account, stopping).await,
        Ok(Err(cause)) => tracing::debug!(%cause, "a TLS handshake failed"),
        Err(_) => tracing::debug!("a TLS handshake timed out"),
    }
}

async fn serve_connection(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    account: Account,
    stopping: CancellationToken,
) {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new());
    let mut http2 = builder.http2();
    http2.timer(TokioTimer::new()).keep_alive_interval(KEEPALIVE).keep_alive_timeout(KEEPALIVE);
    http2
        .max_frame_size(HTTP2_FRAME_BYTES)
        .max_concurrent_streams(CALLS_PER_CONNECTION)
        .max_pending_accept_reset_streams(CALLS_PER_CONNECTION as usize);
    let has_called = Arc::new(AtomicBool::new(false));
    let evicted = account.evicted.clone();
    let calls = has_called.clone();
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        calls.store(true, Ordering::Relaxed);
        account.clone().serve(router.clone(), request).map(Ok::<_, Infallible>)
    });
    let mut connection = pin!(builder.serve_connection(TokioIo::new(socket), service));
    let silence = async {
        tokio::time::sleep(FIRST_CALL_TIMEOUT).await;
        if has_called.load(Ordering::Relaxed) {
            std::future::pending::<()>().await;
        }
    };
    let outcome = tokio::select! {
        outcome = connection.as_mut() => outcome,
        () = silence => Ok(()),
        () = evicted.cancelled() => Ok(()),
        () = stopping.cancelled() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(cause) = outcome {
        tracing::debug!(%cause, "a connection failed");
    }
}
