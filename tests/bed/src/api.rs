//! A plain JSON client for the Kubernetes API, which shares only its cryptography with the product's.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{Certificate, Client, ClientBuilder, Identity, Method, RequestBuilder};
use serde_json::{Value, json};

use crate::{KeyPair, Node, eventually};

/// The path of certificate requests.
pub const CSRS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

/// The apiserver, as one user. Its connections belong to the runtime that first uses them, so
/// tests do not share one.
#[derive(Clone, Debug)]
pub struct Api {
    url: String,
    client: Client,
}

impl Api {
    pub(crate) fn new(url: String, ca: &str, user: &KeyPair) -> Result<Self> {
        let identity = Identity::from_pem(format!("{}{}", user.certificate, user.key).as_bytes())?;
        Ok(Self { url, client: loopback_client(Some(ca))?.identity(identity).build()? })
    }

    /// A request for `path`, for what the other methods do not cover.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    /// Reads an object or a list.
    pub async fn get(&self, path: &str) -> Result<Value> {
        send(self.request(Method::GET, path)).await
    }

    /// The items of a list.
    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path).await?["items"].take())?)
    }

    /// Creates an object in the collection at `path`.
    pub async fn create(&self, path: &str, object: &Value) -> Result<Value> {
        send(self.request(Method::POST, path).json(object)).await
    }

    /// Applies a JSON merge patch.
    pub async fn patch(&self, path: &str, patch: &Value) -> Result<Value> {
        let request = self.request(Method::PATCH, path);
        send(request.header("content-type", "application/merge-patch+json").json(patch)).await
    }

    /// Deletes an object.
    pub async fn delete(&self, path: &str) -> Result<Value> {
        send(self.request(Method::DELETE, path)).await
    }

    /// Reads a Node.
    pub async fn node(&self, name: &str) -> Result<Node> {
        self.get(&format!("/api/v1/nodes/{name}")).await.map(Node)
    }

    /// Waits until a Node has lost the uninitialized taint.
    pub async fn released(&self, name: &str) -> Result<Node> {
        let what = format!("Node {name} to be released");
        eventually(&what, async || Ok(Some(self.node(name).await?).filter(Node::is_released))).await
    }

    /// Reads a certificate request.
    pub async fn csr(&self, name: &str) -> Result<Value> {
        self.get(&format!("{CSRS}/{name}")).await
    }

    /// Waits until a certificate request is approved.
    pub async fn approved(&self, name: &str) -> Result<()> {
        eventually(&format!("request {name} to be approved"), async || {
            let request = self.csr(name).await?;
            Ok((request["status"]["conditions"][0]["type"] == "Approved").then_some(()))
        })
        .await
    }

    /// The Warning Events about the object called `name`.
    pub async fn warnings(&self, name: &str) -> Result<Vec<Value>> {
        self.events("Warning", name).await
    }

    /// The Events of this type about the object called `name`.
    pub async fn events(&self, kind: &str, name: &str) -> Result<Vec<Value>> {
        self.list(&format!("/api/v1/events?fieldSelector=type={kind},involvedObject.name={name}"))
            .await
    }
}

async fn send(request: RequestBuilder) -> Result<Value> {
    let response = request.timeout(crate::wait::WAIT_TIMEOUT).send().await?;
    let (status, url) = (response.status(), response.url().clone());
    let body = response.text().await?;
    ensure!(status.is_success(), "{url} answered {status}: {body}");
    serde_json::from_str(&body).with_context(|| format!("{url} did not answer with JSON"))
}

/// A client that uses no proxy and trusts `ca` alone.
pub fn loopback_client(ca: Option<&str>) -> Result<ClientBuilder> {
    let roots = ca.map(|ca| Certificate::from_pem(ca.as_bytes())).transpose()?;
    Ok(client().no_proxy().tls_certs_only(roots))
}

pub(crate) fn client() -> ClientBuilder {
    // The product's own, so that the benchmark's floor pays the same for a handshake.
    reconciler_host::crypto();
    // kube-apiserver closes a connection that has carried no request after 32 s, and the pool may
    // hold such a spare one. A request that is sent at that moment would fail.
    Client::builder().pool_idle_timeout(Duration::from_secs(20))
}

/// A kubeconfig with one context; `user` is its `user` stanza.
pub(crate) fn kubeconfig(url: &str, ca: &str, user: &Value) -> String {
    let cluster = json!({"server": url, "certificate-authority-data": BASE64_STANDARD.encode(ca)});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test-bed",
        "contexts": [{"name": "test-bed", "context": {"cluster": "test-bed", "user": "test-bed"}}],
        "clusters": [{"name": "test-bed", "cluster": cluster}],
        "users": [{"name": "test-bed", "user": user}],
    });
    format!("{config:#}\n")
}
