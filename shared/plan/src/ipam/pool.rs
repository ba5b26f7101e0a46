//! The ranges that pod CIDRs are allocated from, and how they are divided into blocks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use reconciler_config::Config;
use reconciler_model::{Failure, LinkAddress, Machine, Network, NodeAddress, Retry, Step};

use super::Settings;
use crate::net::links::{
    contains, exclusion, is_deprecated, is_on_overlay, is_public, is_routable,
};

/// A range that is divided into blocks of one size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    pub(super) range: IpNet,
    pub(super) size: u8,
    /// What no block may overlap, besides other Nodes' ranges.
    pub(super) reserved: Vec<IpNet>,
    /// Whether machines have their own addresses in the range, which blocks must then leave out.
    pub(super) contains_node_ips: bool,
}

/// One pool for each of the cluster's families, in the cluster's order.
///
/// `machine` is given for the cloud allocator, with the addresses that its Node has or is getting.
pub fn pools(
    config: &Config,
    settings: &Settings,
    network: &Network,
    machine: Option<(&Machine, &[NodeAddress])>,
) -> Result<Vec<Pool>, Failure> {
    if network.pods.is_empty() || network.services.is_empty() {
        return Err(Failure::permanent(
            Step::Allocate,
            "Talos does not say what the pod and service ranges are",
            "use a control plane machine as endpoint, or give --cluster-cidr and --service-cluster-ip-range",
        ));
    }
    let pool = |(range, size): (&IpNet, u8)| {
        let reserved = network.services.clone();
        let cluster = Pool { range: range.trunc(), size, reserved, contains_node_ips: false };
        let pool = match machine.filter(|_| range.addr().is_ipv6()) {
            Some((machine, published)) => {
                cluster.or_subnet_of(config, network, machine, published)?
            }
            None => cluster,
        };
        if pool.size >= pool.range.prefix_len() {
            return Ok(pool);
        }
        let cause = format!(
            "the machine has no public IPv6 subnet, and the pod range {range} cannot be cut into /{size} ranges"
        );
        let remedy =
            "give the machine a subnet, or correct --cluster-cidr or --node-cidr-mask-size-ipv6";
        // A router advertisement may still give the machine a subnet.
        let retry = if machine.is_some() { Retry::Later } else { Retry::Never };
        Err(Failure::transient(Step::Allocate, cause, remedy).retried(retry))
    };
    network.pods.iter().zip(settings.sizes(&network.pods)?).map(pool).collect()
}

impl Pool {
    /// Replaces this pool with the machine's own public IPv6 subnet, if it has one that is large
    /// enough.
    fn or_subnet_of(
        mut self,
        config: &Config,
        network: &Network,
        machine: &Machine,
        published: &[NodeAddress],
    ) -> Result<Self, Failure> {
        let subnets = machine.addresses.iter().filter(|address| {
            let ip = address.ip();
            let is_public = ip.is_ipv6() && is_routable(ip) && is_public(ip);
            let ranges = [&network.pods, &network.services, &machine.excluded_ranges];
            let is_left_out = is_on_overlay(address)
                || exclusion(config, address).is_some()
                || is_deprecated(machine, address)
                || ranges.into_iter().any(|ranges| contains(ranges, ip));
            is_public && !is_left_out && address.flags & LinkAddress::DAD_FAILED == 0
        });
        let is_published =
            |ip: IpAddr| published.iter().any(|entry| entry.address.parse() == Ok(ip));
        let best = subnets.filter_map(|address| Some((address, cut(address.prefix)?))).max_by_key(
            |(address, _)| {
                let stability = (!address.is_temporary(), address.is_permanent());
                (address.is_usable(), is_published(address.ip()), stability)
            },
        );
        if let Some((address, subnet)) = best {
            if !address.is_usable() {
                let cause = format!("the machine's address {} is still tentative", address.prefix);
                let remedy = "wait for duplicate address detection to finish";
                return Err(Failure::transient(Step::Allocate, cause, remedy));
            }
            (self.range, self.size) = subnet;
        }
        // Keep the machine's own addresses out of the blocks, also when they are in the cluster's
        // range. That is impossible if the whole subnet is a single block.
        let own = || machine.addresses.iter().map(LinkAddress::ip);
        self.contains_node_ips =
            self.size > self.range.prefix_len() && own().any(|ip| self.range.contains(&ip));
        if self.contains_node_ips {
            self.reserved.extend(own().map(IpNet::from));
        }
        Ok(self)
    }

