//! The cause of a failure of TLS, and what to do about it.

use rustls::{AlertDescription as Alert, CertificateError, Error};

use super::verifier::{is_authority, is_nameless, is_other};
use crate::text::printable;

/// How the user of one kind of connection spells each way out.
pub struct Remedies {
    pub authority: &'static str,
    pub client_certificate: &'static str,
    pub client_key: &'static str,
    pub skip_name: &'static str,
    pub use_other_name: &'static str,
    pub skip_checks: &'static str,
    pub skip_tls: &'static str,
}

impl Remedies {
    pub fn explain(&self, error: &Error) -> String {
        let (cert, key) = (self.client_certificate, self.client_key);
        match error {
            _ if is_authority(error) => format!(
                "its certificate is self-signed; give that file as {}",
                self.authority
            ),
            _ if is_other(error, &webpki::Error::UnsupportedCertVersion) => format!(
                "its certificate is X.509 version 1, which cannot be checked; issue it again with \
                 a subjectAltName, or {}",
                self.skip_checks
            ),
            _ if is_nameless(error) => format!(
                "its certificate names no host (it has no subjectAltName); {}",
                self.skip_name
            ),
            Error::InvalidCertificate(error) => {
                format!("its certificate {}", self.explain_certificate(error))
            }
            Error::AlertReceived(Alert::CertificateRequired) => {
                format!("it needs a client certificate; give {cert} and {key}")
            }
            Error::AlertReceived(Alert::HandshakeFailure) => {
                format!("it needs a client certificate ({cert} and {key}), or has only old ciphers")
            }
            Error::AlertReceived(Alert::CertificateExpired) => {
                format!("the certificate of {cert} has expired")
            }
            Error::AlertReceived(
                Alert::UnknownCA
                | Alert::BadCertificate
                | Alert::UnsupportedCertificate
                | Alert::CertificateUnknown
                | Alert::DecryptError,
            ) => format!("it does not accept the certificate of {cert}"),
            Error::AlertReceived(Alert::ProtocolVersion) | Error::PeerIncompatible(_) => format!(
                "it does not offer TLS 1.2 or 1.3 with a current cipher; {}",
                self.skip_tls
            ),
            Error::InvalidMessage(_) => format!("its answer is not TLS; {}", self.skip_tls),
            _ => format!("TLS failed: {error}"),
        }
    }

    fn explain_certificate(&self, error: &CertificateError) -> String {
        use CertificateError::*;
        match error {
            UnknownIssuer | BadSignature => format!(
                "comes from an unknown authority; name that with {}",
                self.authority
            ),
            Expired | ExpiredContext { .. } => "has expired".to_owned(),
            NotValidYet | NotValidYetContext { .. } => {
                "is not valid yet; check the clocks".to_owned()
            }
            InvalidPurpose | InvalidPurposeContext { .. } => "is not for servers".to_owned(),
            NotValidForNameContext {
                expected,
                presented,
            } => {
                // rustls gives each as `DnsName("host")` or `IpAddress(address)`.
                let bare = |name: &String| printable(name.split(['(', ')']).nth(1).unwrap_or(name));
                let names: Vec<String> = presented.iter().map(bare).collect();
                format!(
                    "is for {}, not {}; {}, or {}",
                    names.join(", "),
                    expected.to_str(),
                    self.use_other_name,
                    self.skip_name
                )
            }
            _ => format!(
                "cannot be checked ({error}); to skip that, {}",
                self.skip_checks
            ),
        }
    }
}
