//! The file that holds endpoints and credentials.
//!
//! It holds a private key, so no error made here quotes the file.

use std::collections::BTreeMap;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use jiff::Timestamp;
use reconciler_model::names::quoted;
use reconciler_model::{causes, decode};
use reconciler_proxy::InvalidProxy;
use serde::Deserialize;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::Endpoint;
use crate::omni::Signer;

/// The one endpoint in the talosconfig that Talos gives to a pod.
const POD_ENDPOINT: &str = "talos.default";

/// One context of a talosconfig, checked.
pub struct Talosconfig {
    pub(crate) endpoints: Vec<Endpoint>,
    pub(crate) tls: ClientTlsConfig,
    /// For a reverse proxy in front of the endpoint.
    pub(crate) basic: Option<HeaderValue>,
    pub(crate) omni: Option<Signer>,
    pub(crate) proxy_url: Option<String>,
    pub(crate) cluster: String,
    pub(crate) validity: Range<Timestamp>,
}

/// The flags and variables that override the file.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub context: Option<String>,
    /// The endpoints to use, unless empty.
    pub endpoints: Vec<String>,
}

/// Why a talosconfig cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum TalosconfigError {
    #[error("it is not a talosconfig: the YAML is wrong at line {line}")]
    Syntax { line: u64 },
    #[error("it is not a talosconfig: it has no contexts")]
    NoContexts,
    #[error("it has no context {}, only {known}", quoted(name))]
    UnknownContext { name: String, known: String },
    #[error("it goes through Omni, and names no `cluster`")]
    Omni,
    #[error("it has no endpoints")]
    NoEndpoints,
    #[error("{} is not an endpoint", quoted(.0))]
    BadEndpoint(String),
    #[error("`{0}` is missing, or is not base64 of PEM")]
    BadField(&'static str),
    #[error(transparent)]
    Proxy(#[from] InvalidProxy),
    #[error("the certificate, the key and the CA cannot be used together: {}", causes(.0))]
    Tls(#[from] tonic::transport::Error),
    #[error("the client certificate expired at {0}")]
    Expired(Timestamp),
}

impl TalosconfigError {
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::UnknownContext { .. } => {
                "choose one with `talosctl config context` or --talos-context"
            }
            Self::NoEndpoints | Self::BadEndpoint(_) => {
                "give the control plane's addresses with `talosctl config endpoint HOST[:PORT]...`, \
                 or in TALOS_ENDPOINTS"
            }
            Self::Omni => "download the cluster's own: `omnictl talosconfig --cluster NAME FILE`",
            Self::Proxy(_) => "write it as SCHEME://[USER:PASSWORD@]HOST:PORT",
            _ => "make one with a client certificate: `talosctl config new FILE --roles os:reader`",
        }
    }
}

#[derive(Default, Deserialize)]
struct File {
    context: Option<String>,
    contexts: Option<BTreeMap<String, Option<Context>>>,
}

#[derive(Default, Deserialize)]
struct Context {
    endpoints: Option<Vec<String>>,
    /// The name of `endpoints` in early versions.
    target: Option<String>,
    ca: Option<String>,
    crt: Option<String>,
    key: Option<String>,
    cluster: Option<String>,
    auth: Option<Auth>,
    #[serde(rename = "proxy-url")]
    proxy_url: Option<String>,
}

#[derive(Default, Deserialize)]
struct Auth {
    basic: Option<Basic>,
    siderov1: Option<serde::de::IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Basic {
    username: String,
    password: String,
}

impl Talosconfig {
    /// Reads a talosconfig, and refuses one that cannot work at `now`.
    pub fn parse(
        text: &str,
        overrides: &Overrides,
        now: Timestamp,
    ) -> Result<Self, TalosconfigError> {
        let file: Option<File> = serde_saphyr::from_str(text).map_err(|error| {
            TalosconfigError::Syntax { line: error.location().map_or(1, |place| place.line()) }
        })?;
        let mut context = file.unwrap_or_default().into_context(overrides.context.as_deref())?;
        let auth = context.auth.take().unwrap_or_default();
        let cluster = context.cluster.take().unwrap_or_default();
        let omni = auth.siderov1.map(|_| Signer::new(&cluster).ok_or(TalosconfigError::Omni));
        let omni = omni.transpose()?;
        let endpoints = context.endpoints(&overrides.endpoints)?;

        let (tls, validity) = if (auth.basic.is_some() || omni.is_some()) && !context.has_identity()
        {
            (ClientTlsConfig::new(), Timestamp::MIN..Timestamp::MAX)
        } else {
            let (identity, validity) = context.identity(now)?;
            (ClientTlsConfig::new().identity(identity), validity)
        };
        let tls = match context.ca.as_deref().filter(|ca| !ca.is_empty()) {
            None => tls.with_native_roots(),
            ca => {
                tls.ca_certificate(Certificate::from_pem(pem::encode_many(&pem_blocks("ca", ca)?)))
            }
        };
        let basic = auth.basic.map(Basic::into_header);
        Ok(Self { endpoints, tls, basic, omni, proxy_url: context.proxy_url(), cluster, validity })
    }
}

impl Basic {
    fn into_header(self) -> HeaderValue {
        let encoded = BASE64_STANDARD.encode(format!("{}:{}", self.username, self.password));
        let mut value = HeaderValue::try_from(format!("Basic {encoded}")).expect("base64 is ASCII");
        value.set_sensitive(true);
        value
    }
}

impl File {
    fn into_context(self, chosen: Option<&str>) -> Result<Context, TalosconfigError> {
        let mut contexts =
            self.contexts.filter(|all| !all.is_empty()).ok_or(TalosconfigError::NoContexts)?;
        let name = chosen.or(self.context.as_deref()).unwrap_or_default();
        contexts.remove(name).map(Option::unwrap_or_default).ok_or_else(|| {
            let known = contexts.keys().map(|name| quoted(name)).collect::<Vec<_>>().join(", ");
            TalosconfigError::UnknownContext { name: name.to_owned(), known }
        })
    }
}

impl Context {
    fn has_identity(&self) -> bool {
        [&self.crt, &self.key].into_iter().flatten().any(|field| !field.is_empty())
    }

