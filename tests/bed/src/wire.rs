//! A TCP connection's way through the network, which can fail as a NAT's forgotten entry does.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

/// Forwards connections until it is dropped.
pub struct Wire {
    /// The address to use instead of the server's.
    pub address: SocketAddr,
    connections: Arc<AtomicUsize>,
    cuts: watch::Sender<()>,
    _task: AbortOnDropHandle<()>,
}

impl Wire {
    /// A way to `server`.
    pub async fn to(server: SocketAddr) -> Result<Self> {
        Self::from(std::net::TcpListener::bind("127.0.0.1:0")?, server)
    }

    /// The same, from a socket of the caller's.
    pub fn from(listener: std::net::TcpListener, server: SocketAddr) -> Result<Self> {
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        let (address, connections) = (listener.local_addr()?, Arc::<AtomicUsize>::default());
        let cuts = watch::Sender::new(());
        let (count, cut) = (connections.clone(), cuts.clone());
        let accept = async move {
            let mut tasks = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                count.fetch_add(1, Ordering::Relaxed);
                tasks.spawn(forward(client, server, cut.subscribe()));
            }
        };
        Ok(Self { address, connections, cuts, _task: AbortOnDropHandle::new(tokio::spawn(accept)) })
    }

    /// Leaves the present connections open, but carries nothing more on them. New ones work.
    pub fn silence(&self) {
        self.cuts.send_replace(());
    }

    /// How many connections have been made.
    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }
}

async fn forward(
    mut client: TcpStream,
    server: SocketAddr,
    mut cut: watch::Receiver<()>,
) -> Result<()> {
    let mut server = TcpStream::connect(server).await?;
    // Or each small write waits for the acknowledgement of the last.
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::select! {
        biased;
        _ = cut.changed() => std::future::pending().await,
        copied = copy_bidirectional(&mut client, &mut server) => Ok(copied.map(drop)?),
    }
}
