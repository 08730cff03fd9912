//! Which certificates a TLS client accepts, for connections to PostgreSQL and to other nodes.

use std::sync::Arc;

use tokio_rustls::rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, CryptoProvider},
    pki_types::{CertificateDer, ServerName, UnixTime},
};

use crate::{Result, StoreError};

/// The servers that a TLS client trusts.
#[derive(Clone, Debug)]
pub enum Trust {
    /// Any server. The connection is encrypted, but the server's identity is not checked.
    Anyone,
    /// A server with just this certificate, under any name.
    Only(CertificateDer<'static>),
    /// A server with one of these certificates, or one that they issued for its name.
    Roots(Vec<CertificateDer<'static>>),
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    /// Checks a certificate's chain and name. Only [`Trust::Roots`] has one.
    chain_verifier: Option<Arc<WebPkiServerVerifier>>,
    provider: Arc<CryptoProvider>,
}

fn setup_error(cause: impl std::error::Error) -> StoreError {
    StoreError::Io(format!("TLS cannot be set up: {cause}"))
}

impl Trust {
    pub fn client_config(self) -> Result<ClientConfig> {
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds with only a C compiler"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        let mut chain_verifier = None;
        if let Self::Roots(certificates) = &self {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates.iter().cloned());
            let builder = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
            chain_verifier = Some(builder.build().map_err(setup_error)?);
        }
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(setup_error)?;
        let verifier = Arc::new(Verifier { trust: self, chain_verifier, provider });
        Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let is_known = match &self.trust {
            Trust::Anyone => true,
            Trust::Only(certificate) => certificate == presented,
            Trust::Roots(certificates) => certificates.contains(presented),
        };
        if is_known {
            return Ok(ServerCertVerified::assertion());
        }
        match &self.chain_verifier {
            Some(verifier) => verifier.verify_server_cert(presented, intermediates, name, ocsp, now),
            None => Err(Error::General("it presents another certificate than it registered".to_owned())),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(
            message,
            certificate,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(
            message,
            certificate,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
