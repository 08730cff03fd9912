//! A `postgres://` URL, with libpq's TLS parameters.

use std::{fmt, net::IpAddr, str::FromStr, time::Duration};

use tokio_postgres::{
    Config,
    config::{Host, SslMode, TargetSessionAttrs},
};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::{Result, StoreError, Trust};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Frees connections whose other end has vanished.
const KEEPALIVE: Duration = Duration::from_secs(10);

/// It shows without its user and password.
#[derive(Clone)]
pub struct PostgresUrl {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
}

fn unusable(cause: impl fmt::Display) -> StoreError {
    StoreError::Io(format!(
        "the store's URL cannot be used: {cause}; write one like postgres://USER@HOST:5432/DATABASE"
    ))
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

fn roots(file: Option<&str>) -> Result<Trust> {
    let Some(file) = file.filter(|file| *file != "system") else {
        return Ok(Trust::Roots(rustls_native_certs::load_native_certs().certs));
    };
    let found: Result<Vec<_>, _> = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    let found = found.ok().filter(|found| !found.is_empty());
    found
        .map(Trust::Roots)
        .ok_or_else(|| StoreError::Io(format!("the sslrootcert {file} is not a readable PEM certificate")))
}

impl PostgresUrl {
    /// `None` for a Unix socket.
    pub fn first_host(&self) -> Option<(&str, u16)> {
        let port = self.config.get_ports().first().copied().unwrap_or(5432);
        if let Host::Tcp(name) = self.config.get_hosts().first()? { Some((name, port)) } else { None }
    }
}

impl FromStr for PostgresUrl {
    type Err = StoreError;

    /// `PGPASSWORD` serves if it has no password.
    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if !(text.starts_with("postgres://") || text.starts_with("postgresql://")) {
            return Err(unusable("it does not begin with postgres://"));
        }
        let (base, query) = text.split_once('?').unwrap_or((text, ""));
        let (mut mode, mut root_file, mut others) = (None, None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", value)) => {
                    root_file = Some(percent_encoding::percent_decode_str(value).decode_utf8_lossy())
                }
                _ => others.push(pair),
            }
        }
        let parsed = format!("{base}?{}", others.join("&")).parse();
        let mut config: Config = parsed.map_err(|cause| unusable(super::database::root_cause(&cause)))?;
        if config.get_hosts().is_empty() {
            return Err(unusable("it names no host"));
        }
        let usual = if root_file.is_none() && config.get_hosts().iter().all(is_local) {
            "prefer"
        } else {
            "verify-full"
        };
        let (mode, trust) = match mode.unwrap_or(usual) {
            "disable" => (SslMode::Disable, Trust::Anyone),
            "allow" | "prefer" => (SslMode::Prefer, Trust::Anyone),
            "require" if root_file.is_none() => (SslMode::Require, Trust::Anyone),
            "require" | "verify-ca" | "verify-full" => (SslMode::Require, roots(root_file.as_deref())?),
            other => {
                return Err(unusable(format!(
                    "sslmode={other} is none of disable, prefer, require and verify-full"
                )));
            }
        };
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT));
        config.ssl_mode(mode).target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.keepalives_idle(KEEPALIVE).keepalives_interval(KEEPALIVE).tcp_user_timeout(3 * KEEPALIVE);
        Ok(Self { config, tls: MakeRustlsConnect::new(trust.client_config()?) })
    }
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = self.config.get_ports().iter().chain([&5432]).cycle();
        let place = |(host, port): (&Host, _)| match host {
            Host::Tcp(name) => format!("{name}:{port}"),
            Host::Unix(path) => path.display().to_string(),
        };
        let places: Vec<_> = self.config.get_hosts().iter().zip(ports).map(place).collect();
        let database = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(formatter, "postgres://{}/{database}", places.join(","))
    }
}
