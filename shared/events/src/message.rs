//! The body of a message in a queue.

use std::collections::BTreeSet;

use reconciler_model::{Hint, Request};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{Malformed, NeedsWork, call, cloudevents, object};

const EXPECTED: &str = r#"a structured CloudEvent, {"nodes": ["NAME"]} or {"all": true}"#;

/// What a message asks for.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Content {
    /// A CloudEvent, such as the relay's.
    Hints(BTreeSet<Hint>),
    Call(Request),
}

#[derive(Deserialize)]
struct Keys {
    specversion: Option<IgnoredAny>,
    nodes: Option<IgnoredAny>,
    all: Option<IgnoredAny>,
}

pub fn content(body: &[u8], needs_work: NeedsWork<'_>) -> Result<Content, Malformed> {
    let keys: Keys = object(EXPECTED, body)?;
    if keys.specversion.is_some() {
        cloudevents::decode_one(body, needs_work).map(Content::Hints)
    } else if keys.nodes.or(keys.all).is_some() {
        call::decode(body).map(Content::Call)
    } else {
        Err(Malformed::new(EXPECTED, "it has none of the keys specversion, nodes and all"))
    }
}

#[cfg(test)]
mod tests {
    use reconciler_model::AdmittedObject;

    use super::*;

    #[test]
    fn a_queued_arrival_of_the_first_version_is_still_read() {
        let body = br#"{"specversion": "1.0", "type": "talos-reconciler.arrival.v1",
            "data": {"kind": "Node", "name": "a", "uid": "1"}}"#;
        let arrival = AdmittedObject::Node { name: "a".parse().unwrap(), uid: "1".into() };
        let expected = Content::Hints([Hint::Admitted(arrival)].into());
        assert_eq!(content(body, &reconciler_model::Node::is_uninitialized).unwrap(), expected);
    }
}
