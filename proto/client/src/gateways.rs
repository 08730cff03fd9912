//! The gateways that a client may use. It stays with one until that fails it.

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
/// For connecting, and for each half of a keepalive, when there is another gateway to turn to.
const TIMEOUT_WITH_A_CHOICE: Duration = Duration::from_secs(3);

pub type Transport = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;

pub struct Gateways {
    transports: Vec<Transport>,
    /// How often it has turned to the next.
    turn: AtomicUsize,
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
    match ca_pem {
        _ if !url.starts_with("https://") => Ok(endpoint),
        Some(pem) => endpoint.tls_config(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem))),
        None => endpoint.tls_config(ClientTlsConfig::new().with_native_roots()),
    }
    .map_err(bad_address)
}

impl Gateways {
    pub fn only(transport: Transport) -> Self {
        Self { transports: vec![transport], turn: AtomicUsize::new(0) }
    }

    /// Begins with the first that answers.
    pub async fn connect(list: &str, ca_pem: Option<&[u8]>) -> Result<Self> {
        let addresses: Vec<_> = list.trim_end_matches([',', ' ']).split(',').map(str::trim).collect();
        let timeout = if addresses.len() > 1 { TIMEOUT_WITH_A_CHOICE } else { TIMEOUT };
        let endpoints =
            addresses.iter().map(|address| endpoint(address, ca_pem, timeout)).collect::<Result<Vec<_>>>()?;
        let transport =
            |channel: Channel| Transport::new(channel.map_err(|cause| Status::from_error(cause.into())));
        let mut causes = Vec::new();
        for (turn, first) in endpoints.iter().enumerate() {
            match first.connect().await {
                Ok(channel) => {
                    let channel = |(index, other): (usize, &Endpoint)| {
                        if index == turn { channel.clone() } else { other.connect_lazy() }
                    };
                    return Ok(Self {
                        transports: endpoints.iter().enumerate().map(channel).map(transport).collect(),
                        turn: turn.into(),
                    });
                }
                Err(cause) => causes.push(format!("{}: {}", addresses[turn], root_cause(&cause))),
            }
        }
        Err(Error::new(Reason::Unavailable, format!("no gateway answers at {}", causes.join(", or at "))))
    }

    pub fn turn(&self) -> usize {
        self.turn.load(Ordering::Relaxed)
    }

    pub fn current(&self) -> Transport {
        self.transports[self.turn() % self.transports.len()].clone()
    }

    /// Calls that fail together move it on only once.
    pub fn turn_from(&self, turn: usize) {
        let _ = self.turn.compare_exchange(turn, turn + 1, Ordering::Relaxed, Ordering::Relaxed);
    }
}
