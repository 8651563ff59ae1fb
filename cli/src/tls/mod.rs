//! TLS to Redis and to databases: what is checked of a server's certificate, and failures in plain
//! words.

mod explain;
mod verifier;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::crypto;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, InconsistentKeys, RootCertStore};

pub use explain::Remedies;
use verifier::Verifier;

/// What a server's certificate must meet.
pub struct Check<'a> {
    /// A PEM file of authorities, or of servers' own certificates. `None` for the system's.
    pub authorities: Option<&'a Path>,
    pub name: NameCheck,
}

/// When a certificate must name the host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NameCheck {
    Never,
    /// Unless it is itself in the file, as when the nodes of a cluster share one.
    UnlessGiven,
    /// Unless it is itself in the file and has no subjectAltName, so that no name can be compared.
    UnlessGivenAndNameless,
}

pub fn provider() -> Arc<crypto::CryptoProvider> {
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but it cross-builds simply"
    )]
    Arc::new(crypto::ring::default_provider())
}

/// With no `check`, any server is accepted. `identity` is a client certificate and its key.
pub fn client_config(
    check: Option<Check<'_>>,
    identity: Option<(&Path, &Path)>,
) -> Result<Arc<ClientConfig>> {
    let provider = provider();
    let (mut authorities, mut given) = (RootCertStore::empty(), Vec::new());
    if let Some(check) = &check {
        given = check.authorities.map_or(Ok(given), read_certificates)?;
        authorities.add_parsable_certificates(match check.authorities {
            Some(_) => given.clone(),
            None => rustls_native_certs::load_native_certs().certs,
        });
    }
    let verifier = Verifier {
        authorities,
        given,
        is_insecure: check.is_none(),
        name: check.map_or(NameCheck::Never, |check| check.name),
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(Arc::new(match identity {
        Some((cert, key)) => {
            builder.with_client_cert_resolver(Arc::new(read_identity(cert, key, &provider)?))
        }
        None => builder.with_no_client_auth(),
    }))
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
fn read_identity(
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
