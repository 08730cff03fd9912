//! Parses a `postgres://` URL. The driver knows neither `sslrootcert` nor all of libpq's values of `sslmode`,
//! so those two parameters are handled here.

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

/// The address of a database, and how to connect to it. It is displayed without its user and password.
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

/// The certificates in the file that `sslrootcert` names, or the system's.
fn roots(file: Option<&str>) -> Result<Trust> {
    let file = match file {
        None | Some("system") => return Ok(Trust::Roots(rustls_native_certs::load_native_certs().certs)),
        Some(file) => file,
    };
    let found: Result<Vec<_>, _> = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    let unreadable = |cause: &dyn fmt::Display| {
        StoreError::Io(format!("the sslrootcert {file} is not a readable PEM certificate: {cause}"))
    };
    match found {
        Ok(certificates) if !certificates.is_empty() => Ok(Trust::Roots(certificates)),
        Ok(_) => Err(unreadable(&"it has none")),
        Err(cause) => Err(unreadable(&cause)),
    }
}

/// What `sslmode` and `sslrootcert` ask for. By default the server is verified, unless it is on this machine.
fn tls_settings(mode: Option<&str>, root_file: Option<&str>, hosts: &[Host]) -> Result<(SslMode, Trust)> {
    let default_mode =
        if root_file.is_none() && hosts.iter().all(is_local) { "prefer" } else { "verify-full" };
    match mode.unwrap_or(default_mode) {
        "disable" => Ok((SslMode::Disable, Trust::Anyone)),
        "allow" | "prefer" => Ok((SslMode::Prefer, Trust::Anyone)),
        "require" if root_file.is_none() => Ok((SslMode::Require, Trust::Anyone)),
        "require" | "verify-ca" | "verify-full" => Ok((SslMode::Require, roots(root_file)?)),
        other => {
            Err(unusable(format!("sslmode={other} is none of disable, prefer, require and verify-full")))
        }
    }
}

impl PostgresUrl {
    /// The name and port of the first host. `None` for a Unix socket.
    pub fn first_host(&self) -> Option<(&str, u16)> {
        let port = self.config.get_ports().first().copied().unwrap_or(5432);
        match self.config.get_hosts().first()? {
            Host::Tcp(name) => Some((name, port)),
            Host::Unix(_) => None,
        }
    }
}

impl FromStr for PostgresUrl {
    type Err = StoreError;

    /// If the URL has no password, that in `PGPASSWORD` is used.
    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if !(text.starts_with("postgres://") || text.starts_with("postgresql://")) {
            return Err(unusable("it does not begin with postgres://"));
        }
        let (base, query) = text.split_once('?').unwrap_or((text, ""));
        let mut mode = None;
        let mut root_file = None;
        let mut others = Vec::new();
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
        let (mode, trust) = tls_settings(mode, root_file.as_deref(), config.get_hosts())?;
        if config.get_password().is_none()
            && let Ok(password) = std::env::var("PGPASSWORD")
        {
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
        // PostgreSQL takes the user's name for a database that is not named.
        let database = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(formatter, "postgres://{}/{database}", places.join(","))
    }
}
