//! Limits on how much memory a decoded body can take. Four bytes of JSON can name a Node.

use std::fmt::{self, Display, Write};
use std::marker::PhantomData;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// As many Nodes as Kubernetes supports in a cluster.
const MAX_OBJECTS: usize = 5000;
/// A real uid has 36 bytes.
const MAX_UID_BYTES: usize = 64;
const MAX_MESSAGE_BYTES: usize = 300;

#[derive(Debug, thiserror::Error)]
pub(crate) enum LimitExceeded {
    #[error("it has more than {MAX_OBJECTS} objects; send fewer, or sweep")]
    Objects,
    #[error("the uid is too long")]
    Uid,
}

/// Refuses a body that names `count` objects, if that is too many.
pub(crate) fn check_count(count: usize) -> Result<(), LimitExceeded> {
    if count > MAX_OBJECTS { Err(LimitExceeded::Objects) } else { Ok(()) }
}

/// Refuses an overlong uid. We keep uids in the queue, and echo them in responses.
pub(crate) fn check_uid(uid: &str) -> Result<(), LimitExceeded> {
    if uid.len() > MAX_UID_BYTES { Err(LimitExceeded::Uid) } else { Ok(()) }
}

/// Reads a list, and stops as soon as it is too long.
pub(crate) fn list<'de, D, T, C>(deserializer: D) -> Result<C, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
    C: FromIterator<T> + IntoIterator<Item = T>,
{
    Ok(deserializer.deserialize_seq(List(PhantomData))?.into_iter().collect())
}

struct List<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
        let mut list = Vec::new();
        while let Some(item) = items.next_element()? {
            list.push(item);
            check_count(list.len()).map_err(A::Error::custom)?;
        }
        Ok(list)
    }
}

/// Formats the first [`MAX_MESSAGE_BYTES`] of `problem`. A parse error quotes the rejected value,
/// which with its escapes can be six times as long as the body, so the rest is never formatted.
pub(crate) fn beginning(problem: impl Display) -> String {
    let mut text = Beginning(String::new());
    _ = write!(text, "{problem}");
    text.0
}

struct Beginning(String);

impl Write for Beginning {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let end = text.floor_char_boundary(MAX_MESSAGE_BYTES - self.0.len());
        self.0.push_str(&text[..end]);
        if end < text.len() { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{admission, audit, call, message};

    #[test]
    fn every_decoder_takes_5000_names_and_no_more() {
        for (count, is_taken) in [(MAX_OBJECTS, true), (MAX_OBJECTS + 1, false)] {
            let names = Vec::from_iter((0..count).map(|number| number.to_string()));
            let created = names.iter().map(|name| {
                json!({"verb": "create", "responseStatus": {"code": 201},
                    "objectRef": {"resource": "nodes", "name": name}})
            });
            let batch = json!({"items": Value::from_iter(created)});
            let nodes = json!({"nodes": names});
            let hint =
                json!({"specversion": "1.0", "type": "talos-reconciler.hint.v1", "data": nodes});
            let taken = [
                audit::hints(batch.to_string().as_bytes()).is_ok(),
                call::decode(nodes.to_string().as_bytes()).is_ok(),
                message::content(
                    hint.to_string().as_bytes(),
                    &reconciler_model::Node::is_uninitialized,
                )
                .is_ok(),
            ];
            assert_eq!(taken, [is_taken; 3]);
        }
    }

    #[test]
    fn what_is_kept_or_sent_back_is_short() {
        let long = "é".repeat(1000);
        assert_eq!(beginning(format_args!("a{long}b")), format!("a{}", "é".repeat(149)));
        let review = json!({"request": {"uid": long}});
        assert!(admission::decode(review.to_string().as_bytes()).is_err());
        let arrival = json!({"specversion": "1.0", "type": "talos-reconciler.arrival.v1",
            "data": {"kind": "Node", "name": "a", "uid": long}});
        assert!(
            message::content(
                arrival.to_string().as_bytes(),
                &reconciler_model::Node::is_uninitialized
            )
            .is_err()
        );
    }
}
