//! TLS 1.2 and 1.3, by rustls.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};

use crate::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TlsOptions {
    pub(crate) authorities: Option<PathBuf>,
    /// A chain, and its key.
    pub(crate) identity: Option<[PathBuf; 2]>,
    pub(crate) server_name: Option<String>,
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot use {path:?}: {cause}"))
}

/// Without the mark that some editors put first.
fn pem(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path)
        .map_err(|cause| unusable(path, format!("PEM is expected: {cause}")))?;
    Ok(text.replace('\u{feff}', ""))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found =
        CertificateDer::pem_slice_iter(pem(path)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    let found = found.map_err(|cause| unusable(path, cause))?;
    if found.is_empty() { Err(unusable(path, "it holds no certificate in PEM")) } else { Ok(found) }
}

impl TlsOptions {
    /// Reads the files.
    pub(crate) fn connector(&self) -> Result<TlsConnector> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.authorities {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        // As the server's.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.expect("the provider has them").with_root_certificates(roots);
        let config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some([chain, path]) => {
                let key = PrivateKeyDer::from_pem_slice(pem(path)?.as_bytes())
                    .map_err(|cause| unusable(path, cause))?;
                builder
                    .with_client_auth_cert(certificates(chain)?, key)
                    .map_err(|cause| unusable(path, cause))?
            }
        };
        Ok(Arc::new(config).into())
    }
}
