//! `talos-reconciler serve`: the HTTP function.

mod connection_limit;
mod server;
mod tls;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail};
use reconciler_core::Reconciler;
use reconciler_host::{
    Access, Admission, File, Lifetime, NonBlockingLogs, ReconcilerFlags, Tokens, monitoring_routes,
    routes,
};
use tokio::net::TcpListener;
use tokio::time::Instant;

use self::tls::Tls;
use crate::{installation, signal};

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen, as HOST:PORT or :PORT [default: :$PORT, or :8080]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,

    /// A file with the bearer tokens that callers may use, one per line
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// A file with the tokens for the admission webhook, /admission/TOKEN, one per line. They are
    /// valid for no other route
    #[arg(long, value_name = "FILE")]
    admission_token_file: Option<PathBuf>,

    /// Accept audit events and CloudEvents without a token. /reconcile still needs one
    #[arg(long)]
    allow_unauthenticated: bool,

    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,

    /// The PEM private key for --tls-cert-file
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,

    #[command(flatten)]
    reconciler: ReconcilerFlags,
}

pub async fn run(args: Args) -> anyhow::Result<bool> {
    let _logs = NonBlockingLogs::start()?;
    if args.token_file.is_none()
        && args.admission_token_file.is_none()
        && !args.allow_unauthenticated
    {
        bail!(
            "no authentication is configured: give --token-file or --admission-token-file, or \
             --allow-unauthenticated if only the cluster can reach this server"
        );
    }
    let reconciler = Arc::new(Reconciler::new(installation::own_context(&args.reconciler)));
    let tokens = |path: Option<PathBuf>| path.map(File::boxed).map(Tokens::new);
    let access = Access {
        tokens: tokens(args.token_file),
        admission: tokens(args.admission_token_file)
            .map(|tokens| Admission { tokens, queue: None }),
        allow_unauthenticated: args.allow_unauthenticated,
    };
    access.load().await?;
    let tls = match args.tls_cert_file.zip(args.tls_private_key_file) {
        Some((certificate, key)) => Some(Tls::load(certificate, key).await?),
        None => None,
    };
    installation::start(&reconciler).await?;

    let stop = signal::stop()?;
    let listener = listen(args.listen).await?;
    tracing::info!(address = %listener.local_addr()?, tls = tls.is_some(), "listening");
    let routes = routes(reconciler.clone(), Arc::new(access), Lifetime::Process);
    let deadline = server::run(listener, tls, routes, stop).await;
    let unfinished = reconciler.drain(deadline.saturating_duration_since(Instant::now())).await;
    if unfinished > 0 {
        tracing::warn!(unfinished, "some objects are left to the sweep");
    }
    Ok(true)
}

/// Listens on `address`, and returns a future that serves `/healthz` and `/metrics` forever.
pub async fn monitoring(
    address: String,
    reconciler: Arc<Reconciler>,
) -> anyhow::Result<impl Future<Output = Instant>> {
    let listener = listen(Some(address)).await?;
    tracing::info!(address = %listener.local_addr()?, "listening");
    Ok(server::run(listener, None, monitoring_routes(reconciler), std::future::pending()))
}

async fn listen(address: Option<String>) -> anyhow::Result<TcpListener> {
    let port = || {
        std::env::var("PORT").ok().filter(|port| !port.is_empty()).unwrap_or_else(|| "8080".into())
    };
    let address = address.unwrap_or_else(|| format!(":{}", port()));
    let bound = match address.strip_prefix(':') {
        // `::` takes both families, but only where the kernel has IPv6.
        Some(port) => match TcpListener::bind(format!("[::]:{port}")).await {
            Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await,
            bound => bound,
        },
        None => TcpListener::bind(&address).await,
    };
    bound.with_context(|| format!("cannot listen on {address}"))
}
