//! Turns a kubeconfig, or a pod's service account, into a [`Cluster`].
//!
//! A kubeconfig holds keys, so no error made here quotes the file.

use std::ops::Range;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use kube::Config;
use kube::config::{Kubeconfig, KubeconfigError};
use reconciler_model::names::quoted;
use reconciler_model::{causes, certificate};
use secrecy::ExposeSecret;
use serde::Deserialize;

use crate::normalize::normalize;
use crate::renewal::Provider;
use crate::{Cluster, proxied};

/// Reads and merges the kubeconfig files at `paths`. `origin` names them in later errors.
pub fn from_files(origin: &str, paths: &[PathBuf]) -> Result<Cluster, String> {
    from_files_in(origin, paths, None)
}

/// The same, with `context` in place of the current one.
pub fn from_files_in(
    origin: &str,
    paths: &[PathBuf],
    context: Option<&str>,
) -> Result<Cluster, String> {
    if paths.iter().any(|path| std::fs::read(path).is_ok_and(|bytes| is_truncated_utf16(&bytes))) {
        return Err("it is UTF-16, but ends in the middle of a character".into());
    }
    let merge = |all: Kubeconfig, path| all.merge(normalize(Kubeconfig::read_from(path)?));
    from_kubeconfig(origin, choose(paths.iter().try_fold(Kubeconfig::default(), merge), context)?)
}

/// Reads a kubeconfig from a string. `origin` names it in later errors.
pub fn from_text(origin: &str, text: &str) -> Result<Cluster, String> {
    from_text_in(origin, text, None)
}

/// The same, with `context` in place of the current one.
pub fn from_text_in(origin: &str, text: &str, context: Option<&str>) -> Result<Cluster, String> {
    from_kubeconfig(origin, choose(Kubeconfig::from_yaml(text).map(normalize), context)?)
}

/// Uses the service account of the pod that this runs in.
pub fn in_cluster(origin: &str) -> Result<Cluster, String> {
    let cluster = Cluster::new(origin, Config::incluster().map_err(|error| causes(&error))?, None)?;
    Ok(cluster.with_fallbacks(fallback_servers()?.into_iter()))
}

/// The fallback API servers: KubePrism, if its port is set, and the `kubernetes` Service. The
/// Service's address comes from `KUBERNETES_PORT`, because the pod may have overridden
/// `KUBERNETES_SERVICE_HOST`.
fn fallback_servers() -> Result<Vec<http::Uri>, String> {
    let read = |name: &str, to_url: fn(String) -> String| {
        let value = std::env::var(name).ok().filter(|value| !value.is_empty())?;
        let url = to_url(value).parse().ok().filter(|url: &http::Uri| url.port().is_some());
        Some(url.ok_or_else(|| format!("{name} has no valid port")))
    };
    let prism = read("TALOS_RECONCILER_KUBEPRISM_PORT", |port| format!("https://127.0.0.1:{port}"));
    let service = read("KUBERNETES_PORT", |address| address.replacen("tcp:", "https:", 1));
    prism.into_iter().chain(service).collect()
}

type Read = Result<Kubeconfig, KubeconfigError>;

/// Makes `context` the current one.
fn choose(mut read: Read, context: Option<&str>) -> Result<Read, String> {
    if let (Ok(file), Some(name)) = (&mut read, context) {
        if file.contexts.iter().all(|it| it.name != name) {
            let known = Vec::from_iter(file.contexts.iter().map(|it| quoted(&it.name)));
            return Err(format!("it has no context {}, only {}", quoted(name), known.join(", ")));
        }
        file.current_context = Some(name.to_owned());
    }
    Ok(read)
}

/// Whether `bytes` is UTF-16 with an odd length. kube's reader panics on such a file.
fn is_truncated_utf16(bytes: &[u8]) -> bool {
    matches!(bytes, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) && bytes.len() % 2 == 1
}

fn from_kubeconfig(
    origin: &str,
    read: Result<Kubeconfig, KubeconfigError>,
) -> Result<Cluster, String> {
    let proxy_url = read.as_ref().ok().and_then(proxied::proxy_url);
    let mut config = read.and_then(Config::try_from).map_err(|error| match error {
        KubeconfigError::Parse(error) => {
            let line = error.location().map_or(1, |place| place.line());
            format!("it is not a kubeconfig: the YAML is wrong at line {line}")
        }
        KubeconfigError::CurrentContextNotSet => "it has no current-context".into(),
        KubeconfigError::ParseProxyUrl(error) => {
            format!("its `proxy-url`, or else `HTTPS_PROXY`, is not a URL: {error}")
        }
        error => causes(&error),
    })?;
    if !matches!(config.cluster_url.scheme_str(), Some("https" | "http")) {
        return Err("its server must start with https://, as in https://10.0.1.10:6443".into());
    }
    proxied::choose(&mut config, proxy_url.as_deref())?;
    let provider = Provider::take(&mut config.auth_info);
    let not_after = not_after(&config)?;
    if let Some(end) = not_after.filter(|end| *end < Timestamp::now()) {
        return Err(format!("its credentials expired at {end}"));
    }
    let cluster = Cluster::new(origin, config, not_after)?;
    Ok(match provider {
        Some(provider) => cluster.with_provider(provider),
        None => cluster,
    })
}

/// When the credentials expire, if they have an expiry time.
fn not_after(config: &Config) -> Result<Option<Timestamp>, String> {
    let token = || token_expiry(config.auth_info.token.as_ref()?.expose_secret());
    Ok(certificate_validity(config)?.map(|validity| validity.end).or_else(token))
}

/// When the client certificate is valid, if there is one.
fn certificate_validity(config: &Config) -> Result<Option<Range<Timestamp>>, String> {
    let user = &config.auth_info;
    let pem = match (&user.client_certificate_data, &user.client_certificate) {
        (Some(data), _) => {
            BASE64_STANDARD.decode(data).map_err(|_| "client-certificate-data is not base64")?
        }
        (None, Some(path)) => std::fs::read(path).map_err(|error| format!("{path}: {error}"))?,
        (None, None) => return Ok(None),
    };
    Ok(Some(certificate::validity(&pem)?))
}

impl Cluster {
    /// When the client certificate becomes valid, if there is one.
    pub fn not_before(&self) -> Option<Timestamp> {
        Some(certificate_validity(&self.config).ok()??.start)
    }
}

/// The `exp` claim, if `token` is a JWT that has one.
fn token_expiry(token: &str) -> Option<Timestamp> {
    #[derive(Deserialize)]
    struct Claims {
        exp: i64,
    }
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    Timestamp::from_second(serde_json::from_slice::<Claims>(&claims).ok()?.exp).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_syntax_error_quotes_nothing() {
        let error = from_text("", "apiVersion: v1\nusers: s3cret").err().unwrap();
        assert_eq!(error, "it is not a kubeconfig: the YAML is wrong at line 2");
    }

    #[test]
    fn a_jwt_says_when_it_ends() {
        let token = format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp": 86400}"#));
        assert_eq!(token_expiry(&token).unwrap().to_string(), "1970-01-02T00:00:00Z");
        assert_eq!(token_expiry("abcdef.0123456789abcdef"), None);
    }
}
