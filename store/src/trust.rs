//! Which servers a TLS client believes.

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

#[derive(Clone, Debug)]
pub enum Trust {
    /// Encrypts, and checks nothing.
    Anyone,
    /// A server with just this certificate, under any name.
    Only(CertificateDer<'static>),
    /// A server with one of these certificates, or one that they issued for its name.
    Roots(Vec<CertificateDer<'static>>),
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    issued: Option<Arc<WebPkiServerVerifier>>,
    provider: Arc<CryptoProvider>,
}

impl Trust {
    pub fn client_config(self) -> Result<ClientConfig> {
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds with only a C compiler"
        )]
        let (provider, mut issued) = (Arc::new(crypto::ring::default_provider()), None);
        let unusable =
            |cause: &dyn std::error::Error| StoreError::Io(format!("TLS cannot be set up: {cause}"));
        if let Self::Roots(certificates) = &self {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates.iter().cloned());
            let built = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
            issued = Some(built.map_err(|cause| unusable(&cause))?);
        }
        let builder =
            ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
        let verifier = Arc::new(Verifier { trust: self, issued, provider });
        Ok(builder
            .map_err(|cause| unusable(&cause))?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_no_client_auth())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let is_known = match &self.trust {
            Trust::Anyone => true,
            Trust::Only(certificate) => certificate == own,
            Trust::Roots(certificates) => certificates.contains(own),
        };
        match &self.issued {
            _ if is_known => Ok(ServerCertVerified::assertion()),
            Some(issued) => issued.verify_server_cert(own, intermediates, name, ocsp, now),
            None => Err(Error::General("it shows another certificate than it registered".to_owned())),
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
