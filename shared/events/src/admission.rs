//! Decodes the reviews of a validating admission webhook. We allow every request, and only use it
//! to learn of new objects.

use reconciler_model::{AdmittedObject, Csr, NodeName};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{Malformed, bounds, object};

const EXPECTED: &str = "an AdmissionReview with request.uid";

#[derive(Debug)]
pub struct Review {
    uid: String,
    /// The object that is being created, if it concerns us.
    pub arrival: Option<AdmittedObject>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    request: &'a RawValue,
}

#[derive(Deserialize)]
struct Identified {
    uid: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    operation: String,
    resource: Resource,
    sub_resource: Option<String>,
    dry_run: Option<bool>,
    object: Object,
}

#[derive(Deserialize)]
struct Resource {
    #[serde(default)]
    group: String,
    resource: String,
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
}

#[derive(Deserialize)]
struct Metadata {
    name: NodeName,
    #[serde(default)]
    uid: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    signer_name: String,
}

/// Decodes the review in `body`. It needs only a uid, so that a malformed review can still be
/// allowed.
pub fn decode(body: &[u8]) -> Result<Review, Malformed> {
    let request = object::<Envelope<'_>>(EXPECTED, body)?.request.get();
    let Identified { uid } = object(EXPECTED, request.as_bytes())?;
    bounds::check_uid(&uid).map_err(|problem| Malformed::new(EXPECTED, problem))?;
    Ok(Review { uid, arrival: serde_json::from_str(request).ok().and_then(Request::arrival) })
}

impl Review {
    /// The answer that allows the request.
    pub fn allow(&self) -> Value {
        json!({
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": {"uid": self.uid, "allowed": true},
        })
    }
}

impl Request {
    fn arrival(self) -> Option<AdmittedObject> {
        let Object { metadata: Metadata { name, uid }, spec } = self.object;
        let is_new = self.operation == "CREATE"
            && self.dry_run != Some(true)
            && self.sub_resource.is_none_or(|name| name.is_empty());
        match (&*self.resource.group, &*self.resource.resource) {
            _ if !is_new || bounds::check_uid(&uid).is_err() => None,
            ("", "nodes") => Some(AdmittedObject::Node { name, uid }),
            ("certificates.k8s.io", "certificatesigningrequests") => {
                (spec.signer_name == Csr::SIGNER).then_some(AdmittedObject::Csr { name, uid })
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAPTURED: &str = include_str!("../../../tests/data/admission-review-csr.json");

    #[test]
    fn a_captured_review_names_its_object_and_is_allowed_by_its_own_uid() {
        let review = decode(CAPTURED.as_bytes()).unwrap();
        let name = "csr-tmwgn".parse().unwrap();
        let uid = "8a7e85e4-a266-4efa-a367-f635bb29a377";
        assert_eq!(review.arrival, Some(AdmittedObject::Csr { name, uid: uid.into() }));
        assert_eq!(review.allow()["response"]["uid"], "a04e61ce-b76f-4c3d-99a0-76a016d81f38");
    }

    #[test]
    fn dry_runs_and_what_is_not_ours_are_answered_but_are_no_arrivals() {
        for (from, to) in [
            (r#""dryRun":false"#, r#""dryRun":true"#),
            (r#""dryRun":false"#, r#""subResource":"status""#),
            ("CREATE", "UPDATE"),
            ("kubelet-serving", "kube-apiserver-client"),
            ("certificates.k8s.io", "example.com"),
            ("csr-tmwgn", "../x"),
        ] {
            assert_eq!(
                decode(CAPTURED.replace(from, to).as_bytes()).unwrap().arrival,
                None,
                "{to}"
            );
        }
    }

    #[test]
    fn a_body_without_a_uid_is_malformed() {
        for body in ["", "{}", r#"{"request": {}}"#, r#"{"request": ["a"]}"#] {
            assert!(decode(body.as_bytes()).unwrap_err().to_string().contains("AdmissionReview"));
        }
    }
}
