//! The ranges and sizes for pod CIDRs. Our flags come first, then kube-controller-manager's
//! `extraArgs`, then the rest of the Talos config.

use ipnet::IpNet;
use reconciler_model::names::quoted;
use reconciler_model::{Failure, Machine, Network, Step};
use serde::{Deserialize, Serialize};
use strum::{EnumString, VariantNames};

/// Upstream's sizes. Kubernetes's own for IPv6 is 64.
const DEFAULT_SIZES: (u8, u8) = (24, 80);
/// What Talos 1.14 reports for IPv6 if nobody chose a size.
const TALOS_DEFAULT_IPV6_SIZE: u8 = 64;

const CLUSTER_CIDR: &str = "cluster-cidr";
const SERVICE_RANGE: &str = "service-cluster-ip-range";
const MASK_SIZE: &str = "node-cidr-mask-size";

/// Where IPv6 ranges come from.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, EnumString, VariantNames,
)]
pub enum Allocator {
    /// The cluster's range.
    #[default]
    RangeAllocator,
    /// The machine's own public subnet, and the cluster's range if it has none.
    CloudAllocator,
}

/// The flags of `node-ipam-controller`. What is empty or `None` is taken from Talos.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    #[serde(rename = "cidr-allocator-type")]
    pub allocator: Allocator,
    #[serde(rename = "cluster-cidr")]
    pub pods: Vec<IpNet>,
    #[serde(rename = "service-cluster-ip-range")]
    pub services: Vec<IpNet>,
    /// The prefix length for a Node in a cluster of one family.
    #[serde(rename = "node-cidr-mask-size")]
    pub size: Option<u8>,
    #[serde(rename = "node-cidr-mask-size-ipv4")]
    pub size_ipv4: Option<u8>,
    #[serde(rename = "node-cidr-mask-size-ipv6")]
    pub size_ipv6: Option<u8>,
    #[serde(rename = "claim-namespace")]
    pub namespace: String,
}

impl Settings {
    /// Whether the flags leave a range or a size for Talos to give.
    pub fn needs_talos(&self) -> bool {
        self.pods.is_empty()
            || self.services.is_empty()
            || self.pods.iter().any(|range| self.size_for(range).is_none())
    }

    /// Overrides the ranges in `network` with those of its `extraArgs` and of the flags.
    ///
    /// A range that cannot be parsed is skipped here. It stops only [`Self::complete`].
    pub fn over(&self, mut network: Network) -> Network {
        let pods = extra_ranges(&network, CLUSTER_CIDR).unwrap_or_default();
        if let Some(pods) = [&self.pods, &pods].into_iter().find(|pods| !pods.is_empty()) {
            network.pods.clone_from(pods);
        }
        network.services.extend(extra_ranges(&network, SERVICE_RANGE).unwrap_or_default());
        if !self.services.is_empty() {
            network.services.clone_from(&self.services);
        }
        network
    }

    /// Adds the flags' ranges to the machine's excluded ranges, so that no address in them is
    /// published.
    pub fn add_ranges_to(&self, machine: &mut Machine) {
        machine.excluded_ranges.extend(self.pods.iter().chain(&self.services));
    }

    /// The settings and the network to allocate from. What no flag gives is taken from `talos`.
    pub fn complete(&self, talos: &Network) -> Result<(Self, Network), Failure> {
        for (flag, name) in [(&self.pods, CLUSTER_CIDR), (&self.services, SERVICE_RANGE)] {
            if flag.is_empty() {
                extra_ranges(talos, name)?;
            }
        }
        let network = self.over(talos.clone());
        let mut settings = self.clone();
        for range in network.pods.iter().filter(|range| self.size_for(range).is_none()) {
            let size = talos_size(talos, range, network.pods.len() > 1)?;
            match range {
                IpNet::V4(_) => settings.size_ipv4 = size,
                IpNet::V6(_) => settings.size_ipv6 = size,
            }
        }
        Ok((settings, network))
    }

    fn size_for(&self, range: &IpNet) -> Option<u8> {
        self.size.or(if range.addr().is_ipv4() { self.size_ipv4 } else { self.size_ipv6 })
    }

    /// Rejects contradictory flags, as far as that is possible without asking Talos.
    pub fn check(&self) -> Result<(), Failure> {
        self.sizes(&self.pods).map(drop)
    }

