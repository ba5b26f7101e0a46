//! The headers with which Omni routes a call and knows who sent it.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, Request};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;

use super::OmniKey;

/// Marks a request that is for Omni's own resources, and not for a machine's.
#[derive(Clone)]
pub(crate) struct ForOmniItself;

/// Signs the calls to one cluster.
pub(crate) struct Signer {
    /// Visible ASCII.
    cluster: String,
    /// The key can be replaced without reconnecting.
    pub(crate) key: Mutex<Option<Arc<OmniKey>>>,
}

impl Signer {
    /// `None` unless `cluster` could be a name. Without one, Omni would look for a machine in all
    /// the clusters of the account.
    pub(crate) fn new(cluster: &str) -> Option<Self> {
        let is_name = !cluster.is_empty() && cluster.bytes().all(|byte| byte.is_ascii_graphic());
        is_name.then(|| Self { cluster: cluster.to_owned(), key: Mutex::default() })
    }

    /// Adds the headers that route and authenticate `request`.
    pub(crate) fn sign<B>(&self, request: &mut Request<B>, now: Timestamp) {
        let mut signed = vec![("x-sidero-timestamp", now.as_second().to_string())];
        // Omni forwards a call to Talos only if it has the header `runtime`.
        if request.extensions().get::<ForOmniItself>().is_none() {
            signed.extend([("runtime", "Talos".to_owned()), ("context", self.cluster.clone())]);
        }
        let mut payload = json!({"method": request.uri().path()});
        let headers = request.headers_mut();
        for (name, value) in signed {
            payload["headers"][name] = json!([value]);
            headers.insert(name, ascii(value));
        }
        let Some(key) = self.key.lock().clone() else { return };
        let payload = payload.to_string();
        let time = now.as_second().try_into().unwrap_or(0);
        let signature = BASE64_STANDARD.encode(key.secret.sign(payload.as_bytes(), time));
        let account = key.account();
        let fingerprint = hex::encode(&key.secret.fingerprint);
        let mut signature = ascii(format!("siderov1 {account} {fingerprint} {signature}"));
        // The signature covers neither the machine nor the resource, so for five minutes it works
        // as a bearer token.
        signature.set_sensitive(true);
        headers.insert("x-sidero-payload", ascii(payload));
        headers.insert("x-sidero-signature", signature);
    }
}

fn ascii(text: String) -> HeaderValue {
    text.try_into().expect("the names of the cluster and the account were checked")
}
