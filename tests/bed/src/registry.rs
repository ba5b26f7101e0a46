//! An OCI registry over https: crane's, behind a proxy that can refuse uploads.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Bytes;
use tokio::net::TcpStream;

use crate::listener::acceptor;
use crate::programs::{self, CRANE};
use crate::{KeyPair, Listener, Process, free_address, loopback_client};

/// Serves until it is dropped.
pub struct Registry {
    state: Arc<Mutex<State>>,
    _parts: (Listener, Process),
}

#[derive(Default)]
struct State {
    refused: Option<String>,
    downloads: Vec<String>,
}

impl Registry {
    pub async fn start(address: SocketAddr, certificate: &KeyPair) -> Result<Self> {
        let behind = free_address()?.to_string();
        let mut serve = Command::new(programs::find(&CRANE).await?);
        let mut crane = Process::spawn(serve.args(["registry", "serve", "--address", &behind]))?;
        crane.ready(async |_| TcpStream::connect(&behind).await.ok()).await?;

        let client = loopback_client(None)?.build()?;
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let forward = move |request: Request<Bytes>| {
            let is_accepted = shared.lock().is_ok_and(|mut state| state.accepts(&request));
            let (head, body) = request.into_parts();
            let onward = client.request(head.method, format!("http://{behind}{}", head.uri));
            async move {
                if !is_accepted {
                    return Ok(Response::builder()
                        .status(StatusCode::FORBIDDEN)
                        .body("".into())?);
                }
                let answer = onward.headers(head.headers).body(body).send().await?;
                Ok(Response::<reqwest::Body>::from(answer))
            }
        };
        let proxy = Listener::at(address, Some(acceptor(certificate)?), forward).await?;
        Ok(Self { state, _parts: (proxy, crane) })
    }

    /// From now on, refuses the uploads whose path contains `part`.
    pub fn refuse(&self, part: Option<&str>) {
        if let Ok(mut state) = self.state.lock() {
            state.refused = part.map(str::to_owned);
        }
    }

    /// The paths that have been downloaded since the last call.
    pub fn take_downloads(&self) -> Vec<String> {
        self.state.lock().map(|mut state| std::mem::take(&mut state.downloads)).unwrap_or_default()
    }
}

impl State {
    fn accepts(&mut self, request: &Request<Bytes>) -> bool {
        let path = request.uri().path();
        if request.method() == Method::GET {
            self.downloads.push(path.to_owned());
        }
        request.method().is_safe() || !self.refused.as_ref().is_some_and(|part| path.contains(part))
    }
}
