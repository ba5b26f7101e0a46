//! A Node's claim on a pod CIDR.
//!
//! Instances of the reconciler share no memory, but only one of them can create a Lease with a
//! given name. So a claim is a Lease named after its range, and the spelling of that name must
//! never change.

use ipnet::IpNet;

const PREFIX: &str = "podcidr-";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub range: IpNet,
    /// The Lease's own uid.
    pub uid: String,
    /// The uid of the Node that holds the claim. `None` if the Lease has a format that we do not
    /// know. The range then counts as taken, and the Lease is never deleted.
    pub owner: Option<String>,
}

impl Claim {
    /// The name of the Lease for `range`, such as `podcidr-10-244-1-0-24`.
    pub fn name(range: IpNet) -> String {
        format!("{PREFIX}{}", range.to_string().replace(['.', ':', '/'], "-"))
    }

    /// The range that a Lease of this name claims, if it is a claim.
    pub fn range(name: &str) -> Option<IpNet> {
        let (address, length) = name.strip_prefix(PREFIX)?.rsplit_once('-')?;
        [".", ":"]
            .into_iter()
            .find_map(|mark| format!("{}/{length}", address.replace('-', mark)).parse().ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::is_subdomain;

    #[test]
    fn names_are_valid_and_stay_as_released() {
        for (range, name) in [
            ("10.244.1.0/24", "podcidr-10-244-1-0-24"),
            ("2001:db8:0:1:2::/80", "podcidr-2001-db8-0-1-2---80"),
            ("fd00::1:0/112", "podcidr-fd00--1-0-112"),
        ] {
            assert_eq!(Claim::name(range.parse().unwrap()), name);
            assert_eq!(Claim::range(name), range.parse().ok());
            assert!(is_subdomain(name));
        }
        assert_eq!(Claim::range("kube-scheduler"), None);
    }
}
