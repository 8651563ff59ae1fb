//! Judges a server's certificate.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::NameCheck;

#[derive(Debug)]
pub(super) struct Verifier {
    pub authorities: RootCertStore,
    /// The certificates that the user gave. A server that proves it owns one needs no authority.
    pub given: Vec<CertificateDer<'static>>,
    pub name: NameCheck,
    pub is_insecure: bool,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.is_insecure {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(certificate)?;
        let is_given = self.given.iter().any(|given| given == certificate);
        let (authorities, algorithms) = (&self.authorities, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            authorities,
            intermediates,
            now,
            algorithms,
        ) {
            // Either error comes after the check of the dates.
            Err(error) if is_given && (is_unknown_issuer(&error) || is_authority(&error)) => {}
            result => result?,
        }
        match (self.name, verify_server_name(&parsed, name)) {
            (NameCheck::Never, _) => {}
            (NameCheck::UnlessGiven, _) if is_given => {}
            (_, Err(error)) if is_given && is_nameless(&error) => {}
            (_, result) => result?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.is_insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.is_insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn is_unknown_issuer(error: &Error) -> bool {
    *error == CertificateError::UnknownIssuer.into()
}

pub(super) fn is_nameless(error: &Error) -> bool {
    matches!(error, Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. })
        if presented.is_empty())
}

/// `openssl req -x509` marks its self-signed certificates as authorities.
pub(super) fn is_authority(error: &Error) -> bool {
    is_other(error, &webpki::Error::CaUsedAsEndEntity)
}

pub(super) fn is_other(error: &Error, wanted: &webpki::Error) -> bool {
    matches!(error, Error::InvalidCertificate(CertificateError::Other(other))
        if other.0.downcast_ref() == Some(wanted))
}
