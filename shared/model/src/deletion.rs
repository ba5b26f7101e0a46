//! The reasons for which `cloud-node-lifecycle` may delete a Node.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use jiff::SignedDuration;
use serde::{Deserialize, Deserializer};
use serde_with::SerializeDisplay;
use strum::{EnumString, IntoStaticStr, VariantArray};

use crate::names::quoted;
use crate::{Ec2Instance, Node, keys};

/// The word for a list without any reason.
const NONE: &str = "none";
const NOT_A_DURATION: &str =
    "write a duration in hours, minutes or seconds, such as 15m, 1h30m or 48h";
const TOO_SHORT: &str = "write a duration of at least 1m, or remove the label to keep the Node";

/// A kind of proof that a Node is left over. The reasons are tried in this order.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum DeletionReason {
    /// Its GCP spot machine was preempted.
    Preempted,
    /// Its machine now runs under another name.
    Superseded,
    /// Its EC2 instance is terminated.
    Terminated,
    /// It has been gone for longer than its label allows. This comes last, because the others can
    /// say what became of the machine.
    Disposable,
}

impl DeletionReason {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether it is worth looking for this proof. Only the Node is consulted, so that a healthy
    /// Node costs no call.
    ///
    /// A kubelet can set most labels on its own Node. NodeRestriction protects its taints, and the
    /// labels under `kubernetes.io` that are tested here.
    pub fn applies_to(self, node: &Node) -> bool {
        let has_label = |key, value| node.metadata.labels.get(key).is_some_and(|set| set == value);
        let is_candidate = match self {
            Self::Preempted => {
                has_label(keys::PLATFORM, "gcp")
                    && has_label(keys::LIFECYCLE, "spot")
                    && !node.is_uninitialized()
                    && !node.spec.provider_id.is_empty()
                    && is_being_evicted(node)
            }
            Self::Superseded => node.is_unreachable(),
            Self::Terminated => {
                node.is_unreachable()
                    && has_label(keys::PLATFORM, "aws")
                    && Ec2Instance::of(node).is_some()
            }
            Self::Disposable => node.is_unreachable() && node.delete_after().is_some(),
        };
        is_candidate && !node.is_control_plane() && !node.is_kept()
    }
}

fn is_being_evicted(node: &Node) -> bool {
    let mut taints = node.spec.taints.iter();
    taints.any(|taint| keys::LOST.contains(&&*taint.key) && taint.effect == "NoExecute")
}

/// The value of `--node-deletion-reasons`.
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay)]
pub struct DeletionReasons(BTreeSet<DeletionReason>);

impl DeletionReasons {
    /// What a status Lease means if it has no list. Unlike the default, this must never change.
    pub fn when_not_stored() -> Self {
        Self([DeletionReason::Preempted].into())
    }

    pub fn iter(&self) -> impl Iterator<Item = DeletionReason> {
        self.0.iter().copied()
    }
}

impl Default for DeletionReasons {
    fn default() -> Self {
        Self([DeletionReason::Preempted, DeletionReason::Disposable].into())
    }
}

/// Reads the list in a status Lease, which a later release may have written. Leaving out a reason
/// that we do not know is safe, because it can only keep a Node.
impl<'de> Deserialize<'de> for DeletionReasons {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let list = String::deserialize(deserializer)?;
        Ok(Self(list.split(',').filter_map(|name| name.trim().parse().ok()).collect()))
    }
}

/// Writes the list as the flag takes it.
impl fmt::Display for DeletionReasons {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.iter().map(DeletionReason::name)).join(",");
        f.write_str(if names.is_empty() { NONE } else { &names })
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "there is no deletion reason {}; use any of {}, or {NONE} by itself",
    quoted(.0),
    DeletionReasons(DeletionReason::ALL.iter().copied().collect())
)]
pub struct UnknownDeletionReason(String);

