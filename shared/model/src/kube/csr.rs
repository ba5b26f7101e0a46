//! The parts of a CertificateSigningRequest that we read.

use serde::Deserialize;
use serde_json::Value;

use crate::Metadata;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Csr {
    pub metadata: Metadata,
    pub spec: CsrSpec,
    pub status: CsrStatus,
}

/// The API server fills in `username` and `groups`, so they can be trusted.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsrSpec {
    /// Base64 of PEM.
    pub request: String,
    pub signer_name: String,
    pub usages: Vec<String>,
    pub expiration_seconds: Option<i64>,
    pub username: String,
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct CsrStatus {
    /// Kept whole, because a patch replaces the list.
    pub conditions: Vec<Value>,
}

impl Csr {
    /// The only signer whose requests we decide.
    pub const SIGNER: &str = "kubernetes.io/kubelet-serving";

    /// Whether the request is for our signer, and nobody has decided it.
    pub fn is_pending(&self) -> bool {
        let decides = |condition: &Value| {
            matches!(condition["type"].as_str(), Some("Approved" | "Denied" | "Failed"))
        };
        self.spec.signer_name == Self::SIGNER && !self.status.conditions.iter().any(decides)
    }

    /// The name of the requesting node, if the requester is a kubelet.
    pub fn requester(&self) -> Option<&str> {
        let is_node = self.spec.groups.iter().any(|group| group == "system:nodes");
        self.spec.username.strip_prefix("system:node:").filter(|_| is_node)
    }
}
