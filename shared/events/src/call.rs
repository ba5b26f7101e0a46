//! A direct call: the body of `POST /reconcile`, or a Lambda payload.

use std::collections::BTreeSet;

use reconciler_model::NodeName;
use serde::Deserialize;

use crate::{Malformed, bounds, object};

const EXPECTED: &str = r#"{"nodes": ["NAME"]} or {"all": true}, with an optional "dryRun""#;

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
// A misspelt `dryRun` must not turn into a real run.
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Call {
    /// The Nodes to reconcile. Empty exactly when `all` is set.
    #[serde(deserialize_with = "bounds::list")]
    pub nodes: BTreeSet<NodeName>,
    /// Whether to sweep.
    pub all: bool,
    /// Whether to plan without writing.
    pub dry_run: bool,
}

pub fn decode(body: &[u8]) -> Result<Call, Malformed> {
    let call: Call = object(EXPECTED, body)?;
    match (call.all, call.nodes.is_empty()) {
        (true, false) => Err(Malformed::new(EXPECTED, "it has both")),
        (false, true) => Err(Malformed::new(EXPECTED, "it names no Node")),
        _ => Ok(call),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_could_mean_two_things_is_refused() {
        for (body, problem) in [
            ("{}", "no Node"),
            (r#"{"all": true, "nodes": ["a"]}"#, "both"),
            (r#"{"all": true, "dryrun": true}"#, "unknown field `dryrun`"),
            (r#"{"nodes": ["a/b"]}"#, "not a valid Node name"),
        ] {
            assert!(decode(body.as_bytes()).unwrap_err().to_string().contains(problem), "{body}");
        }
    }
}
