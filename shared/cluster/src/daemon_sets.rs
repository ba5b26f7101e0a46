//! Which Nodes a DaemonSet runs on.

use kube::api::ListParams;
use reconciler_model::{Failure, Node, Selector};
use serde::Deserialize;
use serde_json::Value;

use crate::Api;

const REQUIRED: &str = "/spec/template/spec/affinity/nodeAffinity/\
                        requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";

/// A DaemonSet's required node affinity.
pub struct NodeAffinity(Vec<Term>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
    /// The only field is the Node's name.
    match_fields: Vec<Requirement>,
}

#[derive(Deserialize)]
struct Requirement {
    key: String,
    operator: String,
    #[serde(default)]
    values: Vec<String>,
}

impl Api<'_> {
    /// The node affinity of each DaemonSet with these labels, in any namespace.
    pub async fn daemon_set_affinities(self, labels: &str) -> Result<Vec<NodeAffinity>, Failure> {
        let affinity = |daemon_set: Value| {
            Some(NodeAffinity(Vec::deserialize(daemon_set.pointer(REQUIRED)?).ok()?))
        };
        self.list("/apis/apps/v1/daemonsets", ListParams::default().labels(labels), affinity).await
    }
}

impl NodeAffinity {
    /// Whether `node` gets a pod.
    pub fn matches(&self, node: &Node) -> bool {
        let by_label = |it: &Requirement| {
            it.selector().is_some_and(|selector| selector.matches(&node.metadata.labels))
        };
        let by_name = |it: &Requirement| {
            it.values.iter().any(|name| name == node.name()) == (it.operator == "In")
        };
        self.0.iter().any(|term| {
            term.match_expressions.iter().all(by_label) && term.match_fields.iter().all(by_name)
        })
    }
}

impl Requirement {
    fn selector(&self) -> Option<Selector> {
        let (key, values) = (&self.key, self.values.join(","));
        let text = match self.operator.as_str() {
            "Exists" => key.clone(),
            "DoesNotExist" => format!("!{key}"),
            "Gt" => format!("{key}>{values}"),
            "Lt" => format!("{key}<{values}"),
            operator => format!("{key} {} ({values})", operator.to_lowercase()),
        };
        text.parse().ok()
    }
}
