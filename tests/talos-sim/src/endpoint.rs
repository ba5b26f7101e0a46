//! One listening port, served from a thread of its own.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use futures::StreamExt;
use http::header::DATE;
use jiff::fmt::rfc2822::DateTimePrinter;
use talos_proto::cosi::state_server::StateServer;
use talos_proto::machine::machine_service_server::MachineServiceServer;
use tokio::net::TcpSocket;
use tokio::runtime::{self, Runtime};
use tokio::sync::oneshot;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Server, ServerTlsConfig};
use tower::util::MapResponseLayer;

use crate::api::Api;
use crate::omni::Omni;

pub(crate) struct Endpoint {
    pub address: SocketAddr,
    api: Api,
    /// Bound but never listening: while the endpoint is stopped, connections are refused and no
    /// other test is given the port.
    _reservation: TcpSocket,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Endpoint {
    /// Takes a free port, without serving yet.
    pub fn reserve(api: Api) -> Result<Self> {
        let socket = bind((Ipv4Addr::LOCALHOST, 0).into())?;
        Ok(Self { address: socket.local_addr()?, api, _reservation: socket, running: None })
    }

    pub fn wants_certificate(&self) -> bool {
        self.api.gateway.is_none()
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Starts afresh, and returns once the port accepts connections.
    pub fn start(&mut self, tls: ServerTlsConfig) -> Result<()> {
        self.stop();
        let address = self.address;
        let api = self.api.clone();
        let (stop, stopped) = oneshot::channel();
        let (report, reported) = mpsc::channel();
        let thread = thread::Builder::new().name("talos-sim".into()).spawn(move || {
            match serve(address, api, tls) {
                Ok(runtime) => {
                    _ = report.send(Ok(()));
                    // Dropping the runtime then cuts every connection, as a crash would.
                    _ = runtime.block_on(stopped);
                }
                Err(error) => _ = report.send(Err(error)),
            }
        })?;
        reported.recv()?.with_context(|| format!("cannot serve the Talos API on {address}"))?;
        self.running = Some((stop, thread));
        Ok(())
    }

    /// Returns once the listener and every connection are closed.
    pub fn stop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.stop();
    }
}

fn bind(address: SocketAddr) -> Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseport(true)?;
    socket.bind(address).with_context(|| format!("cannot bind {address}"))?;
    Ok(socket)
}

/// Gives Omni's answers the time on its own clock.
fn dated<B>(mut response: http::Response<B>, omni: Option<&Omni>) -> http::Response<B> {
    let date = omni.and_then(|omni| {
        let now = omni.now().try_into().ok()?;
        DateTimePrinter::new().timestamp_to_rfc9110_string(&now).ok()?.parse().ok()
    });
    response.headers_mut().extend(date.map(|date| (DATE, date)));
    response
}

/// Returns a runtime that serves for as long as it is driven.
fn serve(address: SocketAddr, api: Api, tls: ServerTlsConfig) -> Result<Runtime> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let _context = runtime.enter();
    let fleet = api.fleet.clone();
    let incoming = TcpIncoming::from(bind(address)?.listen(1024)?)
        .with_nodelay(Some(true))
        .inspect(move |_| _ = fleet.connections.fetch_add(1, Relaxed));
    let omni = api.omni();
    let server = Server::builder()
        .layer(MapResponseLayer::new(move |response| dated(response, omni.as_deref())))
        .tls_config(tls)?
        // Talos's server caps neither the open streams nor the cancelled ones.
        .max_concurrent_streams(None)
        .http2_max_pending_accept_reset_streams(Some(usize::MAX))
        .add_service(StateServer::new(api.clone()))
        .add_service(MachineServiceServer::new(api));
    runtime.spawn(server.serve_with_incoming(incoming));
    Ok(runtime)
}
