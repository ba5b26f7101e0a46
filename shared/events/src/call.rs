//! A direct call: the body of `POST /reconcile`, or a Lambda payload.

use std::collections::BTreeSet;

use reconciler_model::{NodeName, Request, Selector, Target};
use serde::Deserialize;

use crate::{Malformed, bounds, object};

const EXPECTED: &str = r#"{"nodes": ["NAME"]} or {"all": true}, with an optional "dryRun""#;

#[derive(Default, Deserialize)]
// A misspelt `dryRun` must not turn into a real run.
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Call {
    #[serde(deserialize_with = "bounds::list")]
    nodes: BTreeSet<NodeName>,
    all: bool,
    dry_run: bool,
}

pub fn decode(body: &[u8]) -> Result<Request, Malformed> {
    let Call { nodes, all, dry_run } = object(EXPECTED, body)?;
    match (all, nodes.is_empty()) {
        (true, true) => Ok(Request { target: Target::Sweep(Selector::default()), dry_run }),
        (false, false) => Ok(Request { target: Target::Named(nodes), dry_run }),
        (true, false) => Err(Malformed::new(EXPECTED, "it has both")),
        (false, true) => Err(Malformed::new(EXPECTED, "it names no Node")),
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
