//! A proxy in front of the apiserver. It ends TLS, so a test can see and change single requests.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Request, Response};
use hyper::body::Bytes;
use reqwest::{Body, Client};
use serde_json::Value;

use crate::{Account, Cluster, Listener, Webhook, loopback_client};

/// Serves until it is dropped.
pub struct ApiProxy {
    site: Webhook,
    _listener: Listener,
}

/// The apiserver behind an [`ApiProxy`].
#[derive(Clone)]
pub struct Backend {
    url: String,
    client: Client,
}

impl ApiProxy {
    /// Answers each request with `answer`, which may pass it on to the apiserver.
    pub async fn start<F>(
        cluster: &Cluster,
        answer: impl Fn(Request<Bytes>, Backend) -> F + Clone + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Result<Response<Body>>> + Send,
    {
        let client = loopback_client(Some(&cluster.authority().certificate()))?.build()?;
        let (site, backend) = (Webhook::new()?, Backend { url: cluster.url(), client });
        let answer = move |request| answer(request, backend.clone());
        Ok(Self { _listener: Listener::with_any_body(Some(&site), answer).await?, site })
    }

    /// The text of a kubeconfig for `account` that leads here.
    pub fn kubeconfig(&self, account: &Account) -> Result<String> {
        let mut config: Value = serde_json::from_str(&account.kubeconfig)?;
        let cluster = &mut config["clusters"][0]["cluster"];
        cluster["server"] = format!("https://{}", self.site.address).into();
        cluster["certificate-authority-data"] =
            BASE64_STANDARD.encode(self.site.authority.certificate()).into();
        Ok(config.to_string())
    }
}

impl Backend {
    /// Sends `request` on. The body of the answer streams through as it is, so watches work.
    pub async fn forward(&self, request: Request<Bytes>) -> Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        // The caller may have changed the body.
        head.headers.remove("content-length");
        let request = self.client.request(head.method, format!("{}{}", self.url, head.uri));
        Ok(request.headers(head.headers).body(body).send().await?.into())
    }
}
