//! The Nodes that were deleted from the cluster lately. The JSON form is stored in a Lease.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use reconciler_model::{Failure, Node, Step};
use serde::{Deserialize, Serialize};

const VERSION: u64 = 1;
/// How soon after it was counted a deletion must be made.
pub const DELETION_TIME: Duration = Duration::from_secs(10);
/// Five minutes from the latest moment of the deletion. The extra second is what the API server's
/// `Date` header leaves off.
const COUNTED_FOR: SignedDuration =
    SignedDuration::from_secs(5 * 60 + DELETION_TIME.as_secs() as i64 + 1);

#[derive(Debug, Serialize, Deserialize)]
pub struct RecentDeletions {
    version: u64,
    /// When each deletion was counted, by the Node's uid.
    nodes: BTreeMap<String, Timestamp>,
}

impl RecentDeletions {
    /// What cannot be read is never taken for an empty list.
    pub fn parse(stored: Option<&str>) -> Result<Self, Failure> {
        let Some(text) = stored else {
            return Ok(Self { version: VERSION, nodes: BTreeMap::new() });
        };
        let known = serde_json::from_str(text).ok().filter(|read: &Self| read.version == VERSION);
        known.ok_or_else(|| {
            Failure::permanent(
                Step::Delete,
                format!("its content is not in version {VERSION} of the format"),
                "upgrade talos-reconciler if a later release wrote it; otherwise delete the Lease",
            )
        })
    }

    /// Counts `node`, unless `max` others are counted. `now` is the API server's time.
    ///
    /// Two processes that delete the same Node count it once. A deletion that fails stays counted,
    /// because it may have happened anyway.
    pub fn add(&mut self, node: &Node, now: Timestamp, max: u32) -> bool {
        let uid = &node.metadata.uid;
        self.nodes.retain(|_, counted| now.duration_since(*counted) < COUNTED_FOR);
        let has_room = self.nodes.keys().filter(|other| *other != uid).count() < max as usize;
        if has_room {
            self.nodes.entry(uid.clone()).and_modify(|time| *time = now.max(*time)).or_insert(now);
        }
        has_room
    }
}

impl fmt::Display for RecentDeletions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = include_str!("../../../../tests/data/deletions-v1.json");

    fn add(recent: &mut RecentDeletions, uid: &str, time: &str) -> bool {
        let mut node = Node::default();
        node.metadata.uid = uid.into();
        recent.add(&node, format!("2026-01-01T{time}Z").parse().unwrap(), 2)
    }

    #[test]
    fn a_version_1_list_counts_each_node_once_for_five_minutes() {
        let mut recent = RecentDeletions::parse(Some(VERSION_1)).unwrap();
        assert_eq!(recent.to_string(), VERSION_1.trim());
        assert!(add(&mut recent, "b", "00:01:00") && add(&mut recent, "b", "00:01:05"));
        assert!(!add(&mut recent, "c", "00:05:10"));
        assert!(add(&mut recent, "c", "00:05:11"));
        assert!(!add(&mut recent, "d", "00:05:11"));
    }

    #[test]
    fn a_clock_that_goes_back_frees_nothing() {
        let mut recent = RecentDeletions::parse(None).unwrap();
        assert!(add(&mut recent, "a", "12:00:00") && add(&mut recent, "b", "12:00:00"));
        assert!(!add(&mut recent, "c", "11:00:00"));
    }

    #[test]
    fn another_format_is_not_taken_for_an_empty_list() {
        for text in ["", "{}", r#"{"version":2,"nodes":{}}"#] {
            assert!(RecentDeletions::parse(Some(text)).is_err(), "{text}");
        }
    }
}
