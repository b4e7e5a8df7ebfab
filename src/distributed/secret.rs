//! A cluster's shared secret. Every process derives the same key and certificate from it, and trusts that certificate
//! alone, in both directions. So TLS itself proves that a peer knows the secret, which is never sent.

use std::error::Error as Cause;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use ballista_core::utils::{GrpcClientConfig, create_grpc_client_endpoint};
use rcgen::{CertificateParams, KeyPair, PKCS_ED25519};
use sha2::{Digest, Sha256};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, crypto::ring, version};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::{Error, Result};

pub const VARIABLE: &str = "INCX_CLUSTER_SECRET";
/// Whoever has seen the certificate can test guesses of the secret by themselves.
const LEAST_LENGTH: usize = 32;
const HOW: &str =
    "give the caller, the scheduler and every executor the same, such as the output of `openssl rand -hex 32`";
/// The name in the certificate, whatever the host.
const NAME: &str = "incx-cluster";
/// What precedes the 32 bytes of an Ed25519 key in PKCS #8, by RFC 8410.
const KEY_HEADER: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

type Fallible<T> = Result<T, Box<dyn Cause + Send + Sync>>;

pub struct Secret {
    pub acceptor: TlsAcceptor,
    /// In PEM.
    certificate: String,
    key: String,
}

impl Secret {
    /// The secret in the process's environment, if there is one.
    pub fn of_process() -> Result<Option<&'static Self>> {
        static SECRET: LazyLock<Result<Option<Secret>>> = LazyLock::new(|| {
            let secret = std::env::var_os(VARIABLE).unwrap_or_default();
            match secret.as_encoded_bytes().trim_ascii() {
                [] => Ok(None),
                short if short.len() < LEAST_LENGTH => {
                    Err(Error::project(format!("{VARIABLE} must have at least {LEAST_LENGTH} characters"))
                        .with_hint(HOW))
                }
                secret => Secret::derive(secret).map(Some).map_err(|error| Error::internal(error.to_string())),
            }
        });
        SECRET.as_ref().map(Option::as_ref).map_err(Error::clone)
    }

    /// The same, for a process that listens on this address. Beyond loopback it must have one.
    pub fn for_listening(address: IpAddr) -> Result<Option<&'static Self>> {
        match Self::of_process()? {
            None if !address.is_loopback() => {
                Err(Error::project(format!("listening on {address} needs a shared secret in {VARIABLE}"))
                    .with_hint(HOW))
            }
            secret => Ok(secret),
        }
    }

    fn derive(secret: &[u8]) -> Fallible<Self> {
        let seed = Sha256::new().chain_update(NAME).chain_update(secret).finalize();
        let private = PrivatePkcs8KeyDer::from([&KEY_HEADER[..], &seed[..]].concat());
        let key = KeyPair::from_pkcs8_der_and_sign_algo(&private, &PKCS_ED25519)?;
        let (certificate, mut trusted) =
            (CertificateParams::new([NAME.to_owned()])?.self_signed(&key)?, RootCertStore::empty());
        trusted.add(certificate.der().clone())?;
        #[allow(deprecated, reason = "the clients, reqwest and tonic, use this provider too")]
        let provider = Arc::new(ring::default_provider());
        let clients = WebPkiClientVerifier::builder_with_provider(trusted.into(), provider.clone()).build()?;
        let server = ServerConfig::builder_with_provider(provider).with_protocol_versions(&[&version::TLS13])?;
        let server = server.with_client_cert_verifier(clients);
        let mut server = server.with_single_cert(vec![certificate.der().clone()], private.into())?;
        server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self { acceptor: Arc::new(server).into(), certificate: certificate.pem(), key: key.serialize_pem() })
    }

    pub fn secure_http(&self, client: reqwest::ClientBuilder) -> reqwest::Result<reqwest::ClientBuilder> {
        let identity = reqwest::Identity::from_pem([&*self.key, &self.certificate].concat().as_bytes())?;
        let trusted = reqwest::Certificate::from_pem(self.certificate.as_bytes())?;
        // Only the one certificate is trusted, so its name adds nothing.
        Ok(client.identity(identity).add_root_certificate(trusted).danger_accept_invalid_hostnames(true))
    }

    /// The endpoint's scheme must be `https`.
    pub fn secure_grpc(&self, endpoint: Endpoint) -> Fallible<Endpoint> {
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&self.certificate)).domain_name(NAME);
        Ok(endpoint.tls_config(tls.identity(Identity::from_pem(&self.certificate, &self.key)))?)
    }
}

/// An endpoint for a `host:port`, over TLS if the process has a secret.
pub fn endpoint(address: &str, config: Option<&GrpcClientConfig>) -> Fallible<Endpoint> {
    match Secret::of_process()? {
        Some(secret) => secret.secure_grpc(create_grpc_client_endpoint(format!("https://{address}"), config)?),
        None => Ok(create_grpc_client_endpoint(format!("http://{address}"), config)?),
    }
}