    /// The prefix length of a Node's share of each of `ranges`.
    pub(super) fn sizes(&self, ranges: &[IpNet]) -> Result<Vec<u8>, Failure> {
        let failure =
            |cause: String, remedy| Err(Failure::permanent(Step::Allocate, cause, remedy));
        let by_family = "use only --node-cidr-mask-size-ipv4 and --node-cidr-mask-size-ipv6";
        let is_dual = matches!(ranges, [a, b] if a.addr().is_ipv4() != b.addr().is_ipv4());
        if ranges.len() > 1 && !is_dual {
            return failure(
                format!("the pod ranges are {ranges:?}"),
                "give --cluster-cidr at most one range for each IP family",
            );
        }
        if self.size.is_some() && (is_dual || self.size_ipv4.or(self.size_ipv6).is_some()) {
            return failure(
                "--node-cidr-mask-size is only for single-stack clusters, and excludes the \
                 flags for each family"
                    .into(),
                by_family,
            );
        }
        let mut sizes = Vec::new();
        for range in ranges {
            let default = if range.addr().is_ipv4() { DEFAULT_SIZES.0 } else { DEFAULT_SIZES.1 };
            let size = self.size_for(range).unwrap_or(default);
            // Machines that have their own subnets need the cluster's range only as a placeholder.
            let may_stay_uncut =
                self.allocator == Allocator::CloudAllocator && range.addr().is_ipv6();
            if size > range.max_prefix_len() || (size < range.prefix_len() && !may_stay_uncut) {
                let cause = format!("the pod range {range} cannot be cut into /{size} ranges");
                return failure(cause, "correct --cluster-cidr or --node-cidr-mask-size");
            }
            sizes.push(size);
        }
        Ok(sizes)
    }
}

/// The size that the Talos config gives to a Node's share of `range`.
fn talos_size(talos: &Network, range: &IpNet, is_dual: bool) -> Result<Option<u8>, Failure> {
    if talos.pods.is_empty() {
        return Err(Failure::permanent(
            Step::Allocate,
            "Talos does not say what size a Node's pod CIDR has",
            "use a control plane machine as endpoint, or give --node-cidr-mask-size-ipv4 and -ipv6",
        ));
    }
    let general = extra_size(talos, MASK_SIZE)?;
    let ipv4 = extra_size(talos, "node-cidr-mask-size-ipv4")?;
    let ipv6 = extra_size(talos, "node-cidr-mask-size-ipv6")?;
    if general.is_some() && (is_dual || ipv4.or(ipv6).is_some()) {
        let problem = "is only for single-stack clusters, and excludes the sizes for each family";
        return Err(bad_extra_arg(MASK_SIZE, problem));
    }
    // The default would give all of a /64 to one Node.
    let is_usable = |size: &u8| *size != TALOS_DEFAULT_IPV6_SIZE || *size > range.prefix_len();
    Ok(general.or(match range {
        IpNet::V4(_) => ipv4.or(talos.mask_size_ipv4),
        IpNet::V6(_) => ipv6.or(talos.mask_size_ipv6.filter(is_usable)),
    }))
}

/// The last value of a repeated flag counts, and 0 means that it is not set.
fn extra_size(talos: &Network, name: &str) -> Result<Option<u8>, Failure> {
    let Some(text) = talos.extra_args.get(name).and_then(|values| values.last()) else {
        return Ok(None);
    };
    match text.parse() {
        Ok(0) => Ok(None),
        // Go reads a number with a leading zero as octal.
        Ok(size) if !text.trim_start_matches('+').starts_with('0') => Ok(Some(size)),
        _ => Err(bad_extra_arg(name, &format!("is {}, which is no prefix length", quoted(text)))),
    }
}

/// Talos adds every value of the service range to its own. Of the pod range, the last value counts.
fn extra_ranges(talos: &Network, name: &str) -> Result<Vec<IpNet>, Failure> {
    let values = talos.extra_args.get(name).map_or(&[][..], Vec::as_slice);
    let overridden = if name == SERVICE_RANGE { 0 } else { values.len().saturating_sub(1) };
    let texts = values[overridden..].iter().flat_map(|value| value.split(',')).map(str::trim);
    let parse = |text: &str| {
        let problem = || format!("has {}, which is not ADDRESS/LENGTH", quoted(text));
        text.parse().map_err(|_| bad_extra_arg(name, &problem()))
    };
    texts.filter(|text| !text.is_empty()).map(parse).collect()
}

