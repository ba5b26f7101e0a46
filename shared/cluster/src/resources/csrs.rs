//! Reading and deciding certificate requests.

use kube::api::ListParams;
use reconciler_model::{Csr, Failure, Step};
use serde_json::json;

use crate::Api;

pub(crate) const CSRS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Decision {
    Approved,
    Denied,
}

impl Api<'_> {
    /// The request `name`, if it exists.
    pub async fn csr(self, name: &str) -> Result<Option<Csr>, Failure> {
        self.get(Step::ReadRequest, CSRS, name).await
    }

    /// Every request for a kubelet's serving certificate that nobody has decided.
    pub async fn pending_csrs(self) -> Result<Vec<Csr>, Failure> {
        let params = ListParams::default().fields(&format!("spec.signerName={}", Csr::SIGNER));
        Ok(self.list(CSRS, params, |csr: Csr| csr.is_pending().then_some(csr)).await?.0)
    }

    /// Decides `csr`, unless it has changed, or has been replaced, since it was read.
    pub async fn decide(self, csr: &Csr, decision: Decision, message: &str) -> Result<(), Failure> {
        let kind = decision.to_string();
        let mut conditions = csr.status.conditions.clone();
        let reason = format!("TalosReconciler{kind}");
        conditions
            .push(json!({"type": kind, "status": "True", "reason": reason, "message": message}));
        let patch = json!({
            "metadata": {"resourceVersion": csr.metadata.resource_version},
            "status": {"conditions": conditions},
        });
        let target = (CSRS, csr.metadata.name.as_str(), Some("approval"));
        self.merge(Step::WriteDecision, target, &patch).await
    }
}
