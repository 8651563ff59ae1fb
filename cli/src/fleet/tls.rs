//! TLS: the options, what is checked of a server's certificate, and failures in plain words.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct,
    Error, InconsistentKeys, RootCertStore, SignatureScheme,
};

use crate::text::printable;

pub const PLAIN_PORT_HINT: &str = "if that port has no TLS, use redis://, or for a node that \
                                   announces it, give its TLS port with --map";

#[derive(clap::Args)]
#[group(skip)]
pub struct TlsOptions {
    /// Trust the authorities, or the servers' own certificates, in this PEM file instead of the
    /// system's
    #[arg(long, value_name = "FILE", env = "CACHEGUARD_CA")]
    ca: Option<PathBuf>,
    /// Client certificate (PEM), for servers that ask for one
    #[arg(long, value_name = "FILE", requires = "cert_key")]
    cert: Option<PathBuf>,
    /// Private key of the client certificate (PEM)
    #[arg(long, value_name = "FILE", requires = "cert")]
    cert_key: Option<PathBuf>,
    /// The name to ask every node for, and to find in its certificate [default: the node's host]
    #[arg(long, value_name = "NAME")]
    sni: Option<String>,
    /// Accept any certificate from the authorities of --ca, whatever it names, as redis-cli does
    #[arg(long, requires = "ca")]
    any_name: bool,
    /// Check nothing of the servers' certificates. Anyone on the network path can then read the
    /// password
    #[arg(long)]
    insecure: bool,
}

impl TlsOptions {
    pub fn are_given(&self) -> bool {
        self.ca.is_some() || self.cert.is_some() || self.sni.is_some() || self.insecure
    }
}

pub struct Tls {
    config: Arc<ClientConfig>,
    sni: Option<ServerName<'static>>,
}

impl Tls {
    pub fn new(options: &TlsOptions, is_url_insecure: bool) -> Result<Self> {
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but it cross-builds simply"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        let is_insecure = options.insecure || is_url_insecure;
        let trusted = match &options.ca {
            _ if is_insecure => Vec::new(),
            Some(path) => read_certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut authorities = RootCertStore::empty();
        authorities.add_parsable_certificates(trusted.iter().cloned());
        let verifier = Verifier {
            authorities,
            given: options.ca.as_ref().map_or(Vec::new(), |_| trusted),
            checks_name: !options.any_name,
            is_insecure,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match options.cert.as_deref().zip(options.cert_key.as_deref()) {
            Some((cert, key)) => {
                builder.with_client_cert_resolver(Arc::new(identity(cert, key, &provider)?))
            }
            None => builder.with_no_client_auth(),
        };
        let sni = options.sni.clone().map(ServerName::try_from).transpose();
        Ok(Self {
            config: Arc::new(config),
            sni: sni.context("--sni must be a host name or an IP address")?,
        })
    }

    pub fn session(&self, host: &str) -> Result<ClientConnection> {
        let name = self.sni.clone().or(host.to_owned().try_into().ok());
        let name = name.context("no certificate can name that host; give a name with --sni")?;
        Ok(ClientConnection::new(Arc::clone(&self.config), name)?)
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<CertificateDer> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read {path:?}"))?;
    ensure!(
        !certificates.is_empty(),
        "{path:?} has no certificate in PEM form"
    );
    Ok(certificates)
}

/// Only the server judges the certificate, so it may be one that rustls cannot read.
fn identity(
    cert: &Path,
    key: &Path,
    provider: &crypto::CryptoProvider,
) -> Result<SingleCertAndKey> {
    let signer = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read a PEM key with no passphrase from {key:?}"))?;
    let signer = provider
        .key_provider
        .load_private_key(signer)
        .with_context(|| {
            format!("{key:?} must be RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
        })?;
    let identity = CertifiedKey::new(read_certificates(cert)?, signer);
    if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        bail!("{key:?} is not the key of {cert:?}");
    }
    Ok(identity.into())
}

#[derive(Debug)]
struct Verifier {
    authorities: RootCertStore,
    /// The certificates of `--ca`. A server that proves it owns one needs no authority or name.
    given: Vec<CertificateDer<'static>>,
    checks_name: bool,
    is_insecure: bool,
    algorithms: WebPkiSupportedAlgorithms,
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
            Err(error) => return Err(error),
            Ok(()) if self.checks_name && !is_given => verify_server_name(&parsed, name)?,
            Ok(()) => {}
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

/// `openssl req -x509` marks its self-signed certificates as authorities.
fn is_authority(error: &Error) -> bool {
    is_other(error, &webpki::Error::CaUsedAsEndEntity)
}

fn is_other(error: &Error, wanted: &webpki::Error) -> bool {
    matches!(error, Error::InvalidCertificate(CertificateError::Other(other))
        if other.0.downcast_ref() == Some(wanted))
}

/// The cause of a failure, and what to do about it.
pub fn explain(error: &Error) -> String {
    use AlertDescription as Alert;
    let cause = match error {
        _ if is_authority(error) => "its certificate is self-signed; give that file as --ca",
        _ if is_other(error, &webpki::Error::UnsupportedCertVersion) => {
            "its certificate is X.509 version 1, which cannot be checked; \
             issue it again with a subjectAltName, or add --insecure"
        }
        Error::InvalidCertificate(error) => return explain_certificate(error),
        Error::AlertReceived(Alert::CertificateRequired) => {
            "it needs a client certificate; give --cert and --cert-key"
        }
        Error::AlertReceived(Alert::HandshakeFailure) => {
            "it needs a client certificate (--cert and --cert-key), or has only old ciphers"
        }
        Error::AlertReceived(Alert::CertificateExpired) => "the certificate of --cert has expired",
        Error::AlertReceived(
            Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::UnsupportedCertificate
            | Alert::CertificateUnknown
            | Alert::DecryptError,
        ) => "it does not accept the certificate of --cert",
        Error::AlertReceived(Alert::ProtocolVersion) | Error::PeerIncompatible(_) => {
            "it does not offer TLS 1.2 or 1.3 with a current cipher"
        }
        Error::InvalidMessage(_) => return format!("its answer is not TLS; {PLAIN_PORT_HINT}"),
        _ => return format!("TLS failed: {error}"),
    };
    cause.to_owned()
}

fn explain_certificate(error: &CertificateError) -> String {
    use CertificateError::*;
    let cause = match error {
        UnknownIssuer | BadSignature => "comes from an unknown authority; name that with --ca",
        Expired | ExpiredContext { .. } => "has expired",
        NotValidYet | NotValidYetContext { .. } => "is not valid yet; check the clocks",
        InvalidPurpose | InvalidPurposeContext { .. } => "is not for servers",
        NotValidForNameContext { presented, .. } if presented.is_empty() => {
            "names no host (it has no subjectAltName); add --any-name"
        }
        NotValidForNameContext {
            expected,
            presented,
        } => {
            // rustls gives each as `DnsName("host")` or `IpAddress(address)`.
            let bare = |name: &String| printable(name.split(['(', ')']).nth(1).unwrap_or(name));
            let names: Vec<String> = presented.iter().map(bare).collect();
            return format!(
                "its certificate is for {}, not {}; give the name with --sni, or add --any-name",
                names.join(", "),
                expected.to_str()
            );
        }
        _ => return format!("its certificate cannot be checked ({error}); --insecure skips that"),
    };
    format!("its certificate {cause}")
}