    /// The client certificate with its key, and when it is valid.
    fn identity(&self, now: Timestamp) -> Result<(Identity, Range<Timestamp>), TalosconfigError> {
        let crt = pem::encode_many(&pem_blocks("crt", self.crt.as_deref())?);
        let validity = decode::certificate_validity(crt.as_bytes())
            .map_err(|_| TalosconfigError::BadField("crt"))?;
        if validity.end < now {
            return Err(TalosconfigError::Expired(validity.end));
        }
        let key = Vec::from_iter(pem_blocks("key", self.key.as_deref())?.into_iter().map(relabel));
        Ok((Identity::from_pem(crt, pem::encode_many(&key)), validity))
    }

    /// A pod's `HTTPS_PROXY` leads out of the cluster, so it is not used for the in-cluster
    /// endpoint.
    fn proxy_url(&self) -> Option<String> {
        let is_a_pods = self.endpoints.as_ref().is_some_and(|all| *all == [POD_ENDPOINT]);
        self.proxy_url.clone().or_else(|| is_a_pods.then(|| "direct".into()))
    }

    fn endpoints(&self, overrides: &[String]) -> Result<Vec<Endpoint>, TalosconfigError> {
        let is_given = |text: &&String| !text.trim().is_empty();
        let mut texts: Vec<_> = overrides.iter().filter(is_given).collect();
        if texts.is_empty() {
            texts.extend(self.endpoints.iter().flatten().chain(&self.target).filter(is_given));
        }
        // As in talosctl, an unusable endpoint is skipped if there are others.
        let mut endpoints = Vec::new();
        let mut unusable = Vec::new();
        for text in texts {
            match Endpoint::parse(text) {
                Some(endpoint) if endpoints.contains(&endpoint) => {}
                Some(endpoint) => endpoints.push(endpoint),
                None => unusable.push(TalosconfigError::BadEndpoint(text.clone())),
            }
        }
        if endpoints.is_empty() {
            return Err(unusable.into_iter().next().unwrap_or(TalosconfigError::NoEndpoints));
        }
        unusable.iter().for_each(|error| tracing::warn!("talosconfig: {error}, and is left out"));
        Ok(endpoints)
    }
}

fn pem_blocks(field: &'static str, value: Option<&str>) -> Result<Vec<pem::Pem>, TalosconfigError> {
    let unwrapped: String = value.unwrap_or_default().split_whitespace().collect();
    let blocks = BASE64_STANDARD.decode(unwrapped).ok().and_then(|text| pem::parse_many(text).ok());
    blocks.filter(|blocks| !blocks.is_empty()).ok_or(TalosconfigError::BadField(field))
}

/// Talos's keys are plain PKCS#8 under a label that rustls does not know.
fn relabel(block: pem::Pem) -> pem::Pem {
    match block.tag() {
        "ED25519 PRIVATE KEY" => pem::Pem::new("PRIVATE KEY", block.into_contents()),
        _ => block,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> TalosconfigError {
        Talosconfig::parse(text, &Overrides::default(), Timestamp::UNIX_EPOCH).err().unwrap()
    }

    fn with(context: &str) -> TalosconfigError {
        refusal(&format!("context: a\ncontexts:\n  a: {{{context}}}"))
    }

    #[test]
    fn each_fault_is_named() {
        assert!(matches!(refusal(""), TalosconfigError::NoContexts));
        assert!(matches!(with("endpoints: []"), TalosconfigError::NoEndpoints));
        assert_eq!(with("endpoints: ['http://a']").to_string(), r#""http://a" is not an endpoint"#);
        assert!(matches!(with("auth: {siderov1: {identity: a}}"), TalosconfigError::Omni));
        assert!(matches!(with("target: a, crt: '!'"), TalosconfigError::BadField("crt")));
        assert!(refusal("context: b\ncontexts: {a: {}}").to_string().contains(r#""b", only "a""#));
    }

    #[test]
    fn a_syntax_error_quotes_nothing() {
        let error = refusal("context: a\ncontexts: c2VjcmV0");
        assert!(matches!(error, TalosconfigError::Syntax { line: 2 }));
    }

    #[test]
    fn a_pods_own_talosconfig_takes_no_proxy_from_the_environment() {
        let proxy_url = |endpoint: &str| {
            Context { endpoints: Some(vec![endpoint.into()]), ..Context::default() }.proxy_url()
        };
        assert_eq!(proxy_url(POD_ENDPOINT).as_deref(), Some("direct"));
        assert_eq!(proxy_url("192.0.2.1"), None);
    }

    #[test]
    fn overriding_endpoints_replace_the_files() {
        let context = Context { endpoints: Some(vec!["a".into()]), ..Context::default() };
        let first = |overrides: &[String]| context.endpoints(overrides).unwrap()[0].to_string();
        assert_eq!(first(&["b".into()]), "b:50000");
        assert_eq!(first(&[String::new()]), "a:50000");
    }
}