    /// Whether `range` is a block that may be given out.
    pub(super) fn offers(&self, range: IpNet) -> bool {
        self.range.contains(&range)
            && range.prefix_len() == self.size
            && !self.reserved.iter().any(|reserved| overlap(*reserved, range))
    }

    /// The first block that overlaps nothing in `taken`. The search begins at block `start`, and
    /// wraps around.
    ///
    /// It steps from one taken range to the next, so its cost does not depend on the pool's size.
    pub(super) fn free_block(
        &self,
        taken: impl Iterator<Item = IpNet>,
        start: u128,
    ) -> Option<IpNet> {
        let base = number(self.range.network());
        let shift = u32::from(self.range.max_prefix_len() - self.size);
        let block = |ip: IpAddr| number(ip).saturating_sub(base).unbounded_shr(shift);
        let last = block(self.range.broadcast());

        let inside =
            taken.chain(self.reserved.iter().copied()).filter(|range| overlap(*range, self.range));
        let mut spans: Vec<_> =
            inside.map(|range| (block(range.network()), block(range.broadcast()))).collect();
        spans.sort_unstable();
        let first_from = |mut next: u128| {
            for &(from, to) in &spans {
                if (from..=to).contains(&next) {
                    next = to.checked_add(1)?;
                }
            }
            (next <= last).then_some(next)
        };
        // The number of blocks is a power of two, so `last` is a mask.
        let first = base + first_from(start & last).or_else(|| first_from(0))?.unbounded_shl(shift);
        let first = match self.range {
            IpNet::V4(_) => IpAddr::from(Ipv4Addr::from_bits(first.try_into().ok()?)),
            IpNet::V6(_) => IpAddr::from(Ipv6Addr::from_bits(first)),
        };
        IpNet::new(first, self.size).ok()
    }
}

/// The part of a machine's subnet that pods may use, and its block size. The sizes match
/// upstream's.
fn cut(subnet: IpNet) -> Option<(IpNet, u8)> {
    let length = subnet.prefix_len().max(64);
    let size = match length {
        ..=99 => length + 16,
        100..=105 => length + 8,
        106..=111 => length + 4,
        112..=118 => length + 2,
        119 => 120,
        120..=123 => length,
        _ => return None,
    };
    Some((IpNet::new(subnet.addr(), length).ok()?.trunc(), size))
}

/// Two prefixes are either apart, or one holds the other.
pub(super) fn overlap(a: IpNet, b: IpNet) -> bool {
    a.contains(&b.network()) || b.contains(&a.network())
}

