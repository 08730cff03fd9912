//! The certificate and key that the gateway serves TLS with.

use std::{io, path::Path, sync::Arc};

use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::ring,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

/// A certificate and its key.
#[derive(Clone)]
pub struct Tls {
    pub(crate) acceptor: TlsAcceptor,
    /// The gateway's own certificate, which is the first of the chain, in DER.
    pub certificate: Vec<u8>,
}

impl Tls {
    /// Reads a PEM certificate chain and private key.
    pub fn from_files(certificate: &Path, key: &Path) -> io::Result<Self> {
        let unreadable = |what: &str, path: &Path, cause| {
            io::Error::other(format!("{} is not a PEM {what}: {cause}", path.display()))
        };
        let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
        let chain: Vec<CertificateDer> =
            chain.map_err(|cause| unreadable("certificate", certificate, cause))?;
        let Some(first) = chain.first().map(|first| first.to_vec()) else {
            return Err(io::Error::other(format!(
                "{} is not a PEM certificate: it has none",
                certificate.display()
            )));
        };
        let private_key =
            PrivateKeyDer::from_pem_file(key).map_err(|cause| unreadable("private key", key, cause))?;
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds with only a C compiler"
        )]
        let provider = ring::default_provider();
        let mut config = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private_key))
            .map_err(|cause| {
                io::Error::other(format!(
                    "{} and {} cannot serve TLS: {cause}",
                    certificate.display(),
                    key.display()
                ))
            })?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self { acceptor: TlsAcceptor::from(Arc::new(config)), certificate: first })
    }
}