fn bad_extra_arg(name: &str, problem: &str) -> Failure {
    Failure::permanent(
        Step::Allocate,
        format!("{name} in Talos's controllerManager.extraArgs {problem}"),
        "correct it in the control plane's config, or give the ranges and the sizes as flags",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(size: Option<u8>, ranges: &str) -> Result<Vec<u8>, String> {
        let ranges: Vec<_> = ranges.split(',').map(|range| range.parse().unwrap()).collect();
        Settings { size, ..Settings::default() }.sizes(&ranges).map_err(|failure| failure.cause)
    }

    #[test]
    fn sizes_follow_the_order_of_the_ranges() {
        assert_eq!(sizes(None, "fd00::/64,10.0.0.0/16"), Ok(vec![80, 24]));
        assert_eq!(sizes(Some(26), "10.0.0.0/16"), Ok(vec![26]));
    }

    #[test]
    fn what_cannot_be_cut_is_refused() {
        assert!(sizes(None, "10.0.0.0/25").unwrap_err().contains("/24"));
        assert!(sizes(Some(33), "10.0.0.0/16").unwrap_err().contains("/33"));
        assert!(sizes(Some(24), "10.0.0.0/16,fd00::/64").unwrap_err().contains("single-stack"));
        assert!(sizes(None, "10.0.0.0/16,10.1.0.0/16").is_err());
    }

    const DUAL: &str = "10.0.0.0/16,fd00::/56";

    /// Talos 1.14 with the sizes 25 and 64, and with `extra_args` as `NAME=VALUE`s.
    fn talos(pods: &str, extra_args: &[&str]) -> Network {
        let mut network = Network {
            pods: pods.split(',').map(|range| range.parse().unwrap()).collect(),
            services: vec!["10.96.0.0/12".parse().unwrap()],
            mask_size_ipv4: Some(25),
            mask_size_ipv6: Some(64),
            ..Network::default()
        };
        for (name, value) in extra_args.iter().map(|arg| arg.split_once('=').unwrap()) {
            network.extra_args.entry(name.into()).or_default().push(value.into());
        }
        network
    }

    fn completed(flags: &Settings, talos: &Network) -> Result<Vec<u8>, Failure> {
        let (settings, network) = flags.complete(talos)?;
        settings.sizes(&network.pods)
    }

    #[test]
    fn extra_args_come_before_the_sizes_of_talos_and_those_before_the_defaults() {
        for (pods, extra_args, sizes) in [
            (DUAL, &[][..], &[25, 64][..]),
            ("fd00::/64", &[], &[80]),
            ("10.0.0.0/25", &[], &[25]),
            ("10.0.0.0/16", &["node-cidr-mask-size=22"], &[22]),
            ("10.0.0.0/16", &["node-cidr-mask-size=0"], &[25]),
            ("10.0.0.0/16", &["node-cidr-mask-size=22", "node-cidr-mask-size=23"], &[23]),
            ("fd00::/64", &["node-cidr-mask-size=64"], &[64]),
            (DUAL, &["node-cidr-mask-size-ipv4=22"], &[22, 64]),
            (DUAL, &["node-cidr-mask-size-ipv6=72"], &[25, 72]),
            (DUAL, &["cluster-cidr=10.8.0.0/16", "node-cidr-mask-size=22"], &[22]),
        ] {
            let found = completed(&Settings::default(), &talos(pods, extra_args));
            assert_eq!(found.as_deref(), Ok(sizes), "{pods} {extra_args:?}");
        }
    }

    #[test]
    fn a_flag_comes_first_even_if_the_extra_arg_is_wrong() {
        let flags = Settings { size_ipv6: Some(72), ..Settings::default() };
        let both = ["node-cidr-mask-size-ipv4=22", "node-cidr-mask-size-ipv6=60"];
        assert_eq!(completed(&flags, &talos(DUAL, &both)), Ok(vec![22, 72]));

        let pods = vec!["10.8.0.0/16".parse().unwrap()];
        let flags = Settings { size: Some(26), pods, ..Settings::default() };
        let wrong = ["node-cidr-mask-size=big", "cluster-cidr=pods"];
        assert_eq!(completed(&flags, &talos(DUAL, &wrong)), Ok(vec![26]));
    }

    #[test]
    fn extra_args_that_give_no_clear_answer_are_refused() {
        let both = ["node-cidr-mask-size=22", "node-cidr-mask-size-ipv4=23"];
        for (pods, extra_args, cause) in [
            (DUAL, &["node-cidr-mask-size=22"][..], "single-stack"),
            ("10.0.0.0/16", &both, "excludes"),
            ("10.0.0.0/16", &["node-cidr-mask-size=/22"], r#""/22""#),
            ("10.0.0.0/16", &["node-cidr-mask-size=026"], r#""026""#),
            ("10.0.0.0/16", &["node-cidr-mask-size="], r#""""#),
            ("10.0.0.0/16", &["node-cidr-mask-size-ipv4=8"], "/8"),
            ("10.0.0.0/16", &["cluster-cidr=10.8.0.0"], "cluster-cidr"),
            ("10.0.0.0/16", &["service-cluster-ip-range=a"], "service-cluster-ip-range"),
        ] {
            let failure = completed(&Settings::default(), &talos(pods, extra_args)).unwrap_err();
            assert!(failure.cause.contains(cause), "{extra_args:?}: {failure}");
        }
    }

    #[test]
    fn no_size_is_guessed_if_no_control_plane_was_read() {
        let flags = Settings { pods: vec!["10.8.0.0/16".parse().unwrap()], ..Settings::default() };
        let failure = completed(&flags, &Network::default()).unwrap_err();
        assert!(failure.cause.contains("what size"), "{failure}");
    }

    #[test]
    fn extra_args_replace_the_pod_ranges_and_add_to_the_service_ranges() {
        let extra_args = [
            "cluster-cidr=10.7.0.0/16",
            "cluster-cidr=fd00:8::/56, 10.8.0.0/16",
            "service-cluster-ip-range=10.8.0.0/24",
            "service-cluster-ip-range=fd00:9::/108",
        ];
        let Network { pods, services, .. } = Settings::default().over(talos(DUAL, &extra_args));
        assert_eq!(format!("{pods:?}"), "[fd00:8::/56, 10.8.0.0/16]");
        assert_eq!(format!("{services:?}"), "[10.96.0.0/12, 10.8.0.0/24, fd00:9::/108]");
    }
}