fn number(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

/// A warning if one of `ranges` is too small for a kubelet that runs up to `max_pods`.
pub fn capacity_warning(ranges: &[IpNet], max_pods: u64) -> Option<String> {
    let (range, room) =
        ranges.iter().map(|range| (range, room(range))).min_by_key(|(_, room)| *room)?;
    (room < max_pods).then(|| {
        format!(
            "the pod range {range} has addresses for {room} pods, and the Node may run {max_pods}: \
             lower the kubelet's maxPods, or give new Nodes a wider range"
        )
    })
}

/// How many pods fit in `range`. The host-local IPAM plugin reserves the first address, a gateway,
/// and in IPv4 the last address.
fn room(range: &IpNet) -> u64 {
    let addresses = 2_u64.saturating_pow((range.max_prefix_len() - range.prefix_len()).into());
    addresses.saturating_sub(if range.addr().is_ipv4() { 3 } else { 2 })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{config, machine};
    use crate::ipam::Allocator;

    fn first_block(addresses: &[&str]) -> Result<String, Failure> {
        first_block_beside("fd00::/64", addresses)
    }

    fn first_block_beside(pods: &str, addresses: &[&str]) -> Result<String, Failure> {
        let network = Network {
            pods: vec![pods.parse().unwrap()],
            services: vec!["2001:db8:96::/108".parse().unwrap()],
            ..Network::default()
        };
        let pools = pools(
            &config("reconciler: {externalIP: {excludeLinks: [wg0]}}"),
            &Settings { allocator: Allocator::CloudAllocator, ..Settings::default() },
            &network,
            Some((&machine("metal", addresses), &[])),
        )?;
        Ok(pools[0].free_block(std::iter::empty(), 0).unwrap().to_string())
    }

    #[test]
    fn a_machines_subnet_is_cut_by_its_size_and_around_its_address() {
        for (address, block) in [
            ("eth0 2001:db8:0:5::1/56", "2001:db8:0:5:1::/80"),
            ("eth0 2001:db8::5:0:0:1/64", "2001:db8::/80"),
            ("eth0 2001:db8::/96", "2001:db8::1:0/112"),
            ("eth0 2001:db8::1/112", "2001:db8::4000/114"),
            ("eth0 2001:db8::1/120", "2001:db8::/120"),
        ] {
            assert_eq!(first_block(&[address]).unwrap(), block);
        }
    }

    #[test]
    fn a_machine_with_no_subnet_to_spare_gets_the_clusters() {
        let addresses = [
            "eth0 2001:db8::1/128",
            "eth0 fd11::1/64",
            "eth0 fe80::1/64",
            "dummy0 2001:db8:1::1/64",
            "wg0 2001:db8:2::1/64",
            "eth0 2001:db8:3::1/64 deprecated",
            "eth0 2001:db8:96::1/108",
        ];
        assert_eq!(first_block(&addresses).unwrap(), "fd00::/80");
    }

    #[test]
    fn an_address_in_the_pod_range_gives_no_subnet_and_is_in_no_block() {
        let block = |addresses| first_block_beside("2001:db8:42::/56", addresses).unwrap();
        let addresses = ["tun0 2001:db8:42::1/64 permanent", "eth0 2001:db8::1/64"];
        assert_eq!(block(&addresses), "2001:db8:0:0:1::/80");
        assert_eq!(block(&addresses[..1]), "2001:db8:42:0:1::/80");
    }

    #[test]
    fn a_placeholder_range_matters_only_to_a_machine_without_a_subnet() {
        let block = first_block_beside("fd00::/96", &["eth0 2001:db8::1/64"]);
        assert_eq!(block.unwrap(), "2001:db8:0:0:1::/80");
        let failure = first_block_beside("fd00::/96", &[]).unwrap_err();
        assert!(failure.is_retryable() && failure.cause.contains("fd00::/96"), "{failure}");
    }

    #[test]
    fn a_subnet_that_is_about_to_work_is_waited_for() {
        assert!(first_block(&["eth0 2001:db8::1/64 tentative"]).unwrap_err().is_retryable());
    }

    #[test]
    fn the_search_agrees_with_trying_every_block() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..5000 {
            let is_v4 = random.bool();
            // At the very top of the address space, where a careless sum overflows.
            let mut prefix = |most_bits: u8| {
                let low = random.u32(..4096);
                let bits = random.u8(..=most_bits);
                let ip = if is_v4 {
                    IpAddr::from(Ipv4Addr::from(!low))
                } else {
                    Ipv6Addr::from(!u128::from(low)).into()
                };
                IpNet::new(ip, IpNet::from(ip).max_prefix_len() - bits).unwrap().trunc()
            };
            let range = prefix(12);
            let taken = Vec::from_iter((0..12).map(|n| prefix(n + 1)));
            let size = range.max_prefix_len().min(range.prefix_len() + random.u8(..7));
            let pool =
                Pool { range, size, reserved: taken[..2].to_vec(), contains_node_ips: false };

            let blocks: Vec<_> = range.subnets(size).unwrap().collect();
            let start = random.usize(..);
            let mut from_start =
                blocks.iter().cycle().skip(start % blocks.len()).take(blocks.len());
            let expected =
                from_start.find(|block| !taken.iter().any(|other| overlap(*other, **block)));
            let found = pool.free_block(taken[2..].iter().copied(), start as u128);
            assert_eq!(found.as_ref(), expected, "{pool:?} less {taken:?} from {start}");
        }
    }

    #[test]
    fn the_widest_pools_do_not_overflow() {
        let all: IpNet = "::/0".parse().unwrap();
        for size in [0, 1, 128] {
            let pool = Pool { range: all, size, reserved: vec![], contains_node_ips: false };
            assert_eq!(pool.free_block([all].into_iter(), u128::MAX), None);
            assert_eq!(
                pool.free_block(std::iter::empty(), u128::MAX).unwrap().broadcast(),
                all.broadcast()
            );
        }
    }

    #[test]
    fn the_smallest_range_must_hold_every_pod() {
        let warning = |ranges: [&str; 2], pods| {
            capacity_warning(&ranges.map(|range| range.parse().unwrap()), pods)
        };
        assert_eq!(warning(["10.0.0.0/24", "::/0"], 253), None);
        assert!(warning(["10.0.0.0/24", "::/0"], 254).unwrap().contains("for 253 pods"));
        assert!(warning(["10.0.0.0/24", "fd00::/123"], 110).unwrap().contains("fd00::/123"));
        assert!(warning(["10.0.0.0/32", "::/0"], 1).unwrap().contains("for 0 pods"));
    }
}
