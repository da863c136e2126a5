//! TLS 1.2 and 1.3, by rustls.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::net::TcpStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::server::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client};

use crate::auth::GREETING_PATIENCE;
use crate::{Error, Service};

/// Where a server's identity is, and what it asks of clients. The files are in PEM.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TlsOptions {
    /// The server's certificate, and then those that vouch for it.
    pub chain: PathBuf,
    /// Its private key, which may be in the same file.
    pub key: PathBuf,
    /// The authorities of clients' certificates. Without this, none is asked for.
    pub client_authorities: Option<PathBuf>,
    /// Whether a client may then still come without one.
    pub allows_anonymous: bool,
    /// Whether TLS 1.2 is accepted beside 1.3.
    pub allows_tls12: bool,
    /// Whether the identity also connects to others that have certificates from the clients' authorities.
    pub(crate) dials: bool,
}

impl TlsOptions {
    /// Options that ask nothing of clients.
    pub fn new(chain: PathBuf, key: PathBuf) -> Self {
        Self {
            chain,
            key,
            client_authorities: None,
            allows_anonymous: false,
            allows_tls12: true,
            dials: false,
        }
    }

    /// Reads the files.
    pub fn load(self) -> Result<Tls, Error> {
        Ok(Tls { current: Arc::new(RwLock::new(self.read()?)), options: self })
    }

    fn read(&self) -> Result<Configs, Error> {
        // The other provider adds post-quantum key exchange, and minutes to each build.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let versions =
            if self.allows_tls12 { rustls::ALL_VERSIONS } else { &[&rustls::version::TLS13] };
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(versions)
            .expect("the provider has both versions");
        let mut roots = RootCertStore::empty();
        let builder = match &self.client_authorities {
            None => builder.with_no_client_auth(),
            Some(path) => {
                for certificate in certificates(path)? {
                    roots.add(certificate).map_err(|cause| Error::file(path, cause))?;
                }
                let mut verifier = WebPkiClientVerifier::builder_with_provider(
                    roots.clone().into(),
                    provider.clone(),
                );
                if self.allows_anonymous {
                    verifier = verifier.allow_unauthenticated();
                }
                builder.with_client_cert_verifier(
                    verifier.build().map_err(|cause| Error::file(path, cause))?,
                )
            }
        };
        let chain = certificates(&self.chain)?;
        let key = PrivateKeyDer::from_pem_slice(pem(&self.key)?.as_bytes()).map_err(|cause| {
            Error::file(&self.key, format!("an unencrypted key in PEM is expected: {cause}"))
        })?;
        let dialer = self.dials.then(|| {
            let builder =
                ClientConfig::builder_with_provider(provider).with_protocol_versions(versions);
            let builder =
                builder.expect("the provider has both versions").with_root_certificates(roots);
            builder.with_client_auth_cert(chain.clone(), key.clone_key())
        });
        let config = builder.with_single_cert(chain, key).map_err(|cause| {
            Error::file(
                &self.key,
                format!("it does not go with the first certificate of {:?}: {cause}", self.chain),
            )
        });
        let usual = config?;
        let mut grpc = usual.clone();
        grpc.alpn_protocols = vec![b"h2".into()];
        let dialer =
            dialer.transpose().map_err(|cause| Error::file(&self.key, cause))?.map(Arc::new);
        Ok(Configs { usual: usual.into(), grpc: grpc.into(), dialer })
    }
}

/// Without the mark that some editors put first.
fn pem(path: &Path) -> Result<String, Error> {
    let text = std::fs::read_to_string(path)
        .map_err(|cause| Error::file(path, format!("PEM is expected: {cause}")))?;
    Ok(text.replace('\u{feff}', ""))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_slice_iter(pem(path)?.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(Error::file(path, "it holds no certificate in PEM")),
        found => found.map_err(|cause| Error::file(path, cause)),
    }
}

#[derive(Debug)]
struct Configs {
    usual: Arc<ServerConfig>,
    /// gRPC's clients insist that the handshake names HTTP/2.
    grpc: Arc<ServerConfig>,
    dialer: Option<Arc<ClientConfig>>,
}

/// A server's identity. [`TlsOptions::load`] makes one.
#[derive(Clone, Debug)]
pub struct Tls {
    options: TlsOptions,
    current: Arc<RwLock<Configs>>,
}

impl Tls {
    /// Reads the files again, for new connections. If that fails, nothing changes.
    pub(crate) fn reload(&self) -> Result<(), Error> {
        self.options.read().map(|config| *self.current.write() = config)
    }

    fn acceptor(&self, service: Service) -> TlsAcceptor {
        let Configs { usual, grpc, .. } = &*self.current.read();
        Arc::clone(if service == Service::Grpc { grpc } else { usual }).into()
    }

    /// Gives `None` if the handshake fails, or takes too long.
    pub(crate) async fn accept(
        &self,
        service: Service,
        socket: TcpStream,
    ) -> Option<TlsStream<TcpStream>> {
        match tokio::time::timeout(GREETING_PATIENCE, self.acceptor(service).accept(socket)).await {
            Ok(Ok(socket)) => return Some(socket),
            Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
            Err(_) => tracing::debug!("a TLS handshake took too long"),
        }
        None
    }

    /// Connects to a peer, whose certificate must name `host`.
    pub(crate) async fn connect(
        &self,
        host: &str,
        socket: TcpStream,
    ) -> io::Result<client::TlsStream<TcpStream>> {
        let config = self.current.read().dialer.clone().expect("the identity is a peer's");
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        TlsConnector::from(config).connect(name, socket).await
    }

    pub(crate) fn authenticates(&self) -> bool {
        self.options.client_authorities.is_some() && !self.options.allows_anonymous
    }
}
