//! Credentials that are not in the kubeconfig itself, and are fetched again when they expire or
//! the API server refuses them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use kube::client::Body;
use kube::config::{AuthInfo, ExecConfig};
use parking_lot::Mutex;
use reconciler_model::decode;
use secrecy::{ExposeSecret, SecretString};
use tower::BoxError;

use super::KubeconfigError;
use super::exec::{self, Credential};

/// How long a token file's content is cached. client-go uses the same value.
const TOKEN_FILE_TTL: SignedDuration = SignedDuration::from_secs(60);
/// Credentials are renewed this long before they expire, so that they outlast a request.
const EXPIRY_MARGIN: SignedDuration = SignedDuration::from_secs(10);

/// Where credentials come from.
pub(crate) enum Provider {
    Plugin(Box<ExecConfig>),
    /// kube would send the file's last newline as part of the token.
    TokenFile {
        path: String,
        /// The token to use while the file is unreadable: its last content, or the user's `token`.
        last: Mutex<Option<SecretString>>,
    },
}

impl Provider {
    /// Removes from `user` the provider that kubectl would use, so that kube does not run it too.
    pub(crate) fn take(user: &mut AuthInfo) -> Option<Self> {
        let plugin = user.exec.take();
        if let Some(path) = user.token_file.take() {
            return Some(Self::TokenFile { path, last: user.token.take().into() });
        }
        let has_credentials = user.token.is_some()
            || user.username.is_some()
            || user.client_certificate.is_some()
            || user.client_certificate_data.is_some();
        plugin.filter(|_| !has_credentials).map(|plugin| Self::Plugin(Box::new(plugin)))
    }

    async fn fetch(&self) -> Result<Credential, KubeconfigError> {
        match self {
            Self::Plugin(config) => Ok(exec::run(config).await?),
            Self::TokenFile { path, last } => {
                let mut last = last.lock();
                match read_token(path) {
                    Ok(token) => *last = Some(token),
                    Err(source) if last.is_none() => {
                        return Err(KubeconfigError::TokenFile { path: path.clone(), source });
                    }
                    Err(cause) => tracing::warn!("keeping the last token: {path}: {cause}"),
                }
                let token = last.as_ref().map(|token| token.expose_secret().to_owned());
                let expires = Some(Timestamp::now() + TOKEN_FILE_TTL);
                Ok(Credential { token, key_pair: None, expires })
            }
        }
    }
}

fn read_token(path: &str) -> io::Result<SecretString> {
    match decode::text(&std::fs::read(path)?).map_err(io::Error::other)?.trim() {
        "" => Err(io::Error::other("it is empty")),
        token => Ok(token.into()),
    }
}

/// The connections that are made with one [`Credential`].
pub(crate) struct Session {
    config: kube::Config,
    client: Mutex<kube::Client>,
    expires: Option<Timestamp>,
    is_refused: AtomicBool,
}

impl Session {
    fn new(mut config: kube::Config, credential: Credential) -> Result<Self, KubeconfigError> {
        let user = &mut config.auth_info;
        let mut expires = credential.expires;
        user.token = credential.token.map(Into::into);
        if let Some((certificate, key)) = credential.key_pair {
            let validity = decode::certificate_validity(certificate.as_bytes()).ok();
            expires = expires.into_iter().chain(validity.map(|period| period.end)).min();
            user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        }
        let client = super::client(config.clone())?.into();
        Ok(Self { config, client, expires, is_refused: false.into() })
    }

    fn is_usable(&self) -> bool {
        !self.is_refused.load(Relaxed)
            && self.expires.is_none_or(|end| Timestamp::now() + EXPIRY_MARGIN < end)
    }

    async fn send(&self, request: http::Request<Body>) -> kube::Result<http::Response<Body>> {
        let client = self.client.lock().clone();
        let response = client.send(request).await?;
        self.is_refused.fetch_or(response.status() == StatusCode::UNAUTHORIZED, Relaxed);
        Ok(response)
    }
}

type Fetch = Shared<BoxFuture<'static, Result<Arc<Session>, Arc<KubeconfigError>>>>;

/// Keeps a [`Session`] with credentials that work.
pub(crate) struct Renewal {
    config: kube::Config,
    provider: Provider,
    /// The latest fetch, which may still be running. Concurrent requests share it.
    fetch: Mutex<Option<Fetch>>,
}

impl Renewal {
    pub(crate) fn new(config: kube::Config, provider: Provider) -> Arc<Self> {
        Arc::new(Self { config, provider, fetch: None.into() })
    }

    /// A client that sends each request with the current session.
    pub(crate) fn client(self: Arc<Self>) -> kube::Client {
        let namespace = self.config.default_namespace.clone();
        let send = move |request| {
            let this = self.clone();
            async move { Ok::<_, BoxError>(this.session().await?.send(request).await?) }
        };
        kube::Client::new(tower::service_fn(send), namespace)
    }

    /// The session, renewed if that is due.
    pub(crate) fn session(self: &Arc<Self>) -> Fetch {
        let mut fetch = self.fetch.lock();
        let is_kept = |fetch: &Fetch| {
            fetch.peek().is_none_or(|done| done.as_ref().is_ok_and(|session| session.is_usable()))
        };
        let kept = fetch.take().filter(is_kept);
        fetch.insert(kept.unwrap_or_else(|| self.clone().start_fetch())).clone()
    }

    /// Spawns the fetch, so that a slow plugin finishes even if the request that started it times
    /// out.
    fn start_fetch(self: Arc<Self>) -> Fetch {
        let fetch = async move {
            let credential = self.provider.fetch().await?;
            Ok(Arc::new(Session::new(self.config.clone(), credential)?))
        };
        let fetch = fetch.boxed().shared();
        tokio::spawn(fetch.clone());
        fetch
    }

    /// Drops the pooled connections, and keeps the credentials.
    pub(crate) fn reconnect(&self) {
        if let Some(Ok(session)) = self.fetch.lock().as_ref().and_then(Shared::peek)
            && let Ok(client) = super::client(session.config.clone())
        {
            *session.client.lock() = client;
        }
    }
}
