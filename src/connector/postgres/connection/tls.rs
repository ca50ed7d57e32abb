//! TLS with the meanings of libpq's `sslmode`, on rustls.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::options::unknown_name;
use crate::{Error, Result};

/// The value of `sslrootcert` that stands for the operating system's certificates.
const SYSTEM_ROOTS: &str = "system";

/// Whether a connection is encrypted, and how far the server is checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SslMode {
    Disable,
    Allow,
    #[default]
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// One way to connect.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SocketEncryption {
    Plain,
    Tls,
}

impl SslMode {
    const NAMES: [(&str, Self); 6] = [
        ("disable", Self::Disable),
        ("allow", Self::Allow),
        ("prefer", Self::Prefer),
        ("require", Self::Require),
        ("verify-ca", Self::VerifyCa),
        ("verify-full", Self::VerifyFull),
    ];

    pub fn parse(text: &str) -> Result<Self> {
        match Self::NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
            Some((_, mode)) => Ok(*mode),
            None => Err(unknown_name("sslmode", text, Self::NAMES.map(|(name, _)| name))),
        }
    }

    /// The way to connect first, and the one to fall back to if the server does not take it.
    pub(super) fn encryptions(self) -> (SocketEncryption, Option<SocketEncryption>) {
        use SocketEncryption::{Plain, Tls};
        match self {
            Self::Disable => (Plain, None),
            Self::Allow => (Plain, Some(Tls)),
            Self::Prefer => (Tls, Some(Plain)),
            Self::Require | Self::VerifyCa | Self::VerifyFull => (Tls, None),
        }
    }
}

/// libpq's `sslmode`, `sslrootcert`, `sslcert` and `sslkey`. The files are in PEM, and are read for each connection.
#[derive(Clone, Debug, Default)]
pub struct TlsOptions {
    pub mode: SslMode,
    pub root_certificates: Option<PathBuf>,
    pub client_certificate: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
}

impl TlsOptions {
    /// Fails if the options contradict each other.
    pub fn check(&self) -> Result<()> {
        if self.client_certificate.is_some() != self.client_key.is_some() {
            return Err(Error::invalid("sslcert and sslkey must be set together"));
        }
        // Anyone can get a certificate from a public authority, so only the host name in it proves anything.
        let needs_own_roots = self.mode == SslMode::VerifyCa || self.root_certificates.is_some();
        if self.mode != SslMode::VerifyFull && needs_own_roots && self.root_file().is_none() {
            let error = Error::invalid("the system's certificates serve only the sslmode verify-full");
            return Err(error.help("use that mode, or set sslrootcert to the file of the server's authority"));
        }
        Ok(())
    }

    fn root_file(&self) -> Option<&Path> {
        self.root_certificates.as_deref().filter(|path| *path != Path::new(SYSTEM_ROOTS))
    }

    pub(super) fn client_config(&self) -> Result<ClientConfig> {
        #[allow(
            deprecated,
            reason = "`ring` has no post-quantum key exchange, but it is the one provider in the build"
        )]
        let provider = Arc::new(ring::default_provider());
        let verifier = ServerVerifier {
            trusted: self.trusted_certificates()?,
            checks_host_name: self.mode == SslMode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let setup_error = |error| Error::failed(format!("cannot set up TLS: {error}"));
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(setup_error)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let (Some(certificate), Some(key)) = (&self.client_certificate, &self.client_key) else {
            return Ok(builder.with_no_client_auth());
        };
        // The parser's own error may quote the key.
        let private_key = PrivateKeyDer::from_pem_slice(&read_file(key)?)
            .map_err(|_| Error::failed(format!("{} holds no unencrypted PEM key", key.display())))?;
        builder.with_client_auth_cert(read_certificates(certificate)?, private_key).map_err(setup_error)
    }

    /// `None` if the server is not checked. As in libpq, a file of root certificates is used in every mode.
    fn trusted_certificates(&self) -> Result<Option<TrustedCertificates>> {
        let certificates = match self.root_file() {
            Some(path) => read_certificates(path)?,
            None if self.mode == SslMode::VerifyFull => rustls_native_certs::load_native_certs().certs,
            None => return Ok(None),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        Ok(Some(TrustedCertificates { certificates, roots }))
    }
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| Error::failed(format!("cannot read {}: {error}", path.display())))
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(&read_file(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(Error::failed(format!("{} holds no PEM certificate", path.display()))),
    }
}

#[derive(Debug)]
struct TrustedCertificates {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
}

/// Checks as much of the server's certificate as the `sslmode` asks for.
#[derive(Debug)]
struct ServerVerifier {
    /// With `None` any server is accepted, even one whose certificate is too old a version for rustls to parse.
    trusted: Option<TrustedCertificates>,
    checks_host_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(certificate)?;
        let algorithms = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &trusted.roots,
            intermediates,
            now,
            algorithms,
        ) {
            // rustls refuses an authority's certificate as a server's, which a self-signed one usually is. libpq
            // accepts it if it is itself among the roots. Expiry is another error, and is found first.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if trusted.certificates.iter().any(|root| root.as_ref() == certificate.as_ref()) => {}
            result => result?,
        }
        if self.checks_host_name {
            verify_server_name(&parsed, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.trusted {
            Some(_) => verify_tls12_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.trusted {
            Some(_) => verify_tls13_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Says in words why a handshake failed.
pub(super) fn describe_tls_error(error: &rustls::Error) -> String {
    let rustls::Error::InvalidCertificate(problem) = error else { return error.to_string() };
    let problem = match problem {
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            "does not have this host among its subject alternative names"
        }
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => "has expired",
        CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => "is not valid yet",
        _ => "is not a server certificate of version 3 that a trusted authority has signed",
    };
    format!("the server's certificate {problem}")
}
