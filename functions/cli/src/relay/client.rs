//! A client for the HTTP function.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use reconciler_core::Reloading;
use reconciler_host::{File, WORK_TIME, tokens_in};
use reconciler_model::names::quoted;
use reconciler_model::{Failure, causes};
use reqwest::header::CONTENT_TYPE;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, StatusCode, Url};
use serde_json::Value;

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// The function's own limit, and time for it to start from zero.
const ANSWER_TIME: Duration = WORK_TIME.saturating_add(Duration::from_secs(10));
/// Shorter than the idle timeout of any server or NAT, so that a pooled connection is still alive.
const IDLE_TIME: Duration = Duration::from_secs(4);
/// How much of an answer is read. The report on one Node is far smaller.
const MAX_BYTES: usize = 1 << 20;

/// A URL that accepts CloudEvents. The token and the CA certificates are reloaded when their files
/// change.
pub struct FunctionClient {
    url: Url,
    token: Option<Reloading<String>>,
    client: Reloading<Client>,
}

impl FunctionClient {
    /// Reads the files, so that a mistake in them shows at once.
    pub async fn new(
        url: Url,
        token_file: Option<File>,
        ca_file: Option<File>,
    ) -> Result<Self, Failure> {
        let token = token_file.map(|file| {
            Reloading::new("token file", Box::new(file), |bytes| {
                let first = tokens_in(bytes).map(|mut tokens| tokens.swap_remove(0));
                first.map_err(|cause| (cause, "write one of the function's tokens in it"))
            })
        });
        let client = match ca_file {
            Some(file) => Reloading::new("CA file", Box::new(file), |pem| {
                let remedy = "give the CA of the function's certificate";
                let roots =
                    Certificate::from_pem_bundle(pem).ok().filter(|roots| !roots.is_empty());
                let roots = roots.ok_or(("it holds no PEM certificate".to_owned(), remedy))?;
                client(Some(roots)).map_err(|error| (causes(&error), remedy))
            }),
            None => {
                let roots = (url.scheme() == "http").then(Vec::new);
                let remedy = "install the system's CA certificates, or give --ca-file";
                Reloading::once("the system's", "CA certificates", move || {
                    client(roots.clone()).map_err(|error| (causes(&error), remedy))
                })
            }
        };
        let function = Self { url, token, client };
        function.current().await?;
        Ok(function)
    }

    async fn current(&self) -> Result<(Arc<Client>, Option<Arc<String>>), Failure> {
        let client = self.client.current().await?;
        let Some(token) = &self.token else { return Ok((client, None)) };
        Ok((client, Some(token.current().await?)))
    }

    /// Sends a POST with `content`, which is a media type and a body. Without `content`, sends a
    /// GET.
    pub async fn request(&self, content: Option<(&str, &Value)>) -> anyhow::Result<Answer> {
        let (client, token) = self.current().await?;
        let url = self.url.clone();
        let mut request = match content {
            Some((kind, body)) => {
                client.post(url).header(CONTENT_TYPE, kind).body(body.to_string())
            }
            None => client.get(url),
        };
        if let Some(token) = &token {
            request = request.bearer_auth(token);
        }
        let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
        let mut body = Vec::new();
        while body.len() < MAX_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend(chunk);
        }
        let json = serde_json::from_slice(&body).unwrap_or_default();
        let mut text = String::from_utf8_lossy(&body).into_owned();
        // An error page may repeat the request's headers.
        if let Some(token) = &token {
            text = text.replace(token.as_str(), "...");
        }
        Ok(Answer { status: response.status(), json, text })
    }
}

impl fmt::Display for FunctionClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The rest of a URL may be a secret.
        f.write_str(&self.url.origin().ascii_serialization())
    }
}

pub struct Answer {
    pub status: StatusCode,
    /// The body, or null if that is not JSON.
    pub json: Value,
    text: String,
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the answer was {}: {}", self.status, quoted(self.text.trim()))
    }
}

/// A client that trusts `roots` alone, or else the system's.
fn client(roots: Option<Vec<Certificate>>) -> reqwest::Result<Client> {
    let builder = Client::builder()
        .user_agent(concat!("talos-reconciler/", env!("CARGO_PKG_VERSION")))
        .redirect(Policy::none())
        .connect_timeout(CONNECT_TIME)
        .timeout(ANSWER_TIME)
        .pool_idle_timeout(IDLE_TIME);
    match roots {
        Some(roots) => builder.tls_certs_only(roots).build(),
        None => builder.build(),
    }
}
