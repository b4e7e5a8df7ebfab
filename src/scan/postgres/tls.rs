//! libpq's `sslmode`, with its root, revocation and client certificate files.

use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;

use super::settings::Settings;
use crate::{Error, Result};

/// The modes to try in turn, and how to judge the server in those that encrypt.
pub fn configure(settings: &Settings) -> Result<(Vec<SslMode>, ClientConfig)> {
    let is_system = settings.get("sslrootcert") == Some("system");
    let mode = settings.get("sslmode").unwrap_or(if is_system { "verify-full" } else { "prefer" });
    let modes = match mode {
        _ if is_system && mode != "verify-full" => {
            return Err(Error::project("`sslrootcert=system` needs `sslmode=verify-full`"));
        }
        "disable" => vec![SslMode::Disable],
        "allow" => vec![SslMode::Disable, SslMode::Require],
        "prefer" => vec![SslMode::Prefer, SslMode::Disable],
        "require" | "verify-ca" | "verify-full" => vec![SslMode::Require],
        _ => return Err(Error::project("`sslmode` must be disable, allow, prefer, require, verify-ca or verify-full")),
    };
    let roots = match settings.file("sslrootcert", ".postgresql/root.crt").filter(|_| mode != "disable") {
        _ if is_system => rustls_native_certs::load_native_certs().certs,
        Some(file) => read_all(&file)?,
        None if mode.starts_with("verify") => {
            return Err(Error::project(format!("`sslmode={mode}` needs a root certificate"))
                .with_hint("set `sslrootcert` or PGSSLROOTCERT to its file, or to `system`"));
        }
        None => Vec::new(),
    };
    #[allow(deprecated, reason = "the stores' client uses this provider too")]
    let provider = Arc::new(ring::default_provider());
    let unusable = |error: &dyn std::fmt::Display| Error::project(format!("the TLS settings are not usable: {error}"));
    let mut chains = None;
    if is_system || !roots.is_empty() {
        let (mut store, revoked) = (RootCertStore::empty(), settings.file("sslcrl", ".postgresql/root.crl"));
        store.add_parsable_certificates(roots.iter().cloned());
        let builder = WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone());
        let builder = builder.with_crls(revoked.map(|file| read_all(&file)).transpose()?.unwrap_or_default());
        chains = Some(builder.build().map_err(|error| unusable(&error))?);
    }
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Arc::new(Verifier { chains, roots, checks_name: mode == "verify-full", algorithms });
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| unusable(&error))?.dangerous().with_custom_certificate_verifier(verifier);
    let own = settings
        .file("sslcert", ".postgresql/postgresql.crt")
        .zip(settings.file("sslkey", ".postgresql/postgresql.key"));
    let mut config = match own {
        Some((chain, key)) => {
            let key = PrivateKeyDer::from_pem_file(&key).map_err(|error| unreadable(&key, &error))?;
            builder.with_client_auth_cert(read_all(&chain)?, key).map_err(|error| unusable(&error))?
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok((modes, config))
}

fn read_all<T: PemObject>(file: &Path) -> Result<Vec<T>> {
    let all: Vec<T> =
        T::pem_file_iter(file).and_then(Itertools::try_collect).map_err(|error| unreadable(file, &error))?;
    if all.is_empty() { Err(unreadable(file, &"it has nothing of its kind in PEM")) } else { Ok(all) }
}

fn unreadable(file: &Path, cause: &dyn std::fmt::Display) -> Error {
    Error::project(format!("cannot read `{}`: {cause}", file.display()))
}

#[derive(Debug)]
struct Verifier {
    /// Without roots, libpq encrypts and takes any certificate.
    chains: Option<Arc<WebPkiServerVerifier>>,
    roots: Vec<CertificateDer<'static>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext, Other};
        let Some(chains) = &self.chains else { return Ok(ServerCertVerified::assertion()) };
        let verdict = match chains.verify_server_cert(own, chain, name, ocsp, now) {
            // A self-signed certificate is its own root, which the library refuses once it has checked the dates.
            Err(rustls::Error::InvalidCertificate(Other(_))) if self.roots.contains(own) => {
                rustls::client::verify_server_name(&own.try_into()?, name)
            }
            verdict => verdict.map(drop),
        };
        match verdict {
            Err(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
                if !self.checks_name => {}
            verdict => verdict?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
