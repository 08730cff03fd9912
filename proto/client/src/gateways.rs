//! The connections to the gateways that a client was given. It uses one until that fails, and then
//! fails over to the next.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use runstead_proto::{
    Result,
    limits::HTTP2_FRAME_BYTES,
    v1::{Error, Reason},
};
use tonic::{
    Status,
    body::Body,
    codegen::http,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};
use tower::{ServiceExt, util::BoxCloneSyncService};

use crate::status::root_cause;

const TIMEOUT: Duration = Duration::from_secs(15);
/// Replaces `TIMEOUT` when there is another gateway to fail over to. It bounds connecting, the interval
/// between keepalive pings, and the wait for a ping's answer.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(3);

pub type Transport = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;

/// A transport to each gateway, and which of them is in use.
pub struct Gateways {
    transports: Vec<Transport>,
    /// Rises by one at each failover. Modulo the count of transports, it is the index of the one in use.
    current_number: AtomicUsize,
}

fn endpoint(address: &str, ca_pem: Option<&[u8]>, timeout: Duration) -> Result<Endpoint> {
    let url = if address.contains("://") { address.to_owned() } else { format!("http://{address}") };
    let bad_address = |cause| Error::invalid(format!("{address:?} cannot be used: {}", root_cause(&cause)));
    let endpoint = Endpoint::from_shared(url.clone())
        .map_err(bad_address)?
        .max_frame_size(HTTP2_FRAME_BYTES)
        .connect_timeout(timeout)
        .http2_keep_alive_interval(timeout)
        .keep_alive_timeout(timeout);
    if !url.starts_with("https://") {
        return Ok(endpoint);
    }
    let tls = match ca_pem {
        Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    endpoint.tls_config(tls).map_err(bad_address)
}

fn transport(channel: Channel) -> Transport {
    Transport::new(channel.map_err(|cause| Status::from_error(cause.into())))
}

impl Gateways {
    pub fn only(transport: Transport) -> Self {
        Self { transports: vec![transport], current_number: AtomicUsize::new(0) }
    }

    /// Connects to the first address of a comma-separated list that answers. The others are connected
    /// when they are first used.
    pub async fn connect(list: &str, ca_pem: Option<&[u8]>) -> Result<Self> {
        let addresses: Vec<_> = list.trim_end_matches([',', ' ']).split(',').map(str::trim).collect();
        let timeout = if addresses.len() > 1 { FAILOVER_TIMEOUT } else { TIMEOUT };
        let endpoints =
            addresses.iter().map(|address| endpoint(address, ca_pem, timeout)).collect::<Result<Vec<_>>>()?;
        let mut causes = Vec::new();
        for (index, endpoint) in endpoints.iter().enumerate() {
            match endpoint.connect().await {
                Ok(channel) => return Ok(Self::starting_at(index, &channel, &endpoints)),
                Err(cause) => causes.push(format!("{}: {}", addresses[index], root_cause(&cause))),
            }
        }
        Err(Error::new(Reason::Unavailable, format!("no gateway answers at {}", causes.join(", or at "))))
    }

    fn starting_at(connected_index: usize, connected: &Channel, endpoints: &[Endpoint]) -> Self {
        let mut transports = Vec::new();
        for (index, endpoint) in endpoints.iter().enumerate() {
            let channel = if index == connected_index { connected.clone() } else { endpoint.connect_lazy() };
            transports.push(transport(channel));
        }
        Self { transports, current_number: connected_index.into() }
    }

    pub fn current_number(&self) -> usize {
        self.current_number.load(Ordering::Relaxed)
    }

    pub fn current(&self) -> Transport {
        self.transports[self.current_number() % self.transports.len()].clone()
    }

    /// Moves to the next gateway, if the one that failed is still in use.
    pub fn fail_over_from(&self, failed: usize) {
        // The exchange fails when another call has already moved on, so calls that fail together skip
        // only one gateway.
        let _ =
            self.current_number.compare_exchange(failed, failed + 1, Ordering::Relaxed, Ordering::Relaxed);
    }
}