impl FromStr for DeletionReasons {
    type Err = UnknownDeletionReason;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        if list.trim() == NONE {
            return Ok(Self(BTreeSet::new()));
        }
        let find = |name: &str| name.parse().map_err(|_| UnknownDeletionReason(name.into()));
        list.split(',').map(str::trim).map(find).collect::<Result<_, _>>().map(Self)
    }
}

/// Reads the label that says for how long a disposable Node may be gone. The error is its remedy.
pub fn parse_delete_after(text: &str) -> Result<SignedDuration, &'static str> {
    let duration = text.parse().map_err(|_| NOT_A_DURATION)?;
    // Kubernetes needs nearly this long to call a Node unreachable. Anything shorter is more likely a
    // wrong unit, or a zero that was meant as "never".
    if duration < SignedDuration::from_mins(1) { Err(TOO_SHORT) } else { Ok(duration) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_list_is_written_back_in_its_usual_order() {
        for (list, written) in [("terminated, preempted", "preempted,terminated"), ("none", "none")]
        {
            assert_eq!(list.parse::<DeletionReasons>().unwrap().to_string(), written);
        }
    }

    #[test]
    fn a_stored_list_loses_only_the_reasons_of_a_later_release() {
        for (stored, read) in [
            ("preempted,melted,disposable", "preempted,disposable"),
            ("melted", NONE),
            (NONE, NONE),
        ] {
            assert_eq!(DeletionReasons::deserialize(json!(stored)).unwrap().to_string(), read);
        }
    }

    #[test]
    fn a_typo_is_refused_with_the_names_that_exist() {
        for list in ["terminate", "", "none,terminated", "*"] {
            let error = list.parse::<DeletionReasons>().unwrap_err().to_string();
            assert!(
                DeletionReason::ALL.iter().all(|reason| error.contains(reason.name())),
                "{error}"
            );
        }
    }

    #[test]
    fn no_reason_applies_to_a_control_plane_or_to_a_node_that_is_kept() {
        for reason in DeletionReason::ALL {
            let platform = if *reason == DeletionReason::Preempted { "gcp" } else { "aws" };
            let taint = json!({"key": keys::UNREACHABLE, "effect": "NoExecute"});
            let node: Node = serde_json::from_value(json!({
                "metadata": {"labels": {
                    keys::PLATFORM: platform, keys::LIFECYCLE: "spot", keys::DELETE_AFTER: "15m",
                }},
                "spec": {"providerID": "aws:///eu-west-1a/i-0123abcd", "taints": [taint]},
            }))
            .unwrap();
            assert!(reason.applies_to(&node), "{reason:?}");

            let mut control_plane = node.clone();
            let mut kept = node;
            control_plane.metadata.labels.insert(keys::CONTROL_PLANE[0].into(), String::new());
            kept.metadata.annotations.insert(keys::KEEP.into(), String::new());
            assert!(!reason.applies_to(&control_plane) && !reason.applies_to(&kept), "{reason:?}");
        }
    }

    #[test]
    fn only_a_duration_of_a_minute_or_more_is_accepted() {
        for (text, seconds) in [
            ("15m", Ok(900)),
            ("1h30m", Ok(5400)),
            ("1.5h", Ok(5400)),
            ("60s", Ok(60)),
            ("1000000000h", Ok(3_600_000_000_000)),
            ("59s", Err(TOO_SHORT)),
            ("15ms", Err(TOO_SHORT)),
            ("0s", Err(TOO_SHORT)),
            ("-15m", Err(TOO_SHORT)),
            ("", Err(NOT_A_DURATION)),
            ("0", Err(NOT_A_DURATION)),
            ("15", Err(NOT_A_DURATION)),
            ("15M", Err(NOT_A_DURATION)),
            ("2d", Err(NOT_A_DURATION)),
            ("1mo", Err(NOT_A_DURATION)),
            ("true", Err(NOT_A_DURATION)),
            ("99999999999999999999h", Err(NOT_A_DURATION)),
        ] {
            let parsed = parse_delete_after(text).map(|time| time.as_secs());
            assert_eq!(parsed, seconds, "{text}");
        }
    }
}
