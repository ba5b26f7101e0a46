//! Turns a kubeconfig, or a pod's service account, into a [`Cluster`]. In each function, `origin`
//! names the credentials in later errors, and `context` replaces the current one.

mod error;
mod exec;
pub(crate) mod proxy;
pub(crate) mod renewal;

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::HeaderValue;
use jiff::Timestamp;
use kube::Config;
use kube::config::{AuthInfo, Kubeconfig};
use reconciler_model::decode;
use reconciler_model::names::quoted;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tower::util::MapErrLayer;

pub use self::error::KubeconfigError;
use self::renewal::Provider;
use crate::Cluster;

/// The remedy when a token from Omni expires. Omni's proxy takes no service account's token.
pub const RENEW_IN_OMNI: &str = "have Omni issue a new one: `omnictl kubeconfig --service-account \
    --cluster CLUSTER --user USER --groups GROUP --merge=false FILE`, with the same user and group";

/// Reads and merges the kubeconfig files at `paths`.
pub fn from_files(
    origin: &str,
    paths: &[PathBuf],
    context: Option<&str>,
) -> Result<Cluster, KubeconfigError> {
    let mut merged = Kubeconfig::default();
    for path in paths {
        if std::fs::read(path).is_ok_and(|bytes| is_truncated_utf16(&bytes)) {
            return Err(KubeconfigError::TruncatedUtf16);
        }
        merged = merged.merge(normalize(Kubeconfig::read_from(path)?))?;
    }
    open(origin, merged, context)
}

pub fn from_bytes(
    origin: &str,
    bytes: &[u8],
    context: Option<&str>,
) -> Result<Cluster, KubeconfigError> {
    let text = decode::text(bytes).map_err(KubeconfigError::other)?;
    open(origin, normalize(Kubeconfig::from_yaml(&text)?), context)
}

/// Uses the service account of the pod that this runs in.
pub fn in_cluster(origin: &str) -> Result<Cluster, KubeconfigError> {
    let config = Config::incluster().map_err(KubeconfigError::other)?;
    Cluster::new(origin, config, None, fallback_servers()?)
}

/// The fallback API servers: KubePrism, if its port is set, and the `kubernetes` Service. The
/// Service's address comes from `KUBERNETES_PORT`, because the pod may have overridden
/// `KUBERNETES_SERVICE_HOST`.
fn fallback_servers() -> Result<Vec<http::Uri>, KubeconfigError> {
    let read = |name: &'static str, to_url: fn(String) -> String| {
        let value = std::env::var(name).ok().filter(|value| !value.is_empty())?;
        let url = to_url(value).parse().ok().filter(|url: &http::Uri| url.port().is_some());
        Some(url.ok_or(KubeconfigError::NoPort(name)))
    };
    let prism = read("TALOS_RECONCILER_KUBEPRISM_PORT", |port| format!("https://127.0.0.1:{port}"));
    let service = read("KUBERNETES_PORT", |address| address.replacen("tcp:", "https:", 1));
    prism.into_iter().chain(service).collect()
}

/// Whether `bytes` is UTF-16 with an odd length. kube's reader panics on such a file.
fn is_truncated_utf16(bytes: &[u8]) -> bool {
    matches!(bytes, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) && bytes.len() % 2 == 1
}

fn open(
    origin: &str,
    mut file: Kubeconfig,
    context: Option<&str>,
) -> Result<Cluster, KubeconfigError> {
    if let Some(name) = context {
        if file.contexts.iter().all(|context| context.name != name) {
            let known = file.contexts.iter().map(|context| quoted(&context.name)).collect();
            return Err(KubeconfigError::UnknownContext { name: quoted(name), known });
        }
        file.current_context = Some(name.to_owned());
    }
    let proxy_url = proxy::url_in(&file);
    let mut config = Config::try_from(file)?;
    if !matches!(config.cluster_url.scheme_str(), Some("https" | "http")) {
        return Err(KubeconfigError::NoScheme);
    }
    // kube has chosen a proxy too, but not as kubectl does.
    let proxy = reconciler_proxy::Proxy::choose(proxy_url.as_deref(), &config.cluster_url)?;
    config.proxy_url = proxy.map(|proxy| proxy.url_with_password());
    let provider = Provider::take(&mut config.auth_info);
    Cluster::new(origin, config, provider, Vec::new())
}

/// A client whose errors hold no credential. They are replaced inside the client, so that no
/// request, list or watch can pass one on.
pub(crate) fn client(config: Config) -> Result<kube::Client, KubeconfigError> {
    let user = config.auth_info.clone();
    let id_token = user.auth_provider.as_ref().and_then(|auth| auth.config.get("id-token"));
    let tokens = user.token.iter().map(ExposeSecret::expose_secret);
    // kube panics on a token that cannot go in a header.
    if tokens.chain(id_token.map(String::as_str)).any(|token| HeaderValue::from_str(token).is_err())
    {
        return Err(KubeconfigError::TokenHasControl);
    }
    let authorities = config.root_cert.clone().unwrap_or_default();
    let builder = proxy::builder(config).map_err(|error| error::of_client(error, &user))?;
    let redact = MapErrLayer::new(move |error| error::of_request(error, &authorities));
    Ok(builder.with_layer(&redact).build())
}

