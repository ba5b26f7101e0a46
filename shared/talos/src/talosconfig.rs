//! The file that holds endpoints and credentials.
//!
//! It holds a private key, so no error made here quotes the file.

use std::collections::BTreeMap;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use reconciler_model::certificate;
use reconciler_model::names::quoted;
use serde::Deserialize;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::Endpoint;

/// One context of a talosconfig, checked.
pub struct Talosconfig {
    pub(crate) endpoints: Vec<Endpoint>,
    pub(crate) tls: ClientTlsConfig,
    pub(crate) cluster: String,
    pub(crate) validity: Range<Timestamp>,
}

/// What flags and variables put in the place of the file's own choices.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// The context to use.
    pub context: Option<String>,
    /// The endpoints to use, unless empty.
    pub endpoints: Vec<String>,
}

/// Why a talosconfig cannot be used.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum TalosconfigError {
    #[error("it is not a talosconfig: the YAML is wrong at line {line}")]
    Syntax { line: u64 },
    #[error("it is not a talosconfig: it has no contexts")]
    NoContexts,
    #[error("it has no context {}, only {known}", quoted(name))]
    UnknownContext { name: String, known: String },
    #[error("it authenticates through Omni, which is not supported yet")]
    Omni,
    #[error("it has no endpoints")]
    NoEndpoints,
    #[error("{} is not an endpoint", quoted(.0))]
    BadEndpoint(String),
    #[error("`{0}` is missing, or is not base64 of PEM")]
    BadField(&'static str),
    #[error("the certificate, the key and the CA cannot be used together: {0}")]
    Tls(String),
    #[error("the client certificate expired at {0}")]
    Expired(Timestamp),
}

impl TalosconfigError {
    /// What an operator can do.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::UnknownContext { .. } => {
                "choose one with `talosctl config context` or --talos-context"
            }
            Self::NoEndpoints | Self::BadEndpoint(_) => {
                "give the control plane's addresses with `talosctl config endpoint HOST[:PORT]...`, \
                 or in TALOS_ENDPOINTS"
            }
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
    /// What early versions had in the place of `endpoints`.
    target: Option<String>,
    ca: Option<String>,
    crt: Option<String>,
    key: Option<String>,
    cluster: Option<String>,
    auth: Option<Auth>,
}

#[derive(Deserialize)]
struct Auth {
    siderov1: Option<serde::de::IgnoredAny>,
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
        let context = file.unwrap_or_default().into_context(overrides.context.as_deref())?;
        if context.auth.as_ref().is_some_and(|auth| auth.siderov1.is_some()) {
            return Err(TalosconfigError::Omni);
        }
        let endpoints = context.endpoints(&overrides.endpoints)?;

        let crt = pem_blocks("crt", context.crt.as_deref())?;
        let crt = pem::encode_many(&crt);
        let validity =
            certificate::validity(crt.as_bytes()).map_err(|_| TalosconfigError::BadField("crt"))?;
        if validity.end < now {
            return Err(TalosconfigError::Expired(validity.end));
        }
        let key =
            pem_blocks("key", context.key.as_deref())?.into_iter().map(relabel).collect::<Vec<_>>();
        let tls = ClientTlsConfig::new().identity(Identity::from_pem(crt, pem::encode_many(&key)));
        let tls = match context.ca.as_deref().filter(|ca| !ca.is_empty()) {
            None => tls.with_native_roots(),
            ca => {
                tls.ca_certificate(Certificate::from_pem(pem::encode_many(&pem_blocks("ca", ca)?)))
            }
        };
        Ok(Self { endpoints, tls, cluster: context.cluster.unwrap_or_default(), validity })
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
    fn endpoints(&self, overrides: &[String]) -> Result<Vec<Endpoint>, TalosconfigError> {
        let is_given = |text: &&String| !text.trim().is_empty();
        let mut texts: Vec<_> = overrides.iter().filter(is_given).collect();
        if texts.is_empty() {
            texts.extend(self.endpoints.iter().flatten().chain(&self.target).filter(is_given));
        }
        // As with talosctl, one that cannot be used does not spoil the others.
        let (mut endpoints, mut unusable) = (Vec::new(), Vec::new());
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
        assert_eq!(refusal(""), TalosconfigError::NoContexts);
        assert_eq!(with("endpoints: []"), TalosconfigError::NoEndpoints);
        assert_eq!(
            with("endpoints: ['http://a']"),
            TalosconfigError::BadEndpoint("http://a".into())
        );
        assert_eq!(with("auth: {siderov1: {identity: a}}"), TalosconfigError::Omni);
        assert_eq!(with("target: a, crt: '!'"), TalosconfigError::BadField("crt"));
        assert!(refusal("context: b\ncontexts: {a: {}}").to_string().contains(r#""b", only "a""#));
    }

    #[test]
    fn a_syntax_error_quotes_nothing() {
        let error = refusal("context: a\ncontexts: c2VjcmV0");
        assert_eq!(error, TalosconfigError::Syntax { line: 2 });
    }

    #[test]
    fn overriding_endpoints_replace_the_files() {
        let context = Context { endpoints: Some(vec!["a".into()]), ..Context::default() };
        let first = |overrides: &[String]| context.endpoints(overrides).unwrap()[0].to_string();
        assert_eq!(first(&["b".into()]), "b:50000");
        assert_eq!(first(&[String::new()]), "a:50000");
    }
}
