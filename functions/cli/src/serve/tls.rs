//! The server's certificate, read again when it is renewed.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use reconciler_core::Reloading;
use reconciler_host::Files;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

pub struct Tls(Reloading<ServerConfig>);

impl Tls {
    pub async fn load(certificate: PathBuf, key: PathBuf) -> anyhow::Result<Self> {
        let files = Box::new(Files(vec![certificate.clone(), key.clone()]));
        let reloading = Reloading::new("TLS files", files, move |_| {
            config(&certificate, &key)
                .map_err(|cause| (cause, "give a PEM certificate chain and its key"))
        });
        reloading.current().await?;
        Ok(Self(reloading))
    }

    pub async fn accept(&self, stream: TcpStream) -> anyhow::Result<TlsStream<TcpStream>> {
        Ok(TlsAcceptor::from(self.0.current().await?).accept(stream).await?)
    }
}

fn config(certificate: &Path, key: &Path) -> anyhow::Result<ServerConfig> {
    // The PEM reader's errors can quote the file, so they are not passed on.
    let chain: Vec<_> =
        CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect).unwrap_or_default();
    ensure!(!chain.is_empty(), "--tls-cert-file holds no PEM certificate");
    let key = PrivateKeyDer::from_pem_file(key).ok();
    let key = key.context("--tls-private-key-file holds no PEM private key")?;
    let builder = ServerConfig::builder_with_provider(reconciler_host::crypto());
    Ok(builder
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?)
}