/// When the credentials in the kubeconfig itself can be used.
#[derive(Clone, Copy)]
pub struct Validity {
    /// Only a client certificate has a start.
    pub not_before: Option<Timestamp>,
    pub not_after: Option<Expiry>,
}

#[derive(Clone, Copy, Debug)]
pub struct Expiry {
    pub time: Timestamp,
    pub is_from_omni: bool,
}

impl Validity {
    /// Fails if the credentials have expired.
    pub(crate) fn check(user: &AuthInfo) -> Result<Self, KubeconfigError> {
        let period = client_certificate(user)?.map(|pem| decode::certificate_validity(&pem));
        let period = period.transpose().map_err(KubeconfigError::other)?;
        let not_after = match &period {
            Some(period) => Some(Expiry { time: period.end, is_from_omni: false }),
            None => user.token.as_ref().and_then(|token| token_expiry(token.expose_secret())),
        };
        match not_after {
            Some(expiry) if expiry.time < Timestamp::now() => Err(KubeconfigError::Expired(expiry)),
            _ => Ok(Self { not_before: period.map(|period| period.start), not_after }),
        }
    }
}

/// In PEM.
fn client_certificate(user: &AuthInfo) -> Result<Option<Vec<u8>>, KubeconfigError> {
    let pem = match (&user.client_certificate_data, &user.client_certificate) {
        (Some(data), _) => BASE64_STANDARD.decode(data).map_err(|_| KubeconfigError::NotBase64),
        (None, Some(path)) => std::fs::read(path)
            .map_err(|source| KubeconfigError::CertificateFile { path: path.clone(), source }),
        (None, None) => return Ok(None),
    };
    pem.map(Some)
}

/// `None` unless `token` is a JWT with an `exp` claim.
fn token_expiry(token: &str) -> Option<Expiry> {
    #[derive(Deserialize)]
    struct Claims {
        exp: i64,
        #[serde(default)]
        iss: String,
    }
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let Claims { exp, iss } = serde_json::from_slice(&claims).ok()?;
    // The name of the Omni instance stands between the two.
    let is_from_omni = iss.starts_with("omni-") && iss.ends_with("-service-account-issuer");
    Some(Expiry { time: Timestamp::from_second(exp).ok()?, is_from_omni })
}

/// Makes a kubeconfig mean to kube what it means to kubectl.
///
/// kubectl treats an empty string as an absent field, and accepts base64 with line breaks. It also
/// writes `current-context: ""` itself, which must not hide the current context of the next file.
fn normalize(mut config: Kubeconfig) -> Kubeconfig {
    drop_empty(&mut config.current_context);
    for cluster in config.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        join_lines(&mut cluster.certificate_authority_data);
        drop_empty_path(&mut cluster.certificate_authority);
        drop_empty(&mut cluster.server);
        drop_empty(&mut cluster.tls_server_name);
    }
    for user in config.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        join_lines(&mut user.client_certificate_data);
        in_secret(&mut user.client_key_data, join_lines);
        in_secret(&mut user.token, drop_empty);
        drop_empty_path(&mut user.client_certificate);
        drop_empty_path(&mut user.client_key);
        drop_empty(&mut user.impersonate);
        drop_empty_path(&mut user.token_file);
        drop_empty(&mut user.username);
    }
    config
}

fn drop_empty(field: &mut Option<String>) {
    field.take_if(|value| value.is_empty());
}

/// kube has already prefixed the kubeconfig's directory, so an empty path ends in `/`.
fn drop_empty_path(field: &mut Option<String>) {
    field.take_if(|path| path.is_empty() || path.ends_with('/'));
}

fn join_lines(field: &mut Option<String>) {
    field.iter_mut().for_each(|value| value.retain(|character| !character.is_ascii_whitespace()));
    drop_empty(field);
}

fn in_secret(field: &mut Option<SecretString>, change: fn(&mut Option<String>)) {
    let mut value = field.take().map(|secret| secret.expose_secret().to_owned());
    change(&mut value);
    *field = value.map(Into::into);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_syntax_error_quotes_nothing() {
        let error = from_bytes("", b"apiVersion: v1\nusers: s3cret", None).err().unwrap();
        let error = reconciler_model::causes(&error);
        assert_eq!(error, "it is not a kubeconfig: the YAML is wrong at line 2");
    }

    #[test]
    fn a_jwt_says_when_it_ends() {
        let token = format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp": 86400}"#));
        assert_eq!(token_expiry(&token).unwrap().time.to_string(), "1970-01-02T00:00:00Z");
        assert!(token_expiry("abcdef.0123456789abcdef").is_none());
    }
}
