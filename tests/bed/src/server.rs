//! A running `talos-reconciler serve`, and a client for it.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder};
use rustix::process::Signal;
use serde_json::Value;

use crate::api::loopback_client;
use crate::wait::WAIT_TIMEOUT;
use crate::{Output, Process, Product, Webhook, unique};

/// The HTTP function. Dropping it kills it.
pub struct Server {
    /// Its process, with the log on standard error.
    pub process: Process,
    /// Where it listens.
    pub address: SocketAddr,
    /// Its URL, without a path.
    pub url: String,
    /// The token that [`post`](Self::post) sends.
    pub token: String,
    client: Client,
}

/// An HTTP response, read to its end.
#[derive(Debug)]
pub struct Reply {
    /// The status code.
    pub status: u16,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub body: String,
}

impl Product {
    /// Starts `serve` on a free port, over http, with a token in the file `tokens`.
    pub async fn serve(&self, flags: &[&str]) -> Result<Server> {
        let token = unique("bearer-token");
        let file = self.home.write("tokens", &token)?;
        let args = [&["serve", "--listen", "127.0.0.1:0", "--token-file", &file], flags].concat();
        Server::attach(self.spawn(&args)?, &token, None).await
    }

    /// Starts `serve` where the apiserver sends its audit events, with the TLS and token it expects.
    pub async fn serve_webhook(&self, webhook: &Webhook, flags: &[&str]) -> Result<Server> {
        let pair = webhook.authority.server()?;
        let mut command = self.command("talos-reconciler")?;
        command.args(["serve", "--listen", &webhook.address.to_string()]);
        command.args(["--token-file", &self.home.write("tokens", &webhook.token)?]);
        command.args(["--tls-cert-file", &self.home.write("tls.crt", pair.certificate)?]);
        command.args(["--tls-private-key-file", &self.home.write("tls.key", pair.key)?]);
        let process = Process::spawn(command.args(flags))?;
        Server::attach(process, &webhook.token, Some(&webhook.authority.certificate())).await
    }
}

impl Server {
    /// Waits until a `serve` process answers `/healthz`: over https if `ca` is given.
    pub async fn attach(mut process: Process, token: &str, ca: Option<&str>) -> Result<Self> {
        let address = process.ready(async |process| listening_address(&process.stderr())).await?;
        let url = format!("{}://{address}", if ca.is_some() { "https" } else { "http" });
        let client = loopback_client(ca)?.timeout(WAIT_TIMEOUT).build()?;
        let health = format!("{url}/healthz");
        process
            .ready(async |_| client.get(&health).send().await.ok()?.error_for_status().ok())
            .await?;
        Ok(Self { process, address, url, token: token.to_owned(), client })
    }

    /// A request without a token, to be given to [`Reply::to`].
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    /// Gets `path`, without a token.
    pub async fn get(&self, path: &str) -> Result<Reply> {
        Reply::to(self.request(Method::GET, path)).await
    }

    /// Posts JSON, with the token.
    pub async fn post(&self, path: &str, body: &Value) -> Result<Reply> {
        Reply::to(self.request(Method::POST, path).bearer_auth(&self.token).json(body)).await
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn stop(&mut self) -> Result<Output> {
        self.process.signal(Signal::TERM)?;
        self.process.wait().await
    }
}

impl Reply {
    /// Sends a request.
    pub async fn to(request: RequestBuilder) -> Result<Self> {
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Ok(Self { status, headers, body: response.text().await? })
    }

    /// The body as JSON.
    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.body).with_context(|| format!("the body is not JSON: {self:?}"))
    }
}

/// The address in the `listening` line of a text or JSON log.
fn listening_address(log: &str) -> Option<SocketAddr> {
    let line = log
        .split_inclusive('\n')
        .find(|line| line.contains("listening") && line.ends_with('\n'))?;
    line.split([' ', '=', '"', '\n']).find_map(|word| word.parse().ok())
}
